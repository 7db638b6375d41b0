/* The hopper path: each of BLOCKS consumer warpgroups holds a block of 64 rows in wgmma's accumulator layout. There
 * a warp has 16 rows, and four neighbouring lanes share two of them, eight apart. Of every eight keys or columns, each
 * of the four has two. */

#define CHUNK 4
#define LANES 1
#define OWN_ROWS 2
#define OWN_KEYS (TILE_KEYS / 4)
#define OWN_COLUMNS (PADDED_V_DIM / 4)
#define KEY_OFFSET(k) ((k) / 2 * 8 + (k) % 2)
#define FOR_KEYS(k) FOR_UNROLLED (k, OWN_KEYS)

/* Weights then stay below 2^8, far from where 16 bits overflow, and few tiles after a row's first raise its m. */
#define MAXIMUM_SLACK 8

#define WARPGROUP 128
#define BLOCK_THREADS WARPGROUP
#define STEP 16 /* the depth of one wgmma */

typedef float lanes;
typedef int lanes_int;

/* Named barriers: 0 is the whole work-group's. */
#define OWN_BARRIER(consumer) (1 + (consumer))

/* Eight floats of padding spread a warp's rows over the banks. */
typedef float weights_row[TILE_KEYS + 8];

typedef struct {
    local weights_row *weights; /* with SUMS_DIAGONALS */
    lanes scores[OWN_KEYS][OWN_ROWS];
    lanes scale[OWN_ROWS];
    lanes o[OWN_COLUMNS][OWN_ROWS];
    uint p[TILE_KEYS / STEP][4];     /* the previous step's weights, in V's type */
    uint q[DIVIDE_UP(DIM, STEP)][4]; /* with Q_IN_REGISTERS */
} tile;

INLINE int own_row(int r) { return thread_id() % WARPGROUP / 32 * 16 + lane_id() / 4 + 8 * r; }
INLINE int first_own_key(void) { return lane_id() % 4 * 2; }
INLINE lanes_int own_keys_below(lanes_int slot)
{
    return ((slot - first_own_key() + 7) >> 3) + ((slot - first_own_key() + 6) >> 3);
}
INLINE bool leads_row(void) { return lane_id() % 4 == 0; }
INLINE bool in_any_lane(lanes_int condition) { return warp_any(condition); }

INLINE lanes larger(lanes a, lanes b)
{
    __asm__("max.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

/* At least the largest of the work-item's scores in a row. Positive floats order as their bits do, and the integer
 * maximum takes three operands, so this is half the work of the true maximum. */
INLINE lanes score_bound(const tile *t, int r)
{
    int bound = 0;
    FOR_KEYS (k)
        bound = max(bound, as_int(t->scores[k][r]));
    return as_float(bound);
}

INLINE lanes fast_exp2(lanes x)
{
    __asm__("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE void share_maxima(tile *t, lanes x[OWN_ROWS])
{
    FOR_ROWS (r) {
        x[r] = larger(x[r], from_lane_xor(x[r], 1));
        x[r] = larger(x[r], from_lane_xor(x[r], 2));
    }
}

INLINE void share_sums(tile *t, lanes x[OWN_ROWS])
{
    FOR_ROWS (r) {
        x[r] += from_lane_xor(x[r], 1);
        x[r] += from_lane_xor(x[r], 2);
    }
}

INLINE int block_thread(void) { return thread_id() % WARPGROUP; }

INLINE void share_weights(tile *t)
{
    const uint barrier_name = OWN_BARRIER(thread_id() / WARPGROUP - 1);
    named_wait(barrier_name, WARPGROUP);
    FOR_KEYS (k)
        FOR_ROWS (r)
            t->weights[own_row(r)][first_own_key() + KEY_OFFSET(k)] = t->scores[k][r];
    named_wait(barrier_name, WARPGROUP);
}

INLINE float shared_weight(const tile *t, int row, int slot) { return t->weights[row][slot]; }

#define PATH_NARROWS
INLINE ushort4 narrow(float4 x, int type)
{
    return as_ushort4((uint2)(pack_pair(x.x, x.y, type), pack_pair(x.z, x.w, type)));
}

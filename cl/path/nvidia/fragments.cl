/* Both tensor-core paths keep a tile in the layout of their accumulators. There a warp has TALL times 16 rows,
 * and four neighbouring lanes share every eighth. Of every eight keys or columns, each of the four has two.
 *
 * The path has said how many of each a warp has, and where they start. */

#define CHUNK 4
#define LANES 1
#define OWN_ROWS (2 * TALL)
#define OWN_KEYS (WARP_KEYS / 4)
#define OWN_COLUMNS (WARP_COLUMNS / 4)
#define KEY_OFFSET(k) ((k) / 2 * 8 + (k) % 2)
#define FOR_KEYS(k) FOR_UNROLLED (k, OWN_KEYS)

/* Weights then stay below 2^8, far from where 16 bits overflow, and few tiles after a row's first raise its m. */
#define MAXIMUM_SLACK 8

#define STEP 16 /* the depth of one product */

typedef float lanes;
typedef int lanes_int;

/* Eight floats of padding spread a warp's rows over the banks. */
typedef float weights_row[TILE_KEYS + 8];

typedef struct {
    lanes scores[OWN_KEYS][OWN_ROWS];
    lanes scale[OWN_ROWS];
    lanes o[OWN_COLUMNS][OWN_ROWS];
    uint p[WARP_KEYS / STEP][4 * TALL];  /* the weights, in the type of V's tile */
    uint q[WARP_DEPTH / STEP][4 * TALL]; /* unless Q stays in local memory */
    local weights_row *weights;          /* with SUMS_DIAGONALS */
    path_state path;
} tile;

/* Of a step of p or q, the register with own row r's pair among the first or the second eight columns. */
INLINE int operand_register(int r, int eight) { return r / 2 * 4 + eight * 2 + r % 2; }

INLINE int own_row(int r) { return warp_first_row() + lane_id() / 4 + 8 * r; }
INLINE int first_own_key(void) { return warp_first_key() + lane_id() % 4 * 2; }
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

/* PTX promises 11 bits, as many as Q and K have. */
#define PATH_HAS_TANH
INLINE lanes fast_tanh(lanes x)
{
    __asm__("tanh.approx.f32 %0, %0;" : "+f"(x));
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

INLINE void share_weights(tile *t)
{
    sync_block();
    FOR_KEYS (k)
        FOR_ROWS (r)
            t->weights[own_row(r)][first_own_key() + KEY_OFFSET(k)] = t->scores[k][r];
    sync_block();
}

INLINE float shared_weight(const tile *t, int row, int slot) { return t->weights[row][slot]; }

#if SM != 75
#define PATH_NARROWS
INLINE ushort4 narrow(float4 x, int type)
{
    return as_ushort4((uint2)(pack_pair(x.x, x.y, type), pack_pair(x.z, x.w, type)));
}
#endif

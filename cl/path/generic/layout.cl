/* The generic path: plain OpenCL C for any GPU. Work-items form a grid, and each holds every DOWN-th row and every
 * ACROSS-th key of the tile. They meet in local memory only, so no wave width is assumed. */

/* A CPU takes this path only if forced, as by the tests, and PoCL builds it much sooner when left to unroll. */
#ifdef __x86_64__
#undef FOR_UNROLLED
#define FOR_UNROLLED(i, count) for (int i = 0; i < (count); i++)
#endif

#define ACROSS SMALLER(THREADS, 16)
#define DOWN (THREADS / ACROSS)

#define CHUNK 4
#define LANES 1
#define BLOCK_THREADS THREADS
#define OWN_ROWS (BLOCK_ROWS / DOWN)
#define OWN_KEYS (TILE_KEYS / ACROSS)
#define OWN_CHUNKS DIVIDE_UP(V_DIM, ACROSS *CHUNK) /* of a row of o */
#define KEY_OFFSET(k) ((k)*ACROSS)
#define FOR_KEYS(k) FOR_UNROLLED (k, OWN_KEYS)
#define MAXIMUM_SLACK 0

typedef float lanes;
typedef int lanes_int;

/* Q and K pass through local memory in slices of 32 columns, and V in slices of 32 keys, so 32 KB do for any head dim.
 * Rows are padded by a chunk, which spreads neighbouring ones over the banks. */
#define SLICE_CHUNKS SMALLER(DIVIDE_UP(DIM, CHUNK), 8)
#define SLICE_KEYS SMALLER(TILE_KEYS, 32)

typedef struct {
    union {
        struct {
            float4 q[BLOCK_ROWS][SLICE_CHUNKS | 1];
            float4 k[TILE_KEYS][SLICE_CHUNKS | 1];
        } scoring;
        struct {
            float4 p[BLOCK_ROWS][TILE_KEYS / CHUNK | 1];
            float4 v[SLICE_KEYS][ACROSS];
        } summing;
    } slices;
    float shares[BLOCK_ROWS][ACROSS];
} tile_memory;

typedef struct {
    lanes scores[OWN_KEYS][OWN_ROWS];
    lanes scale[OWN_ROWS];
    float4 o[OWN_CHUNKS][OWN_ROWS];
    local tile_memory *memory;
} tile;

#define DECLARE_TILE(name) \
    local tile_memory memory; \
    tile name; \
    name.memory = &memory

INLINE int across(void) { return (uint)get_local_id(0) % ACROSS; }
INLINE int own_row(int r) { return r * DOWN + (uint)get_local_id(0) / ACROSS; }
INLINE int first_own_key(void) { return across(); }
INLINE int own_key(int k) { return first_own_key() + KEY_OFFSET(k); }
INLINE lanes_int own_keys_below(lanes_int slot) { return (uint)max(slot - across() + ACROSS - 1, 0) / ACROSS; }
INLINE bool leads_row(void) { return across() == 0; }

INLINE lanes larger(lanes a, lanes b) { return fmax(a, b); }
INLINE lanes fast_exp2(lanes x) { return exp2(x); }

INLINE void publish(tile *t, const lanes x[OWN_ROWS])
{
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_ROWS (r)
        t->memory->shares[own_row(r)][across()] = x[r];
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void share_maxima(tile *t, lanes x[OWN_ROWS])
{
    publish(t, x);
    FOR_ROWS (r)
        FOR_UNROLLED (i, ACROSS)
            x[r] = larger(x[r], t->memory->shares[own_row(r)][i]);
}

INLINE void share_sums(tile *t, lanes x[OWN_ROWS])
{
    publish(t, x);
    FOR_ROWS (r) {
        x[r] = 0.0f;
        FOR_UNROLLED (i, ACROSS)
            x[r] += t->memory->shares[own_row(r)][i];
    }
}

INLINE int block_thread(void) { return get_local_id(0); }

INLINE void share_weights(tile *t)
{
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_KEYS (k)
        FOR_ROWS (r)
            ((local float *)t->memory->slices.summing.p[own_row(r)])[own_key(k)] = t->scores[k][r];
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE float shared_weight(const tile *t, int row, int slot)
{
    return ((local const float *)t->memory->slices.summing.p[row])[slot];
}

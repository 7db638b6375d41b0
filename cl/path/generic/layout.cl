/* The generic path: plain OpenCL C for any GPU. Work-items form a grid, and each holds every DOWN-th row and every
 * ACROSS-th key of the tile. No result depends on a wave's width. */

/* A CPU takes this path only if forced, as by the tests. PoCL builds it much sooner when left to unroll, and when it
 * cannot hoist what follows from a work-item's id, all of which it would have to keep across the barriers. */
#ifdef __x86_64__
#undef FOR_UNROLLED
#define FOR_UNROLLED(i, count) for (int i = 0; i < (count); i++)
#define BEFORE_PRODUCT _Pragma("unroll 1")
#define UNHOISTABLE volatile
#else
#define BEFORE_PRODUCT _Pragma("unroll 4")
#define UNHOISTABLE
#endif

/* The host vouches for the device's extension, as some compilers name all that they have heard of.
 * Khronos's takes OpenCL C 3, where a parameter declared as an array cannot take one from inside a struct. */
#if INTEL_SUBGROUPS
#define SHUFFLE_XOR intel_sub_group_shuffle_xor
#elif KHR_SUBGROUPS
#define SHUFFLE_XOR sub_group_shuffle_xor
#endif

#define CHUNK 4
#define ACROSS SMALLER(TILE_KEYS / CHUNK, 16)
#define DOWN (THREADS / ACROSS)

#define LANES 1
#define BLOCK_THREADS THREADS
#define DIM_CHUNKS DIVIDE_UP(DIM, CHUNK)
#define V_DIM_CHUNKS DIVIDE_UP(V_DIM, CHUNK)
#define OWN_ROWS (BLOCK_ROWS / DOWN)
#define OWN_KEYS (TILE_KEYS / ACROSS)
#define OWN_CHUNKS DIVIDE_UP(V_DIM_CHUNKS, ACROSS) /* of a row of o */
#define KEY_OFFSET(k) ((k)*ACROSS)
#define FOR_KEYS(k) FOR_UNROLLED (k, OWN_KEYS)
#define MAXIMUM_SLACK 0

typedef float lanes;
typedef int lanes_int;

#if FOR_STEPS
/* See step.cl. Eight work-items read a whole 64-byte burst of an f16 key. */
#define KEY_SHARERS SMALLER(THREADS, 8)
#define VALUE_SHARERS SMALLER(THREADS, V_DIM_CHUNKS > 32 ? 64 : V_DIM_CHUNKS > 16 ? 32 : 16)
#define VALUE_TEAMS (THREADS / VALUE_SHARERS)
#define HELD_CHUNKS DIVIDE_UP(V_DIM_CHUNKS, VALUE_SHARERS)
#define HELD_ROWS BLOCK_ROWS

typedef union {
    struct {
        float4 q[BLOCK_ROWS][ROUND_UP(DIM_CHUNKS, KEY_SHARERS)];
        float partial_scores[BLOCK_ROWS][TILE_KEYS][KEY_SHARERS];
        float weights[TILE_KEYS][BLOCK_ROWS];
        float rescale[BLOCK_ROWS];
    } walking;
    float4 partial_o[VALUE_TEAMS][BLOCK_ROWS][HELD_CHUNKS * VALUE_SHARERS];
} operands;
#else
/* See tile.cl. Q and K pass through local memory in equal slices of up to 32 columns, and V in slices of 32 keys,
 * so 32 KB do for any head dim. Odd pitches spread neighbouring rows over the banks. */
#define SLICES DIVIDE_UP(DIM_CHUNKS, 8)
#define SLICE_CHUNKS DIVIDE_UP(DIM_CHUNKS, SLICES)
#define SLICE_KEYS SMALLER(TILE_KEYS, 32)
#define Q_PITCH (SLICE_CHUNKS | 1)
#define K_PITCH (TILE_KEYS + 1)
#define P_PITCH (TILE_KEYS / CHUNK | 1)
#define V_PITCH (CHUNK * ACROSS)
#define HELD_CHUNKS OWN_CHUNKS
#define HELD_ROWS OWN_ROWS

typedef union {
    struct {
        float4 q[BLOCK_ROWS * Q_PITCH], k[SLICE_CHUNKS * K_PITCH];
    } scoring;
    struct {
        float4 p[BLOCK_ROWS * P_PITCH], v[SLICE_KEYS / CHUNK * V_PITCH];
    } summing;
} operands;
#endif

typedef struct {
    operands operands;
    float shares[BLOCK_ROWS][ACROSS + CHUNK];
    long q_rows[BLOCK_ROWS], k_rows[TILE_KEYS], v_rows[TILE_KEYS]; /* see rows.cl */
    uint kept_bits[TILE_KEYS];                                     /* of a key's V: all, or none */
} tile_memory;

/* The loads that a work-item has in flight. */
#if FOR_STEPS
#define BATCH_LOADS 16
#define VALUE_LOADS SMALLER(TILE_KEYS / VALUE_TEAMS, BATCH_LOADS)
#else
#define VALUE_LOADS DIVIDE_UP(SLICE_KEYS, DOWN)
#endif

typedef struct {
    lanes scores[OWN_KEYS][OWN_ROWS];
    lanes scale[OWN_ROWS];
    float4 o[HELD_CHUNKS][HELD_ROWS];
    uint4 values[VALUE_LOADS]; /* on their way, from before the softmax on */
    int q_source;              /* for steps: whether local memory holds the other Q; -1 while it holds none */
    local tile_memory *memory;
} tile;

#define DECLARE_TILE(name) \
    local tile_memory memory; \
    tile name; \
    name.memory = &memory

#ifdef SHUFFLE_XOR
/* OpenCL does not say which local ids a subgroup has, but only that all save the last are of one size. */
INLINE int block_thread(void) { return get_sub_group_id() * get_max_sub_group_size() + get_sub_group_local_id(); }
#define PAIRED 1
#else
INLINE int block_thread(void)
{
    UNHOISTABLE int id = get_local_id(0);
    return id;
}

/* Neighbouring work-items take the same keys for two rows. NVIDIA's local memory serves float4s twice as fast to
 * readers that come in pairs, which they then do for both operands of a product. */
#define PAIRED SMALLER(DOWN, 2)
#endif

INLINE int across(void) { return (uint)block_thread() / PAIRED % ACROSS; }

INLINE int own_row(int r)
{
    const uint id = block_thread();
    return r * DOWN + id % PAIRED * (DOWN / PAIRED) + id / (PAIRED * ACROSS);
}

INLINE int first_own_key(void) { return across(); }
INLINE lanes_int own_keys_below(lanes_int slot) { return (uint)max(slot - across() + ACROSS - 1, 0) / ACROSS; }
INLINE bool leads_row(void) { return across() == 0; }

INLINE lanes larger(lanes a, lanes b) { return fmax(a, b); }
INLINE lanes fast_exp2(lanes x) { return exp2(x); }

INLINE float element(float4 x, int i) { return i == 0 ? x.x : i == 1 ? x.y : i == 2 ? x.z : x.w; }

INLINE lanes combine(lanes a, lanes b, bool adds) { return adds ? a + b : larger(a, b); }

/* Gives each of a row's work-items the sum or the maximum of them all. A barrier must lie between two calls. */
INLINE void share(tile *t, lanes *x, bool adds)
{
#ifdef SHUFFLE_XOR
    if (get_max_sub_group_size() % ACROSS == 0) {
#pragma unroll 1
        for (uint distance = 1; distance < ACROSS; distance *= 2)
            FOR_ROWS (r)
                x[r] = combine(x[r], SHUFFLE_XOR(x[r], distance), adds);
        return;
    }
#endif
    FOR_ROWS (r)
        t->memory->shares[own_row(r)][across()] = x[r];
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_ROWS (r) {
        x[r] = t->memory->shares[own_row(r)][0];
        FOR_UNROLLED (i, ACROSS - 1)
            x[r] = combine(x[r], t->memory->shares[own_row(r)][i + 1], adds);
    }
}

INLINE void share_maxima(tile *t, lanes *x) { share(t, x, false); }
INLINE void share_sums(tile *t, lanes *x) { share(t, x, true); }

/* The keys' order in local memory. In a prompt, a work-item's own are side by side, to make whole chunks. */
#define RUN (FOR_STEPS ? 1 : CHUNK)

INLINE int seat_of(uint owner, uint k) { return (k / RUN * ACROSS + owner) * RUN + k % RUN; }
INLINE int own_seat(int k) { return seat_of(across(), k); }
INLINE int slot_in(uint seat) { return KEY_OFFSET(seat / (RUN * ACROSS) * RUN + seat % RUN) + seat / RUN % ACROSS; }

#if !FOR_STEPS
INLINE float4 chunk_of_row(float (*x)[OWN_ROWS], int r) { return (float4)(x[0][r], x[1][r], x[2][r], x[3][r]); }

INLINE void store_weights(tile *t)
{
    FOR_UNROLLED (c, OWN_KEYS / CHUNK)
        FOR_ROWS (r)
            t->memory->operands.summing.p[own_row(r) * P_PITCH + c * ACROSS + across()] =
                chunk_of_row(t->scores + c * CHUNK, r);
}

INLINE void share_weights(tile *t)
{
    store_weights(t);
    barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE float shared_weight(const tile *t, int row, uint slot)
{
    return ((local const float *)&t->memory->operands.summing.p[row * P_PITCH])[seat_of(slot % ACROSS, slot / ACROSS)];
}
#endif

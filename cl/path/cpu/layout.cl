/* The cpu path: one work-item owns a whole tile, with 16 rows across the lanes of a vector. A row's maximum and sum
 * then need no shuffles, and nothing needs a barrier. */

#define CHUNK 16
#define LANES 16
#define BLOCK_THREADS 1
#define OWN_ROWS (BLOCK_ROWS / LANES)
#define OWN_KEYS TILE_KEYS
#define KEY_OFFSET(k) (k)
#define FOR_KEYS(k) FOR_ROLLED (k, OWN_KEYS)
#define MAXIMUM_SLACK 0
#define DIM_CHUNKS DIVIDE_UP(DIM, CHUNK)
#define V_DIM_CHUNKS DIVIDE_UP(V_DIM, CHUNK)

/* The elements in one term of a product: a float, or two bf16 in a float's place. The host vouches for the processor.
 * A compiler for SPIR, such as Intel's, takes no assembly, and defines no __AVX512F__. */
#if BF16_DOTS && defined(__AVX512F__)
#define TERM_ELEMENTS 2
#else
#define TERM_ELEMENTS 1
#endif
#define TERM_CHUNKS DIVIDE_UP(DIM_CHUNKS, TERM_ELEMENTS)

typedef float16 lanes;
typedef int16 lanes_int;

typedef struct {
    lanes scores[OWN_KEYS][OWN_ROWS];
    lanes scale[OWN_ROWS];
#if FOR_STEPS
    float16 q[BLOCK_ROWS][DIM_CHUNKS];
    float16 o[BLOCK_ROWS][V_DIM_CHUNKS];
#else /* transposed: a vector is one column of 16 rows */
    lanes q[TERM_CHUNKS * CHUNK][OWN_ROWS];
    lanes o[V_DIM_CHUNKS * CHUNK][OWN_ROWS];
#endif
    int2 spots[TILE_KEYS]; /* of the segment's keys, if they are paged */
    int q_source;          /* whether q holds the other Q; -1 while it holds none */
    int live_rows;         /* the later ones only pad the block */
} tile;

#define DECLARE_TILE(name) tile name

INLINE lanes_int own_row(int r) { return r * LANES + (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15); }
INLINE int first_own_key(void) { return 0; }
INLINE lanes_int own_keys_below(lanes_int slot) { return slot; }
INLINE bool leads_row(void) { return true; }

INLINE void share_maxima(tile *t, lanes x[OWN_ROWS]) {}
INLINE void share_sums(tile *t, lanes x[OWN_ROWS]) {}

INLINE int block_thread(void) { return 0; }
INLINE void share_weights(tile *t) {}
INLINE float shared_weight(const tile *t, int row, int slot) { return ((const float *)t->scores[slot])[row]; }

/* One instruction, unlike fmax. */
INLINE lanes larger(lanes a, lanes b) { return a > b ? a : b; }

/* 2^x for x up to 127: 2^round(x) goes into the exponent's bits, and a minimax polynomial gives the rest within 1e-7.
 * It is exactly 0 below -126.5, and keeps NaN. */
INLINE lanes fast_exp2(lanes x)
{
    const float to_biased_integer = 0x1.8p23f + 127.0f;
    x = larger(-127.0f, x);
    const lanes exponent = x + to_biased_integer, f = x - (exponent - to_biased_integer);
    const lanes fraction =
        1.0f +
        f * (0.693146978f + f * (0.240222421f + f * (0.0555073374f + f * (0.00967151265f + f * 0.00132647271f))));
    return fraction * as_float16(as_uint16(exponent) << 23);
}

#if FOR_STEPS
INLINE float4 *four_scores(tile *t, int slot, int row) { return (float4 *)t->scores[slot] + row / 4; }
INLINE float16 four_times(float4 x) { return (float16)(x, x, x, x); }

/* A step often has only four rows, so four keys share a vector. */
#define PATH_EXPONENTIATES
INLINE void exponentiate(tile *t, const lanes scale[OWN_ROWS], const lanes m[OWN_ROWS], lanes sum[OWN_ROWS])
{
    for (int row = 0; row < t->live_rows; row += 4) {
        const float16 own_scale = four_times(vload4(row / 4, (const float *)scale));
        const float16 own_m = four_times(vload4(row / 4, (const float *)m));
        float16 sums = 0.0f;
        for (int slot = 0; slot < TILE_KEYS; slot += 4) {
            float4 *a = four_scores(t, slot, row), *b = four_scores(t, slot + 1, row);
            float4 *c = four_scores(t, slot + 2, row), *d = four_scores(t, slot + 3, row);
            const float16 weights = fast_exp2((float16)(*a, *b, *c, *d) * own_scale - own_m);
            *a = weights.lo.lo, *b = weights.lo.hi, *c = weights.hi.lo, *d = weights.hi.hi;
            sums += weights;
        }
        vstore4((sums.lo.lo + sums.lo.hi) + (sums.hi.lo + sums.hi.hi), row / 4, (float *)sum);
    }
}
#endif

/* OpenCL's prefetch() does nothing on PoCL. Compilers for SPIR have the builtin too, but Oclgrind crashes on it. */
INLINE void prefetch_line(global const uchar *address, bool is_urgent)
{
#if (defined(__x86_64__) || defined(__aarch64__)) && HAS_BUILTIN(__builtin_prefetch)
    enum { READ = 0, OUTER_CACHES = 1 };
    if (is_urgent)
        __builtin_prefetch(address);
    else
        __builtin_prefetch(address, READ, OUTER_CACHES);
#endif
}

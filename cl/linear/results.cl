/* From a warp's sums to y. They lie as in path/nvidia/fragments.cl: of 16 rows a lane has two, eight apart, and of
 * every eight columns it has a pair. */

#define OWN_PAIRS (WARP_COLUMNS / 8)
typedef float sums[2 * OWN_PAIRS][2];

/* Lane i holds pair i of every 64 columns, as it is stored. Nothing looks at it until the products are done, which
 * hides the wait for memory. */
#define HELD_BIASES (2 * DIVIDE_UP(WARP_COLUMNS, 64))
typedef struct {
    uint bits[HELD_BIASES];
} bias_share;

INLINE bias_share fetch_bias(const projection *p, corner at)
{
    bias_share share = {0};
    if (is_present(p->bias))
        FOR_UNROLLED (i, HELD_BIASES) {
            const int column = min(at.column + i / 2 * 64 + 2 * (int)lane_id() + i % 2, p->outputs - 1);
            global const uchar *element = p->bias->base + column * p->bias->dim_stride;
            share.bits[i] =
                p->bias->format.type == FAR_F32 ? *(global const uint *)element : *(global const ushort *)element;
        }
    return share;
}

INLINE float widen_bias(uint bits, int type)
{
    return type == FAR_F16 ? widen(bits, FAR_F16).x : as_float(type == FAR_BF16 ? bits << 16 : bits);
}

INLINE void add_bias(sums s, const projection *p, const bias_share *share)
{
    if (!is_present(p->bias))
        return;
    FOR_UNROLLED (i, HELD_BIASES) {
        const int held = as_int(widen_bias(share->bits[i], p->bias->format.type));
        FOR_UNROLLED (pair, SMALLER(OWN_PAIRS, 8)) {
            const float bias = as_float(from_lane(held, 4 * pair + lane_id() % 4));
            FOR_UNROLLED (r, 2)
                s[i / 2 * 16 + 2 * pair + i % 2][r] += bias;
        }
    }
}

#define PAIR_TYPE QUOTE(TYPE_NAME) "x2"

/* Rounding keeps order, so the clamp may follow it, and take two at a time. NaN stays NaN. */
INLINE uint finished_pair(sums s, const projection *p, int pair, int r)
{
    const float clip = p->clip;
#if SM == 75 /* which has no such instructions */
    const float2 x = (float2)(s[2 * pair][r], s[2 * pair + 1][r]),
                 clipped = fabs(x) > clip ? copysign((float2)clip, x) : x;
    return pack_pair(clipped.x, clipped.y, TYPE);
#else
    uint both = pack_pair(s[2 * pair][r], s[2 * pair + 1][r], TYPE);
    __asm__("max.NaN." PAIR_TYPE " %0, %0, %1;" : "+r"(both) : "r"(pack_pair(-clip, -clip, TYPE)));
    __asm__("min.NaN." PAIR_TYPE " %0, %0, %1;" : "+r"(both) : "r"(pack_pair(clip, clip, TYPE)));
    return both;
#endif
}

INLINE void store_sums(sums s, const projection *p, corner at)
{
    FOR_UNROLLED (r, 2) {
        const int row = at.row + lane_id() / 4 + 8 * r;
        global uint *own = (global uint *)row_at(p->y, at.batch, 0, row) + at.column / 2 + lane_id() % 4;
        FOR_UNROLLED (pair, OWN_PAIRS)
            if (row < p->tokens && at.column + 8 * pair < p->outputs)
                own[4 * pair] = finished_pair(s, p, pair, r);
    }
}

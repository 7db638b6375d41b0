/* The mma path's products. */

#if SUMS_DIAGONALS
#define WEIGHTS_OF(memory) (memory).weights
#else
#define WEIGHTS_OF(memory) 0
#endif

#define DECLARE_TILE(name) \
    local group_memory memory; \
    local uint4 queries[Q_IN_REGISTERS ? 1 : WARP_DEPTH / STEP * TALL * THREADS]; \
    tile name = {.weights = WEIGHTS_OF(memory), .path = {&memory, queries}}

INLINE void tile_begin(tile *t, const job *j, const block *b)
{
    const segment usual = {0};
    t->path.q_source = -1;
    if (!TAKES_Q_IN_LOOP)
        take_queries(t, j, b, &usual);
    FOR_UNROLLED (c, OWN_COLUMNS)
        FOR_ROWS (r)
            t->o[c][r] = 0.0f;
}

/* Two neighbouring keys or columns of both rows, as they pass through local memory. */
INLINE float4 quad_of(float x[2][OWN_ROWS]) { return (float4)(x[0][0], x[0][1], x[1][0], x[1][1]); }

INLINE void set_quad(float x[2][OWN_ROWS], float4 quad)
{
    x[0][0] = quad.x;
    x[0][1] = quad.y;
    x[1][0] = quad.z;
    x[1][1] = quad.w;
}

/* All warps add in the same order, so they agree on every bit of the softmax. */
INLINE void sum_over_depth(tile *t)
{
#if DEEP > 1
    const uint warp = thread_id() / 32;
    FOR_UNROLLED (i, OWN_KEYS / 2)
        t->path.memory->partial_scores[warp][i][lane_id()] = quad_of(&t->scores[2 * i]);
    sync_team();
    FOR_UNROLLED (i, OWN_KEYS / 2) {
        float4 sum = 0.0f;
        FOR_UNROLLED (deep, DEEP)
            sum += t->path.memory->partial_scores[warp - warp_deep() + deep][i][lane_id()];
        set_quad(&t->scores[2 * i], sum);
    }
#endif
}

/* Sixteen keys or columns of all the warp's rows. */
INLINE void multiply_rows(float sums[4][OWN_ROWS], const uint a[4 * TALL], const uint b[4], int type)
{
    FOR_UNROLLED (sixteen, TALL)
        FOR_UNROLLED (eight, 2) {
            float *left = &sums[2 * eight][2 * sixteen], *right = &sums[2 * eight + 1][2 * sixteen];
            float d[2][2] = {{left[0], left[1]}, {right[0], right[1]}};
            multiply(d, &a[4 * sixteen], &b[2 * eight], type);
            FOR_UNROLLED (r, 2) {
                left[r] = d[0][r];
                right[r] = d[1][r];
            }
        }
}

INLINE void tile_score(tile *t, const job *j, const block *b, const segment *s)
{
    const operand k = take_tile(t, j, b, s, false);
    const uint lane = lane_id(), row = lane / 16 * 8 + lane % 8, column = warp_first_depth() + lane / 8 % 2 * 8;
    FOR_KEYS (key)
        FOR_ROWS (r)
            t->scores[key][r] = 0.0f;
    FOR_UNROLLED (step, WARP_DEPTH / STEP) {
        fetch_queries(t, step);
        FOR_UNROLLED (sixteen, WARP_KEYS / 16) {
            uint keys[4];
            load_matrices(keys, address_in(k.tile, row, 2 * column, sixteen * 16, 2 * step * STEP));
            multiply_rows(&t->scores[4 * sixteen], t->q[step], keys, k.tile_type);
        }
    }
    sum_over_depth(t);
}

#if LOOP_ATTEND
/* Sixteen keys of sixteen columns. */
INLINE void fetch_values(uint values[4], area v, int step, int sixteen)
{
    const uint lane = lane_id(), column = warp_first_column() + lane / 16 * 8;
    if (v.as_page)
        load_matrices(values, local_address(v.bytes) + octet_offset(v, lane / 8 % 2, column + lane % 8) +
                                  octet_offset(v, 2 * step, sixteen * 16));
    else
        load_transposed_matrices(values, address_in(v, lane % 16, 2 * column, step * STEP, 2 * sixteen * 16));
}

INLINE void tile_accumulate(tile *t, bool raised, const lanes rescale[OWN_ROWS], const job *j, const block *b,
                            const segment *s)
{
    if (raised)
        rescale_o(t, rescale);
    const operand v = take_tile(t, j, b, s, true);
    pack_weights(t, v.tile_type);
    FOR_UNROLLED (step, WARP_KEYS / STEP)
        FOR_UNROLLED (sixteen, WARP_COLUMNS / 16) {
            uint values[4];
            fetch_values(values, v.tile, step, sixteen);
            multiply_rows(&t->o[4 * sixteen], t->p[step], values, v.tile_type);
        }
}
#endif

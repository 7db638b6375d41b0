/* What both tensor-core paths do with their registers, apart from the products. */

/* With the range of scales that FUSE_SCALE allows, this keeps a row's scale a normal float. */
#define MAX_Q_EXPONENT 80

/* For Q that is converted to the type of K's tile: the factors, powers of two, that bring its rows near 1, so that
 * values outside the range of f16 survive. The rows' scales undo them. */
INLINE void normalise_queries(tile *t, const job *j, const block *b, const segment *s, float factors[OWN_ROWS])
{
    float top[OWN_ROWS] = {0};
#pragma unroll 4
    for (int step = 0; step < DIVIDE_UP(DIM, STEP); step++)
        FOR_ROWS (r) {
            const float4 x = fabs(load_query(j, b, s, own_row(r), step * STEP + lane_id() % 4 * CHUNK));
            top[r] = larger(top[r], larger(larger(x.x, x.y), larger(x.z, x.w)));
        }
    share_maxima(t, top);
    FOR_ROWS (r) {
        const int exponent = clamp((as_int(top[r]) >> 23) - 127, -MAX_Q_EXPONENT, MAX_Q_EXPONENT);
        t->scale[r] *= as_float((127 + exponent) << 23);
        factors[r] = as_float((127 - exponent) << 23);
    }
}

#if LOOP_ATTEND
/* An accumulator's layout is also that of a product's A, so the weights never leave their thread. */
INLINE void pack_weights(tile *t, int type)
{
    FOR_UNROLLED (pair, OWN_KEYS / 2)
        FOR_ROWS (r)
            t->p[pair / 2][operand_register(r, pair % 2)] =
                pack_pair(t->scores[2 * pair][r], t->scores[2 * pair + 1][r], type);
}

INLINE void rescale_o(tile *t, const lanes rescale[OWN_ROWS])
{
    FOR_UNROLLED (c, OWN_COLUMNS)
        FOR_ROWS (r)
            t->o[c][r] *= rescale[r];
}

/* Neighbouring lanes trade pairs of columns, so that each stores four in a row and four lanes fill a
 * 32-byte sector. */
INLINE void store_row(tile *t, int r, const job *j, const row_end *end, bool live, bool plain)
{
    const bool odd = lane_id() % 2;
    FOR_UNROLLED (step, WARP_COLUMNS / STEP) {
        const float2 left = (float2)(t->o[4 * step][r], t->o[4 * step + 1][r]);
        const float2 right = (float2)(t->o[4 * step + 2][r], t->o[4 * step + 3][r]);
        const float2 given = odd ? left : right;
        const float2 taken = (float2)(from_lane_xor(given.x, 1), from_lane_xor(given.y, 1));
        if (live)
            row_store(j, end, warp_first_column() + step * STEP + (odd ? 8 : 0) + (lane_id() & 2) * 2,
                      odd ? (float4)(taken, right) : (float4)(left, taken), plain);
    }
}

/* A row that only pads the block must not read outside the state, so it closes the block's first. */
INLINE void close_rows(const softmax *sm, const job *j, const block *b, row_end ends[OWN_ROWS])
{
    FOR_ROWS (r) {
        const place p = place_of(j, b, place_of(j, b, own_row(r)).live ? own_row(r) : 0);
        ends[r] = block_row_close(j, b, p, sm->m[r], sm->l[r]);
    }
}

INLINE void store_rows(tile *t, const job *j, const block *b, const row_end ends[OWN_ROWS], bool plain)
{
    FOR_ROWS (r)
        store_row(t, r, j, &ends[r], place_of(j, b, own_row(r)).live, plain);
}

INLINE void store_summaries(const job *j, const block *b, const row_end ends[OWN_ROWS])
{
    FOR_ROWS (r)
        if (place_of(j, b, own_row(r)).live && leads_row())
            row_store_summary(j, &ends[r]);
}
#endif

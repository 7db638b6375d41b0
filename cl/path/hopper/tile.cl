/* What a consumer warpgroup does with its registers: take Q, start the two products, and store its rows. */

/* With the range of scales that FUSE_SCALE allows, this keeps a row's scale a normal float. */
#define MAX_Q_EXPONENT 80

/* The 16 bytes of a block's tile that this lane names when its warp moves 16 columns by ldmatrix or stmatrix. */
INLINE uint matrix_row(int step)
{
    return swizzled(thread_id() % WARPGROUP / 32 * 16 + lane_id() % 16, step * STEP + lane_id() / 16 * 8,
                    Q_PANEL_BYTES);
}

INLINE void pin_scores(tile *t)
{
    FOR_KEYS (k)
        FOR_ROWS (r)
            PIN(t->scores[k][r]);
}

INLINE void pin_o(tile *t)
{
    FOR_UNROLLED (c, OWN_COLUMNS)
        FOR_ROWS (r)
            PIN(t->o[c][r]);
}

/* Writes the block's Q as a tile of K's type. Each row is brought near 1 by a power of two, which its scale undoes, so
 * that values outside the range of f16 survive. */
INLINE void convert_queries(tile *t, local uchar *q, uint consumer, const job *j, const block *b, const segment *s)
{
    const int first = lane_id() % 4 * CHUNK;
    float top[OWN_ROWS] = {0};
    FOR_ROLLED (step, DIVIDE_UP(DIM, STEP))
        FOR_ROWS (r) {
            const float4 x = fabs(load_query(j, b, s, own_row(r), step * STEP + first));
            top[r] = larger(top[r], larger(larger(x.x, x.y), larger(x.z, x.w)));
        }
    share_maxima(t, top);

    named_wait(OWN_BARRIER(consumer), WARPGROUP); /* all warps have finished with the previous Q */
    FOR_ROWS (r) {
        const int exponent = clamp((as_int(top[r]) >> 23) - 127, -MAX_Q_EXPONENT, MAX_Q_EXPONENT);
        t->scale[r] *= as_float((127 + exponent) << 23);
        FOR_ROLLED (step, DIVIDE_UP(DIM, STEP)) {
            const float4 x = load_query(j, b, s, own_row(r), step * STEP + first) * as_float((127 - exponent) << 23);
            *(local ushort4 *)(q + swizzled(own_row(r), step * STEP + first, Q_PANEL_BYTES)) =
                narrow(x, j->k.format.type);
        }
    }
    fence_async_proxy();
    named_wait(OWN_BARRIER(consumer), WARPGROUP);
}

/* Rows that the copy engine leaves out of a block hold anything, and affect no other row. */
INLINE void take_queries(tile *t, local ring *r, uint consumer, uint *q_lap, const job *j, const visit *v)
{
    FOR_ROWS (row)
        t->scale[row] = j->scale;
    if (COPIES_Q(j))
        mbarrier_wait(&r->q_handovers[consumer].full, *q_lap);
    else
        convert_queries(t, r->q[consumer], consumer, j, &v->block, &v->segment);
    *q_lap ^= 1;
    if (!Q_IN_REGISTERS)
        return;

    FOR_UNROLLED (step, DIVIDE_UP(DIM, STEP)) {
        const uint at = local_address(r->q[consumer]) + matrix_row(step);
        PTX("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
            : "=r"(t->q[step][0]), "=r"(t->q[step][1]), "=r"(t->q[step][2]), "=r"(t->q[step][3])
            : "r"(at)
            : "memory");
    }
}

/* After a step's scores are complete. From registers, Q's tile is free for the next block almost at once. */
INLINE void hand_back_queries(local ring *r, uint consumer, const job *j, int flags)
{
    if (COPIES_Q(j) && flags & (Q_IN_REGISTERS ? FIRST_OF_Q : LAST_OF_Q))
        mbarrier_arrive_once(&r->q_handovers[consumer].free);
}

INLINE void start_scores(tile *t, uint q, uint k)
{
    pin_scores(t);
    wgmma_fence();
    FOR_UNROLLED (step, DIVIDE_UP(DIM, STEP)) {
        const ulong keys = wgmma_matrix(k, swizzled(0, step * STEP, KV_PANEL_BYTES), KV_PANEL_BYTES);
#if Q_IN_REGISTERS
        WGMMA_FROM_REGISTERS(TILE_KEYS, K_TYPE_NAME, t->scores, step > 0, t->q[step], keys, ALONG_DEPTH);
#else
        const ulong queries = wgmma_matrix(q, swizzled(0, step * STEP, Q_PANEL_BYTES), Q_PANEL_BYTES);
        WGMMA_FROM_MEMORY(TILE_KEYS, K_TYPE_NAME, t->scores, step > 0, queries, keys);
#endif
    }
    wgmma_commit();
}

#if LOOP_ATTEND
/* An accumulator's layout is also that of wgmma's A, so the weights never leave their thread. */
INLINE void pack_weights(tile *t, const job *j)
{
    FOR_UNROLLED (pair, OWN_KEYS / 2)
        FOR_ROWS (r)
            t->p[pair / 2][pair % 2 * 2 + r] =
                pack_pair(t->scores[2 * pair][r], t->scores[2 * pair + 1][r], j->v.format.type);
}

INLINE void start_values(tile *t, uint v, bool adds)
{
    pin_o(t);
    wgmma_fence();
    FOR_UNROLLED (step, TILE_KEYS / STEP) {
        const ulong values = wgmma_matrix(v, step * STEP * PANEL_ROW_BYTES, KV_PANEL_BYTES);
        WGMMA_FROM_REGISTERS(PADDED_V_DIM, V_TYPE_NAME, t->o, adds || step > 0, t->p[step], values, ACROSS_DEPTH);
    }
    wgmma_commit();
}

INLINE void rescale_o(tile *t, const lanes rescale[OWN_ROWS])
{
    FOR_UNROLLED (c, OWN_COLUMNS)
        FOR_ROWS (r)
            t->o[c][r] *= rescale[r];
}
#endif

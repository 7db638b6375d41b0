/* What a consumer warpgroup does with its registers: take Q, and start the two products. */

/* The 16 bytes of a block's tile that this lane names when its warp moves 16 columns by ldmatrix or stmatrix. */
INLINE uint matrix_row(int step)
{
    return swizzled(warp_first_row() + lane_id() % 16, step * STEP + lane_id() / 16 * 8, Q_PANEL_BYTES);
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

/* Writes the block's Q as a tile of K's type. */
INLINE void convert_queries(tile *t, local uchar *q, const job *j, const block *b, const segment *s)
{
    float factors[OWN_ROWS];
    normalise_queries(t, j, b, s, factors);
    sync_block(); /* all warps have finished with the previous Q */
    FOR_ROWS (r)
        FOR_ROLLED (step, DIVIDE_UP(DIM, STEP)) {
            const int column = step * STEP + lane_id() % 4 * CHUNK;
            *(local ushort4 *)(q + swizzled(own_row(r), column, Q_PANEL_BYTES)) =
                narrow(load_query(j, b, s, own_row(r), column) * factors[r], j->k.format.type);
        }
    fence_async_proxy();
    sync_block();
}

/* Rows that the copy engine leaves out of a block hold anything, and affect no other row. */
INLINE void take_queries(tile *t, local ring *r, uint consumer, uint *q_lap, const job *j, const visit *v)
{
    FOR_ROWS (row)
        t->scale[row] = j->scale;
    if (COPIES_Q(j))
        mbarrier_wait(&r->q_handovers[consumer].full, *q_lap);
    else
        convert_queries(t, r->q[consumer], j, &v->block, &v->segment);
    *q_lap ^= 1;
    if (!Q_IN_REGISTERS)
        return;

    FOR_UNROLLED (step, DIVIDE_UP(DIM, STEP))
        load_matrices(t->q[step], local_address(r->q[consumer]) + matrix_row(step));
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

#endif

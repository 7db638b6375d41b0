/* The end of a block on the mma path. */
#if LOOP_ATTEND

#if FOR_STEPS
INLINE void publish_result(const tile *t, const softmax *sm)
{
    local team_result *own = &t->path.memory->of.results[team()];
    sync_block(); /* the results take the place of the tiles */
    FOR_ROWS (r) {
        own->m[own_row(r)] = sm->m[r];
        own->l[own_row(r)] = sm->l[r];
        local float2 *pairs = (local float2 *)&own->o[own_row(r)][warp_first_column()] + lane_id() % 4;
        FOR_UNROLLED (i, OWN_COLUMNS / 2)
            pairs[4 * i] = (float2)(t->o[2 * i][r], t->o[2 * i + 1][r]);
    }
    sync_block();
}

/* A whole warp joins the teams' softmaxes of a row. Code that runs once is fetched from afar, so it is kept short. */
INLINE void store_joined_row(local const team_result *results, const job *j, const block *b, int row)
{
    float m = NO_MAXIMUM, l = 0.0f, factors[ACROSS];
    FOR_UNROLLED (n, ACROSS)
        m = larger(m, results[n].m[row]);
    FOR_UNROLLED (n, ACROSS) {
        factors[n] = fast_exp2(results[n].m[row] - m);
        l += results[n].l[row] * factors[n];
    }
    const row_end end = block_row_close(j, b, place_of(j, b, row), m, l);
#pragma unroll 1
    for (int column = lane_id() * CHUNK; column < V_DIM; column += ROW_THREADS * CHUNK) {
        float4 o = 0.0f;
        FOR_UNROLLED (n, ACROSS)
            o += *(local const float4 *)&results[n].o[row][column] * factors[n];
        row_store(j, &end, column, o, false);
    }
    sync_warp();
    if (lane_id() == 0)
        row_store_summary(j, &end);
}

/* Whichever work-group stores a step's last part merges them all, in their own order. That saves a launch. */
INLINE void merge_if_last(tile *t, const job *j, const block *b)
{
    sync_block();
    if (thread_id() == 0) {
        global int *counters =
            PLANNED ? in_plan(j, plan_of(j)->arrivals) : (global void *)(j->workspace + FAR_ARRIVALS);
        global int *arrivals = counters + b->batch * pack_count(j) + b->key_head;
        t->path.memory->is_last_part = arrives_last(arrivals, sequence_of(j, b->batch).cut.parts);
    }
    sync_block();
    if (t->path.memory->is_last_part)
        for (int row = 0; row < b->tokens * j->grid.pack; row += THREADS / ROW_THREADS)
            merge_row(j, place_of(j, b, row + thread_id() / ROW_THREADS));
}

INLINE void tile_store(tile *t, softmax *sm, const job *j, const block *b)
{
    publish_result(t, sm);
#pragma unroll 1
    for (int row = thread_id() / ROW_THREADS; row < b->tokens * j->grid.pack; row += THREADS / ROW_THREADS)
        store_joined_row(t->path.memory->of.results, j, b, row);
    if (b->part != WHOLE)
        merge_if_last(t, j, b);
    if (PLANNED)
        sync_block(); /* another item's tiles may follow */
}
#else
INLINE void tile_store(tile *t, softmax *sm, const job *j, const block *b)
{
    row_end ends[OWN_ROWS];
    close_rows(sm, j, b, ends);
    if (is_plain_result(j) && b->part == WHOLE)
        store_rows(t, j, b, ends, true);
    else
        store_rows(t, j, b, ends, false);
    sync_team();
    if (warp_deep() == 0)
        store_summaries(j, b, ends);
}
#endif
#endif

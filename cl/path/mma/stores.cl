/* The end of a block on the mma path. */
#if LOOP_ATTEND

/* The first team takes over the others' softmaxes. Every team has its rows in the same lanes. */
INLINE void join_teams(tile *t, softmax *sm)
{
#if ACROSS > 1
    enum { SUMMARY = OWN_COLUMNS / 2 };
    sync_block(); /* the results take the place of the tiles */
    if (team() > 0) {
        local float4(*own)[32] = t->path.memory->of.results[team() - 1][warp_deep()];
        own[SUMMARY][lane_id()] = (float4)(sm->m[0], sm->m[1], sm->l[0], sm->l[1]);
        FOR_UNROLLED (i, OWN_COLUMNS / 2)
            own[i][lane_id()] = quad_of(&t->o[2 * i]);
    }
    sync_block();
    for (int n = 0; n < ACROSS - 1 && team() == 0; n++) {
        local const float4(*other)[32] = t->path.memory->of.results[n][warp_deep()];
        const float4 summary = other[SUMMARY][lane_id()];
        const float2 first = join_maxima(&sm->m[0], &sm->l[0], summary.x, summary.z);
        const float2 second = join_maxima(&sm->m[1], &sm->l[1], summary.y, summary.w);
        const float4 factors = (float4)(first.x, second.x, first.y, second.y);
        FOR_UNROLLED (i, OWN_COLUMNS / 2)
            set_quad(&t->o[2 * i], quad_of(&t->o[2 * i]) * factors.xyxy + other[i][lane_id()] * factors.zwzw);
    }
#endif
}

/* Whichever work-group stores a step's last part merges them all, in their own order. That saves a launch. */
INLINE void merge_if_last(tile *t, const job *j, const block *b)
{
    sync_block();
    if (thread_id() == 0) {
        global int *counters =
            PLANNED ? in_plan(j, plan_of(j)->arrivals) : (global void *)(j->workspace + FAR_ARRIVALS);
        global int *arrivals = counters + b->batch * pack_count(j) + b->key_head;
        fence_device();
        const bool is_last = t->path.memory->is_last_part =
            atomic_inc(arrivals) == sequence_of(j, b->batch).cut.parts - 1;
        fence_device();
        if (is_last)
            *arrivals = 0;
    }
    sync_block();
    if (t->path.memory->is_last_part)
        for (int row = 0; row < b->tokens * j->grid.pack; row += THREADS / ROW_THREADS)
            merge_row(j, place_of(j, b, row + thread_id() / ROW_THREADS));
}

INLINE void tile_store(tile *t, softmax *sm, const job *j, const block *b)
{
    join_teams(t, sm);
    if (team() == 0) {
        row_end ends[OWN_ROWS];
        close_rows(sm, j, b, ends);
        store_rows(t, j, b, ends, false);
        sync_team();
        if (warp_deep() == 0)
            store_summaries(j, b, ends);
    }
    if (FOR_STEPS && b->part != WHOLE)
        merge_if_last(t, j, b);
    if (PLANNED)
        sync_block(); /* another item's tiles may follow */
}
#endif

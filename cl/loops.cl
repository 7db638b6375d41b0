/* The two loops, for paths whose work-groups take one step at a time. */

#define FOR_ITEMS(item, j) \
    for (int item = get_group_id(0); item < (j).grid.items; item = PERSISTENT ? draw_item(&(j)) : INT_MAX)

INLINE bool next_segment(const job *j, const block *b, walk *w, segment *s)
{
    const bool found = walk_next(j, b, w, s);
    END_DIVERGENCE();
    return found;
}

#if LOOP_ATTEND
KERNEL ENTRY(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    DECLARE_TILE(t);
    FOR_ITEMS (item, j) {
        const block b = block_at(&j, item, 0);
        softmax sm;
        softmax_begin(&sm);
        tile_begin(&t, &j, &b);

        segment s;
        for (walk w = walk_begin(&j, &b); next_segment(&j, &b, &w, &s);) {
            tile_score(&t, &j, &b, &s);
            const mask m = mask_of(&j, &b, &s);
            softmax_update(&t, &sm, &j, &b, &s, &m);
            tile_accumulate(&t, sm.rescale, &j, &b, &s);
        }
        share_sums(&t, sm.l);
        tile_store(&t, &sm, &j, &b);
    }
}
#else
KERNEL ENTRY(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    DECLARE_TILE(t);
    FOR_ITEMS (item, j) {
        const block b = block_at(&j, item, 0);
        weights sums;
        weights_begin(&sums);
        tile_begin(&t, &j, &b);

        segment s;
        for (walk w = walk_begin(&j, &b); next_segment(&j, &b, &w, &s);) {
            weights_fetch_totals(&sums, &j, &b, &s);
            tile_score(&t, &j, &b, &s);
            const mask m = mask_of(&j, &b, &s);
            weights_add(&t, &sums, &j, &b, &s, &m);
        }
        weights_store(&t, &sums, &j, &b);
        END_DIVERGENCE();
    }
}
#endif

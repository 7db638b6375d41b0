/* The two loops, for paths whose work-groups take one step at a time. */

/* With a plan, the host knows only a bound on the items, and may launch fewer work-groups than that. */
INLINE int next_item(const job *j, int item)
{
    return PERSISTENT ? draw_item(j) : PLANNED ? item + get_num_groups(0) : INT_MAX;
}

#define FOR_ITEMS(item, j) for (int item = get_group_id(0); item < item_count(&(j)); item = next_item(&(j), item))

#if LOOP_ATTEND
KERNEL ENTRY(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    DECLARE_TILE(t);
    FOR_ITEMS (item, j) {
        block b = block_at(&j, item, 0);
        softmax sm;
        softmax_begin(&sm);
        tile_begin(&t, &j, &b);

        feed f = feed_begin(&j, &b);
        resume_item(&j, item, &f, &t, &sm);
        for (segment s; next_segment(&t, &j, &b, &f, &s);) {
            tile_score(&t, &j, &b, &s);
            const mask m = mask_of(&j, &b, &s);
            const bool raised = softmax_update(&t, &sm, &j, &b, &s, &m);
            tile_accumulate(&t, raised, sm.rescale, &j, &b, &s);
        }
        pause_item(&j, item, &f, &t, &sm, &b);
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
        block b = block_at(&j, item, 0);
        weights sums;
        weights_begin(&sums);
        tile_begin(&t, &j, &b);

        feed f = feed_begin(&j, &b);
        resume_item(&j, item, &f, &t, &sums);
        for (segment s; next_segment(&t, &j, &b, &f, &s);) {
            weights_fetch_totals(&sums, &j, &b, &s);
            tile_score(&t, &j, &b, &s);
            const mask m = mask_of(&j, &b, &s);
            weights_add(&t, &sums, &j, &b, &s, &m);
        }
        pause_item(&j, item, &f, &t, &sums, &b);
        weights_store(&t, &sums, &j, &b);
        END_DIVERGENCE();
    }
}
#endif

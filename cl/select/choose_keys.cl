/* SnapKV: lists the keys that a head keeps. One work-group a head. The grid's `queries` is the capacity. */

INLINE const tensor *key_scores(const job *j) { return &j->q; }

/* Sums rank as averages do. */
INLINE float pooled_score(const job *j, const piece *p, far_keeping keeping, int key, int candidates)
{
    const int first = max(key - keeping.pool_reach, 0), last = min(key + keeping.pool_reach, candidates - 1);
    float pooled = *scalar_at(key_scores(j), p->batch, p->head, first);
    OVERLAP_LOADS
    for (int other = first + 1; other <= last; other++) {
        const float score = *scalar_at(key_scores(j), p->batch, p->head, other);
        pooled = keeping.max_pool ? fmax(pooled, score) : pooled + score;
    }
    return pooled;
}

KERNEL choose_keys(JOB_ARGUMENTS)
{
    local list_memory memory;
    DECLARE_JOB(j);
    const far_keeping keeping = params.of.keeping;
    const piece p = piece_at(&j, get_group_id(0), 1, THREADS);
    const int window = min(keeping.window, j.grid.keys), candidates = j.grid.keys - window;
    const int chosen = min(j.grid.queries - keeping.window, candidates);
    const list kept = {row_at(chosen_lists(&j), p.batch, p.head, 0), chosen_lists(&j)->token_stride, j.grid.queries};

    global float *pooled = array_at(&j, keeping.pooled, p.batch, p.head);
    FOR_SHARED (key, 0, candidates)
        pooled[key] = pooled_score(&j, &p, keeping, key, candidates);
    FOR_SHARED (i, 0, window)
        *entry(kept, chosen + i) = candidates + i;
    pad_list(kept, chosen + window);
    barrier(CLK_GLOBAL_MEM_FENCE);

    list_largest(&memory, pooled, candidates, chosen, (list){kept.first, kept.stride, chosen});
    END_DIVERGENCE();
}

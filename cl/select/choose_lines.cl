/* Lists each head's columns and offsets. One work-group a list. */

INLINE void list_dilated(far_head head, bool offsets, int keys, list out)
{
    const int count = offsets ? far_dilated_offsets(head, keys) : min(head.columns, keys);
    const int last = min(head.offsets, keys) - 1;
    FOR_SHARED (i, 0, count)
        *entry(out, i) = !offsets || i < head.forced_offsets ? i : last - 2 * (count - 1 - i);
    pad_list(out, count);
}

KERNEL choose_lines(JOB_ARGUMENTS)
{
    local list_memory memory;
    DECLARE_JOB(j);
    const piece p = piece_at(&j, get_group_id(0), 2, THREADS);
    const bool offsets = p.index;
    const far_sizes own = sequence_of(&j, p.batch).sizes;
    const far_head head = j.heads[p.head];
    const list chosen =
        offsets ? list_at(chosen_offsets(&j), p.batch, p.head, 0) : list_at(chosen_lists(&j), p.batch, p.head, 0);

    if (head.source == FAR_DILATED) {
        list_dilated(head, offsets, own.keys, chosen);
    } else if (head.source == FAR_GIVEN) {
        const list given =
            offsets ? list_at(given_offsets(&j), p.batch, p.head, 0) : list_at(given_lists(&j), p.batch, p.head, 0);
        /* A last block that is not whole still counts as ending after 64 rows, so larger offsets reach it. */
        const int end = offsets ? ROUND_UP(own.queries, FAR_SPARSE_TILE) + own.high : own.keys;
        list_given(&memory, given, FAR_I32, end, end, chosen);
    } else {
        const far_array sums = offsets ? j.sparse.diagonal_sums : j.sparse.column_sums;
        list_largest(&memory, array_at(&j, sums, p.batch, p.head), own.keys, offsets ? head.offsets : head.columns,
                     chosen);
    }
    END_DIVERGENCE();
}

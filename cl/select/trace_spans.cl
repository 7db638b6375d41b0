/* For each offset, the range that it would open, and after them an empty one. One work-item an offset. */
KERNEL trace_spans(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const piece p = piece_at(&j, get_group_id(0), j.sparse.max_offsets + 1, 1);
    if (!p.live)
        return;
    global const int *offsets = array_at(&j, j.sparse.offsets, p.batch, p.head);
    global span *spans = array_at(&j, j.sparse.spans, p.batch, p.head);
    span s = {0};
    if (p.index < j.sparse.max_offsets && offsets[p.index] >= 0)
        s = trace_span(&j, offsets, offsets[p.index]);
    spans[p.index] = s;
}

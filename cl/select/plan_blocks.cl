/* Each block's plan: see cl/pattern/lines.cl. One work-item a block. */

typedef struct {
    global const span *spans;
    span current;
    int end; /* of the block */
} ranges;

/* Keys must be asked about in ascending order. */
INLINE bool covers(ranges *r, int key)
{
    while (r->current.tiles && key >= span_first_key(r->current, r->end) + r->current.tiles * FAR_SPARSE_TILE)
        r->current = r->spans[r->current.next];
    return r->current.tiles && key >= span_first_key(r->current, r->end);
}

KERNEL plan_blocks(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const piece p = piece_at(&j, get_group_id(0), DIVIDE_UP(j.grid.queries, FAR_SPARSE_TILE), 1);
    if (!p.live)
        return;
    global const int *columns = array_at(&j, j.sparse.columns, p.batch, p.head);
    global const int *offsets = array_at(&j, j.sparse.offsets, p.batch, p.head);
    global plan *own = plan_at(&j, p.batch, p.head, p.index);
    const int end = block_end(&j, p.index), start = end - FAR_SPARSE_TILE;

    span first = {0};
    const int reached = count_below(offsets, 0, j.sparse.max_offsets, end);
    if (reached > 0)
        first = trace_span(&j, offsets, min(offsets[reached - 1], start));
    first.columns = count_below(columns, 0, j.sparse.max_columns, start);
    own->first = first;

    ranges r = {array_at(&j, j.sparse.spans, p.batch, p.head), first, end};
    for (int base = 0; base < first.columns; base += FAR_SPARSE_TILE) {
        ulong word = 0;
        for (int i = 0; i < min(FAR_SPARSE_TILE, first.columns - base); i++)
            word |= (ulong)!covers(&r, columns[base + i]) << i;
        own->words[1 + base / FAR_SPARSE_TILE] = word;
    }
    ulong word = 0;
    for (int i = first.columns; i < j.sparse.max_columns && (uint)columns[i] < end; i++)
        word |= (ulong)!covers(&r, columns[i]) << (columns[i] - start);
    own->words[0] = word;
}

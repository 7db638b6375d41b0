/* Each block's plan: see cl/pattern/lines.cl. One work-item a block. */

/* Bits `first` to `end` of a word, where both may lie outside it. */
INLINE ulong bits_between(int first, int end)
{
    first = max(first, 0);
    end = min(end, 64);
    return first < end ? ~0UL >> (64 - (end - first)) << first : 0;
}

/* Writes a bitmap from its first bit to its last. */
typedef struct {
    global ulong *words;
    ulong word;
    int count;
} bit_writer;

INLINE void write_bits_until(bit_writer *w, int end, bool set)
{
    while (w->count < end) {
        const int base = w->count / 64 * 64;
        if (set)
            w->word |= bits_between(w->count - base, end - base);
        w->count = min(end, base + 64);
        w->words[base / 64] = w->word;
        if (w->count % 64 == 0)
            w->word = 0;
    }
}

KERNEL plan_blocks(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const piece p = piece_at(&j, get_group_id(0), DIVIDE_UP(j.grid.queries, FAR_SPARSE_TILE), 1);
    const far_sizes own = sequence_of(&j, p.batch).sizes;
    if (p.index * FAR_SPARSE_TILE >= own.queries)
        return;
    global const int *columns = array_at(&j, j.sparse.columns, p.batch, p.head);
    global const int *offsets = array_at(&j, j.sparse.offsets, p.batch, p.head);
    global const span *spans = array_at(&j, j.sparse.spans, p.batch, p.head);
    global span *plan = plan_at(&j, p.batch, p.head, p.index);
    const int end = block_end(own, p.index), start = end - FAR_SPARSE_TILE;

    span first = {0};
    const int reached = count_below(offsets, 0, j.sparse.max_offsets, end);
    if (reached > 0)
        first = trace_span(&j, offsets, min(offsets[reached - 1], start));
    first.columns = count_below(columns, 0, j.sparse.max_columns, start);
    *plan = first;

    ulong own_keys = 0;
    for (int i = first.columns; i < j.sparse.max_columns && (uint)columns[i] < end; i++)
        own_keys |= 1UL << (columns[i] - start);
    bit_writer picked = {words_of(plan) + 1};
    for (span s = first; s.tiles; s = spans[s.next]) {
        const int key = span_first_key(s, end), keys_end = key + s.tiles * FAR_SPARSE_TILE;
        write_bits_until(&picked, count_below(columns, picked.count, first.columns, key), true);
        write_bits_until(&picked, count_below(columns, picked.count, first.columns, keys_end), false);
        own_keys &= ~bits_between(key - start, keys_end - start);
    }
    write_bits_until(&picked, first.columns, true);
    words_of(plan)[0] = own_keys;
}

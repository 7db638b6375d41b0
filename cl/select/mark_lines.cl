/* The bitmaps of cl/pattern/exact_lines.cl. One work-item a word of each. */

/* Bit i, or with `backwards` bit 31 - i, says whether the list has first + i. */
INLINE uint bits_of(global const int *sorted, int length, int first, bool backwards)
{
    uint bits = 0;
    for (int i = count_below(sorted, 0, length, first); i < length && sorted[i] >= 0 && sorted[i] - first < 32; i++)
        bits |= backwards ? 0x80000000u >> (sorted[i] - first) : 1u << (sorted[i] - first);
    return bits;
}

KERNEL mark_lines(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const piece p = piece_at(&j, get_group_id(0), far_bitmap_words(j.grid.keys), 1);
    if (!p.live)
        return;
    global uint *column_bits = array_at(&j, j.sparse.column_bits, p.batch, p.head);
    global uint *offset_bits = array_at(&j, j.sparse.offset_bits, p.batch, p.head);
    global const int *columns = array_at(&j, j.sparse.columns, p.batch, p.head);
    global const int *offsets = array_at(&j, j.sparse.offsets, p.batch, p.head);
    column_bits[p.index] = bits_of(columns, j.sparse.max_columns, 32 * p.index, false);
    offset_bits[p.index] =
        bits_of(offsets, j.sparse.max_offsets, sequence_of(&j, p.batch).sizes.keys - 32 * (p.index + 1), true);
}

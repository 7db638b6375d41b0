/* How both shapes of the cpu path read keys and end rows. */

/* A key is read many times, so its page is looked up once. */
INLINE void locate_segment(tile *t, const job *j, const block *b, const segment *s)
{
    for (int slot = 0; PAGED && slot < s->count; slot++) {
        const spot at = locate_key(j, b->batch, s->first + slot);
        t->spots[slot] = (int2)(at.item, at.token);
    }
}

INLINE spot spot_of(const tile *t, const job *j, const tensor *kv, const block *b, const segment *s, int slot)
{
    if (PAGED && !is_other(j, kv, s->other))
        return (spot){t->spots[slot].x, t->spots[slot].y};
    return locate_slot(j, kv, b, s, slot);
}

/* Slots past the segment's count are zero: their weight is zero, but 0 x NaN would poison the sum. */
INLINE chunk read_key(const tile *t, const job *j, const tensor *kv, const block *b, const segment *s, int slot,
                      int column)
{
    return slot < s->count ? load_key_at(j, kv, b, s, spot_of(t, j, kv, b, s, slot), column) : 0.0f;
}

INLINE void prefetch_row(const tensor *kv, global const uchar *row, bool is_urgent)
{
    enum { LINE_BYTES = 64, MOST_LINES = DIVIDE_UP(LARGER(DIM, V_DIM) * sizeof(float), LINE_BYTES) };
    FOR_UNROLLED (line, MOST_LINES)
        if (kv->format.layout >= FAR_CONTIGUOUS && line * LINE_BYTES < far_row_bytes(kv->format.type, kv->format.width))
            prefetch_line(row + line * LINE_BYTES, is_urgent);
}

/* The row's chunks are `stride` apart in `o`. */
INLINE void store_row(const softmax *sm, const job *j, const block *b, int row, const chunk *o, int stride)
{
    if (!place_of(j, b, row).live)
        return;
    const float m = ((const float *)sm->m)[row], l = ((const float *)sm->l)[row];
    const row_end end = block_row_close(j, b, place_of(j, b, row), m, l);
    FOR_ROLLED (c, V_DIM_CHUNKS)
        row_store(j, &end, c * CHUNK, o[c * stride], false);
    row_store_summary(j, &end);
}

/* The lines of vertical-slash without the tiles around them: every causal segment, masked from two bitmaps. Bit j of
 * one is column j. The other runs backwards, from offset keys - 1 to offset 0, so that it too follows a row's keys. */

typedef struct {
    int next;
} walk;

INLINE walk walk_begin(const job *j, const block *b) { return (walk){0}; }

INLINE bool walk_next(const job *j, const block *b, walk *w, segment *s)
{
    if (w->next >= b->token + b->tokens + sizes_of(j, b).high)
        return false;
    *s = (segment){.first = w->next, .count = min(TILE_KEYS, sizes_of(j, b).keys - w->next), .edge = true};
    w->next += TILE_KEYS;
    return true;
}

INLINE int bits_at(global const uint *bitmap, uint first)
{
    return upsample(bitmap[first / 32 + 1], bitmap[first / 32]) >> first % 32;
}

INLINE lanes_int pattern_sees(const job *j, const block *b, const segment *s, lanes_int token, int word)
{
    global const uint *columns = array_at(j, j->sparse.column_bits, b->batch, b->head);
    global const uint *offsets = array_at(j, j->sparse.offset_bits, b->batch, b->head);
    const lanes_int own = token + sizes_of(j, b).high - s->first;
    lanes_int halves[2];
    FOR_UNROLLED (i, 2)
        FOR_UNROLLED (lane, LANES) {
            const int backwards = clamp(sizes_of(j, b).keys - 1 - ((const int *)&own)[lane], 0, sizes_of(j, b).keys);
            ((int *)&halves[i])[lane] = bits_at(columns, s->first + 32 * i) | bits_at(offsets, backwards + 32 * i);
        }
    return keys_among(halves[0], halves[1], word) & keys_below(min(own + 1, (lanes_int)s->count), word);
}

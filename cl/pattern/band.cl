/* The band pattern: full, causal and windowed attention, a window's complement, and sinks. See far_band.
 *
 * Segments start on multiples of TILE_KEYS, so that neighbouring blocks walk through the same ones. */

#define PATTERN_LISTS 0

typedef struct {
    int next, sinks_end, window_first, end;
} walk;

INLINE walk walk_begin(const job *j, const block *b)
{
    const far_band *band = &j->band;
    const int end = b->token < band->sink_rows ? b->key_end : min(b->token + b->tokens + band->high, b->key_end);
    return (walk){.next = b->key_begin,
                  .sinks_end = band->sink_keys,
                  .window_first = (uint)max(b->token + band->low, 0) / TILE_KEYS * TILE_KEYS,
                  .end = end};
}

INLINE bool walk_next(const job *j, const block *b, walk *w, segment *s)
{
    const int first = w->next < w->sinks_end ? w->next : max(w->next, w->window_first);
    if (first >= w->end)
        return false;
    w->next = first + TILE_KEYS;

    const far_band *band = &j->band;
    const int last = first + TILE_KEYS - 1, last_row = b->token + b->tokens - 1;
    const bool whole = last < j->grid.keys && (last - b->token <= band->high || last_row < band->sink_rows) &&
                       (first - last_row >= band->low || last < band->sink_keys);
    *s = (segment){.first = first, .count = min(TILE_KEYS, j->grid.keys - first), .edge = !whole};
    return true;
}

/* The key in a slot below the segment's count. */
INLINE int segment_key(const job *j, const block *b, const segment *s, int slot) { return s->first + slot; }

/* The keys that the queries at `token` see, none of them from the segment's count on. */
INLINE lanes_int pattern_sees(const job *j, const segment *s, lanes_int token, int word)
{
    const far_band *band = &j->band;
    const lanes_int own = token - s->first, count = s->count;
    const lanes_int end = token < band->sink_rows ? count : min(own + band->high + 1, count);
    return keys_below(end, word) & (~keys_below(own + band->low, word) | keys_below(band->sink_keys - s->first, word));
}

/* Walking a band: full, causal and windowed attention, a window's complement, and sinks. See far_band.
 *
 * Segments start on multiples of TILE_KEYS, so that neighbouring blocks walk through the same ones. */

INLINE far_band band_of(const job *j, const block *b)
{
    const far_sizes sizes = sizes_of(j, b);
    far_band band = j->band;
    band.low = sizes.low;
    band.high = sizes.high;
    if (BAND_BY_HEAD) {
        global const far_head *head = &j->heads[b->head];
        band.low = max(band.high + 1 - head->window, -sizes.queries);
        band.sink_keys = head->sinks;
        band.dense_rows = head->dense_rows;
    }
    return band;
}

/* The first of the rows that are exempt from `low`. */
INLINE int dense_from(const job *j, const block *b, const far_band *band)
{
    return BAND_BY_HEAD ? sizes_of(j, b).queries - band->dense_rows : INT_MAX;
}

typedef struct {
    far_band band;
    int next, window_first, end;
} band_walk;

INLINE band_walk band_begin(const job *j, const block *b)
{
    const far_band band = band_of(j, b);
    const int rows_end = b->token + b->tokens;
    const uint first = rows_end > dense_from(j, b, &band) ? 0 : max(b->token + band.low, 0);
    return (band_walk){.band = band,
                       .next = b->key_begin,
                       .window_first = first / TILE_KEYS * TILE_KEYS,
                       .end = b->token < band.sink_rows ? b->key_end : min(rows_end + band.high, b->key_end)};
}

INLINE bool band_next(const job *j, const block *b, band_walk *w, segment *s)
{
    const far_band *band = &w->band;
    const int first = w->next < band->sink_keys ? w->next : max(w->next, w->window_first);
    if (first >= w->end)
        return false;
    w->next = first + TILE_KEYS;

    const int keys = sizes_of(j, b).keys, last = first + TILE_KEYS - 1, last_row = b->token + b->tokens - 1;
    const bool whole = last < keys && (last - b->token <= band->high || last_row < band->sink_rows) &&
                       (first - last_row >= band->low || last < band->sink_keys || b->token >= dense_from(j, b, band));
    *s = (segment){.first = first, .count = min(TILE_KEYS, keys - first), .edge = !whole};
    return true;
}

#define PATTERN_SKIPS
INLINE void band_skip_to(band_walk *w, uint key) { w->next = max(w->next, (int)(key / TILE_KEYS * TILE_KEYS)); }

/* The keys that the queries at `token` see, none of them from the segment's count on. */
INLINE lanes_int band_sees(const job *j, const block *b, const segment *s, lanes_int token, int word)
{
    const far_band band = band_of(j, b);
    const lanes_int own = token - s->first, count = s->count;
    const lanes_int begin = token < dense_from(j, b, &band) ? own + band.low : 0;
    const lanes_int end = token < band.sink_rows ? count : min(own + band.high + 1, count);
    return keys_below(end, word) & (~keys_below(begin, word) | keys_below(band.sink_keys - s->first, word));
}

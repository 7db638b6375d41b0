/* The ReRoPE pattern: the band twice. The first walk takes the near pairs, from the other Q and K, and the second the
 * distant ones. Each skips the segments that have none of its pairs, so only those that cross the window are in both,
 * with complementary masks. */

typedef struct {
    bool some_near, some_distant, some_bad;
} nearness;

#if POSITION_IDS
/* The lowest and highest position of some tokens, or of a few more. */
INLINE int2 position_range(const job *j, far_array ranges, int batch, int first, int count)
{
    global const int2 *granules = array_row(j, ranges, batch);
    int2 range = (int2)(INT_MAX, INT_MIN);
    for (uint g = (uint)first / FAR_POSITION_GRANULE; g * FAR_POSITION_GRANULE < first + count; g++)
        range = (int2)(min(range.x, granules[g].x), max(range.y, granules[g].y));
    return range;
}

INLINE int2 rows_range(const job *j, const block *b)
{
    return position_range(j, j->positions.q_ranges, b->batch, b->token, b->tokens);
}

INLINE nearness nearness_of(const job *j, const block *b, int2 rows, const segment *s)
{
    const int2 keys = position_range(j, j->positions.k_ranges, b->batch, s->first, s->count);
    const int window = j->positions.window;
    return (nearness){rows.x - keys.y < window && keys.x - rows.y < window,
                      rows.y - keys.x >= window || keys.y - rows.x >= window, min(rows.x, keys.x) == FAR_NO_POSITION};
}

INLINE lanes_int query_position(const job *j, const block *b, lanes_int token)
{
    global const int *positions = array_row(j, j->positions.q_positions, b->batch);
    lanes_int own;
    FOR_UNROLLED (lane, LANES)
        ((int *)&own)[lane] = positions[min(((const int *)&token)[lane], sizes_of(j, b).queries - 1)];
    return own;
}

INLINE int key_position(const job *j, const block *b, const segment *s, int k)
{
    global const int *positions = array_row(j, j->positions.k_positions, b->batch);
    return positions[max(min(s->first + first_own_key() + KEY_OFFSET(k), sizes_of(j, b).keys - 1), 0)];
}

INLINE lanes_int near_keys(const job *j, const block *b, const segment *s, lanes_int token, int word)
{
    const lanes_int own = query_position(j, b, token);
    lanes_int near = 0;
    FOR_UNROLLED (i, SMALLER(OWN_KEYS, 32)) {
        const int key = key_position(j, b, s, 32 * word + i);
        near |= max(own - key, key - own) < j->positions.window ? (lanes_int)(int)(1u << i) : 0;
    }
    return near;
}

/* A pair of which either side has a bad id scores NaN. */
INLINE void spoil_scores(tile *t, const job *j, const block *b, const segment *s)
{
    if (!s->detail.x)
        return;
    FOR_ROWS (r) {
        const lanes_int own = query_position(j, b, b->token + TOKEN_IN_BLOCK(j, own_row(r)));
        FOR_KEYS (k)
            t->scores[k][r] =
                min(own, (lanes_int)key_position(j, b, s, k)) == FAR_NO_POSITION ? (lanes)NAN : t->scores[k][r];
    }
}

INLINE void keep_to_window(const job *j, const block *b, int2 rows, band_walk *w) {}
#else
INLINE int2 rows_range(const job *j, const block *b) { return (int2)(b->token, b->token + b->tokens - 1); }

INLINE nearness nearness_of(const job *j, const block *b, int2 rows, const segment *s)
{
    const int lowest = s->first - rows.y, highest = s->first + s->count - 1 - rows.x;
    const int low = sequence_of(j, b->batch).near_low, high = sequence_of(j, b->batch).near_high;
    return (nearness){lowest <= high && highest >= low, lowest < low || highest > high};
}

INLINE lanes_int near_keys(const job *j, const block *b, const segment *s, lanes_int token, int word)
{
    const lanes_int own = token - s->first;
    return keys_below(own + sequence_of(j, b->batch).near_high + 1, word) &
           ~keys_below(own + sequence_of(j, b->batch).near_low, word);
}

/* Spares the near walk from looking at the distant segments. */
INLINE void keep_to_window(const job *j, const block *b, int2 rows, band_walk *w)
{
    band_skip_to(w, max(rows.x + sequence_of(j, b->batch).near_low, 0));
    w->end = min(w->end, rows.y + sequence_of(j, b->batch).near_high + 1);
}
#endif

typedef struct {
    band_walk band;
    int2 rows;
    bool near;
} walk;

INLINE walk walk_begin(const job *j, const block *b)
{
    walk w = {band_begin(j, b), rows_range(j, b), true};
    keep_to_window(j, b, w.rows, &w.band);
    return w;
}

INLINE bool walk_next(const job *j, const block *b, walk *w, segment *s)
{
    for (;;) {
        segment candidate;
        if (!band_next(j, b, &w->band, &candidate)) {
            if (!w->near)
                return false;
            w->near = false;
            w->band = band_begin(j, b);
            continue;
        }
        const nearness n = nearness_of(j, b, w->rows, &candidate);
        if (w->near ? n.some_near : n.some_distant) {
            candidate.other = w->near;
            candidate.detail.x = n.some_bad;
            candidate.edge |= n.some_near && n.some_distant;
            *s = candidate;
            return true;
        }
    }
}

INLINE void walk_skip_to(walk *w, int key) { band_skip_to(&w->band, key); }

INLINE lanes_int pattern_sees(const job *j, const block *b, const segment *s, lanes_int token, int word)
{
    const lanes_int near = near_keys(j, b, s, token, word);
    return band_sees(j, b, s, token, word) & (s->other ? near : ~near);
}

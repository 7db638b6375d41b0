/* The vertical-slash pattern: a block's picked columns, which are the other K and V, and then its ranges. The columns
 * go first because they hold the attention sinks, so the maximum is found at once. Each load is made a segment before
 * its use, to hide its latency. */

typedef struct {
    int column, columns; /* from -64, which stands for the block's own keys */
    ulong word;          /* of the plan, shifted to start at `column` */
    int key, keys_end;   /* what is left of the current range */
    span upcoming;
} walk;

INLINE int row_block_of(const block *b) { return (uint)b->token / FAR_SPARSE_TILE; }

INLINE walk walk_begin(const job *j, const block *b)
{
    global span *plan = plan_at(j, b->batch, b->head, row_block_of(b));
    const span first = *plan;
    return (walk){.column = -FAR_SPARSE_TILE, .columns = first.columns, .word = words_of(plan)[0], .upcoming = first};
}

INLINE bool next_columns(const job *j, const block *b, walk *w, segment *s)
{
    const ulong whole = ~0UL >> (64 - TILE_KEYS);
    while (w->column < w->columns) {
        const bool picked = w->column >= 0;
        const int first = picked ? w->column : block_end(sizes_of(j, b), row_block_of(b)) + w->column;
        const ulong seen = w->word & whole;
        w->column += TILE_KEYS;
        if (w->column % FAR_SPARSE_TILE)
            w->word >>= TILE_KEYS % 64;
        else
            w->word = words_of(plan_at(j, b->batch, b->head, row_block_of(b)))[1 + (uint)w->column / FAR_SPARSE_TILE];
        if (seen) {
            const int count = min(TILE_KEYS, (picked ? j->sparse.max_columns : sizes_of(j, b).keys) - first);
            *s = (segment){first, count, picked, !picked || seen != whole, .detail = as_int2(seen)};
            return true;
        }
    }
    return false;
}

INLINE bool next_range(const job *j, const block *b, walk *w, segment *s)
{
    const int position = b->token + sizes_of(j, b).high;
    while (w->key >= w->keys_end) {
        if (w->upcoming.tiles == 0)
            return false;
        w->key = span_first_key(w->upcoming, block_end(sizes_of(j, b), row_block_of(b)));
        w->keys_end = min(w->key + w->upcoming.tiles * FAR_SPARSE_TILE, position + b->tokens);
        w->upcoming = ((global const span *)array_at(j, j->sparse.spans, b->batch, b->head))[w->upcoming.next];
    }
    *s = (segment){w->key, min(TILE_KEYS, sizes_of(j, b).keys - w->key), false, w->key + TILE_KEYS - 1 > position,
                   .detail = (int2)-1};
    w->key += TILE_KEYS;
    return true;
}

INLINE bool walk_next(const job *j, const block *b, walk *w, segment *s)
{
    return next_columns(j, b, w, s) || next_range(j, b, w, s);
}

/* Slots that only pad a tile of columns repeat the last. */
#define PATTERN_MOVES_KEYS
INLINE int key_in_slot(const job *j, const block *b, const segment *s, int slot)
{
    global const int *columns = array_at(j, j->sparse.columns, b->batch, b->head);
    return s->other ? columns[s->first + min(slot, s->count - 1)] : s->first + slot;
}

INLINE lanes_int pattern_sees(const job *j, const block *b, const segment *s, lanes_int token, int word)
{
    const lanes_int end =
        s->other ? (lanes_int)TILE_KEYS : min(token + sizes_of(j, b).high + 1 - s->first, (lanes_int)s->count);
    return keys_among(s->detail.x, s->detail.y, word) & keys_below(end, word);
}

/* The block-sparse pattern: the key blocks in each query block's list. Where the pattern's blocks have fewer rows than
 * the path's, the lists are walked one after another, each masked to its own rows. */

typedef struct {
    int list, index;
    int upcoming; /* the list's entry at `index`, loaded early to hide its latency */
    int key, keys_end;
} walk;

INLINE int list_of(const job *j, int token) { return token >> (31 - clz(j->sparse.block_size)); }

INLINE void fetch_entry(const job *j, const block *b, walk *w)
{
    global const int *lists = array_at(j, j->sparse.blocks, b->batch, b->head);
    w->upcoming = lists[(long)w->list * (j->sparse.max_blocks + 1) + w->index];
}

INLINE walk walk_begin(const job *j, const block *b)
{
    walk w = {.list = list_of(j, b->token)};
    fetch_entry(j, b, &w);
    return w;
}

INLINE bool walk_next(const job *j, const block *b, walk *w, segment *s)
{
    const int position = b->token + sizes_of(j, b).high, last_list = list_of(j, b->token + b->tokens - 1);
    while (w->key >= w->keys_end) {
        if (w->upcoming >= 0) {
            w->key = w->upcoming * j->sparse.block_size;
            w->keys_end = min(w->key + j->sparse.block_size, position + b->tokens);
            w->index++;
        } else if (w->list < last_list) {
            w->list++;
            w->index = 0;
        } else {
            return false;
        }
        fetch_entry(j, b, w);
    }
    const int count = min(TILE_KEYS, w->keys_end - w->key);
    const bool whole = count == TILE_KEYS && w->key + TILE_KEYS - 1 <= position && list_of(j, b->token) == last_list;
    *s =
        (segment){.first = w->key, .count = count, .edge = !whole, .detail = (int2)(w->list * j->sparse.block_size, 0)};
    w->key += TILE_KEYS;
    return true;
}

/* Where the next segment probably starts. */
#define PATTERN_LOOKS_AHEAD
INLINE int walk_next_key(const job *j, const block *b, const walk *w)
{
    return w->key < w->keys_end ? w->key : w->upcoming >= 0 ? w->upcoming * j->sparse.block_size : b->key_end;
}

INLINE lanes_int pattern_sees(const job *j, const block *b, const segment *s, lanes_int token, int word)
{
    const lanes_int in_list = (token & -j->sparse.block_size) == s->detail.x;
    return keys_below(in_list ? min(token + sizes_of(j, b).high + 1 - s->first, (lanes_int)s->count) : 0, word);
}

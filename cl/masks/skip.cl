/* A pattern's walk, without the segments that the masks hide. */

/* The cells of a word that are below `cell`. */
INLINE uint cells_below(int cell, int word)
{
    return cell >= 32 * (word + 1) ? UINT_MAX : (1u << max(cell - 32 * word, 0)) - 1;
}

/* A word of the seen and of the mixed cells, for the queries from x to y. */
INLINE uint2 cells_at(const job *j, const block *b, int2 queries, int word)
{
    global const far_masks *masks = masks_of(j);
    const uint kv_head = EXCHANGED ? (uint)b->head / j->grid.q_group : b->key_head;
    uint2 cells = 0;
    for (int row = queries.x >> masks->row_shift; row <= queries.y >> masks->row_shift; row++)
        cells |= ((global const uint2 *)mask_row(j, masks->cells, b->batch, kv_head, row))[word];
    if (has_option(j, FAR_PREFIX)) {
        const uint2 prefix = ((global const uint2 *)mask_row(j, masks->prefix_cells, b->batch, 0, 0))[word];
        const uint2 causal_ends = as_uint2(max(queries + offset_of(j, b) + 1, (int2)0));
        cells.x &= prefix.x | cells_below(DIVIDE_UP(causal_ends.y, FAR_CELL_KEYS), word);
        cells.y |= prefix.y & ~cells_below(causal_ends.x / FAR_CELL_KEYS, word);
    }
    return cells;
}

INLINE int2 rows_of(const block *b) { return (int2)(b->token, b->token + b->tokens - 1); }

/* Whether some pair of the block and the segment is seen, and whether some is mixed. */
INLINE uint2 classify(const job *j, const block *b, const segment *s)
{
    if (OTHER_V && s->other) /* its keys lie anywhere */
        return 1;
    const int2 slots = (int2)(s->first, s->first + s->count - 1);
    const int2 queries = EXCHANGED ? slots : rows_of(b), cells = (EXCHANGED ? rows_of(b) : slots) / FAR_CELL_KEYS;
    uint2 found = 0;
    for (int word = cells.x / 32; word <= cells.y / 32; word++)
        found |= cells_at(j, b, queries, word) & cells_below(cells.y + 1, word) & ~cells_below(cells.x, word);
    return found;
}

/* Passes over long hidden stretches a word at a time, where the pattern allows it. */
INLINE void skip_hidden(const job *j, const block *b, walk *w, int key)
{
#if defined(PATTERN_SKIPS) && !EXCHANGED
    for (int word = key / FAR_WORD_KEYS; key < b->key_end; key = ++word * FAR_WORD_KEYS) {
        const uint seen = cells_at(j, b, rows_of(b), word).x & ~cells_below(key / FAR_CELL_KEYS, word);
        if (seen) {
            key = (32 * word + 31 - clz(seen & -seen)) * FAR_CELL_KEYS;
            break;
        }
    }
    walk_skip_to(w, key);
#endif
}

/* As walk_next(). */
INLINE bool next_seen(const job *j, const block *b, walk *w, segment *s)
{
#if MAY_HAVE_MASKS
    for (segment candidate; walk_next(j, b, w, &candidate); skip_hidden(j, b, w, candidate.first + TILE_KEYS)) {
        const uint2 kind = has_option(j, FAR_ANY_MASK) ? classify(j, b, &candidate) : (uint2)(1, 0);
        if (kind.x) {
            candidate.mixed = kind.y != 0;
            candidate.edge |= candidate.mixed && has_option(j, FAR_BOOLEAN_MASKS);
            *s = candidate;
            return true;
        }
    }
    return false;
#else
    return walk_next(j, b, w, s);
#endif
}

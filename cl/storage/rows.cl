/* The rows of Q, K and V that a block and a segment stand for.
 *
 * A pattern says which of them have a second source, of the same format, for its `other` segments: OTHER_Q, OTHER_K and
 * OTHER_V. With OTHER_V, each query head has other keys of its own. No second source is paged. */

/* Chosen member by member. NVIDIA's compiler keeps the whole job on the stack to choose between whole structs, and the
 * formats then stop being constants. */
INLINE tensor source_of(const tensor *usual, const tensor *other, bool is_other)
{
    return (tensor){
        .base = is_other ? other->base : usual->base,
        .batch_stride = is_other ? other->batch_stride : usual->batch_stride,
        .head_stride = is_other ? other->head_stride : usual->head_stride,
        .token_stride = is_other ? other->token_stride : usual->token_stride,
        .dim_stride = is_other ? other->dim_stride : usual->dim_stride,
        .format = usual->format,
    };
}

INLINE tensor key_source(const job *j, const tensor *kv, const segment *s)
{
    return kv == &j->k ? source_of(kv, &j->other_k, OTHER_K && s->other)
                       : source_of(kv, &j->other_q_or_v, OTHER_V && s->other);
}

INLINE int source_head(const block *b, const segment *s) { return OTHER_V && s->other ? b->head : b->key_head; }

INLINE tensor query_source(const job *j, const segment *s)
{
    return source_of(&j->q, &j->other_q_or_v, OTHER_Q && s->other);
}

INLINE int query_head(const job *j, uint head) { return EXCHANGED ? head / j->grid.q_group : head; }

INLINE global const uchar *query_row(const job *j, const tensor *q, place p)
{
    return row_at(q, p.batch, query_head(j, p.head), sequence_of(j, p.batch).q_first + p.token);
}

/* What only pads a tile reads a neighbour, and is then zeroed. Behind branches, a GPU's loads would wait for each
 * other.
 */
INLINE int real_column(const tensor *t, int column) { return min(column, (t->format.width - 1) / CHUNK * CHUNK); }

/* Zero for a row that only pads the block. */
INLINE chunk load_query(const job *j, const block *b, const segment *s, int row, int column)
{
    const tensor q = query_source(j, s);
    const bool live = place_of(j, b, row).live;
    const chunk x = load_real_chunk(&q, query_row(j, &q, place_of(j, b, live ? row : 0)), real_column(&q, column));
    return live && column < q.format.width ? x : 0.0f;
}

INLINE bool is_other(const job *j, const tensor *kv, int other) { return other && (kv == &j->k ? OTHER_K : OTHER_V); }

INLINE spot locate_in(const job *j, const tensor *kv, int batch, int other, int key)
{
    return is_other(j, kv, other) ? (spot){batch, sequence_of(j, batch).other_first + key} : locate_key(j, batch, key);
}

/* Where the key in a slot below the segment's count lies in K or V. */
INLINE spot locate_slot(const job *j, const tensor *kv, const block *b, const segment *s, int slot)
{
    return locate_in(j, kv, b->batch, s->other, s->first + slot);
}

INLINE global const uchar *key_row(const job *j, const tensor *kv, const block *b, const segment *s, spot at)
{
    const tensor source = key_source(j, kv, s);
    return row_at(&source, at.item, source_head(b, s), at.token);
}

/* A chunk of K or V. In a bad page K is NaN, which reaches just the rows that see it, and V is zero. */
INLINE chunk load_key_at(const job *j, const tensor *kv, const block *b, const segment *s, spot at, int column)
{
    const tensor source = key_source(j, kv, s);
    if (is_in_bad_page(j, at))
        return kv == &j->k ? NAN : 0.0f;
    return load_chunk(&source, key_row(j, kv, b, s, at), column);
}

/* Strided storage: Q, K and V are plain tensors.
 *
 * A pattern says which of them have a second source, of the same format, for its `other` segments: OTHER_Q, OTHER_K and
 * OTHER_V. With OTHER_V, each query head has other keys of its own. */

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
        .group = is_other ? other->group : usual->group,
    };
}

INLINE tensor key_source(const job *j, const tensor *kv, const segment *s)
{
    return kv == &j->k ? source_of(kv, &j->other_k, OTHER_K && s->other)
                       : source_of(kv, &j->other_q_or_v, OTHER_V && s->other);
}

INLINE int source_head(const block *b, const segment *s) { return OTHER_V && s->other ? b->head : b->key_head; }

/* Zero for a row that only pads the block. */
INLINE chunk load_query(const job *j, const block *b, const segment *s, int row, int column)
{
    const tensor q = source_of(&j->q, &j->other_q_or_v, OTHER_Q && s->other);
    const place p = place_of(j, b, row);
    return p.live ? load_chunk(&q, row_at(&q, b->batch, (uint)p.head / q.group, p.token), column) : 0.0f;
}

/* Where the key in a slot lies in K or V. */
INLINE global const uchar *key_row(const job *j, const tensor *kv, const block *b, const segment *s, int slot)
{
    const tensor source = key_source(j, kv, s);
    return row_at(&source, b->batch, source_head(b, s), s->first + slot);
}

/* A chunk of K or V. Slots past the segment's count are zero: their weight is zero, but 0 x NaN would poison the sum.
 */
INLINE chunk load_key(const job *j, const tensor *kv, const block *b, const segment *s, int slot, int column)
{
    const tensor source = key_source(j, kv, s);
    return slot < s->count ? load_chunk(&source, key_row(j, kv, b, s, slot), column) : 0.0f;
}

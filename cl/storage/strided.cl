/* Strided storage: K and V are plain tensors. */

/* K or V, or the rows that were picked from it, whose layout is at least as good. */
INLINE tensor key_source(const job *j, const tensor *kv, const segment *s)
{
    tensor source = *kv;
    if (PATTERN_PICKS && s->picked) {
        source = kv == &j->k ? j->picked_k : j->picked_v;
        source.format = kv->format;
    }
    return source;
}

/* Each query head has picked rows of its own. */
INLINE int source_head(const block *b, const segment *s) { return PATTERN_PICKS && s->picked ? b->head : b->key_head; }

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

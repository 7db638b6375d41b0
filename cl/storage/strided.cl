/* Strided storage: K and V are plain tensors. */

/* Where `key` lies in K or V. */
INLINE global const uchar *key_row(const job *j, const tensor *kv, const block *b, int key)
{
    return row_at(kv, b->batch, b->key_head, key);
}

/* A chunk of K or V. Slots past the segment's count are zero: their weight is zero, but 0 x NaN would poison the sum.
 */
INLINE chunk load_key(const job *j, const tensor *kv, const block *b, const segment *s, int slot, int column)
{
    return slot < s->count ? load_chunk(kv, key_row(j, kv, b, segment_key(j, b, s, slot)), column) : 0.0f;
}

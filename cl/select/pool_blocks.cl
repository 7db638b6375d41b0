/* The mean of each block of Q and of K, counting a last block's missing rows as zeros. ROW_THREADS work-items a block.
 *
 * Both are stored transposed: the queries in groups of FAR_BLOCKS_TOGETHER, and the keys whole, once for each KV head,
 * in the place of its first query head. */

INLINE chunk sum_rows(const tensor *t, global const uchar *start, long stride, int rows, int column)
{
    chunk sum = 0.0f;
    OVERLAP_LOADS
    for (int row = 0; row < rows; row++)
        sum += load_chunk(t, start + row * stride, column);
    return sum;
}

/* Loads overlap only where no branch on the format comes between them. */
INLINE chunk sum_chunks(const tensor *t, global const uchar *start, int rows, int column)
{
    const tensor f16 = {.format = {FAR_F16, FAR_QUADS, CHUNK}}, bf16 = {.format = {FAR_BF16, FAR_QUADS, CHUNK}};
    const bool is_whole = t->format.layout >= FAR_QUADS && column + CHUNK <= t->format.width;
    if (is_whole && t->format.type == FAR_F16)
        return sum_rows(&f16, start + 2 * column, t->token_stride, rows, 0);
    if (is_whole && t->format.type == FAR_BF16)
        return sum_rows(&bf16, start + 2 * column, t->token_stride, rows, 0);
    return sum_rows(t, start, t->token_stride, rows, column);
}

INLINE void pool(const job *j, const tensor *t, const piece *p, int token_0, int tokens, global float *means,
                 long dim_stride)
{
    const int size = j->sparse.block_size, first = p->index * size, rows = min(size, tokens - first);
    global const uchar *start = row_at(t, p->batch, p->head / (t == &j->k ? j->grid.k_group : 1), token_0 + first);
    for (int column = get_local_id(0) % ROW_THREADS * CHUNK; column < t->format.width; column += ROW_THREADS * CHUNK) {
        const chunk sum = sum_chunks(t, start, rows, column) * (1.0f / size);
        FOR_UNROLLED (i, CHUNK)
            if (column + i < t->format.width)
                means[(column + i) * dim_stride] = ((const float *)&sum)[i];
    }
}

KERNEL pool_blocks(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const int key_blocks = DIVIDE_UP(j.grid.keys, j.sparse.block_size);
    const piece p = piece_at(&j, get_group_id(0), key_blocks, ROW_THREADS);
    const far_sequence own = sequence_of(&j, p.batch);
    if (p.index >= DIVIDE_UP(own.sizes.keys, j.sparse.block_size))
        return;
    global float *pooled_q = array_at(&j, j.sparse.pooled_q, p.batch, p.head);
    global float *pooled_k = array_at(&j, j.sparse.pooled_k, p.batch, p.head);
    const int place = p.index % FAR_BLOCKS_TOGETHER;
    if (j.heads[p.head].blocks && p.index * j.sparse.block_size < own.sizes.queries)
        pool(&j, &j.q, &p, own.q_first, own.sizes.queries,
             pooled_q + (long)(p.index - place) * j.q.format.width + place, FAR_BLOCKS_TOGETHER);
    if (p.head % j.grid.k_group == 0)
        pool(&j, &j.k, &p, own.k_first, own.sizes.keys, pooled_k + p.index,
             far_padded_key_blocks(j.grid.keys, j.sparse.block_size));
}

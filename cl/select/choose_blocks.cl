/* Lists each query block's key blocks, FAR_BLOCKS_TOGETHER query blocks at a time. Each work-group takes many such
 * turns with the same few rows of scores, which keeps the memory linear in the tokens. */

/* Scores the pooled keys below `end` against the query blocks from `first` on. */
INLINE void score_blocks(const job *j, const piece *p, int first, int end, global float *scores)
{
    const int dim = j->q.format.width, key_blocks = DIVIDE_UP(j->grid.keys, j->sparse.block_size);
    global const float4 *queries =
        (global const float4 *)array_at(j, j->sparse.pooled_q, p->batch, p->head) + 2L * p->index * dim;
    global const float *pooled_k = array_at(j, j->sparse.pooled_k, p->batch, p->head - p->head % j->grid.k_group);

    const int earlier_blocks = sequence_of(j, p->batch).sizes.high / j->sparse.block_size;

    barrier(CLK_GLOBAL_MEM_FENCE);
    FOR_SHARED (key_block, 0, end) {
        float8 sums = 0.0f;
        OVERLAP_LOADS
        for (int d = 0; d < dim; d++)
            sums += (float8)(queries[2 * d], queries[2 * d + 1]) * pooled_k[(long)d * key_blocks + key_block];
        FOR_UNROLLED (i, FAR_BLOCKS_TOGETHER) {
            const bool forced = j->heads[p->head].force_diagonal && key_block == first + i + earlier_blocks;
            scores[(long)i * key_blocks + key_block] = forced ? INFINITY : ((const float *)&sums)[i];
        }
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
}

KERNEL choose_blocks(JOB_ARGUMENTS)
{
    local list_memory memory;
    DECLARE_JOB(j);
    const int size = j.sparse.block_size, query_blocks = DIVIDE_UP(j.grid.queries, size);
    const int key_blocks = DIVIDE_UP(j.grid.keys, size);
    global float *scores = array_row(&j, j.sparse.block_scores, get_group_id(0));

    for (int item = get_group_id(0); item < j.grid.items; item += get_num_groups(0)) {
        const piece p = piece_at(&j, item, DIVIDE_UP(query_blocks, FAR_BLOCKS_TOGETHER), THREADS);
        const far_head head = j.heads[p.head];
        const far_sizes own = sequence_of(&j, p.batch).sizes;
        const int first = p.index * FAR_BLOCKS_TOGETHER, earlier_blocks = own.high / size;
        const int end = min(first + FAR_BLOCKS_TOGETHER, DIVIDE_UP(own.queries, size));
        if (head.source == FAR_ESTIMATED)
            score_blocks(&j, &p, first, first < end ? earlier_blocks + end : 0, scores);

        for (int row = first; row < end; row++) {
            const list chosen = list_at(chosen_lists(&j), p.batch, p.head, row);
            const int visible = earlier_blocks + row + 1;
            if (head.source == FAR_GIVEN)
                list_given(&memory, list_at(given_lists(&j), p.batch, p.head, row), given_lists(&j)->format.type,
                           visible, chosen);
            else
                list_largest(&memory, scores + (long)(row - first) * key_blocks, visible, head.blocks, chosen);
        }
    }
    END_DIVERGENCE();
}

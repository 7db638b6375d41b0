/* Lists each query block's key blocks, FAR_BLOCKS_TOGETHER query blocks at a time. Each work-group takes many such
 * turns with the same few rows of scores, which keeps the memory linear in the tokens. */

INLINE int padded_key_blocks(const job *j) { return far_padded_key_blocks(j->grid.keys, j->sparse.block_size); }

/* Scores the pooled keys below `end` against the query blocks from `first` on. */
INLINE void score_blocks(const job *j, const piece *p, int first, int end, global float4 *scores)
{
    const int dim = j->q.format.width, quads = padded_key_blocks(j) / 4;
    global const float4 *queries =
        (global const float4 *)array_at(j, j->sparse.pooled_q, p->batch, p->head) + 2L * p->index * dim;
    global const float4 *keys = array_at(j, j->sparse.pooled_k, p->batch, p->head - p->head % j->grid.k_group);
    const int diagonal = first + sequence_of(j, p->batch).sizes.high / j->sparse.block_size;

    barrier(CLK_GLOBAL_MEM_FENCE);
    for (int quad = get_local_id(0); 4 * quad < end; quad += THREADS) {
        float4 sums[FAR_BLOCKS_TOGETHER] = {0};
#pragma unroll 4
        for (int d = 0; d < dim; d++) {
            const float4 low = queries[2 * d], high = queries[2 * d + 1], k = keys[(long)d * quads + quad];
            const float q[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
            FOR_UNROLLED (i, FAR_BLOCKS_TOGETHER)
                sums[i] += q[i] * k;
        }
        FOR_UNROLLED (i, FAR_BLOCKS_TOGETHER) {
            const int forced = j->heads[p->head].force_diagonal ? diagonal + i : -1;
            scores[(long)i * quads + quad] = 4 * quad + (int4)(0, 1, 2, 3) == forced ? (float4)INFINITY : sums[i];
        }
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
}

KERNEL choose_blocks(JOB_ARGUMENTS)
{
    local list_memory memory[LISTS];
    DECLARE_JOB(j);
    const int size = j.sparse.block_size, query_blocks = DIVIDE_UP(j.grid.queries, size);
    const int team = get_local_id(0) / LIST_THREADS;
    global float *scores = array_row(&j, j.sparse.block_scores, get_group_id(0));

    for (int item = get_group_id(0); item < j.grid.items; item += get_num_groups(0)) {
        const piece p = piece_at(&j, item, DIVIDE_UP(query_blocks, FAR_BLOCKS_TOGETHER), THREADS);
        const far_head head = j.heads[p.head];
        const far_sizes own = sequence_of(&j, p.batch).sizes;
        const int first = p.index * FAR_BLOCKS_TOGETHER, earlier_blocks = own.high / size;
        const int end = min(first + FAR_BLOCKS_TOGETHER, DIVIDE_UP(own.queries, size));
        if (head.source == FAR_ESTIMATED)
            score_blocks(&j, &p, first, first < end ? earlier_blocks + end : 0, (global float4 *)scores);

        /* A team past the last row makes an empty list, as all must reach the barriers. */
        for (int done = first; done < end; done += LISTS) {
            const int row = min(done + team, end - 1), visible = done + team < end ? earlier_blocks + row + 1 : 0;
            list chosen = list_at(chosen_lists(&j), p.batch, p.head, row);
            chosen.length = visible ? chosen.length : 0;
            if (head.source == FAR_GIVEN)
                list_given(&memory[team], list_at(given_lists(&j), p.batch, p.head, row), given_lists(&j)->format.type,
                           visible, earlier_blocks + end, chosen);
            else
                list_largest(&memory[team], scores + (long)(row - first) * padded_key_blocks(&j), visible, head.blocks,
                             chosen);
        }
    }
    END_DIVERGENCE();
}

#include "engine/sparse_scratch.h"

#include "engine/layout.h"

enum {
    SPAN_BYTES = 16,
    BLOCK_GROUPS_A_UNIT = 8, /* selection waits on barriers, so it wants many work-groups in flight */
};

static far_array take_array(far_sparse_layout *layout, const far_grid *grid, int64_t count, size_t size)
{
    return far_take_array(&layout->bytes, (int64_t)grid->batches * grid->heads, count, size);
}

static far_view take_rows(far_sparse_layout *layout, const far_grid *grid, far_format like, int64_t rows)
{
    return far_take_rows(&layout->bytes, like, grid->batches, grid->heads, rows);
}

static void lay_out_estimate(far_sparse_layout *layout, const far_task *task)
{
    const far_grid *grid = &task->params.grid;
    layout->totals = far_packed_view((far_format){FAR_F32, FAR_CONTIGUOUS, 1}, grid->heads, FAR_LAST_QUERIES);
    layout->totals.offset = far_take(&layout->bytes, layout->totals.batch_stride * grid->batches +
                                                         FAR_MAX_TILE_KEYS * layout->totals.token_stride);
    layout->discarded_out = take_rows(layout, grid, task->params.views[FAR_SLOT_Q].format, FAR_LAST_QUERIES);

    /* The smallest blocks have the most strip for their rows. */
    const int64_t strips = far_round_up(grid->keys, FAR_SPARSE_TILE) / FAR_MIN_STRIP_ROWS;
    layout->arrays.strips = take_array(layout, grid, strips * (FAR_MIN_STRIP_ROWS + FAR_LAST_QUERIES), sizeof(float));
    layout->arrays.column_sums = take_array(layout, grid, grid->keys, sizeof(float));
    layout->arrays.diagonal_sums = take_array(layout, grid, grid->keys, sizeof(float));
}

static void lay_out_tiled_lines(far_sparse_layout *layout, const far_task *task)
{
    const far_grid *grid = &task->params.grid;
    far_sparse_scratch *arrays = &layout->arrays;
    arrays->spans = take_array(layout, grid, arrays->max_offsets + 1, SPAN_BYTES);

    /* A span, the block's own keys, the picked columns, and a word that the walk reads ahead. */
    arrays->plan_words = (int)far_round_up(2 + 1 + far_divide_up(arrays->max_columns, 64) + 1, 2);
    arrays->plans =
        take_array(layout, grid, far_divide_up(grid->queries, FAR_SPARSE_TILE) * arrays->plan_words, sizeof(uint64_t));
    layout->picked_k = take_rows(layout, grid, task->params.views[FAR_SLOT_K].format, arrays->max_columns);
    layout->picked_v = take_rows(layout, grid, task->params.views[FAR_SLOT_V].format, arrays->max_columns);
}

static void lay_out_blocks(far_sparse_layout *layout, const far_task *task, far_sparse_needs needs,
                           const far_device *device)
{
    const far_grid *grid = &task->params.grid;
    far_sparse_scratch *arrays = &layout->arrays;
    const int64_t query_blocks = far_divide_up(grid->queries, arrays->block_size);
    const int64_t key_blocks = far_padded_key_blocks(grid->keys, arrays->block_size);
    const int dim = task->params.views[FAR_SLOT_Q].format.width;

    /* As many as fill the device, but no more than keep their scores near the size of the pooled blocks. */
    const int64_t units = device->info.compute_units;
    layout->block_groups =
        far_clamp((int64_t)grid->batches * grid->heads * dim / 4, units, units * BLOCK_GROUPS_A_UNIT);
    if (needs.block_lists)
        arrays->blocks = take_array(layout, grid, query_blocks * (arrays->max_blocks + 1), sizeof(int));
    if (!needs.block_estimate)
        return;
    arrays->pooled_q = take_array(layout, grid, far_round_up(query_blocks, FAR_BLOCKS_TOGETHER) * dim, sizeof(float));
    arrays->pooled_k = take_array(layout, grid, key_blocks * dim, sizeof(float));
    arrays->block_scores =
        far_take_array(&layout->bytes, layout->block_groups, FAR_BLOCKS_TOGETHER * key_blocks, sizeof(float));
}

far_sparse_layout far_sparse_lay_out(const far_task *task, const far_sparse_task *sparse, far_sparse_needs needs,
                                     const far_device *device, int64_t taken)
{
    const far_grid *grid = &task->params.grid;

    /* Lists have room for an entry even if none is given, as no tensor on the device may be empty. */
    far_sparse_layout layout = {.arrays = {.max_columns = (int)far_max(sparse->max_columns, 1),
                                           .max_offsets = (int)far_max(sparse->max_offsets, 1),
                                           .max_blocks = sparse->max_blocks,
                                           .block_size = sparse->block_size},
                                .bytes = taken};
    far_sparse_scratch *arrays = &layout.arrays;
    if (needs.line_estimate)
        lay_out_estimate(&layout, task);
    if (needs.line_lists) {
        arrays->columns = take_array(&layout, grid, arrays->max_columns, sizeof(int));
        arrays->offsets = take_array(&layout, grid, arrays->max_offsets, sizeof(int));
    }
    if (needs.tiled_lines)
        lay_out_tiled_lines(&layout, task);
    if (needs.exact_lines) {
        const int words = far_bitmap_words(grid->keys);
        arrays->column_bits = take_array(&layout, grid, words, sizeof(int));
        arrays->offset_bits = take_array(&layout, grid, words, sizeof(int));
    }
    lay_out_blocks(&layout, task, needs, device);
    return layout;
}

#include "engine/sparse_scratch.h"

#include "engine/view.h"

enum {
    ALIGNMENT = 256,
    SPAN_BYTES = 16,
    BLOCK_GROUPS_A_UNIT = 8, /* selection waits on barriers, so it wants many work-groups in flight */
};

static int64_t take(far_sparse_layout *layout, int64_t bytes)
{
    const int64_t offset = layout->bytes;
    layout->bytes += far_round_up(bytes, ALIGNMENT);
    return offset;
}

static far_array take_array(far_sparse_layout *layout, const far_grid *grid, int64_t count, size_t size)
{
    const int64_t stride = far_round_up(count * (int64_t)size, 16);
    return (far_array){take(layout, stride * grid->batches * grid->heads), stride};
}

static far_view take_rows(far_sparse_layout *layout, const far_grid *grid, far_format like, int64_t rows)
{
    far_view view = far_aligned_view((far_type)like.type, like.width, grid->heads, rows);
    view.offset = take(layout, view.batch_stride * grid->batches);
    return view;
}

static void lay_out_estimate(far_sparse_layout *layout, const far_task *task)
{
    const far_grid *grid = &task->params.grid;
    layout->totals = far_packed_view((far_format){FAR_F32, FAR_CONTIGUOUS, 1}, grid->heads, FAR_LAST_QUERIES);
    layout->totals.offset =
        take(layout, layout->totals.batch_stride * grid->batches + FAR_TOTALS_PADDING * layout->totals.token_stride);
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
    arrays->picked_k = take_rows(layout, grid, task->params.views[FAR_SLOT_K].format, arrays->max_columns);
    arrays->picked_v = take_rows(layout, grid, task->params.views[FAR_SLOT_V].format, arrays->max_columns);
}

static void lay_out_blocks(far_sparse_layout *layout, const far_task *task, far_sparse_needs needs,
                           const far_device *device)
{
    const far_grid *grid = &task->params.grid;
    far_sparse_scratch *arrays = &layout->arrays;
    const int64_t query_blocks = far_divide_up(grid->queries, arrays->block_size);
    const int64_t key_blocks = far_divide_up(grid->keys, arrays->block_size);
    layout->block_groups = (int64_t)device->info.compute_units * BLOCK_GROUPS_A_UNIT;
    if (needs.block_lists)
        arrays->blocks = take_array(layout, grid, query_blocks * (arrays->max_blocks + 1), sizeof(int));
    if (!needs.block_estimate)
        return;
    const int dim = task->params.views[FAR_SLOT_Q].format.width;
    arrays->pooled_q = take_array(layout, grid, query_blocks * dim, sizeof(float));
    arrays->pooled_k = take_array(layout, grid, key_blocks * dim, sizeof(float));
    const int64_t stride = FAR_BLOCKS_TOGETHER * key_blocks * (int64_t)sizeof(float);
    arrays->block_scores = (far_array){take(layout, stride * layout->block_groups), stride};
}

far_sparse_layout far_sparse_lay_out(const far_task *task, const far_sparse_task *sparse, far_sparse_needs needs,
                                     const far_device *device)
{
    const far_grid *grid = &task->params.grid;

    /* Lists have room for an entry even if none is given, as no tensor on the device may be empty. */
    far_sparse_layout layout = {.arrays = {.max_columns = (int)far_max(sparse->max_columns, 1),
                                           .max_offsets = (int)far_max(sparse->max_offsets, 1),
                                           .max_blocks = sparse->max_blocks,
                                           .block_size = sparse->block_size}};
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
        const int64_t words = grid->keys / 32 + 4; /* a tile reads three words from any key */
        arrays->column_bits = take_array(&layout, grid, words, sizeof(int));
        arrays->offset_bits = take_array(&layout, grid, words, sizeof(int));
    }
    lay_out_blocks(&layout, task, needs, device);
    return layout;
}

#include "engine/masks.h"

#include "engine/layout.h"
#include "engine/utility.h"

enum {
    MIN_ROW_SHIFT = 6, /* a cell has the rows of a usual block */
    ONE_ROW_SHIFT = 30,
    MAX_CELL_ROWS = 2048, /* with more queries the cells grow, which keeps their scratch linear in the tokens */
};

/* Which axes the rows differ along. */
typedef struct {
    bool batches, heads, queries;
} axes;

static axes axes_of(const far_view *view) { return (axes){view->batch_stride, view->head_stride, view->token_stride}; }

static axes cell_axes(const far_task *task)
{
    const far_given_masks *given = &task->masks;
    const axes bias = axes_of(&task->params.views[FAR_SLOT_BIAS]), mask = axes_of(&given->mask.view);
    return (axes){bias.batches || mask.batches || given->prefix.view.batch_stride || given->q_ids.view.batch_stride ||
                      given->k_ids.view.batch_stride,
                  bias.heads || mask.heads, bias.queries || mask.queries || given->q_ids.buffer};
}

static far_mask_rows take_rows(int64_t *taken, axes along, const far_grid *sizes, int64_t row_bytes)
{
    const int64_t row = far_divide_up(row_bytes, FAR_ARRAY_UNIT), head = row * (along.queries ? sizes->queries : 1);
    const int64_t batch = head * (along.heads ? sizes->heads : 1), all = batch * (along.batches ? sizes->batches : 1);
    return (far_mask_rows){(unsigned)(far_take(taken, all * FAR_ARRAY_UNIT) / FAR_ARRAY_UNIT),
                           along.batches ? (unsigned)batch : 0, along.heads ? (unsigned)head : 0,
                           along.queries ? (unsigned)row : 0};
}

/* Leaves the batches and heads of the cells in the task's grid. */
static far_masks lay_out(far_task *task, int64_t *taken)
{
    const far_given_masks *given = &task->masks;
    far_grid *grid = &task->params.grid;
    const axes along = cell_axes(task), by_batch = {along.batches};
    far_masks masks = {.row_shift = along.queries ? MIN_ROW_SHIFT : ONE_ROW_SHIFT};
    while (grid->queries >> masks.row_shift > MAX_CELL_ROWS)
        masks.row_shift++;
    masks.cell_rows = (int)far_divide_up(grid->queries, INT64_C(1) << masks.row_shift);

    const int64_t bit_bytes = far_divide_up(grid->keys, 8);
    const int64_t cell_bytes = far_divide_up(grid->keys, FAR_WORD_KEYS) * 2 * (int64_t)sizeof(int);
    if (given->mask.buffer)
        masks.bits = take_rows(taken, axes_of(&given->mask.view), grid, bit_bytes);
    if (given->prefix.buffer) {
        masks.prefix_bits = take_rows(taken, by_batch, grid, bit_bytes);
        masks.prefix_cells = take_rows(taken, by_batch, grid, cell_bytes);
    }
    if (given->q_ids.buffer) {
        masks.q_ids = take_rows(taken, by_batch, grid, grid->queries * (int64_t)sizeof(int));
        masks.k_ids = take_rows(taken, by_batch, grid, grid->keys * (int64_t)sizeof(int));
    }
    grid->batches = along.batches ? grid->batches : 1;
    grid->heads = along.heads ? grid->heads / grid->k_group : 1;
    grid->listed_heads = 0;
    masks.cells = take_rows(taken, along, &(far_grid){grid->batches, grid->heads, masks.cell_rows}, cell_bytes);
    return masks;
}

far_status far_summarise_masks(far_submission *submission, far_task *task)
{
    if (!far_task_has_masks(task) || far_task_is_empty(task))
        return FAR_OK;
    const int64_t start = far_submission_scratch_start(submission);
    int64_t taken = start, offset = 0;
    task->params.scoring.masks = far_take_array(&taken, 1, 1, sizeof(far_masks)).offset;
    far_task summary = *task;
    const far_masks masks = summary.params.of.masks = lay_out(&summary, &taken);
    FAR_TRY(far_submission_scratch(submission, taken - start, &task->buffers[FAR_SLOT_PLAN], &offset));
    summary.buffers[FAR_SLOT_PLAN] = task->buffers[FAR_SLOT_PLAN];

    const far_given_masks *given = &task->masks;
    far_task_bind(&summary, FAR_SLOT_MASK, given->mask.buffer, given->mask.view);
    far_task_bind(&summary, FAR_SLOT_PREFIX, given->prefix.buffer, given->prefix.view);
    far_task_bind(&summary, FAR_SLOT_Q_IDS, given->q_ids.buffer, given->q_ids.view);
    far_task_bind(&summary, FAR_SLOT_K_IDS, given->k_ids.buffer, given->k_ids.view);
    const int64_t words = masks.cell_rows * far_divide_up(task->params.grid.keys, FAR_WORD_KEYS);
    return far_utility_run(submission, FAR_SUMMARISE_MASKS, &summary, words, 0);
}

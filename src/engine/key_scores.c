/* The second loop: a merge launch for each query's M, then attention's walk with Q and K exchanged. */
#include "engine/grid.h"
#include "engine/ladder.h"
#include "engine/view.h"

/* No path has more keys in a tile, so reading a whole tile from any query stays within the scratch. */
enum { MAX_TILE_KEYS = 256 };

static far_status launch(far_submission *submission, far_kernel *kernel, const far_variant *variant,
                         const far_task *task)
{
    far_task planned = *task;
    far_grid_plan(&planned, variant, &submission->context->device, false);
    return far_grid_launch(submission, kernel, variant, &planned);
}

/* Without queries every score is zero, as is the l of an emptied state. */
static far_status clear_scores(far_submission *submission, const far_task *task)
{
    far_task clear = {.params = {.grid = task->params.grid, .writes_state = true}};
    clear.params.grid.queries = task->params.grid.keys;
    far_task_bind(&clear, FAR_SLOT_L, task->buffers[FAR_SLOT_OUT], task->params.views[FAR_SLOT_OUT]);
    return far_engine_merge(submission, &clear);
}

static far_task transposed(const far_task *task)
{
    const far_params *from = &task->params;
    far_task swapped = {.params = {.grid = from->grid, .scale = from->scale}};
    swapped.params.grid.queries = from->grid.keys;
    swapped.params.grid.keys = from->grid.queries;
    swapped.params.band =
        (far_band){.low = -from->band.high, .high = -from->band.low, .sink_rows = from->band.sink_keys};
    far_task_bind(&swapped, FAR_SLOT_Q, task->buffers[FAR_SLOT_K], from->views[FAR_SLOT_K]);
    far_task_bind(&swapped, FAR_SLOT_K, task->buffers[FAR_SLOT_Q], from->views[FAR_SLOT_Q]);
    far_task_bind(&swapped, FAR_SLOT_OUT, task->buffers[FAR_SLOT_OUT], from->views[FAR_SLOT_OUT]);
    return swapped;
}

far_status far_engine_key_scores(far_submission *submission, const far_task *task)
{
    const far_grid *grid = &task->params.grid;
    if (!grid->batches || !grid->heads || !grid->queries || !grid->keys)
        return clear_scores(submission, task);

    const far_view totals = far_packed_view((far_format){FAR_F32, FAR_CONTIGUOUS, 1}, grid->heads, grid->queries);
    const int64_t bytes = grid->batches * totals.batch_stride + MAX_TILE_KEYS * totals.token_stride;
    cl_mem scratch = NULL;
    FAR_TRY(far_submission_scratch(submission, (uint64_t)bytes, &scratch));

    far_task totalling = {.params = {.grid = *grid, .lse_unit = 1, .reads_state = true}};
    far_task_bind(&totalling, FAR_SLOT_M, task->buffers[FAR_SLOT_M], task->params.views[FAR_SLOT_M]);
    far_task_bind(&totalling, FAR_SLOT_L, task->buffers[FAR_SLOT_L], task->params.views[FAR_SLOT_L]);
    far_task_bind(&totalling, FAR_SLOT_LSE, scratch, totals);
    FAR_TRY(far_engine_merge(submission, &totalling));

    far_task scoring = transposed(task);
    far_task_bind(&scoring, FAR_SLOT_LSE, scratch, totals);
    return far_ladder_run(submission, FAR_LOOP_KEY_SCORES, &scoring, launch);
}

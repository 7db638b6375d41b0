/* The second loop: a merge launch for each query's M, then attention's walk with Q and K exchanged. */
#include "engine/grid.h"
#include "engine/ladder.h"
#include "engine/masks.h"
#include "engine/view.h"

/* Without queries every score is zero, as is the l of an emptied state. */
static far_status clear_scores(far_submission *submission, const far_task *task)
{
    far_task clear = {.params = {.grid = task->params.grid, .writes_state = true}};
    clear.params.grid.queries = task->params.grid.keys;
    far_task_bind(&clear, FAR_SLOT_L, task->buffers[FAR_SLOT_OUT], task->params.views[FAR_SLOT_OUT]);
    return far_engine_merge(submission, &clear);
}

/* Every later query sees a sink. Beside a narrow window's items, those of the sinks would be the whole launch's tail.
 * So they are done again in a launch of their own, which has so few rows that it splits their queries. */
static far_status score_sinks_apart(far_submission *submission, far_task *task)
{
    far_tiles used;
    far_params *params = &task->params;
    const int sinks = (int)far_min(params->band.sink_rows, params->grid.queries);
    params->band.sink_rows = 0;
    FAR_TRY(far_ladder_run(submission, FAR_LOOP_KEY_SCORES, task, far_grid_run, &used));
    params->grid.queries = sinks;
    params->band.high = params->grid.keys;
    return far_ladder_run(submission, FAR_LOOP_KEY_SCORES, task, far_grid_run, &used);
}

/* With fewer queries than four windows, a sink's item is too short a tail to be worth two more launches. */
static bool has_long_sinks(const far_task *task)
{
    const far_band *band = &task->params.band;
    return band->sink_rows && far_grid_splits_scores(task) &&
           task->params.grid.keys / 4 > (int64_t)band->high - band->low;
}

far_status far_engine_weights(far_submission *submission, const far_task *task, int *strip_rows)
{
    const far_params *from = &task->params;
    far_task swapped = *task;
    swapped.params.grid.queries = from->grid.keys;
    swapped.params.grid.keys = from->grid.queries;
    swapped.params.band =
        (far_band){.low = -from->band.high, .high = -from->band.low, .sink_rows = from->band.sink_keys};
    far_task_bind(&swapped, FAR_SLOT_Q, task->buffers[FAR_SLOT_K], from->views[FAR_SLOT_K]);
    far_task_bind(&swapped, FAR_SLOT_K, task->buffers[FAR_SLOT_Q], from->views[FAR_SLOT_Q]);
    far_task_unbind(&swapped, FAR_SLOT_V);
    swapped.params.grid.q_group = from->grid.k_group;
    swapped.params.grid.k_group = 1;

    far_planning *planning = &swapped.batch.planning;
    planning->options |= FAR_EXCHANGED;
    planning->extents[FAR_Q_EXTENT] = task->batch.planning.extents[FAR_K_EXTENT];
    planning->extents[FAR_K_EXTENT] = task->batch.planning.extents[FAR_Q_EXTENT];

    if (has_long_sinks(&swapped))
        return score_sinks_apart(submission, &swapped);
    far_tiles used = {0};
    FAR_TRY(far_ladder_run(submission, strip_rows ? FAR_LOOP_LINE_SUMS : FAR_LOOP_KEY_SCORES, &swapped, far_grid_run,
                           &used));
    if (strip_rows)
        *strip_rows = used.block_rows;
    return FAR_OK;
}

static far_status score_keys(far_submission *submission, const far_task *task)
{
    const far_grid *grid = &task->params.grid;
    far_view totals = far_packed_view((far_format){FAR_F32, FAR_CONTIGUOUS, 1}, grid->heads, grid->queries);
    const int64_t bytes = grid->batches * totals.batch_stride + FAR_MAX_TILE_KEYS * totals.token_stride;
    cl_mem scratch = NULL;
    FAR_TRY(far_submission_scratch(submission, bytes, &scratch, &totals.offset));
    far_task scoring = *task;
    far_task_bind(&scoring, FAR_SLOT_LSE, scratch, totals);

    far_task totalling = scoring;
    totalling.params.lse_unit = 1;
    far_task_unbind(&totalling, FAR_SLOT_OUT);
    far_task_unbind(&totalling, FAR_SLOT_ADDED_L);
    FAR_TRY(far_engine_merge(submission, &totalling));
    FAR_TRY(far_summarise_masks(submission, &scoring));
    return far_engine_weights(submission, &scoring, NULL);
}

far_status far_engine_key_scores(far_submission *submission, const far_task *task)
{
    return far_task_is_empty(task) ? clear_scores(submission, task)
                                   : far_rehearse_and_run(submission, task, score_keys);
}

/* The first loop: a launch for the steps of a batch, and one for its prompts. */
#include "engine/grid.h"
#include "engine/ladder.h"
#include "engine/masks.h"
#include "engine/matrix.h"
#include "engine/utility.h"
#include "engine/view.h"

static int step_queries(const far_task *task) { return (int)far_max(FAR_STEP_ROWS / task->params.grid.k_group, 1); }

static far_status run(far_submission *submission, far_task *task, int kind, far_rung_launch *launch)
{
    far_tiles used;
    task->kind = kind;
    return far_ladder_run(submission, FAR_LOOP_ATTEND, task, launch, &used);
}

static far_status attend_both_kinds(far_submission *submission, const far_task *task)
{
    far_task own = *task;
    FAR_TRY(run(submission, &own, FAR_STEPS, far_grid_run));
    return run(submission, &own, FAR_PROMPTS, far_grid_run);
}

static far_status attend_ragged(far_submission *submission, far_task *task)
{
    if (task->kind == FAR_SPARSE_PROMPTS)
        return run(submission, task, FAR_SPARSE_PROMPTS, far_grid_run);
    task->batch.planning.step_queries = (short)step_queries(task);
    if (far_min(task->params.grid.queries, task->batch.planning.q_tokens) <= step_queries(task))
        return run(submission, task, FAR_STEPS, far_grid_run);
    if (!far_task_is_packed(task))
        return run(submission, task, FAR_PROMPTS, far_grid_run);
    return far_rehearse_and_run(submission, task, attend_both_kinds);
}

/* A uniform batch as a plan takes it. */
static far_planning planning_of(const far_params *params)
{
    const far_grid *grid = &params->grid;
    return (far_planning){.low = params->band.low,
                          .high = params->band.high,
                          .near_low = params->of.positions.near_low,
                          .near_high = params->of.positions.near_high,
                          .sequences = grid->batches,
                          .q_tokens = grid->queries,
                          .k_tokens = grid->keys,
                          .max_queries = grid->queries,
                          .max_keys = grid->keys,
                          .extents = {grid->queries, grid->keys, grid->keys}};
}

static far_status attend_uniform(far_submission *submission, far_task *task)
{
    far_grid *grid = &task->params.grid;
    const far_sizes sizes = {grid->queries, grid->keys, task->params.band.low, task->params.band.high};
    grid->keys = (int)far_max(far_seen_keys(sizes), 1);
    const bool is_step = far_walk_splits(task->walk) && grid->queries <= step_queries(task);
    if (!is_step || !task->is_invariant)
        return run(submission, task, is_step ? FAR_STEPS : FAR_PROMPTS, far_grid_run);

    /* Only a plan has counters for any number of split sequences. */
    task->batch.planning = planning_of(&task->params);
    return attend_ragged(submission, task);
}

static far_status launch_nothing(far_submission *submission, far_kernel *kernel, const far_variant *variant,
                                 const far_task *task)
{
    (void)submission, (void)kernel, (void)variant, (void)task;
    return FAR_OK;
}

static void build_for_kind(far_submission *submission, far_task *task, int kind)
{
    far_kernels_forgive(submission->context, run(submission, task, kind, launch_nothing));
}

/* Whoever prepares a call wants no other length of it to compile either. */
static void build_for_other_lengths(far_submission *submission, const far_task *task)
{
    far_task steps = *task, prompts = *task;
    if (task->is_invariant && !far_task_is_ragged(task)) {
        steps.batch.planning = planning_of(&task->params);
        far_utility_build(submission, FAR_PLAN);
    }
    build_for_kind(submission, &steps, FAR_STEPS);
    build_for_kind(submission, &prompts, FAR_PROMPTS);
    far_utility_build(submission, FAR_MERGE_PARTS);
}

static far_status attend(far_submission *submission, const far_task *task)
{
    far_task own = *task;
    if (!far_task_is_ragged(task) && !task->params.grid.keys) {
        far_task_unbind(&own, FAR_SLOT_ADDED_L);
        return far_engine_merge(submission, &own);
    }
    FAR_TRY(far_task_is_ragged(task) ? attend_ragged(submission, &own) : attend_uniform(submission, &own));
    if (submission->call.prepare && !submission->is_rehearsal && far_walk_splits(task->walk) && !task->prepares_pattern)
        build_for_other_lengths(submission, task);
    return FAR_OK;
}

static far_status attend_with_passes(far_submission *submission, const far_task *task)
{
    far_task own = *task;
    FAR_TRY(far_summarise_masks(submission, &own));
    FAR_TRY(far_matrix_begin(submission, &own));
    FAR_TRY(attend(submission, &own));
    return far_matrix_write(submission, &own);
}

far_status far_engine_attend(far_submission *submission, const far_task *task)
{
    if (!far_task_has_rows(task))
        return FAR_OK;
    const int64_t taken = submission->scratch_taken;
    const far_status status = far_task_has_masks(task) || task->matrix.scores.buffer
                                  ? far_rehearse_and_run(submission, task, attend_with_passes)
                                  : attend(submission, task);
    submission->scratch_taken = taken; /* for the call's later launches to use again */
    return status;
}

#include "engine/plan.h"

#include "cut.h"
#include "engine/layout.h"
#include "engine/utility.h"

far_plan_bounds far_plan_bound(const far_task *task, far_cutter cutter)
{
    const far_grid *grid = &task->params.grid;
    const far_planning *planning = &task->batch.planning;
    const int64_t queries = task->kind == FAR_STEPS ? far_min(grid->queries, planning->step_queries) : grid->queries;
    int64_t tokens = grid->batches * queries, ranks = grid->batches * far_divide_up(queries, cutter.item_tokens);
    if (far_task_is_packed(task) && !(planning->options & FAR_EXCHANGED)) {
        tokens = far_min(tokens, planning->q_tokens);
        ranks = far_min(ranks, tokens / cutter.item_tokens + grid->batches);
    }

    /* See far_wanted_parts(). */
    const int64_t shortest = cutter.is_invariant ? FAR_MIN_INVARIANT_PART_KEYS : FAR_MIN_PART_KEYS;
    const int64_t shared = (int64_t)(cutter.is_invariant ? 1 : cutter.waves) * cutter.groups / cutter.packs;
    const int64_t parts = far_min(grid->keys / shortest, shared);
    if (parts < 2)
        return (far_plan_bounds){.entries = ranks};
    const int64_t split_entries = cutter.is_invariant ? ranks * parts : far_min(ranks * parts, shared);
    const int64_t state_tokens = far_min(tokens * parts, split_entries * far_min(queries, cutter.item_tokens));
    return (far_plan_bounds){far_min(ranks + split_entries, ranks * parts), far_min(tokens, state_tokens / 2),
                             state_tokens};
}

static unsigned take(int64_t *taken, int64_t count, size_t size)
{
    return far_take_array(taken, 1, count, size).offset;
}

void far_plan_lay_out(far_task *task, far_cutter cutter, far_plan_bounds bounds, int64_t *taken)
{
    far_planning *planning = &task->batch.planning;
    planning->cutter = cutter;
    task->params.grid.plan = take(taken, FAR_ARRAY_UNIT / (int64_t)sizeof(int) + bounds.entries, sizeof(int));
    task->params.grid.sequences = take(taken, planning->sequences, sizeof(far_sequence));
    planning->split_list = take(taken, bounds.split_tokens, 2 * sizeof(int));
    planning->arrivals =
        take(taken, bounds.split_tokens ? (int64_t)planning->sequences * cutter.packs : 0, sizeof(int));
}

void far_plan_lay_out_description(far_task *task, int64_t *taken)
{
    const far_cutter no_packs = {.item_tokens = 1, .tile_keys = 1, .key_bytes = 1};
    far_plan_lay_out(task, no_packs, (far_plan_bounds){0}, taken);
}

far_status far_plan_launch(far_submission *submission, const far_task *task)
{
    const far_batch *batch = &task->batch;
    far_task planner = *task;
    far_task_bind(&planner, FAR_SLOT_Q_STARTS, batch->q_starts.buffer, batch->q_starts.view);
    far_task_bind(&planner, FAR_SLOT_K_STARTS, batch->k_starts.buffer, batch->k_starts.view);
    far_task_bind(&planner, FAR_SLOT_K_LENGTHS, batch->k_lengths.buffer, batch->k_lengths.view);
    far_task_bind(&planner, FAR_SLOT_Q_OFFSETS, batch->q_offsets.buffer, batch->q_offsets.view);
    planner.params.of.planning = batch->planning;
    planner.params.of.planning.kind = (short)task->kind;
    return far_utility_run_flat(submission, FAR_PLAN, &planner, 1);
}

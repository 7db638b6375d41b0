/* The first loop: one launch, or for a task with few rows, one that is split over its keys and a merge. */
#include "engine/grid.h"
#include "engine/ladder.h"
#include "engine/view.h"
/* The task's ending alone: what its rows add to the state is in `parts` states, which the caller binds. */
static far_task ending_of(const far_task *task, int parts)
{
    far_task merge = *task;
    merge.params.grid.parts = parts;
    far_task_unbind(&merge, FAR_SLOT_PART_M);
    far_task_unbind(&merge, FAR_SLOT_PART_L);
    far_task_unbind(&merge, FAR_SLOT_PART_O);
    return merge;
}

static far_status launch_split(far_submission *submission, far_kernel *kernel, const far_variant *variant,
                               far_task *task)
{
    const far_grid *grid = &task->params.grid;
    const int64_t states = (int64_t)grid->parts * grid->batches;
    far_view o = far_aligned_view(FAR_F32, variant->v.width, grid->heads, grid->queries);
    far_view m = far_packed_view((far_format){FAR_F32, FAR_CONTIGUOUS, 1}, grid->heads, grid->queries), l = m;
    cl_mem scratch = NULL;
    FAR_TRY(far_submission_scratch(submission, states * (o.batch_stride + 2 * m.batch_stride), &scratch, &o.offset));
    m.offset = o.offset + states * o.batch_stride;
    l.offset = m.offset + states * m.batch_stride;

    far_task merge = ending_of(task, grid->parts);
    far_task_bind(&merge, FAR_SLOT_PART_M, scratch, m);
    far_task_bind(&merge, FAR_SLOT_PART_L, scratch, l);
    far_task_bind(&merge, FAR_SLOT_PART_O, scratch, o);

    far_task_bind(task, FAR_SLOT_M, scratch, m);
    far_task_bind(task, FAR_SLOT_L, scratch, l);
    far_task_bind(task, FAR_SLOT_O, scratch, o);
    far_task_unbind(task, FAR_SLOT_OUT);
    far_task_unbind(task, FAR_SLOT_LSE);
    task->params.reads_state = false;
    task->params.writes_state = true;
    FAR_TRY(far_grid_launch(submission, kernel, variant, task));
    return far_engine_merge(submission, &merge);
}

static far_status launch(far_submission *submission, far_kernel *kernel, const far_variant *variant,
                         const far_task *task)
{
    far_task planned = *task;
    const bool may_split = task->walk < FAR_WALK_BAND_BY_HEAD; /* the sparse walks ignore key intervals */
    far_grid_plan(&planned, variant, &submission->context->device, may_split);
    if (planned.params.grid.parts > 1)
        return launch_split(submission, kernel, variant, &planned);

    /* Other lengths may be split, and a new length must not stop to compile. */
    if (may_split)
        far_engine_prepare_merge(submission);
    return far_grid_launch(submission, kernel, variant, &planned);
}

far_status far_engine_attend(far_submission *submission, const far_task *task)
{
    /* The keys after the last that any query sees may be the unwritten end of a cache, and 0 x NaN is NaN. */
    far_task seen = *task;
    far_grid *grid = &seen.params.grid;
    grid->keys = (int)far_clamp((int64_t)grid->queries + task->params.band.high, 1, grid->keys);

    if (far_task_is_empty(&seen)) {
        const far_task ending = ending_of(task, 0);
        return far_engine_merge(submission, &ending);
    }
    far_tiles used;
    return far_ladder_run(submission, FAR_LOOP_ATTEND, &seen, launch, &used);
}

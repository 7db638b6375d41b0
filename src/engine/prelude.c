#include "engine/prelude.h"

#include "engine/layout.h"
#include "engine/plan.h"
#include "engine/utility.h"
#include "runtime/convert.h"

static bool has_copies(const far_task *task) { return task->batch.planning.options & FAR_KEYS_IN_SCRATCH; }

static void lay_out_copy(const far_context *context, far_task *task, int slot, int64_t *taken)
{
    const far_grid *grid = &task->params.grid;
    far_view *view = &task->params.views[slot];

    /* The tensor cores would round quantised values to f16 anyway. */
    const bool narrow = context->device.info.has_path[FAR_PATH_MMA] && context->options.path != FAR_PATH_GENERIC;
    far_format format = view->format;
    if (far_type_is_quantised((far_type)format.type))
        format.type = narrow ? FAR_F16 : FAR_F32;
    *view = far_take_rows(taken, format, grid->batches, grid->heads / grid->k_group, grid->keys);
}

void far_prelude_lay_out(const far_context *context, far_task *task, bool copies_keys, int64_t *taken)
{
    if (far_task_is_ragged(task))
        far_plan_lay_out_description(task, taken);
    if (!copies_keys)
        return;
    lay_out_copy(context, task, FAR_SLOT_K, taken);
    if (task->params.views[FAR_SLOT_V].format.type)
        lay_out_copy(context, task, FAR_SLOT_V, taken);
    task->params.paging = (far_paging){0};
    task->batch.planning.options |= FAR_KEYS_IN_SCRATCH;
    task->batch.planning.extents[FAR_K_EXTENT] = task->params.grid.keys;
}

void far_prelude_bind(far_task *task, cl_mem scratch)
{
    task->buffers[FAR_SLOT_SCRATCH] = task->buffers[FAR_SLOT_PLAN] = scratch;
    if (has_copies(task))
        task->buffers[FAR_SLOT_K] = task->buffers[FAR_SLOT_V] = scratch;
}

static far_status describe(far_submission *submission, const far_task *task)
{
    return far_task_is_ragged(task) ? far_plan_launch(submission, task) : FAR_OK;
}

static far_status copy_keys(far_submission *submission, const far_task *given, const far_task *task)
{
    far_task gather = *task;
    gather.params.paging = given->params.paging;
    gather.batch.planning.options &= ~FAR_KEYS_IN_SCRATCH;
    FAR_TRY(describe(submission, &gather));

    const far_view *from = given->params.views, *to = task->params.views;
    far_task_bind(&gather, FAR_SLOT_K, given->buffers[FAR_SLOT_K], from[FAR_SLOT_K]);
    far_task_bind(&gather, FAR_SLOT_V, given->buffers[FAR_SLOT_V], from[FAR_SLOT_V]);
    far_task_bind(&gather, FAR_SLOT_OTHER_K, task->buffers[FAR_SLOT_SCRATCH], to[FAR_SLOT_K]);
    far_task_bind(&gather, FAR_SLOT_OTHER_Q_OR_V, task->buffers[FAR_SLOT_SCRATCH], to[FAR_SLOT_V]);
    gather.params.grid.heads /= gather.params.grid.k_group;
    return far_utility_run(submission, FAR_GATHER_KEYS, &gather, gather.params.grid.keys, 0);
}

far_status far_prelude_run(far_submission *submission, const far_task *given, const far_task *task)
{
    if (has_copies(task))
        FAR_TRY(copy_keys(submission, given, task));
    return describe(submission, task);
}

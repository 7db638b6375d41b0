#include "engine/rotation.h"

#include "engine/utility.h"
#include "engine/view.h"
#include "runtime/workspace.h"

far_status far_bind_ids(far_submission *submission, far_task *task, int slot, const far_binding *ids)
{
    far_task_bind(task, slot, ids->buffer, ids->view);
    return ids->view.format.type ? far_workspace_for_faults(submission, &task->buffers[FAR_SLOT_WORKSPACE]) : FAR_OK;
}

far_status far_engine_rotate(far_submission *submission, const far_task *task, const far_turner *turner,
                             const far_placing *placing, const far_stance *stances)
{
    const far_grid *grid = &task->params.grid;
    if (!grid->batches || !grid->heads || !grid->queries)
        return FAR_OK;

    far_task turning = *task;
    far_positioning *of = &turning.params.of.positions;
    of->track = placing->track;
    of->center = turner->rope.xpos_center;
    const int outputs = task->params.views[FAR_SLOT_SECOND_OUT].format.type ? 2 : 1;
    if (outputs == 2 && turner->cos.view.format.type)
        of->table_row = (int64_t)stances[1].shift;
    FAR_TRY(far_bind_ids(submission, &turning, FAR_SLOT_IDS, &placing->ids));
    far_task_bind(&turning, FAR_SLOT_COS, turner->cos.buffer, turner->cos.view);
    far_task_bind(&turning, FAR_SLOT_SIN, turner->sin.buffer, turner->sin.view);

    const int width = (int)turner->rope.width;
    if (width && !turner->cos.view.format.type)
        FAR_TRY(
            far_angles_table(submission->context, &turner->rope, stances, outputs, &turning.buffers[FAR_SLOT_TABLE]));
    return far_utility_rotate(submission, &turning, width, turner->rope.interleaved);
}

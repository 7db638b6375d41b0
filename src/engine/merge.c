/* The merge kernel's launches. It belongs to no path, and has its own short ladder of work-group sizes. */
#include "engine/variant.h"
#include "runtime/numbers.h"

enum { ROW_THREADS = 32 }; /* as in cl/merge.cl */

static far_status launch(far_submission *submission, const far_task *task, int threads)
{
    const far_variant variant = {.loop = FAR_LOOP_MERGE, .tiles.threads = threads};
    far_kernel *kernel = NULL;
    FAR_TRY(far_variant_kernel(submission->context, &variant, &kernel));

    far_params params = task->params;
    params.grid.items = params.grid.batches * params.grid.heads * params.grid.queries;
    const int64_t groups = far_divide_up(params.grid.items, far_divide_up(threads, ROW_THREADS));
    const far_arguments arguments = {task->buffers, FAR_SLOT_COUNT, &params, sizeof params};
    return far_submission_launch(submission, kernel, (size_t)groups, &arguments);
}

static far_status run(far_submission *submission, const far_task *task)
{
    static const int for_gpus[] = {256, 32, 1}, for_cpus[] = {8, 2, 1};
    const int *ladder = submission->context->device.info.type & CL_DEVICE_TYPE_GPU ? for_gpus : for_cpus;
    far_status status = FAR_UNSUPPORTED;
    for (size_t i = 0; i < FAR_COUNT(for_gpus) && status == FAR_UNSUPPORTED; i++)
        status = launch(submission, task, ladder[i]);
    return status;
}

far_status far_engine_merge(far_submission *submission, const far_task *task)
{
    const far_grid *grid = &task->params.grid;
    return grid->batches && grid->heads && grid->queries ? run(submission, task) : FAR_OK;
}

void far_engine_prepare_merge(const far_submission *submission)
{
    static const far_task nothing;
    far_submission rehearsal = {.context = submission->context, .call.prepare = true};
    run(&rehearsal, &nothing);
}

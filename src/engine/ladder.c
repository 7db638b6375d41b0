#include "engine/ladder.h"

#include "engine/path.h"
#include "engine/proof.h"

const far_path_rules *const far_paths[FAR_PATH_COUNT] = {
    [FAR_PATH_GENERIC] = &far_generic_path,
    [FAR_PATH_CPU] = &far_cpu_path,
    [FAR_PATH_MMA] = &far_mma_path,
    [FAR_PATH_HOPPER] = &far_hopper_path,
};

static const char *objection_of(const far_context *context, far_path path, const far_task *task)
{
    return far_paths[path]->objection ? far_paths[path]->objection(task, &context->device) : NULL;
}

static far_status run_rung(far_submission *submission, const far_variant *variant, const far_task *task,
                           far_rung_launch *launch)
{
    far_kernel *kernel = NULL;
    FAR_TRY(far_variant_kernel(submission->context, variant, &kernel));
    if (far_paths[variant->path]->needs_proof && !kernel->proven)
        FAR_TRY(far_prove(submission->context, kernel, variant));
    return launch(submission, kernel, variant, task);
}

static far_status run_path(far_submission *submission, far_path path, far_loop loop, const far_task *task,
                           far_rung_launch *launch, far_tiles *used)
{
    const far_path_rules *rules = far_paths[path];
    const char *objection = objection_of(submission->context, path, task);
    if (objection)
        return FAR_FAIL(FAR_UNSUPPORTED, "the %s path cannot take this call: %s", far_path_name(path), objection);

    far_variant variant = far_variant_of(loop, path, task, &submission->context->device);
    far_tiles rungs[FAR_MAX_RUNGS];
    const int count = rules->rungs(&submission->context->device, &variant, rungs);
    far_status status = FAR_UNSUPPORTED;
    for (int i = 0; i < count && status == FAR_UNSUPPORTED; i++) {
        *used = variant.tiles = rungs[i];
        status = run_rung(submission, &variant, task, launch);
    }
    return status;
}

far_status far_ladder_run(far_submission *submission, far_loop loop, const far_task *task, far_rung_launch *launch,
                          far_tiles *used)
{
    const far_context *context = submission->context;
    const far_path forced = context->options.path;
    if (forced != FAR_PATH_AUTO && !(task->prepares_pattern && objection_of(context, forced, task)))
        return run_path(submission, forced, loop, task, launch, used);

    far_status status = FAR_UNSUPPORTED;
    for (int path = FAR_PATH_COUNT - 1; path > FAR_PATH_AUTO && status == FAR_UNSUPPORTED; path--)
        if (context->device.info.has_path[path] && !(far_paths[path]->defers && far_paths[path]->defers(task)))
            status = run_path(submission, (far_path)path, loop, task, launch, used);
    return status;
}

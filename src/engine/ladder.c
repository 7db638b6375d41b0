#include "engine/ladder.h"

#include "engine/proof.h"
#include "runtime/numbers.h"

#include <string.h>

const far_path_rules *const far_paths[FAR_PATH_COUNT] = {
    [FAR_PATH_GENERIC] = &far_generic_path,
    [FAR_PATH_CPU] = &far_cpu_path,
    [FAR_PATH_MMA] = &far_mma_path,
    [FAR_PATH_HOPPER] = &far_hopper_path,
};

static far_role role_of(const far_variant *variant)
{
    if (variant->loop == FAR_LOOP_KEY_SCORES && variant->walk == FAR_WALK_BAND && !variant->for_steps)
        return FAR_ROLE_KEY_SCORES;
    if (variant->loop != FAR_LOOP_ATTEND)
        return FAR_ROLE_COUNT;
    if (far_walk_is_sparse(variant->walk))
        return variant->for_steps || variant->has_small_blocks ? FAR_ROLE_COUNT : FAR_ROLE_SPARSE;
    if (variant->walk == FAR_WALK_REROPE || variant->walk == FAR_WALK_REROPE_BY_IDS)
        return variant->for_steps ? FAR_ROLE_REROPE_STEP : FAR_ROLE_REROPE_PROMPT;
    return variant->for_steps ? FAR_ROLE_STEP : FAR_ROLE_PROMPT;
}

far_kernel_class far_class_of(const far_variant *variant)
{
    const far_role role = role_of(variant);
    return (far_kernel_class){role == FAR_ROLE_COUNT ? FAR_PATH_AUTO : (far_path)variant->path, role,
                              (far_type)variant->k.type, variant->k.width, variant->v.width};
}

const far_tuning_entry *far_find_entry(const far_tuning_entry *entries, size_t count, const far_kernel_class *kernel)
{
    for (size_t i = 0; i < count; i++)
        if (memcmp(&entries[i].kernel, kernel, sizeof *kernel) == 0)
            return &entries[i];
    return NULL;
}

static const far_built_in *find_built_in(const far_built_in *table, const far_device *device)
{
    const char *const names[] = {device->info.name, device->architecture, device->vendor, "default"};
    for (size_t i = 0; i < FAR_COUNT(names); i++)
        for (const far_built_in *row = table; row->hardware; row++)
            if (strcmp(row->hardware, names[i]) == 0)
                return row;
    return NULL;
}

static far_rung rung_of(const far_device *device, const far_variant *variant, far_shape shape)
{
    return (far_rung){far_paths[variant->path]->complete(device, variant, shape), shape};
}

int far_rungs(const far_device *device, const far_variant *variant, const far_tuning_entry *tuned,
              far_rung rungs[FAR_MAX_RUNGS])
{
    const far_path_rules *rules = far_paths[variant->path];
    const far_built_in *built_in = find_built_in(rules->built_ins, device);
    int count = 0;
    if (tuned)
        rungs[count++] = rung_of(device, variant, tuned->shape);
    if (built_in)
        rungs[count++] = rung_of(device, variant, built_in->choose(device, variant));

    far_tiles fallbacks[FAR_MAX_FALLBACKS];
    const int fallback_count = rules->fallbacks(device, variant, fallbacks);
    for (int i = 0; i < fallback_count; i++)
        rungs[count++] = (far_rung){fallbacks[i]};
    return count;
}

static const char *objection_of(const far_context *context, far_path path, const far_task *task)
{
    return far_paths[path]->objection ? far_paths[path]->objection(task, &context->device) : NULL;
}

typedef struct {
    far_submission *submission;
    far_loop loop;
    const far_task *task;
    far_rung_launch *launch;
    far_tiles *used;
    bool has_foothold; /* a rung's own kernel was accepted, whatever became of the launches around it */
} descent;

static bool goes_on(const descent *d, far_status status) { return status == FAR_UNSUPPORTED && !d->has_foothold; }

static far_status run_rung(descent *d, const far_variant *variant, far_tuning_entry tile)
{
    far_context *context = d->submission->context;
    far_kernel *kernel = NULL;
    FAR_TRY(far_variant_kernel(context, variant, &kernel));
    if (far_paths[variant->path]->needs_proof && !kernel->proven)
        FAR_TRY(far_prove(context, kernel, variant));
    kernel->tile = tile.shape.knobs[0] ? tile : (far_tuning_entry){0};
    const int64_t taken = d->submission->scratch_taken;
    const far_status status = d->launch(d->submission, kernel, variant, d->task);
    d->submission->scratch_taken = taken; /* its plan and parts are spent */
    d->has_foothold = !kernel->refused;
    return status;
}

static far_status run_path(descent *d, far_path path)
{
    const far_context *context = d->submission->context;
    const char *objection = objection_of(context, path, d->task);
    if (objection)
        return FAR_FAIL(FAR_UNSUPPORTED, "the %s path cannot take this call: %s", far_path_name(path), objection);

    /* Tuning must not tip a close choice of lines or blocks. */
    far_variant variant = far_variant_of(d->loop, path, d->task, &context->device);
    const far_kernel_class class = d->task->prepares_pattern ? (far_kernel_class){0} : far_class_of(&variant);
    far_rung rungs[FAR_MAX_RUNGS];
    const int count =
        far_rungs(&context->device, &variant, far_find_entry(context->tuning, context->tuning_count, &class), rungs);
    far_status status = FAR_UNSUPPORTED;
    for (int i = 0; i < count && goes_on(d, status); i++) {
        *d->used = variant.tiles = rungs[i].tiles;
        status = run_rung(d, &variant, (far_tuning_entry){class, rungs[i].shape});
    }
    return status;
}

far_status far_ladder_run(far_submission *submission, far_loop loop, const far_task *task, far_rung_launch *launch,
                          far_tiles *used)
{
    const far_context *context = submission->context;
    const far_path forced = context->options.path;
    descent d = {submission, loop, task, launch, used};
    if (forced != FAR_PATH_AUTO && !(task->prepares_pattern && objection_of(context, forced, task)))
        return run_path(&d, forced);

    far_status status = FAR_UNSUPPORTED;
    for (int path = FAR_PATH_COUNT - 1; path > FAR_PATH_AUTO && goes_on(&d, status); path--)
        if (context->device.info.has_path[path] &&
            !(far_paths[path]->defers && far_paths[path]->defers(task, &context->device)))
            status = run_path(&d, (far_path)path);
    return status;
}

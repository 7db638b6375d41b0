/* Tuning's public calls. Only a shape that passes check_shape() ever reaches a kernel's source. */
#include "engine/ladder.h"
#include "engine/path.h"
#include "runtime/convert.h"
#include "runtime/numbers.h"

#include <farattn/attention.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *far_role_name(far_role role)
{
    static const char *const names[FAR_ROLE_COUNT] = {"prompt",      "step",   "rerope-prompt",
                                                      "rerope-step", "sparse", "key-scores"};
    return (unsigned)role < FAR_ROLE_COUNT ? names[role] : "unknown";
}

static bool has_kernels(far_path path) { return path > FAR_PATH_AUTO && path < FAR_PATH_COUNT; }

const char *far_knob_name(far_path path, int knob)
{
    return has_kernels(path) && knob >= 0 && knob < FAR_MAX_KNOBS ? far_paths[path]->knobs[knob].name : NULL;
}

static far_status check_formats(const far_kernel_class *c)
{
    FAR_REQUIRE(far_type_is_float(c->type) || (far_type_is_quantised(c->type) && c->role != FAR_ROLE_KEY_SCORES),
                "type is %s, which this role does not read", far_type_name(c->type));
    FAR_REQUIRE(c->dim >= 1 && c->dim <= FAR_MAX_DIM, "dim is %d, but must be from 1 to %d", c->dim, FAR_MAX_DIM);
    if (c->role == FAR_ROLE_KEY_SCORES)
        FAR_REQUIRE(c->v_dim == 0, "v_dim is %d, but must be 0 for key scores", c->v_dim);
    else
        FAR_REQUIRE(c->v_dim >= 1 && c->v_dim <= FAR_MAX_DIM, "v_dim is %d, but must be from 1 to %d", c->v_dim,
                    FAR_MAX_DIM);
    FAR_REQUIRE(c->dim % far_type_unit(c->type) == 0 && c->v_dim % far_type_unit(c->type) == 0,
                "dim and v_dim must be multiples of %d in %s", FAR_QUANT_BLOCK, far_type_name(c->type));
    return FAR_OK;
}

/* The plainest call of a class: aligned rows, no pages and no options. */
static far_task plain_task(const far_kernel_class *c)
{
    const bool is_rerope = c->role == FAR_ROLE_REROPE_PROMPT || c->role == FAR_ROLE_REROPE_STEP;
    far_task task = {.params.scale = 1,
                     .walk = is_rerope ? FAR_WALK_REROPE : FAR_WALK_BAND,
                     .kind = c->role == FAR_ROLE_STEP || c->role == FAR_ROLE_REROPE_STEP ? FAR_STEPS : FAR_PROMPTS};
    if (c->role == FAR_ROLE_SPARSE)
        task.walk = FAR_WALK_VERTICAL_SLASH;
    far_view *views = task.params.views;
    views[FAR_SLOT_Q].format = (far_format){FAR_F16, FAR_ALIGNED, c->dim};
    views[FAR_SLOT_K].format = (far_format){(short)c->type, FAR_ALIGNED, c->dim};
    if (c->v_dim)
        views[FAR_SLOT_V].format = (far_format){(short)c->type, FAR_ALIGNED, c->v_dim};
    views[FAR_SLOT_V].offset = 1; /* apart from K */
    return task;
}

static far_status plain_variant(const far_device *device, const far_kernel_class *c, far_variant *variant)
{
    FAR_REQUIRE(has_kernels(c->path) && device->info.has_path[c->path], "path is %s, which has no kernels on %s",
                far_path_name(c->path), device->info.name);
    FAR_REQUIRE((unsigned)c->role < FAR_ROLE_COUNT, "role is %d, which is no far_role", (int)c->role);
    FAR_TRY(check_formats(c));

    const far_task task = plain_task(c);
    const char *objection = far_paths[c->path]->objection ? far_paths[c->path]->objection(&task, device) : NULL;
    FAR_REQUIRE(!objection, "on this path, %s", objection);
    *variant = far_variant_of(c->v_dim ? FAR_LOOP_ATTEND : FAR_LOOP_KEY_SCORES, c->path, &task, device);
    FAR_REQUIRE(far_class_of(variant).role == c->role, "on this path and device, steps take the kernels for prompts");
    return FAR_OK;
}

static far_status check_knob(const far_knob *knob, int value)
{
    FAR_REQUIRE(knob->name || !value, "a number past the path's last knob is %d, but must be 0", value);
    char allowed[64] = "";
    for (int i = 0; i < knob->count; i++) {
        if (knob->values[i] == value)
            return FAR_OK;
        const size_t used = strlen(allowed);
        snprintf(allowed + used, sizeof allowed - used, "%s%d", i ? ", " : "", knob->values[i]);
    }
    FAR_REQUIRE(!knob->name, "%s is %d, but must be one of %s", knob->name, value, allowed);
    return FAR_OK;
}

static const char *misfit(const far_device *device, const far_variant *variant, far_shape shape)
{
    const far_path_rules *rules = far_paths[variant->path];
    const far_tiles tiles = rules->complete(device, variant, shape);
    if (variant->for_steps && tiles.block_rows > FAR_STEP_ROWS)
        return "a step has at most 16 rows";
    if (far_walk_is_sparse(variant->walk) && (FAR_SPARSE_TILE % tiles.block_rows || FAR_SPARSE_TILE % tiles.keys))
        return "a sparse pattern needs blocks of at most 64 rows, and tiles of at most 64 keys";
    if ((uint64_t)tiles.threads > device->info.max_work_group)
        return "it has more threads than the device's largest work-group";
    return rules->misfit(device, variant, shape);
}

static far_status check_shape(const far_device *device, const far_tuning_entry *entry)
{
    far_variant variant = {0};
    FAR_TRY(plain_variant(device, &entry->kernel, &variant));
    for (int i = 0; i < FAR_MAX_KNOBS; i++)
        FAR_TRY(check_knob(&far_paths[entry->kernel.path]->knobs[i], entry->shape.knobs[i]));
    const char *reason = misfit(device, &variant, entry->shape);
    FAR_REQUIRE(!reason, "the tile is no candidate: %s", reason);
    return FAR_OK;
}

static far_status check_entries(const far_device *device, const far_tuning_entry *entries, size_t count)
{
    FAR_REQUIRE(entries || !count, "entries is NULL, but count is %zu", count);
    for (size_t i = 0; i < count; i++) {
        const far_kernel_class *c = &entries[i].kernel;
        const far_status status = far_find_entry(entries, i, c) ? FAR_FAIL(FAR_INVALID, "its class is listed twice")
                                                                : check_shape(device, &entries[i]);
        FAR_REQUIRE(status == FAR_OK, "entry %zu (%s, %s, %s, dims %d and %d): %s", i, far_path_name(c->path),
                    far_role_name(c->role), far_type_name(c->type), c->dim, c->v_dim, far_error_message());
    }
    return FAR_OK;
}

/* Counts through all settings of the knobs. False past the last. */
static bool shape_at(const far_knob knobs[FAR_MAX_KNOBS], int index, far_shape *shape)
{
    *shape = (far_shape){0};
    for (int i = 0; i < FAR_MAX_KNOBS && knobs[i].name; i++) {
        shape->knobs[i] = knobs[i].values[index % knobs[i].count];
        index /= knobs[i].count;
    }
    return index == 0;
}

far_status far_tuning_candidates(const far_context *context, const far_kernel_class *kernel, far_shape *shapes,
                                 size_t capacity, size_t *count)
{
    FAR_REQUIRE(context && kernel && count && (shapes || !capacity), "context, kernel, shapes or count is NULL");
    far_variant variant = {0};
    FAR_TRY(far_logged(context, plain_variant(&context->device, kernel, &variant)));
    *count = 0;
    far_shape shape;
    for (int index = 0; shape_at(far_paths[kernel->path]->knobs, index, &shape); index++)
        if (!misfit(&context->device, &variant, shape) && (*count)++ < capacity)
            shapes[*count - 1] = shape;
    return FAR_OK;
}

far_status far_tuning_set(far_context *context, const far_tuning_entry *entries, size_t count)
{
    FAR_REQUIRE(context, "context is NULL");
    FAR_TRY(far_logged(context, check_entries(&context->device, entries, count)));
    far_tuning_entry *copy = NULL;
    if (count) {
        copy = malloc(count * sizeof *copy);
        if (!copy)
            return far_logged(context, FAR_NO_HOST_MEMORY());
        memcpy(copy, entries, count * sizeof *copy);
    }
    pthread_mutex_lock(&context->lock);
    free(context->tuning);
    context->tuning = copy;
    context->tuning_count = count;
    pthread_mutex_unlock(&context->lock);
    return FAR_OK;
}

far_status far_tuning_get(far_context *context, far_tuning_entry *entries, size_t capacity, size_t *count)
{
    FAR_REQUIRE(context && count && (entries || !capacity), "context, entries or count is NULL");
    pthread_mutex_lock(&context->lock);
    *count = context->tuning_count;
    for (size_t i = 0; i < *count && i < capacity; i++)
        entries[i] = context->tuning[i];
    pthread_mutex_unlock(&context->lock);
    return FAR_OK;
}

#include "engine/load.h"

#include "engine/path.h"
#include "engine/speed.h"
#include "runtime/numbers.h"

#include <math.h>

/* A bound on the items may be far too high, and even work-groups that find none take time. */
enum { MAX_PLANNED_WAVES = 64 };

int64_t far_resident_groups(const far_variant *variant, const far_device *device)
{
    return (int64_t)device->info.compute_units * variant->tiles.per_unit;
}

bool far_merges_parts(const far_variant *variant)
{
    return variant->for_steps && far_paths[variant->path]->merges_steps;
}

/* The most keys that an item walks through, unless its rows are exempt from the band. */
static int64_t walked_keys(const far_task *task, far_cutter cutter)
{
    const far_grid *grid = &task->params.grid;
    if (task->walk == FAR_WALK_BLOCK_SPARSE) { /* a larger tile walks several lists, and part fills its segments */
        const int size = task->params.of.sparse.block_size;
        return task->walked_keys * far_divide_up(grid->block_tokens, size) * far_divide_up(cutter.tile_keys, size);
    }
    if (!far_walk_splits(task->walk))
        return task->walked_keys;
    const far_band *band = &task->params.band;
    const far_planning *planning = &task->batch.planning;
    const double width =
        far_task_is_ragged(task) ? (double)planning->high - (double)planning->low : (double)band->high - band->low;
    int64_t keys = (int64_t)fmin(width, grid->keys) + cutter.item_tokens;
    if (grid->cut.parts > 1)
        keys = far_min(keys, grid->cut.part_keys);
    keys = far_min(keys + band->sink_keys + cutter.tile_keys, grid->keys);
    return task->walk == FAR_WALK_BAND ? keys : 2 * keys; /* ReRoPE walks twice */
}

far_load far_load_of(const far_task *task, const far_variant *variant, const far_device *device, far_cutter cutter,
                     far_plan_bounds bounds)
{
    const far_grid *grid = &task->params.grid;
    const int64_t exempt_rows = far_max(task->params.band.sink_rows, task->params.band.dense_rows);
    const int64_t usual = far_divide_up(far_max(walked_keys(task, cutter), 1), cutter.tile_keys);
    const int64_t longest = far_max(usual, exempt_rows ? far_divide_up(grid->keys, cutter.tile_keys) : 0);
    const double segment_ms = far_segment_ms(device, variant);
    far_load load = {.items = far_min(bounds.entries * cutter.packs, INT32_MAX),
                     .wave = far_resident_groups(variant, device),
                     .run = (int64_t)grid->cut.ranks * grid->cut.section,
                     .item_ms = (double)longest * segment_ms,
                     .segments = far_paused_bytes(variant) ? longest : 0};
    if (far_paths[variant->path]->persistent)
        load.max_groups = load.wave;
    else if (far_task_is_ragged(task))
        load.max_groups = MAX_PLANNED_WAVES * load.wave;

    /* Were a later launch to fail, the workspace would keep its count of parts. These few waves only read K and V. */
    if (far_merges_parts(variant) && grid->cut.parts > 1)
        load.wave = load.items;

    const int64_t long_ranks = far_divide_up(exempt_rows, cutter.item_tokens) + 1;
    if (exempt_rows && !far_task_is_ragged(task) && long_ranks * grid->cut.last_section <= load.wave)
        load.mean_ms = ((double)usual + (double)(longest * long_ranks) / grid->cut.ranks) * segment_ms;
    return load;
}

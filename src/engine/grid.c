#include "engine/grid.h"

#include "cut.h"
#include "engine/layout.h"
#include "engine/path.h"
#include "engine/plan.h"
#include "engine/utility.h"
#include "runtime/workspace.h"

#include <farattn/attention.h>
#include <string.h>

/* A bound on the items may be far too high, and even work-groups that find none take time. */
enum { MAX_PLANNED_WAVES = 64 };

/* With this many waves of parts, a last one that is nearly empty costs little. */
enum { MAX_SPLIT_WAVES = 4 };

static int64_t resident_groups(const far_variant *variant, const far_device *device)
{
    return (int64_t)device->info.compute_units * variant->tiles.per_unit;
}

/* How many neighbouring heads walk through the same keys. */
static int sharing_heads(const far_task *task)
{
    return task->params.grid.listed_heads ? 1 : task->params.grid.k_group;
}

/* The heads to put in one block: whichever number of those that share their keys needs the fewest items, and of equals
 * the largest, whose blocks span the fewest tokens and so have the fewest edge tiles. A number that does not divide
 * them leaves a short pack, which is slower to store, so it must save a quarter. */
static int choose_pack(const far_task *task, const far_tiles *tiles)
{
    const int group = sharing_heads(task);
    const int64_t typical = task->kind == FAR_STEPS ? 1 : FAR_MAX_TOKENS;
    const int64_t queries = far_task_is_ragged(task) ? typical : task->params.grid.queries;
    int best = 1;
    int64_t least = INT64_MAX;
    for (int pack = 1; pack <= group && pack <= tiles->block_rows; pack++) {
        const int item_tokens = tiles->block_rows / pack * tiles->blocks;
        const int64_t cost = far_divide_up(group, pack) * far_divide_up(queries, item_tokens) * (group % pack ? 4 : 3);
        if (cost <= least) {
            least = cost;
            best = pack;
        }
    }
    return best;
}

/* Batch-invariant prompts stay whole, as cutting each as if it were alone would take far too much scratch. */
static bool may_split(const far_task *task, const far_variant *variant)
{
    return variant->loop == FAR_LOOP_ATTEND && far_walk_splits(task->walk) &&
           (task->kind == FAR_STEPS || !task->is_invariant);
}

static far_cutter pack_blocks(far_task *task, const far_variant *variant, const far_device *device)
{
    const far_tiles *tiles = &variant->tiles;
    far_grid *grid = &task->params.grid;
    grid->pack = choose_pack(task, tiles);
    grid->pack_reciprocal = (int)far_divide_up(1 << 16, grid->pack);
    grid->packs_a_key_head = (int)far_divide_up(sharing_heads(task), grid->pack);
    grid->block_tokens = tiles->block_rows / grid->pack;

    /* A split pack has two items or more, and the workspace a counter for each. */
    const int64_t groups = far_min(resident_groups(variant, device), 2 * FAR_MAX_ARRIVALS / MAX_SPLIT_WAVES);
    return (far_cutter){.item_tokens = grid->block_tokens * tiles->blocks,
                        .tile_keys = tiles->keys,
                        .packs = grid->listed_heads ? grid->listed_heads
                                                    : grid->heads / grid->k_group * grid->packs_a_key_head,
                        .packs_a_key_head = grid->packs_a_key_head,
                        .key_bytes = far_row_bytes(variant->k.type, variant->k.width) +
                                     far_row_bytes(variant->v.type, variant->v.width),
                        .groups = may_split(task, variant) ? (int)groups : 0,
                        .waves = MAX_SPLIT_WAVES,
                        .is_invariant = task->is_invariant};
}

static far_plan_bounds cut_uniform(far_task *task, far_cutter cutter)
{
    far_grid *grid = &task->params.grid;
    const far_sizes sizes = {grid->queries, grid->keys, task->params.band.low, task->params.band.high};

    /* Equal items that fill most of one wave gain nothing from more. */
    const int64_t whole_items = (int64_t)grid->batches * cutter.packs * far_ranks(cutter, sizes);
    if (cutter.groups % whole_items <= cutter.groups / 8)
        cutter.waves = 1;
    const far_cut cut = grid->cut = far_cut_of(cutter, sizes, grid->batches * far_work(cutter, sizes), grid->batches);
    const int64_t split_tokens = cut.parts > 1 ? (int64_t)grid->batches * grid->queries : 0;
    return (far_plan_bounds){(int64_t)grid->batches * cut.parts * cut.ranks, split_tokens, split_tokens * cut.parts};
}

static far_status take_scratch(far_submission *submission, far_task *task, const far_variant *variant,
                               far_cutter cutter, far_plan_bounds bounds)
{
    far_grid *grid = &task->params.grid;
    const int64_t start = far_submission_scratch_start(submission);
    int64_t taken = start, offset = 0;
    if (far_task_is_ragged(task))
        far_plan_lay_out(task, cutter, bounds, &taken);
    grid->parts =
        far_take_array(&taken, bounds.state_tokens * grid->heads, FAR_PART_HEAD + variant->v.width, sizeof(float));
    return taken > start ? far_submission_scratch(submission, taken - start, &task->buffers[FAR_SLOT_PLAN], &offset)
                         : FAR_OK;
}

/* A step reads each key once, so evicting those first keeps the cache from writing back, and losing, all else that it
 * holds. That saves an H200 a seventh at any length. An H100 then streams 3% slower, which outweighs it on long reads.
 */
static bool evicts_keys_first(const far_grid *grid, far_cutter cutter, const far_device *device)
{
    const double bytes = (double)grid->batches * grid->heads / grid->k_group * grid->keys * cutter.key_bytes;
    return bytes < 4e8 || !strstr(device->info.name, "H100");
}

static int64_t count_groups(const far_task *task, const far_variant *variant, const far_device *device)
{
    const int64_t items = task->params.grid.items, resident = resident_groups(variant, device);
    if (far_paths[variant->path]->persistent)
        return far_min(items, resident);
    return far_task_is_ragged(task) ? far_min(items, MAX_PLANNED_WAVES * resident) : items;
}

far_status far_grid_run(far_submission *submission, far_kernel *kernel, const far_variant *variant,
                        const far_task *task)
{
    far_context *context = submission->context;
    far_task own = *task;
    const far_cutter cutter = pack_blocks(&own, variant, &context->device);
    const far_plan_bounds bounds = far_task_is_ragged(task) ? far_plan_bound(&own, cutter) : cut_uniform(&own, cutter);
    own.params.grid.items = (int)far_min(bounds.entries * cutter.packs, INT32_MAX);
    own.params.evicts_keys_first = variant->for_steps && evicts_keys_first(&own.params.grid, cutter, &context->device);
    FAR_TRY(take_scratch(submission, &own, variant, cutter, bounds));
    if (!own.buffers[FAR_SLOT_WORKSPACE])
        FAR_TRY(far_workspace_get(context, &own.buffers[FAR_SLOT_WORKSPACE]));

    /* Other lengths may be split, and a new length must not stop to compile. */
    const bool needs_merge = cutter.groups && !(variant->for_steps && far_paths[variant->path]->merges_steps);
    if (needs_merge && !bounds.split_tokens)
        far_utility_build(submission, FAR_MERGE_PARTS);

    if (far_task_is_ragged(task))
        FAR_TRY(far_plan_launch(submission, &own));
    const far_arguments arguments = {own.buffers, FAR_SLOT_COUNT, &own.params, sizeof own.params};
    FAR_TRY(
        far_submission_launch(submission, kernel, (size_t)count_groups(&own, variant, &context->device), &arguments));
    submission->report.path = (far_path)variant->path;
    submission->report.tile_rows = variant->tiles.blocks * variant->tiles.block_rows;
    submission->report.tile_keys = variant->tiles.keys;
    if (!needs_merge)
        return FAR_OK;
    return far_utility_run_flat(submission, FAR_MERGE_PARTS, &own, bounds.split_tokens * own.params.grid.heads);
}

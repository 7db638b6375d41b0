#include "engine/grid.h"

#include "cut.h"
#include "engine/layout.h"
#include "engine/load.h"
#include "engine/plan.h"
#include "engine/stints.h"
#include "engine/utility.h"
#include "runtime/workspace.h"

#include <farattn/attention.h>
#include <string.h>

/* With this many waves of parts, a last one that is nearly empty costs little. */
enum { MAX_SPLIT_WAVES = 4 };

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
    const bool uses_bound = !far_task_is_ragged(task) || (!task->is_invariant && task->params.grid.queries < typical);
    const int64_t queries = uses_bound ? task->params.grid.queries : typical;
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

bool far_grid_splits_scores(const far_task *task) { return !far_task_is_ragged(task) && !task->is_invariant; }

/* Batch-invariant prompts stay whole, as cutting each as if it were alone would take far too much scratch. */
static bool may_split(const far_task *task, const far_variant *variant)
{
    if (variant->loop == FAR_LOOP_KEY_SCORES)
        return far_grid_splits_scores(task);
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
    const int64_t groups = far_min(far_resident_groups(variant, device), 2 * FAR_MAX_ARRIVALS / MAX_SPLIT_WAVES);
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

static bool fill_most_of(int64_t groups, int64_t items) { return groups % items <= groups / 8; }

static far_plan_bounds cut_uniform(far_task *task, const far_tiles *tiles, far_cutter cutter)
{
    far_grid *grid = &task->params.grid;
    const far_sizes sizes = {grid->queries, grid->keys, task->params.band.low, task->params.band.high};

    /* Equal items that fill most of one wave gain nothing from more. */
    const int64_t whole_items = (int64_t)grid->batches * cutter.packs * far_ranks(cutter, sizes);
    if (tiles->streams_alone && fill_most_of(cutter.groups / tiles->per_unit, whole_items))
        cutter.groups /= tiles->per_unit;
    if (fill_most_of(cutter.groups, whole_items))
        cutter.waves = 1;
    const far_cut cut = grid->cut = far_cut_of(cutter, sizes, grid->batches * far_work(cutter, sizes), grid->batches);
    const int64_t split_tokens = cut.parts > 1 ? (int64_t)grid->batches * grid->queries : 0;
    return (far_plan_bounds){(int64_t)grid->batches * cut.parts * cut.ranks, split_tokens, split_tokens * cut.parts};
}

static far_status take_scratch(far_submission *submission, far_task *task, const far_variant *variant,
                               far_cutter cutter, far_plan_bounds bounds, const far_stints *stints)
{
    far_grid *grid = &task->params.grid;
    const int64_t start = far_submission_scratch_start(submission);
    int64_t taken = start, offset = 0;
    if (far_task_is_ragged(task))
        far_plan_lay_out(task, cutter, bounds, &taken);
    grid->parts =
        far_take_array(&taken, bounds.state_tokens * grid->heads, FAR_PART_HEAD + variant->v.width, sizeof(float));
    if (stints->passes > 1)
        task->params.stint.paused =
            far_take_array(&taken, stints->items * variant->tiles.threads, far_paused_bytes(variant), 1).offset;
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

far_status far_grid_run(far_submission *submission, far_kernel *kernel, const far_variant *variant,
                        const far_task *task)
{
    far_context *context = submission->context;
    far_task own = *task;
    const far_cutter cutter = pack_blocks(&own, variant, &context->device);
    const far_plan_bounds bounds =
        far_task_is_ragged(task) ? far_plan_bound(&own, cutter) : cut_uniform(&own, &variant->tiles, cutter);
    const far_stints stints = far_stints_of(context, far_load_of(&own, variant, &context->device, cutter, bounds));
    own.params.evicts_keys_first = variant->for_steps && evicts_keys_first(&own.params.grid, cutter, &context->device);
    FAR_TRY(take_scratch(submission, &own, variant, cutter, bounds, &stints));
    if (!own.buffers[FAR_SLOT_WORKSPACE])
        FAR_TRY(far_workspace_get(context, &own.buffers[FAR_SLOT_WORKSPACE]));

    /* Other lengths may be split, and a new length must not stop to compile. */
    const bool needs_merge = cutter.groups && !far_merges_parts(variant);
    const far_utility merge = variant->loop == FAR_LOOP_ATTEND ? FAR_MERGE_PARTS : FAR_SUM_PARTS;
    if (needs_merge && !bounds.split_tokens)
        far_utility_build(submission, merge);

    if (far_task_is_ragged(task))
        FAR_TRY(far_plan_launch(submission, &own));
    FAR_TRY(far_stints_launch(submission, kernel, own.buffers, &own.params, &stints));
    submission->report.path = (far_path)variant->path;
    submission->report.tile_rows = variant->tiles.blocks * variant->tiles.block_rows;
    submission->report.tile_keys = variant->tiles.keys;
    return needs_merge ? far_utility_run_flat(submission, merge, &own, bounds.split_tokens * own.params.grid.heads)
                       : FAR_OK;
}

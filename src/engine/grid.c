#include "engine/grid.h"

#include "engine/path.h"
#include "runtime/numbers.h"
#include "runtime/workspace.h"

/* The K and V of a section. Small sections keep them in the cache. The last is as large as an H100's L2 can bear, so
 * that it has enough short items to even out the end of the launch. */
enum { SECTION_BYTES = 8 << 20, LAST_SECTION_BYTES = 24 << 20 };

/* A shorter part costs more in storing and merging its state than it saves. */
enum { MIN_PART_TILES = 4 };

static int64_t resident_groups(const far_variant *variant, const far_device *device)
{
    return (int64_t)device->info.compute_units * far_paths[variant->path]->groups_per_unit;
}

/* How many neighbouring heads walk through the same keys. */
static int sharing_heads(const far_task *task)
{
    return task->params.grid.listed_heads ? 1 : task->params.views[FAR_SLOT_K].group;
}

/* The heads to put in one block: whichever number of those that share their keys needs the fewest items, and of equals
 * the largest, whose blocks span the fewest tokens and so have the fewest edge tiles. */
static int choose_pack(const far_task *task, const far_tiles *tiles)
{
    const int group = sharing_heads(task);
    int best = 1;
    int64_t fewest = INT64_MAX;
    for (int pack = 1; pack <= group && pack <= tiles->block_rows; pack++) {
        const int item_tokens = tiles->block_rows / pack * tiles->blocks;
        const int64_t items = group / pack * far_divide_up(task->params.grid.queries, item_tokens);
        if (group % pack == 0 && items <= fewest) {
            fewest = items;
            best = pack;
        }
    }
    return best;
}

static void split_keys(far_grid *grid, const far_band *band, const far_tiles *tiles, int64_t wanted_parts)
{
    const int64_t first = far_max(band->low, 0) / tiles->keys * tiles->keys;
    const int64_t span = far_min((int64_t)grid->queries + band->high, grid->keys) - first;
    const int64_t item_keys = (int64_t)band->high - band->low + (int64_t)grid->block_tokens * tiles->blocks;
    const int64_t parts = far_min(wanted_parts, span / tiles->keys / MIN_PART_TILES);
    if (parts < 2 || 2 * item_keys < span) /* most parts of a narrow window's items would be empty */
        return;
    grid->first_key = (int)first;
    grid->part_keys = (int)far_round_up(far_divide_up(span, parts), tiles->keys);
    grid->parts = (int)far_divide_up(span, grid->part_keys);
}

/* Issuing the longest items of many units first balances the load, as long as their keys stay in the cache. */
static int choose_section(const far_task *task, int units, int64_t section_bytes)
{
    const far_grid *grid = &task->params.grid;
    const far_band *band = &task->params.band;
    const far_format *k = &task->params.views[FAR_SLOT_K].format, *v = &task->params.views[FAR_SLOT_V].format;
    const bool equal_items = band->low <= -grid->queries && band->high >= grid->keys;
    const int64_t row_bytes = (int64_t)far_type_size((far_type)k->type) * (k->width + v->width);
    const int64_t kv_heads = equal_items ? 1 : far_max(section_bytes / (row_bytes * grid->keys), 1);
    return (int)far_min(kv_heads * (sharing_heads(task) / grid->pack), units);
}

void far_grid_plan(far_task *task, const far_variant *variant, const far_device *device, bool may_split)
{
    const far_tiles *tiles = &variant->tiles;
    far_grid *grid = &task->params.grid;
    grid->pack = choose_pack(task, tiles);
    grid->pack_reciprocal = (int)far_divide_up(1 << 16, grid->pack);
    grid->block_tokens = tiles->block_rows / grid->pack;
    grid->ranks = (int)far_divide_up(grid->queries, (int64_t)grid->block_tokens * tiles->blocks);
    grid->reverse = task->params.band.high < grid->keys;

    const int packs = grid->batches * (grid->listed_heads ? grid->listed_heads : grid->heads / grid->pack);
    grid->parts = 1;
    if (may_split)
        split_keys(grid, &task->params.band, tiles, resident_groups(variant, device) / packs / grid->ranks);
    grid->items = packs * grid->parts * grid->ranks;
    grid->section = choose_section(task, packs * grid->parts, SECTION_BYTES);
    grid->last_section = choose_section(task, packs * grid->parts, LAST_SECTION_BYTES);
}

far_status far_grid_launch(far_submission *submission, far_kernel *kernel, const far_variant *variant, far_task *task)
{
    far_context *context = submission->context;
    int64_t groups = task->params.grid.items;
    if (far_paths[variant->path]->persistent) {
        groups = far_min(groups, resident_groups(variant, &context->device));
        if (!task->buffers[FAR_SLOT_WORKSPACE])
            FAR_TRY(far_workspace_get(context, &task->buffers[FAR_SLOT_WORKSPACE]));
    }
    const far_arguments arguments = {task->buffers, FAR_SLOT_COUNT, &task->params, sizeof task->params};
    FAR_TRY(far_submission_launch(submission, kernel, (size_t)groups, &arguments));

    submission->report.path = (far_path)variant->path;
    submission->report.tile_rows = variant->tiles.blocks * variant->tiles.block_rows;
    submission->report.tile_keys = variant->tiles.keys;
    return FAR_OK;
}

#include "engine/path.h"
#include "runtime/numbers.h"

enum {
    MAX_DIM = 256,
    WARPGROUP = 128,
    BLOCK_ROWS = 64,
    SWIZZLE_ROWS = 8, /* a copy must start on a multiple of these: see cl/path/nvidia/panels.cl */
    /* Of a work-group's 226 KB; the rest holds the steps' records. Two stages for two blocks have fewer, and may take
       224 KB. */
    TILE_BYTES = 220 << 10,
    MAX_STAGES = 6,
    NEEDS_REGISTERS = FAR_ANY_MASK | FAR_SOFTCAP, /* options that leave none for Q */
};

static const char *objection(const far_task *task, const far_device *device)
{
    (void)device;
    const far_format loaded[] = {task->params.views[FAR_SLOT_K].format, task->params.views[FAR_SLOT_V].format};
    for (size_t i = 0; i < FAR_COUNT(loaded) && loaded[i].type; i++) {
        if (loaded[i].type != FAR_F16 && loaded[i].type != FAR_BF16)
            return "k and v (for key scores, q) must be f16 or bf16";
        if (loaded[i].width % 8 || loaded[i].width > MAX_DIM)
            return "head dims must be multiples of 8, up to 256";
        if (loaded[i].layout != FAR_ALIGNED)
            return "each row of k and v (for key scores, q) must be contiguous, and start on a 16-byte boundary";
    }
    if (task->params.paging.page_size % SWIZZLE_ROWS)
        return "the size of a page must be a multiple of 8";
    return NULL;
}

/* A step leaves most of a warpgroup's 64 rows idle, and cannot wait for the maps to be written. */
static bool defers(const far_task *task) { return far_task_suits_step_kernel(task); }

static void adjust(far_variant *variant, const far_task *task, const far_device *device)
{
    (void)device;
    variant->for_steps = false;
    variant->fuses_scale = far_can_fuse_scale(task);
}

static int panel_row_bytes(int width) { return (int)far_round_up(width, 64) * 2; }

/* Completes a rung with as many stages as fit. */
static far_tiles fill(const far_variant *variant, far_tiles tiles)
{
    tiles.copies_out &= variant->out.type != FAR_F32 && variant->out.layout == FAR_ALIGNED;
    int row_bytes = panel_row_bytes(variant->k.width) + tiles.copies_out * panel_row_bytes(variant->v.width);
    if (variant->loop == FAR_LOOP_LINE_SUMS)
        row_bytes += (tiles.keys + 8) * (int)sizeof(float); /* weights_row */
    const int stage_bytes = tiles.keys * (panel_row_bytes(variant->k.width) + panel_row_bytes(variant->v.width));
    tiles.threads = (1 + tiles.blocks) * WARPGROUP;
    tiles.block_rows = BLOCK_ROWS;
    tiles.per_unit = 1;
    const int room = TILE_BYTES - tiles.blocks * BLOCK_ROWS * row_bytes;
    if (!tiles.stages)
        tiles.stages = (int)far_clamp(room / stage_bytes, 2, MAX_STAGES);
    return tiles;
}

/* As many rows and keys as the registers hold. Three consumers hide each other's softmax best, but have 160 registers
 * each where two have 232. The sparse patterns' tile is part of their definition, and three blocks share more of them.
 */
static far_tiles fastest(const far_variant *variant)
{
    const int64_t dim = far_max(variant->k.width, variant->v.width);
    if (variant->loop == FAR_LOOP_KEY_SCORES)
        return (far_tiles){.blocks = dim <= 192 ? 3 : 2, .keys = 128};
    if (variant->loop == FAR_LOOP_LINE_SUMS)
        return (far_tiles){.blocks = 3, .keys = FAR_LAST_QUERIES};
    if (variant->loop == FAR_LOOP_MATRIX)
        return (far_tiles){.blocks = 2, .keys = FAR_SPARSE_TILE};
    if (variant->walk > FAR_WALK_BAND_BY_HEAD)
        return (far_tiles){.blocks = dim <= 128 ? 3 : 2, .keys = FAR_SPARSE_TILE};
    if (dim <= 96)
        return (far_tiles){.blocks = 3, .keys = dim <= 64 ? 128 : 80, .copies_out = true};
    if (dim <= 128)
        return (far_tiles){
            .blocks = 2, .keys = 128, .q_in_registers = !(variant->sure_options & NEEDS_REGISTERS), .copies_out = true};
    return (far_tiles){.blocks = 2, .keys = dim <= 192 ? 112 : 80};
}

static int rungs(const far_device *device, const far_variant *variant, far_tiles tiles[FAR_MAX_RUNGS])
{
    (void)device;
    tiles[0] = fill(variant, fastest(variant));
    tiles[1] = fill(variant, (far_tiles){.blocks = 2, .keys = 32, .stages = 2});
    return 2;
}

const far_path_rules far_hopper_path = {
    .objection = objection,
    .defers = defers,
    .adjust = adjust,
    .rungs = rungs,
    .layout_files =
        FAR_FILES("path/nvidia/ptx.cl", "path/hopper/ptx.cl", "path/hopper/layout.cl", "path/nvidia/fragments.cl"),
    .kernel_files =
        FAR_FILES("path/nvidia/registers.cl", "path/nvidia/panels.cl", "path/hopper/tma.cl", "path/hopper/ring.cl",
                  "path/hopper/maps.cl", "path/hopper/loads.cl", "path/hopper/walker.cl", "path/hopper/wgmma.cl",
                  "path/hopper/tile.cl", "path/hopper/stores.cl", "path/hopper/consumer.cl", "path/hopper/kernels.cl"),
    .persistent = true,
    .needs_proof = true,
};

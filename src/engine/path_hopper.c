#include "engine/path.h"
#include "runtime/numbers.h"

enum {
    MAX_DIM = 256,
    WARPGROUP = 128,
    BLOCK_ROWS = 64,
    TILE_BYTES = 224 << 10, /* of a work-group's 227 KB; the rest holds barriers and orders */
    MAX_STAGES = 6,
};

/* The conditions of the copy engine (TMA). */
static bool can_copy(const far_view *view)
{
    return view->format.layout == FAR_ALIGNED &&
           far_max(view->batch_stride, far_max(view->head_stride, view->token_stride)) < INT64_C(1) << 40;
}

static const char *objection(const far_task *task)
{
    const far_view *loaded[] = {&task->params.views[FAR_SLOT_K], &task->params.views[FAR_SLOT_V]};
    for (size_t i = 0; i < FAR_COUNT(loaded) && loaded[i]->format.type; i++) {
        if (loaded[i]->format.type == FAR_F32)
            return "k and v (for key scores, q) must be f16 or bf16";
        if (loaded[i]->format.width % 8 || loaded[i]->format.width > MAX_DIM)
            return "head dims must be multiples of 8, up to 256";
        if (!can_copy(loaded[i]))
            return "each row of k and v (for key scores, q) must be contiguous, and start on a 16-byte boundary";
    }
    return NULL;
}

static void adjust(far_variant *variant, const far_task *task)
{
    /* The maximum of the unscaled scores serves only for a positive scale. For the limits, see MAX_Q_EXPONENT. */
    variant->fuses_scale = task->params.scale >= 0x1p-40F && task->params.scale <= 0x1p40F;
}

static int panel_row_bytes(int width) { return (int)far_round_up(width, 64) * 2; }

/* Completes a rung with as many stages as fit. */
static far_tiles fill(const far_variant *variant, far_tiles tiles)
{
    const int q_bytes = tiles.blocks * BLOCK_ROWS * panel_row_bytes(variant->k.width);
    const int stage_bytes = tiles.keys * (panel_row_bytes(variant->k.width) + panel_row_bytes(variant->v.width));
    tiles.threads = (1 + tiles.blocks) * WARPGROUP;
    tiles.block_rows = BLOCK_ROWS;
    if (!tiles.stages)
        tiles.stages = (int)far_min((TILE_BYTES - q_bytes) / stage_bytes, MAX_STAGES);
    return tiles;
}

static far_tiles fastest(const far_variant *variant)
{
    const int64_t dim = far_max(variant->k.width, variant->v.width);
    if (variant->loop == FAR_LOOP_KEY_SCORES)
        return (far_tiles){.blocks = 3, .keys = 128, .q_in_registers = dim <= 64};
    if (dim <= 64)
        return (far_tiles){.blocks = 3, .keys = 128, .takes_turns = true};
    if (dim <= 128)
        return (far_tiles){.blocks = 2, .keys = 128, .q_in_registers = true, .takes_turns = true};
    return (far_tiles){.blocks = 2, .keys = dim <= 192 ? 96 : 80};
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
    .adjust = adjust,
    .rungs = rungs,
    .layout_files = (const char *const[]){"path/hopper/ptx.cl", "path/hopper/layout.cl", NULL},
    .kernel_files = (const char *const[]){"path/hopper/ring.cl", "path/hopper/loads.cl", "path/hopper/producer.cl",
                                          "path/hopper/wgmma.cl", "path/hopper/tile.cl", "path/hopper/consumer.cl",
                                          "path/hopper/kernels.cl", NULL},
    .groups_per_unit = 1,
    .persistent = true,
    .needs_proof = true,
};

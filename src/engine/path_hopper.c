#include "engine/path.h"
#include "runtime/numbers.h"

enum {
    MAX_DIM = 256,
    WARPGROUP = 128,
    BLOCK_ROWS = 64,
    SWIZZLE_ROWS = 8, /* a copy must start on a multiple of these: see cl/path/nvidia/panels.cl */
    /* Of a work-group's 226 KB; the rest holds the steps' records. Two stages for two blocks have fewer, and may take
       more. */
    TILE_BYTES = 220 << 10,
    SMALL_RING_TILE_BYTES = 224 << 10,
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

/* A step leaves most of a warpgroup's 64 rows idle, and cannot wait for the maps to be written. A small
 * block leaves half of them idle, and takes 1.6 to 2.5 times as long as on `mma`. */
static bool defers(const far_task *task, const far_device *device)
{
    (void)device;
    return far_task_suits_step_kernel(task) || far_task_has_small_blocks(task);
}

static void adjust(far_variant *variant, const far_task *task, const far_device *device)
{
    (void)device;
    variant->for_steps = false;
    variant->fuses_scale = far_can_fuse_scale(task);
}

static int panel_row_bytes(int width) { return (int)far_round_up(width, 64) * 2; }

static int stage_bytes(const far_variant *variant, far_tiles tiles)
{
    return tiles.keys * (panel_row_bytes(variant->k.width) + panel_row_bytes(variant->v.width));
}

/* The local memory that the consumers have for themselves. */
static int block_bytes(const far_variant *variant, far_tiles tiles)
{
    int row_bytes = panel_row_bytes(variant->k.width) + tiles.copies_out * panel_row_bytes(variant->v.width);
    if (variant->loop == FAR_LOOP_LINE_SUMS)
        row_bytes += (tiles.keys + 8) * (int)sizeof(float); /* weights_row */
    return tiles.blocks * BLOCK_ROWS * row_bytes;
}

enum { BLOCKS, KEYS, Q_IN_REGISTERS, COPIES_OUT };

/* With as many stages as fit. */
static far_tiles complete(const far_device *device, const far_variant *variant, far_shape shape)
{
    (void)device;
    const int *knobs = shape.knobs;
    far_tiles tiles = {.threads = (1 + knobs[BLOCKS]) * WARPGROUP,
                       .blocks = knobs[BLOCKS],
                       .block_rows = BLOCK_ROWS,
                       .keys = knobs[KEYS],
                       .per_unit = 1,
                       .q_in_registers = knobs[Q_IN_REGISTERS] && !(variant->sure_options & NEEDS_REGISTERS),
                       .copies_out =
                           knobs[COPIES_OUT] && variant->out.type != FAR_F32 && variant->out.layout == FAR_ALIGNED};
    const int room = TILE_BYTES - block_bytes(variant, tiles);
    tiles.stages = (int)far_clamp(room / stage_bytes(variant, tiles), 2, MAX_STAGES);
    return tiles;
}

/* As many rows and keys as the registers hold. Three consumers hide each other's softmax best, but have 160 registers
 * each where two have 232. The sparse patterns' tile is part of their definition, and three blocks share more of them.
 */
static far_shape fastest(const far_device *device, const far_variant *variant)
{
    (void)device;
    const int64_t dim = far_max(variant->k.width, variant->v.width);
    if (variant->loop == FAR_LOOP_KEY_SCORES)
        return (far_shape){{[BLOCKS] = dim <= 192 ? 3 : 2, [KEYS] = 128}};
    if (variant->loop == FAR_LOOP_LINE_SUMS)
        return (far_shape){{[BLOCKS] = 3, [KEYS] = FAR_LAST_QUERIES}};
    if (variant->loop == FAR_LOOP_MATRIX)
        return (far_shape){{[BLOCKS] = 2, [KEYS] = FAR_SPARSE_TILE}};
    if (far_walk_is_sparse(variant->walk))
        return (far_shape){{[BLOCKS] = dim <= 128 ? 3 : 2, [KEYS] = FAR_SPARSE_TILE}};
    if (dim <= 96)
        return (far_shape){{[BLOCKS] = 3, [KEYS] = dim <= 64 ? 128 : 80, [COPIES_OUT] = true}};
    if (dim <= 128)
        return (far_shape){{[BLOCKS] = 2, [KEYS] = 128, [Q_IN_REGISTERS] = true, [COPIES_OUT] = true}};
    return (far_shape){{[BLOCKS] = 2, [KEYS] = dim <= 192 ? 112 : 80}};
}

static const char *misfit(const far_device *device, const far_variant *variant, far_shape shape)
{
    const far_tiles tiles = complete(device, variant, shape);
    if ((tiles.q_in_registers || shape.knobs[COPIES_OUT]) &&
        (variant->loop != FAR_LOOP_ATTEND || far_walk_is_sparse(variant->walk)))
        return "q_in_registers and copies_out must be 0 for sparse patterns and key scores";

    /* The scores, the weights, o and Q may take no more than in the largest built-in tiles. */
    const int registers = tiles.keys * 3 / 4 + variant->v.width / 2 + tiles.q_in_registers * variant->k.width / 4;
    if (registers > (tiles.blocks == 2 ? 192 : 128))
        return "it needs too many registers";
    if (block_bytes(variant, tiles) + tiles.stages * stage_bytes(variant, tiles) >
        (tiles.blocks == 2 ? SMALL_RING_TILE_BYTES : TILE_BYTES))
        return "it needs more local memory than the device has";
    return NULL;
}

static int fallbacks(const far_device *device, const far_variant *variant, far_tiles tiles[FAR_MAX_FALLBACKS])
{
    tiles[0] = complete(device, variant, (far_shape){{[BLOCKS] = 2, [KEYS] = 32}});
    tiles[0].stages = 2;
    return 1;
}

const far_path_rules far_hopper_path = {
    .objection = objection,
    .defers = defers,
    .adjust = adjust,
    .knobs = {FAR_KNOB("blocks", 2, 3), FAR_KNOB("keys", 64, 80, 96, 112, 128), FAR_KNOB("q_in_registers", 0, 1),
              FAR_KNOB("copies_out", 0, 1)},
    .built_ins = (const far_built_in[]){{"sm_90", fastest}, {0}},
    .complete = complete,
    .misfit = misfit,
    .fallbacks = fallbacks,
    .layout_files =
        FAR_FILES("path/nvidia/ptx.cl", "path/hopper/ptx.cl", "path/hopper/layout.cl", "path/nvidia/fragments.cl"),
    .kernel_files =
        FAR_FILES("path/nvidia/registers.cl", "path/nvidia/panels.cl", "path/hopper/tma.cl", "path/hopper/ring.cl",
                  "path/hopper/maps.cl", "path/hopper/loads.cl", "path/hopper/rounds.cl", "path/hopper/walker.cl",
                  "path/hopper/wgmma.cl", "path/hopper/tile.cl", "path/hopper/stores.cl", "path/hopper/consumer.cl",
                  "path/hopper/kernels.cl"),
    .persistent = true,
    .needs_proof = true,
};

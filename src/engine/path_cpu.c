#include "engine/path.h"
#include "runtime/numbers.h"

#include <string.h>

/* Vector loads on a CPU need no alignment. */
static void adjust(far_variant *variant, const far_task *task, const far_device *device)
{
    (void)task, (void)device;
    far_format *formats[] = {&variant->q, &variant->k, &variant->v, &variant->out, &variant->o};
    for (size_t i = 0; i < FAR_COUNT(formats); i++)
        formats[i]->layout = (short)far_min(formats[i]->layout, FAR_CONTIGUOUS);
}

enum { ROWS, KEYS, STRIP_SUMS };

/* Q, o and the scores live on a worker thread's stack, beside the driver's frames. */
static bool fits_stack(const far_device *device, const far_variant *variant, int rows, int keys)
{
    return (size_t)rows * (size_t)(variant->k.width + variant->v.width + keys) * sizeof(float) <=
           device->stack_bytes / 3;
}

/* Four sums of 16 floats each fill half of the registers of AVX2 and NEON. */
static far_shape for_narrow_vectors(const far_device *device, const far_variant *variant)
{
    const int keys = variant->has_small_blocks ? 32 : 64;
    int rows = variant->for_steps ? FAR_STEP_ROWS : keys;
    while (rows > 16 && !fits_stack(device, variant, rows, keys))
        rows /= 2;
    return (far_shape){{[ROWS] = rows, [KEYS] = keys, [STRIP_SUMS] = 4}};
}

/* Sixteen fill half of those of AVX-512. */
static far_shape for_wide_vectors(const far_device *device, const far_variant *variant)
{
    far_shape shape = for_narrow_vectors(device, variant);
    shape.knobs[STRIP_SUMS] = 16;
    return shape;
}

/* Steps wait for memory, not for their products. */
static bool takes_bf16_dots(const far_device *device, const far_variant *variant)
{
    return device->has_bf16_dots && variant->loop == FAR_LOOP_ATTEND && !variant->for_steps &&
           variant->q.type == FAR_BF16 && variant->k.type == FAR_BF16 && variant->v.type == FAR_BF16;
}

static far_tiles plain_tiles(far_shape shape)
{
    return (far_tiles){.threads = 1,
                       .blocks = 1,
                       .block_rows = shape.knobs[ROWS],
                       .keys = shape.knobs[KEYS],
                       .per_unit = 1,
                       .strip_sums = shape.knobs[STRIP_SUMS]};
}

static far_tiles complete(const far_device *device, const far_variant *variant, far_shape shape)
{
    far_tiles tiles = plain_tiles(shape);
    tiles.bf16_dots = takes_bf16_dots(device, variant);
    return tiles;
}

static const char *misfit(const far_device *device, const far_variant *variant, far_shape shape)
{
    return fits_stack(device, variant, shape.knobs[ROWS], shape.knobs[KEYS]) ? NULL : "it overflows a thread's stack";
}

/* A compiler that rejects the bf16 instruction still gets a whole tile. */
static int fallbacks(const far_device *device, const far_variant *variant, far_tiles tiles[FAR_MAX_FALLBACKS])
{
    int count = 0;
    if (takes_bf16_dots(device, variant))
        tiles[count++] = plain_tiles(for_wide_vectors(device, variant));
    tiles[count++] = plain_tiles((far_shape){{[ROWS] = 16, [KEYS] = 16, [STRIP_SUMS] = 4}});
    return count;
}

/* Mesa's compiler takes minutes over these kernels. */
static bool defers(const far_task *task, const far_device *device)
{
    (void)task;
    return strstr(device->info.platform, "rusticl");
}

const far_path_rules far_cpu_path = {
    .defers = defers,
    .adjust = adjust,
    .knobs = {FAR_KNOB("rows", 16, 32, 64, 128), FAR_KNOB("keys", 32, 64, 128), FAR_KNOB("strip_sums", 4, 8, 16)},
    .built_ins = (const far_built_in[]){{"16 lanes", for_wide_vectors}, {"default", for_narrow_vectors}, {0}},
    .complete = complete,
    .misfit = misfit,
    .fallbacks = fallbacks,
    .layout_files = FAR_FILES("path/cpu/layout.cl"),
    .kernel_files = FAR_FILES("path/cpu/rows.cl", "path/cpu/tile.cl", "feed.cl", "loops.cl"),
    .step_files = FAR_FILES("path/cpu/rows.cl", "path/cpu/step.cl", "feed.cl", "loops.cl"),
    .persistent = true, /* PoCL deals out work-groups in long runs, which leaves causal work unbalanced */
};

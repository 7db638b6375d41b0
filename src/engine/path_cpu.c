#include "engine/path.h"
#include "runtime/numbers.h"

/* Vector loads on a CPU need no alignment. */
static void adjust(far_variant *variant, const far_task *task, const far_device *device)
{
    (void)task, (void)device;
    far_format *formats[] = {&variant->q, &variant->k, &variant->v, &variant->out, &variant->o};
    for (size_t i = 0; i < FAR_COUNT(formats); i++)
        formats[i]->layout = (short)far_min(formats[i]->layout, FAR_CONTIGUOUS);
}

static int rungs(const far_device *device, const far_variant *variant, far_tiles tiles[FAR_MAX_RUNGS])
{
    /* Sums of 16 floats each, which fill half of the registers of AVX-512, or else of AVX2 and NEON. */
    const int strip_sums = device->float_lanes >= 16 ? 16 : 4;

    /* Q and o live on a worker thread's stack, beside the scores and the driver's frames. */
    int rows = 64;
    while (rows > 16 &&
           (size_t)rows * (size_t)(variant->k.width + variant->v.width) * sizeof(float) > device->stack_bytes / 3)
        rows /= 2;

    tiles[0] =
        (far_tiles){.block_rows = variant->for_steps ? FAR_STEP_ROWS : rows, .keys = 64, .strip_sums = strip_sums};
    tiles[1] = (far_tiles){.block_rows = 16, .keys = 16, .strip_sums = 4};
    for (int i = 0; i < 2; i++)
        tiles[i].threads = tiles[i].blocks = tiles[i].per_unit = 1;
    return 2;
}

const far_path_rules far_cpu_path = {
    .adjust = adjust,
    .rungs = rungs,
    .layout_files = FAR_FILES("path/cpu/layout.cl"),
    .kernel_files = FAR_FILES("path/cpu/rows.cl", "path/cpu/tile.cl", "loops.cl"),
    .step_files = FAR_FILES("path/cpu/rows.cl", "path/cpu/step.cl", "loops.cl"),
    .persistent = true, /* PoCL deals out work-groups in long runs, which leaves causal work unbalanced */
};

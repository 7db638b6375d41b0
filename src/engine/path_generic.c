#include "engine/path.h"
#include "runtime/numbers.h"

/* A CPU takes this path only if forced, and is spared a second build. */
static void adjust(far_variant *variant, const far_task *task, const far_device *device)
{
    (void)task;
    variant->for_steps &= !device->info.has_path[FAR_PATH_CPU];
}

static int rungs(const far_device *device, const far_variant *variant, far_tiles tiles[FAR_MAX_RUNGS])
{
    /* A work-item holds a sixteenth of each of its rows of o. Wider heads get fewer rows, to stay near 64 registers. */
    const int own_rows = variant->for_steps || variant->v.width > 256 ? 2 : variant->v.width > 128 ? 4 : 8;
    const far_tiles ladder[] = {
        {.threads = 128, .block_rows = 8 * own_rows, .keys = 64}, /* up to 30 KB of local memory */
        {.threads = 64, .block_rows = 4 * own_rows, .keys = 32},  /* 15 KB */
        {.threads = 16, .block_rows = own_rows, .keys = 16},      /* 5 KB */
        {.threads = 1, .block_rows = 1, .keys = 4},               /* all that OpenCL guarantees */
    };

    /* On a CPU, all that each work-item holds across a barrier goes on one stack. An overflow gives no error code. */
    enum { STACK_BYTES_A_THREAD = 24 << 10 };
    int count = 0;
    for (size_t i = 0; i < FAR_COUNT(ladder); i++)
        if ((size_t)ladder[i].threads * STACK_BYTES_A_THREAD <= device->stack_bytes || ladder[i].threads == 1) {
            tiles[count] = ladder[i];
            if (variant->loop == FAR_LOOP_LINE_SUMS)
                tiles[count].block_rows = (int)far_max(ladder[i].block_rows, FAR_MIN_STRIP_ROWS);
            tiles[count].per_unit = variant->for_steps ? 4 : 2;
            tiles[count++].blocks = 1;
        }
    return count;
}

const far_path_rules far_generic_path = {
    .adjust = adjust,
    .rungs = rungs,
    .layout_files = FAR_FILES("path/generic/layout.cl"),
    .kernel_files = FAR_FILES("path/generic/tile.cl", "loops.cl"),
};

#include "engine/path.h"
#include "runtime/numbers.h"

/* A CPU takes this path only if forced, and is spared a second build. */
static void adjust(far_variant *variant, const far_task *task, const far_device *device)
{
    (void)task;
    variant->for_steps &= !device->info.has_path[FAR_PATH_CPU];
}

enum { THREADS, OWN_ROWS, KEYS, PER_UNIT };

enum {
    ACROSS = 16,     /* work-items that share a row: see cl/path/generic/layout.cl */
    MAX_SCORES = 32, /* that a work-item holds in the built-in tile */
};

/* On a CPU, all that each work-item holds across a barrier goes on one stack. An overflow gives no error code. */
static bool fits_stack(const far_device *device, int threads)
{
    enum { STACK_BYTES_A_THREAD = 24 << 10 };
    return threads == 1 || (size_t)threads * STACK_BYTES_A_THREAD <= device->stack_bytes;
}

/* A work-item holds a sixteenth of each of its rows of o. Wider heads get fewer rows, to stay near 64 registers. */
static int own_rows(const far_variant *variant)
{
    return variant->for_steps || variant->v.width > 256 ? 2 : variant->v.width > 128 ? 4 : 8;
}

/* The ladder from its first rung that fits the stack. Returns how many are left. */
static int ladder(const far_device *device, const far_variant *variant, far_shape shapes[1 + FAR_MAX_FALLBACKS])
{
    const int rows = own_rows(variant), per_unit = variant->for_steps ? 4 : 2;
    const far_shape all[] = {
        {{128, rows, 64, per_unit}}, /* up to 30 KB of local memory */
        {{64, rows, 32, per_unit}},  /* 15 KB */
        {{16, rows, 16, per_unit}},  /* 5 KB */
        {{1, 1, 4, per_unit}},       /* all that OpenCL guarantees */
    };
    int count = 0;
    for (size_t i = 0; i < FAR_COUNT(all); i++)
        if (fits_stack(device, all[i].knobs[THREADS]))
            shapes[count++] = all[i];
    return count;
}

static far_shape largest(const far_device *device, const far_variant *variant)
{
    far_shape shapes[1 + FAR_MAX_FALLBACKS];
    ladder(device, variant, shapes);
    return shapes[0];
}

static far_tiles complete(const far_device *device, const far_variant *variant, far_shape shape)
{
    (void)device;
    const int64_t rows = far_divide_up(shape.knobs[THREADS], ACROSS) * shape.knobs[OWN_ROWS];
    return (far_tiles){.threads = shape.knobs[THREADS],
                       .blocks = 1,
                       .block_rows = (int)far_max(rows, variant->loop == FAR_LOOP_LINE_SUMS ? FAR_MIN_STRIP_ROWS : 1),
                       .keys = shape.knobs[KEYS],
                       .per_unit = shape.knobs[PER_UNIT]};
}

/* The size of tile_memory, for a head dim that fills its slices. */
static uint64_t local_bytes(far_tiles tiles)
{
    const int64_t rows = tiles.block_rows, keys = tiles.keys;
    const int64_t scoring = (rows + keys) * 9, summing = rows * (keys / 4 | 1) + far_min(keys, 32) * ACROSS;
    return (uint64_t)far_max(scoring, summing) * sizeof(cl_float4) + (uint64_t)rows * ACROSS * sizeof(float);
}

static const char *misfit(const far_device *device, const far_variant *variant, far_shape shape)
{
    /* A GPU may have registers for twice the built-in tile. The bound on a CPU's stack holds for no more than it. */
    const int room = device->stack_bytes == SIZE_MAX ? 2 : 1, rows = shape.knobs[OWN_ROWS];
    if (rows > room * own_rows(variant) || rows * shape.knobs[KEYS] / ACROSS > room * MAX_SCORES)
        return "a work-item would hold too much";
    if (!fits_stack(device, shape.knobs[THREADS]))
        return "it overflows a thread's stack";
    if (local_bytes(complete(device, variant, shape)) > device->info.local_bytes)
        return "it needs more local memory than the device has";
    return variant->for_steps || shape.knobs[PER_UNIT] == 2 ? NULL : "only steps may have a per_unit other than 2";
}

static int fallbacks(const far_device *device, const far_variant *variant, far_tiles tiles[FAR_MAX_FALLBACKS])
{
    far_shape shapes[1 + FAR_MAX_FALLBACKS];
    const int count = ladder(device, variant, shapes) - 1;
    for (int i = 0; i < count; i++)
        tiles[i] = complete(device, variant, shapes[1 + i]);
    return count;
}

const far_path_rules far_generic_path = {
    .adjust = adjust,
    .knobs = {FAR_KNOB("threads", 64, 128, 256), FAR_KNOB("own_rows", 1, 2, 4, 8), FAR_KNOB("keys", 32, 64, 128),
              FAR_KNOB("per_unit", 2, 4, 8)},
    .built_ins = (const far_built_in[]){{"default", largest}, {0}},
    .complete = complete,
    .misfit = misfit,
    .fallbacks = fallbacks,
    .layout_files = FAR_FILES("path/generic/layout.cl"),
    .kernel_files = FAR_FILES("path/generic/tile.cl", "feed.cl", "loops.cl"),
};

#include "engine/path.h"
#include "runtime/numbers.h"

#include <string.h>

static bool is_pocl(const far_device *device) { return strstr(device->info.platform, "Portable Computing Language"); }

/* PoCL on a CPU takes this path only if forced, and is spared a second build. */
static void adjust(far_variant *variant, const far_task *task, const far_device *device)
{
    (void)task;
    variant->for_steps &= variant->loop == FAR_LOOP_ATTEND && !(is_pocl(device) && device->info.has_path[FAR_PATH_CPU]);
}

enum { THREADS, OWN_ROWS, KEYS, PER_UNIT };

enum {
    CHUNK = 4,
    MAX_SCORES = 32, /* that a work-item holds in the built-in tile */
};

/* The work-items that share a row: see cl/path/generic/layout.cl. */
static int across(int keys) { return (int)far_min(keys / CHUNK, 16); }

/* On a CPU, all that each work-item holds across a barrier goes on one stack. An overflow gives no error code. */
static bool fits_stack(const far_device *device, int threads)
{
    enum { STACK_BYTES_A_THREAD = 24 << 10 };
    return threads == 1 || (size_t)threads * STACK_BYTES_A_THREAD <= device->stack_bytes;
}

/* As many as keep a work-item's share of o near 64 registers. */
static int own_rows(const far_variant *variant, int keys)
{
    const int rows = variant->v.width > 256 ? 2 : variant->v.width > 128 ? 4 : 8;
    return (int)far_max(rows * across(keys) / 16, 1);
}

/* The ladder from its first rung that fits the stack, and that a small block fills. Returns how many are left. */
static int ladder(const far_device *device, const far_variant *variant, far_shape shapes[FAR_MAX_FALLBACKS])
{
    const far_shape for_prompts[] = {
        {{128, own_rows(variant, 64), 64, 2}}, /* up to 32 KB of local memory */
        {{64, own_rows(variant, 32), 32, 2}},  /* 11 KB */
        {{16, own_rows(variant, 16), 16, 2}},  /* 4 KB */
        {{1, 1, 4, 2}},                        /* all that OpenCL guarantees */
    };
    /* Four rows hold the usual group of heads, and leave the products waiting for memory. */
    static const far_shape for_steps[FAR_COUNT(for_prompts)] = {
        {{64, 1, 64, 4}}, {{32, 1, 32, 8}}, {{16, 1, 16, 8}}, {{1, 1, 4, 8}}};
    const far_shape *all = variant->for_steps ? for_steps : for_prompts;
    int count = 0;
    for (size_t i = variant->has_small_blocks ? 1 : 0; i < FAR_COUNT(for_prompts); i++)
        if (fits_stack(device, all[i].knobs[THREADS]))
            shapes[count++] = all[i];
    return count;
}

static far_shape largest(const far_device *device, const far_variant *variant)
{
    far_shape shapes[FAR_MAX_FALLBACKS];
    ladder(device, variant, shapes);
    return shapes[0];
}

static far_tiles plain_tiles(const far_variant *variant, far_shape shape)
{
    const int64_t rows = (int64_t)shape.knobs[THREADS] / across(shape.knobs[KEYS]) * shape.knobs[OWN_ROWS];
    return (far_tiles){.threads = shape.knobs[THREADS],
                       .blocks = 1,
                       .block_rows = (int)far_max(rows, variant->loop == FAR_LOOP_LINE_SUMS ? FAR_MIN_STRIP_ROWS : 1),
                       .keys = shape.knobs[KEYS],
                       .per_unit = shape.knobs[PER_UNIT]};
}

/* A CPU's runtime emulates subgroups, and Intel's then takes several times as long to build a kernel. */
static far_subgroups subgroups_on(const far_device *device)
{
    return device->info.type & CL_DEVICE_TYPE_GPU ? device->subgroups : FAR_NO_SUBGROUPS;
}

static far_tiles complete(const far_device *device, const far_variant *variant, far_shape shape)
{
    far_tiles tiles = plain_tiles(variant, shape);
    tiles.subgroups = (int)subgroups_on(device);
    return tiles;
}

/* A bound on the size of tile_memory. */
static uint64_t local_bytes(const far_variant *variant, far_tiles tiles)
{
    const int64_t rows = tiles.block_rows, keys = tiles.keys, sharers = across(tiles.keys);
    const int64_t scoring = rows * 9 + 8 * (keys + 1), summing = rows * (keys / CHUNK | 1) + 32 * sharers;
    const int64_t walking = rows * (far_round_up(variant->k.width, 32) + 9 * keys + CHUNK) / CHUNK;
    const int64_t ending = rows * tiles.threads * far_divide_up(far_divide_up(variant->v.width, CHUNK), 64);
    const int64_t chunks = variant->for_steps ? far_max(walking, ending) : far_max(scoring, summing);
    return (uint64_t)(chunks * CHUNK + rows * (sharers + CHUNK)) * sizeof(float) +
           (uint64_t)(rows + 2 * keys) * sizeof(cl_long) + (uint64_t)keys * sizeof(cl_uint);
}

static const char *misfit(const far_device *device, const far_variant *variant, far_shape shape)
{
    /* A GPU may have registers for twice the built-in tile. The bound on a CPU's stack holds for no more than it. */
    const int room = device->stack_bytes == SIZE_MAX ? 2 : 1, rows = shape.knobs[OWN_ROWS], keys = shape.knobs[KEYS];
    if (rows > room * own_rows(variant, keys) || rows * keys / across(keys) > room * MAX_SCORES)
        return "a work-item would hold too much";
    if (!fits_stack(device, shape.knobs[THREADS]))
        return "it overflows a thread's stack";
    if (local_bytes(variant, complete(device, variant, shape)) > device->info.local_bytes)
        return "it needs more local memory than the device has";
    return variant->for_steps || shape.knobs[PER_UNIT] == 2 ? NULL : "only steps may have a per_unit other than 2";
}

/* A compiler that rejects subgroups still gets a whole tile. */
static int fallbacks(const far_device *device, const far_variant *variant, far_tiles tiles[FAR_MAX_FALLBACKS])
{
    far_shape shapes[FAR_MAX_FALLBACKS];
    const int first = subgroups_on(device) ? 0 : 1, count = ladder(device, variant, shapes) - first;
    for (int i = 0; i < count; i++)
        tiles[i] = plain_tiles(variant, shapes[first + i]);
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
    .kernel_files = FAR_FILES("path/generic/rows.cl", "path/generic/tile.cl", "feed.cl", "loops.cl"),
    .step_files = FAR_FILES("path/generic/rows.cl", "path/generic/step.cl", "feed.cl", "loops.cl"),
};

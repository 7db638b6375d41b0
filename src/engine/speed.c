#include "engine/speed.h"

#include "runtime/numbers.h"

#include <limits.h>
#include <math.h>

/* Work is counted in the operations of a product, with its other costs in the same coin. */
enum {
    LOADING_ROWS = 64,    /* loading a key costs as much as multiplying it by this many rows */
    SOFTMAX_COLUMNS = 64, /* and a score's softmax as much as this many columns of a product */
    PANEL_COLUMNS = 64,   /* to which a path may pad a head dim */
    ELEMENT_OPERATIONS = 64,
};

/* The operations of one compute unit in a cycle, without tensor cores. An H100 does 275. The other vendors have not
 * been measured, and get a twentieth of what their peak would give: Intel's unit is a single vector engine. */
static double plain_rate(const far_device *device, int threads)
{
    enum { AMD = 0x1002, NVIDIA = 0x10de, APPLE = 0x1027f00 };
    if (!(device->info.type & CL_DEVICE_TYPE_GPU))
        return 2;
    const cl_uint vendor = device->vendor_id;
    return fmin(vendor == NVIDIA ? 64 : vendor == AMD || vendor == APPLE ? 16 : 2, threads / 2.0);
}

/* An H100 does 4,900 on hopper and 2,300 on mma. GeForce cards have an eighth of its tensor cores, and some of sm_75
 * emulate theirs. */
static double rate_of(const far_device *device, far_path path, int threads)
{
    switch (path) {
    case FAR_PATH_HOPPER:
        return 3072;
    case FAR_PATH_MMA:
        return device->sm >= 80 ? 256 : 64;
    case FAR_PATH_CPU:
        return 2.0 * fmax(device->float_lanes, 1);
    default:
        return plain_rate(device, threads);
    }
}

/* Drivers for phones give a clock of a few MHz, or none. */
static double cycles_a_ms(const far_device *device)
{
    return 1e3 * (device->clock_mhz < 100 ? 500 : device->clock_mhz);
}

/* Against plain dense attention. Masks and the matrix go to memory score by score. */
static int slowdown(const far_variant *variant)
{
    const int options = variant->possible_options & ~FAR_CHEAP_OPTIONS;
    if (variant->loop == FAR_LOOP_MATRIX)
        return 16;
    if (options & FAR_ANY_MASK)
        return 8;
    if (options || variant->walk == FAR_WALK_EXACT_LINES || variant->walk == FAR_WALK_REROPE_BY_IDS)
        return 4;
    return variant->walk > FAR_WALK_BAND_BY_HEAD ? 2 : 1;
}

double far_segment_ms(const far_device *device, const far_variant *variant)
{
    const far_tiles *tiles = &variant->tiles;
    const int64_t rows = tiles->blocks * tiles->block_rows + LOADING_ROWS;
    const int64_t columns =
        far_round_up(variant->k.width, PANEL_COLUMNS) + far_round_up(variant->v.width, PANEL_COLUMNS) + SOFTMAX_COLUMNS;
    const double operations = (double)(2 * rows * columns * tiles->keys * slowdown(variant) * tiles->per_unit);
    return operations / (rate_of(device, (far_path)variant->path, tiles->threads) * cycles_a_ms(device));
}

double far_product_ms(const far_device *device, far_path path, double rows, double columns, double depth)
{
    return 2 * (rows + LOADING_ROWS) * (columns + LOADING_ROWS) * depth /
           (rate_of(device, path, 0) * cycles_a_ms(device));
}

double far_elements_ms(const far_device *device, int threads, double elements)
{
    return elements * ELEMENT_OPERATIONS / (plain_rate(device, threads) * cycles_a_ms(device));
}

double far_context_launch_flops(const far_context *context)
{
    if (!context)
        return 0;
    const far_device *device = &context->device;
    return plain_rate(device, INT_MAX) * device->info.compute_units * cycles_a_ms(device) *
           context->options.max_launch_ms;
}

#include "engine/path.h"
#include "runtime/convert.h"
#include "runtime/numbers.h"

enum {
    WARP = 32,
    WARP_ROWS = 16,
    MAX_WARP_DIM = 256,         /* of which one warp's registers hold Q and o */
    PORTABLE_BYTES = 48 << 10,  /* of local memory, which every driver grants */
    STREAMING_BYTES = 64 << 10, /* of stages, which cover the latency of an H100's memory */
    DRIVER_BYTES = 1 << 10,     /* that each work-group loses */
};

static const char *objection(const far_task *task, const far_device *device)
{
    const int k = task->params.views[FAR_SLOT_K].format.type, v = task->params.views[FAR_SLOT_V].format.type;
    if (k == FAR_F32 || v == FAR_F32)
        return "k and v (for key scores, q) must not be f32";
    if ((k == FAR_BF16 || v == FAR_BF16) && device->sm < 80)
        return "before sm_80, k and v (for key scores, q) must not be bf16";
    return NULL;
}

/* The maximum of the unscaled scores serves only for a positive scale. For the limits, see MAX_Q_EXPONENT. */
bool far_can_fuse_scale(const far_task *task)
{
    const far_params *params = &task->params;
    return !(params->scoring.options & (FAR_BIAS | FAR_ALIBI)) && params->scale >= 0x1p-40F && params->scale <= 0x1p40F;
}

/* Whether V is the first columns of K, as in latent attention. One tile then serves both. */
static bool has_v_in_k(const far_task *task)
{
    const far_view *k = &task->params.views[FAR_SLOT_K], *v = &task->params.views[FAR_SLOT_V];
    return task->buffers[FAR_SLOT_K] == task->buffers[FAR_SLOT_V] &&
           !task->params.views[FAR_SLOT_OTHER_K].format.type && k->offset == v->offset &&
           k->batch_stride == v->batch_stride && k->head_stride == v->head_stride &&
           k->token_stride == v->token_stride && k->dim_stride == v->dim_stride && k->format.type == v->format.type &&
           k->format.width >= v->format.width;
}

/* Whether V is in vLLM's pages, in such a way that eight keys of a column are a piece. */
static bool has_v_in_octets(const far_task *task)
{
    const far_view *k = &task->params.views[FAR_SLOT_K], *v = &task->params.views[FAR_SLOT_V];
    return k->format.layout == FAR_PIECES && v->token_stride == sizeof(short) &&
           (v->offset | v->batch_stride | v->head_stride | v->dim_stride) % FAR_PIECE_BYTES == 0;
}

static void adjust(far_variant *variant, const far_task *task, const far_device *device)
{
    variant->fuses_scale = far_can_fuse_scale(task);
    variant->v_in_k = has_v_in_k(task);
    variant->v_in_octets = device->sm >= 80 && has_v_in_octets(task);
    variant->sm = device->sm;
}

/* Of a multiprocessor. */
static int local_bytes(int sm)
{
    return (sm < 80 ? 64 : sm == 80 || sm == 87 ? 164 : sm >= 90 && sm < 120 ? 228 : 100) << 10;
}

static int padded_width(far_format format, int deep)
{
    return deep * (int)far_round_up(far_divide_up(format.width, deep), 16);
}

/* An odd number of units spreads neighbouring rows over the banks. */
static int padded_pitch(int type, int width)
{
    const int unit = far_row_alignment(type, width);
    return (far_row_bytes(type, width) / unit | 1) * unit;
}

/* See `area` in cl/path/mma/memory.cl. */
static int stage_pitch(far_format format, int width)
{
    const int bytes = far_row_bytes(format.type, width);
    const bool has_whole_lines = bytes % FAR_LINE_BYTES == 0 && !far_is_blocked(format.type);
    return has_whole_lines || format.layout < FAR_CONTIGUOUS ? bytes : padded_pitch(format.type, width);
}

/* Whether rows can be copied as they are, and then used or expanded: see cl/path/mma/loads.cl. */
static bool is_staged(const far_variant *variant, bool is_v, int deep)
{
    const far_format format = is_v ? variant->v : variant->k;
    if (is_v && variant->v_in_octets)
        return true;
    if (format.layout < FAR_QUADS && format.layout != FAR_PIECES)
        return false;
    if (far_is_blocked(format.type))
        return format.width % (2 * FAR_QUANT_BLOCK) == 0 && format.width == padded_width(format, deep);
    return format.width % 4 == 0 && (format.type != FAR_E4M3 || variant->sm >= 89);
}

static void choose_pitches(const far_variant *variant, far_tiles *tiles)
{
    const far_format formats[] = {variant->k, variant->v_in_k ? (far_format){0} : variant->v};
    for (size_t i = 0; i < FAR_COUNT(formats) && formats[i].type; i++) {
        const int type = formats[i].type, width = padded_width(formats[i], tiles->deep);
        const bool staged = is_staged(variant, i == 1, tiles->deep);
        tiles->stage_pitches[i] = staged ? stage_pitch(formats[i], width) : 0;
        if (!staged || (type != FAR_F16 && type != FAR_BF16))
            tiles->spare_pitch = (int)far_max(tiles->spare_pitch, padded_pitch(FAR_F16, width));
    }
}

static int teams_of(far_tiles tiles)
{
    return tiles.threads / (WARP * tiles.deep) / (tiles.block_rows / (WARP_ROWS * tiles.tall));
}

static int stage_bytes(far_tiles tiles)
{
    const int teams = teams_of(tiles);
    const int64_t keys = tiles.keys / teams;
    return teams * (int)(far_round_up(keys * tiles.stage_pitches[0], FAR_LINE_BYTES) +
                         far_round_up(keys * tiles.stage_pitches[1], FAR_LINE_BYTES));
}

/* The local memory besides the stages. */
static int fixed_bytes(const far_variant *variant, far_tiles tiles)
{
    int fixed = DRIVER_BYTES + tiles.keys * tiles.spare_pitch + 2 * FAR_LINE_BYTES;
    if (!tiles.q_in_registers)
        fixed += tiles.block_rows * padded_width(variant->k, tiles.deep) * (int)sizeof(short);
    if (tiles.deep > 1) /* partial_scores */
        fixed += tiles.threads / WARP * WARP_ROWS * (tiles.keys / teams_of(tiles)) * (int)sizeof(float);
    if (variant->loop == FAR_LOOP_LINE_SUMS)
        fixed += tiles.block_rows * (tiles.keys + 8) * (int)sizeof(float); /* weights_row */
    return fixed;
}

static int bytes_of(const far_variant *variant, far_tiles tiles)
{
    const int result = WARP_ROWS * (padded_width(variant->v, tiles.deep) + 10) * (int)sizeof(float);
    const int stages = tiles.stages * stage_bytes(tiles), results = variant->for_steps * teams_of(tiles) * result;
    return fixed_bytes(variant, tiles) + (int)far_max(stages, results - tiles.keys * tiles.spare_pitch);
}

/* How a work-group's warps divide: see cl/path/mma/layout.cl. */
typedef struct {
    int down, across, warp_keys;
    int stages;   /* at most */
    int per_unit; /* that the registers allow */
    int tall;
} shape;

_Static_assert(sizeof(shape) == sizeof(far_shape), "its members are the knobs, in their order");

typedef union {
    shape named;
    far_shape listed;
} knobs;

static int dim_of(const far_variant *variant) { return (int)far_max(variant->k.width, variant->v.width); }
static int deep_of(const far_variant *variant) { return dim_of(variant) > MAX_WARP_DIM ? 4 : 1; }

/* Completes a rung with as many stages as fit in `room`. */
static far_tiles fill(const far_variant *variant, shape s, int room)
{
    const int deep = deep_of(variant);
    far_tiles tiles = {.threads = WARP * s.down * s.across * deep,
                       .blocks = 1,
                       .block_rows = WARP_ROWS * s.tall * s.down,
                       .q_in_registers = s.tall == 1,
                       .tall = s.tall,
                       .keys = s.across * s.warp_keys,
                       .deep = deep};
    choose_pitches(variant, &tiles);
    const int stage = stage_bytes(tiles), spare = room - fixed_bytes(variant, tiles);
    tiles.stages = stage && variant->sm >= 80 ? (int)far_clamp(spare / stage, 1, s.stages) : 1;
    tiles.per_unit = (int)far_clamp(local_bytes(variant->sm) / bytes_of(variant, tiles), 1, s.per_unit);
    tiles.streams_alone = variant->for_steps && variant->walk == FAR_WALK_BAND && !variant->sure_options && deep == 1 &&
                          !tiles.spare_pitch && tiles.stages * stage >= STREAMING_BYTES;
    return tiles;
}

static shape fastest(const far_variant *variant, int dim)
{
    if (dim > MAX_WARP_DIM)
        return variant->for_steps ? (shape){1, 1, 32, 3, 2, 1} : (shape){2, 1, 32, 3, 1, 1};

    /* Quantised steps are bound by their instructions, of which larger tiles need fewer. A third stage only lengthens
     * the queues at the memory, which then serves the multiprocessors less evenly. */
    const bool is_quantised =
        far_type_is_quantised((far_type)variant->k.type) && far_type_is_quantised((far_type)variant->v.type);
    if (variant->for_steps)
        return (shape){1, dim > 128 ? 2 : 4, is_quantised ? 32 : 16, 2, 2, 1};
    if (variant->has_small_blocks) /* they share nothing, so many small work-groups must hide the loads */
        return dim > 64 ? (shape){2, 1, dim > 128 ? 16 : 32, 2, 4, 1} : (shape){1, 1, 32, 2, 8, 2};
    if (far_walk_is_sparse(variant->walk) || variant->loop == FAR_LOOP_LINE_SUMS)
        return (shape){4, 1, dim > 128 ? 32 : 64, 2, 2, 1};
    return dim > 128 ? (shape){8, 1, 32, 3, 1, 1} : (shape){4, 1, 64, 2, 2, 2};
}

static shape portable(const far_variant *variant, int dim)
{
    if (variant->for_steps || dim > MAX_WARP_DIM)
        return (shape){1, dim > 128 ? 1 : 2, 16, 3, 4, 1};
    const bool has_short_blocks = far_walk_is_sparse(variant->walk) || variant->loop == FAR_LOOP_LINE_SUMS;
    return (shape){has_short_blocks ? 4 : 8, 1, dim > 128 ? 16 : 32, 3, 2, 1};
}

static far_shape built_in(const far_device *device, const far_variant *variant)
{
    (void)device;
    return (knobs){fastest(variant, dim_of(variant))}.listed;
}

static far_tiles complete(const far_device *device, const far_variant *variant, far_shape listed)
{
    const shape s = (knobs){.listed = listed}.named;
    return fill(variant, s, local_bytes(device->sm) / s.per_unit);
}

/* Of a thread, for its scores, o and Q. */
static int tile_registers(const far_variant *variant, shape s)
{
    const int deep = deep_of(variant), q = s.tall == 1 ? padded_width(variant->k, deep) / deep / 4 : 0;
    return q + s.tall * (s.warp_keys + padded_width(variant->v, deep) / deep) / 2;
}

static const char *overflow(const far_device *device, const far_variant *variant, shape s)
{
    enum { MAX_THREADS = 256, MAX_KEYS = 128, MAX_TILE_REGISTERS = 208, OTHER_REGISTERS = 40, UNIT_REGISTERS = 65536 };
    const far_tiles tiles = complete(device, variant, (knobs){s}.listed);
    if (tiles.threads > MAX_THREADS || tiles.keys > MAX_KEYS)
        return "it has more than 256 threads or 128 keys";
    const int registers = tile_registers(variant, s);
    if (registers > MAX_TILE_REGISTERS || (registers + OTHER_REGISTERS) * tiles.threads * s.per_unit > UNIT_REGISTERS)
        return "it needs too many registers";
    if (tiles.stages != s.stages || bytes_of(variant, tiles) * s.per_unit > local_bytes(device->sm))
        return "the device cannot hold that many stages or work-groups in local memory";
    return NULL;
}

/* The last three rules spare a search the shapes that leave something unused. */
static const char *misfit(const far_device *device, const far_variant *variant, far_shape listed)
{
    const shape s = (knobs){.listed = listed}.named;
    const bool is_prompt = !variant->for_steps, is_deep = deep_of(variant) > 1;
    shape busier = s, with_two_stages = s;
    busier.per_unit *= 2;
    with_two_stages.stages = 2;
    if (is_prompt && s.across > 1)
        return "only steps may have an across other than 1";
    if (is_deep && s.tall > 1)
        return "tall must be 1 for head dims above 256";
    if (is_prompt && ((!is_deep && s.down * s.tall < 4) || (dim_of(variant) <= 128 && s.warp_keys < 32)))
        return "it is too small for a prompt";
    if (is_prompt && s.per_unit < 4 && !overflow(device, variant, busier))
        return "a prompt's per_unit must be the largest that fits";
    if (s.stages == 1 && !overflow(device, variant, with_two_stages))
        return "stages must be more than 1 where more fit";
    return overflow(device, variant, s);
}

static int fallbacks(const far_device *device, const far_variant *variant, far_tiles tiles[FAR_MAX_FALLBACKS])
{
    (void)device;
    tiles[0] = fill(variant, portable(variant, dim_of(variant)), PORTABLE_BYTES);
    return 1;
}

const far_path_rules far_mma_path = {
    .objection = objection,
    .adjust = adjust,
    .knobs = {FAR_KNOB("down", 1, 2, 4, 8), FAR_KNOB("across", 1, 2, 4), FAR_KNOB("warp_keys", 16, 32, 64),
              FAR_KNOB("stages", 1, 2, 3), FAR_KNOB("per_unit", 1, 2, 4), FAR_KNOB("tall", 1, 2)},
    .built_ins = (const far_built_in[]){{"NVIDIA", built_in}, {0}},
    .complete = complete,
    .misfit = misfit,
    .fallbacks = fallbacks,
    .layout_files =
        FAR_FILES("path/nvidia/ptx.cl", "path/mma/ptx.cl", "path/mma/layout.cl", "path/nvidia/fragments.cl"),
    .kernel_files = FAR_FILES("parts.cl", "path/nvidia/registers.cl", "path/mma/expand.cl", "path/mma/queries.cl",
                              "path/mma/memory.cl", "path/mma/loads.cl", "path/mma/tile.cl", "path/mma/stores.cl",
                              "feed.cl", "loops.cl"),
    .merges_steps = true,
};

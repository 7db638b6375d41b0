#include "engine/variant.h"

#include "engine/path.h"
#include "runtime/numbers.h"

#include <stdio.h>

static const char *const entries[] = {[FAR_LOOP_ATTEND] = "attend",
                                      [FAR_LOOP_KEY_SCORES] = "key_scores",
                                      [FAR_LOOP_LINE_SUMS] = "line_sums",
                                      [FAR_LOOP_MATRIX] = "score_matrix"};

static const struct {
    const char *adjective;
    const char *files[3];
    bool other_q, other_v; /* each comes with another K: see cl/storage/rows.cl */
} walks[] = {
    [FAR_WALK_BAND] = {"", {"pattern/band_walk.cl", "pattern/band.cl"}},
    [FAR_WALK_REROPE] = {"ReRoPE ", {"pattern/band_walk.cl", "pattern/rerope.cl"}, .other_q = true},
    [FAR_WALK_REROPE_BY_IDS] = {"ReRoPE-by-ids ", {"pattern/band_walk.cl", "pattern/rerope.cl"}, .other_q = true},
    [FAR_WALK_BAND_BY_HEAD] = {"streaming ", {"pattern/band_walk.cl", "pattern/band.cl"}},
    [FAR_WALK_VERTICAL_SLASH] = {"vertical-slash ", {"pattern/lines.cl", "pattern/vertical_slash.cl"}, .other_v = true},
    [FAR_WALK_EXACT_LINES] = {"exact-lines ", {"pattern/exact_lines.cl"}},
    [FAR_WALK_BLOCK_SPARSE] = {"block-sparse ", {"pattern/block_sparse.cl"}},
};

/* A CPU takes long to build a kernel and no time to branch, so one kernel serves all options. */
static void settle_options(far_variant *variant, const far_task *task, const far_device *device)
{
    const int options = task->params.scoring.options & ~FAR_CHEAP_OPTIONS;
    if (device->info.type & CL_DEVICE_TYPE_CPU) {
        variant->possible_options = options || variant->loop == FAR_LOOP_MATRIX ? FAR_ALL_OPTIONS : FAR_CHEAP_OPTIONS;
        return;
    }
    variant->sure_options = options;
    variant->possible_options = options | FAR_CHEAP_OPTIONS;
    variant->bias_type = options & FAR_BIAS ? task->params.views[FAR_SLOT_BIAS].format.type : 0;
}

far_variant far_variant_of(far_loop loop, far_path path, const far_task *task, const far_device *device)
{
    const far_view *views = task->params.views;
    far_variant variant = {.loop = (int)loop,
                           .path = (int)path,
                           .walk = (int)task->walk,
                           .for_steps = far_task_suits_step_kernel(task),
                           .planned = far_task_is_ragged(task),
                           .paged = far_task_is_paged(task),
                           .has_small_blocks = far_task_has_small_blocks(task),
                           .q = views[FAR_SLOT_Q].format,
                           .k = views[FAR_SLOT_K].format,
                           .v = views[FAR_SLOT_V].format,
                           .out = views[FAR_SLOT_OUT].format,
                           .o = views[FAR_SLOT_O].format};
    settle_options(&variant, task, device);
    if (loop == FAR_LOOP_ATTEND) {
        /* An absent output or state takes its usual format, so that one kernel serves plain calls and stages. */
        if (!variant.out.type)
            variant.out = (far_format){variant.q.type, FAR_ALIGNED, variant.v.width};
        if (!variant.o.type)
            variant.o = (far_format){FAR_F32, FAR_ALIGNED, variant.v.width};
    } else {
        variant.out =
            (far_format){(short)(loop == FAR_LOOP_MATRIX ? variant.out.type : 0)}; /* scores are stored one by one */
    }
    far_paths[path]->adjust(&variant, task, device);
    return variant;
}

void far_define_format(far_text *source, const char *name, far_format format)
{
    far_text_print(source, "#define %s_FORMAT %d, %d, %d\n#define %s_TYPE_NAME %s\n", name, format.type, format.layout,
                   format.width, name, far_type_name((far_type)format.type));
}

/* An item of the tensor-core paths is short enough, and one that sums lines has only FAR_LAST_QUERIES slots. */
int far_paused_bytes(const far_variant *variant)
{
    enum { WALK_AND_SUMS = 384, MORE_COLUMNS = 8 }; /* what a work-item, and a row, hold besides o at most */
    const far_tiles *tiles = &variant->tiles;
    if (variant->path >= FAR_PATH_MMA || variant->loop == FAR_LOOP_LINE_SUMS)
        return 0;

    /* In a step, each team of 16 work-items or more has an o of its own. */
    const int64_t rows = tiles->block_rows * (variant->for_steps ? far_divide_up(tiles->threads, 16) : 1);
    const int64_t floats = rows * (far_round_up(variant->v.width, 64) + MORE_COLUMNS) + tiles->keys;
    return (int)far_round_up(floats * (int64_t)sizeof(float) / tiles->threads + WALK_AND_SUMS, FAR_ARRAY_UNIT);
}

static void define_constants(const far_variant *variant, far_text *source)
{
    const far_tiles *tiles = &variant->tiles;
    const struct {
        const char *name;
        int value;
    } constants[] = {
        {"LOOP_ATTEND", variant->loop == FAR_LOOP_ATTEND},
        {"EXCHANGED", variant->loop == FAR_LOOP_KEY_SCORES || variant->loop == FAR_LOOP_LINE_SUMS},
        {"SUMS_DIAGONALS", variant->loop == FAR_LOOP_LINE_SUMS},
        {"BAND_BY_HEAD", variant->walk == FAR_WALK_BAND_BY_HEAD},
        {"POSITION_IDS", variant->walk == FAR_WALK_REROPE_BY_IDS},
        {"OTHER_Q", walks[variant->walk].other_q},
        {"OTHER_K", walks[variant->walk].other_q || walks[variant->walk].other_v},
        {"OTHER_V", walks[variant->walk].other_v},
        {"SURE_OPTIONS", variant->sure_options},
        {"POSSIBLE_OPTIONS", variant->possible_options},
        {"MAY_HAVE_MASKS", (variant->possible_options & FAR_ANY_MASK) != 0},
        {"BIAS_TYPE", variant->bias_type},
        {"PERSISTENT", far_paths[variant->path]->persistent},
        {"PAUSED_BYTES", far_paused_bytes(variant)},
        {"FOR_STEPS", variant->for_steps},
        {"PLANNED", variant->planned},
        {"PAGED", variant->paged},
        {"V_IN_K", variant->v_in_k},
        {"SM", variant->sm},
        {"THREADS", tiles->threads},
        {"BLOCKS", tiles->blocks},
        {"BLOCK_ROWS", tiles->block_rows},
        {"TILE_KEYS", tiles->keys},
        {"STAGES", tiles->stages},
        {"Q_IN_REGISTERS", tiles->q_in_registers},
        {"COPIES_OUT", tiles->copies_out},
        {"TALL", (int)far_max(tiles->tall, 1)},
        {"DEEP", tiles->deep},
        {"K_STAGE_PITCH", tiles->stage_pitches[0]},
        {"V_STAGE_PITCH", tiles->stage_pitches[1]},
        {"SPARE_PITCH", tiles->spare_pitch},
        {"STRIP_SUMS", tiles->strip_sums},
        {"BF16_DOTS", tiles->bf16_dots},
        {"INTEL_SUBGROUPS", tiles->subgroups == FAR_INTEL_SUBGROUPS},
        {"KHR_SUBGROUPS", tiles->subgroups == FAR_KHR_SUBGROUPS},
        {"FUSE_SCALE", variant->fuses_scale},
        {"DIM", variant->k.width},
        {"V_DIM", (int)far_max(variant->v.width, 1)},
        {"PADDED_V_DIM", (int)far_round_up(far_max(variant->v.width, 1), 16)},
    };
    for (size_t i = 0; i < FAR_COUNT(constants); i++)
        far_text_print(source, "#define %s %d\n", constants[i].name, constants[i].value);
    far_text_print(source, "#define ENTRY %s\n", entries[variant->loop]);
    far_define_format(source, "Q", variant->q);
    far_define_format(source, "K", variant->k);
    far_define_format(source, "V", variant->v);
    far_define_format(source, "OUT", variant->out);
    far_define_format(source, "O", variant->o);
}

void far_variant_source(const far_variant *variant, far_text *source)
{
    const far_path_rules *path = far_paths[variant->path];
    define_constants(variant, source);
    far_source_add(source, FAR_FILES("abi.h", "base.cl"));
    far_source_add(source, path->layout_files);
    far_source_add(source, FAR_FILES("formats.cl", "tensor.cl", "job.cl", "sequence.cl", "item.cl", "mask.cl"));
    far_source_add(source, walks[variant->walk].files);
    far_source_add(source, FAR_FILES("storage/rows.cl", "pairs.cl", "masks/rows.cl", "masks/skip.cl", "masks/apply.cl",
                                     "scores.cl", "dropout.cl", "softmax.cl", "epilogue.cl",
                                     variant->loop == FAR_LOOP_MATRIX ? "matrix.cl" : "weights.cl"));
    far_source_add(source, variant->for_steps && path->step_files ? path->step_files : path->kernel_files);
}

static far_status build(far_context *context, const far_variant *variant, far_kernel **kernel)
{
    const far_tiles *tiles = &variant->tiles;
    char description[sizeof(*kernel)->description];
    snprintf(description, sizeof description, "the %s path's %s%s kernel (%s, dim %d, %d x %d tiles, %d threads)",
             far_path_name((far_path)variant->path), walks[variant->walk].adjective, entries[variant->loop],
             far_type_name((far_type)variant->k.type), variant->k.width, tiles->blocks * tiles->block_rows, tiles->keys,
             tiles->threads);
    far_text source = {0};
    far_variant_source(variant, &source);
    const far_recipe recipe = {.description = description,
                               .entry = entries[variant->loop],
                               .threads = (size_t)tiles->threads,
                               .is_ptx = variant->path >= FAR_PATH_MMA,
                               .sm_90a = variant->path == FAR_PATH_HOPPER,
                               .is_opencl_3 = tiles->subgroups == FAR_KHR_SUBGROUPS};
    return far_source_build(context, variant, sizeof *variant, &source, recipe, kernel);
}

far_status far_variant_kernel(far_context *context, const far_variant *variant, far_kernel **kernel)
{
    *kernel = far_kernel_find(context, variant, sizeof *variant);
    if (!*kernel)
        FAR_TRY(build(context, variant, kernel));
    return far_kernel_usable(*kernel);
}

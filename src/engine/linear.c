#include "engine/linear.h"

#include "engine/proof.h"
#include "engine/speed.h"
#include "engine/stints.h"
#include "runtime/numbers.h"
#include "runtime/workspace.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

enum { WARP = 32, WARPGROUP = 128 };

/* The most tokens of each class but the last. The first two are bound by reading the weight, so their tiles are narrow
 * enough that 4096 outputs keep every multiprocessor of an H100 reading. The third's do that for 512 tokens. */
static const int class_limits[FAR_TOKEN_CLASSES - 1] = {16, 64, 512};

/* Each takes at most the 99 KB that any of the path's devices has, and the last 48 KB. */
static const far_linear_tiles mma_tiles[FAR_TOKEN_CLASSES + 1] = {
    {16, 16, 256, .down = 1, .across = 1, .deep = 4, .stages = 3},
    {64, 32, 128, .down = 4, .across = 1, .deep = 1, .stages = 3},
    {64, 128, 64, .down = 2, .across = 2, .deep = 1, .stages = 3},
    {128, 128, 64, .down = 2, .across = 4, .deep = 1, .stages = 2},
    {64, 64, 64, .down = 2, .across = 2, .deep = 1, .stages = 2},
};

/* All but the last have 192 KB of stages. The largest is as much as two consumers' registers hold. */
static const far_linear_tiles hopper_tiles[FAR_TOKEN_CLASSES + 1] = {
    {64, 32, 128, .down = 4, .across = 1, .deep = 1, .stages = 8},
    {64, 32, 128, .down = 4, .across = 1, .deep = 1, .stages = 8},
    {128, 128, 64, .down = 8, .across = 1, .deep = 1, .stages = 6},
    {128, 256, 64, .down = 8, .across = 1, .deep = 1, .stages = 4},
    {64, 64, 64, .down = 4, .across = 1, .deep = 1, .stages = 2},
};

static bool is_hopper(const far_linear_variant *variant) { return variant->path == FAR_PATH_HOPPER; }

far_linear_variant far_linear_variant_of(far_path path, far_type type, int sm, int tiles)
{
    return (far_linear_variant){(int)path, (int)type, sm, (path == FAR_PATH_HOPPER ? hopper_tiles : mma_tiles)[tiles]};
}

int far_linear_threads(const far_linear_variant *variant)
{
    const far_linear_tiles *tiles = &variant->tiles;
    return WARP * tiles->down * tiles->across * tiles->deep + (is_hopper(variant) ? WARPGROUP : 0);
}

void far_linear_source(const far_linear_variant *variant, far_text *source)
{
    const far_linear_tiles *tiles = &variant->tiles;
    far_text_print(source,
                   "#define TILE_ROWS %d\n#define TILE_COLUMNS %d\n#define TILE_DEPTH %d\n#define DOWN %d\n"
                   "#define ACROSS %d\n#define DEEP %d\n#define STAGES %d\n#define THREADS %d\n#define FOR_STEPS %d\n"
                   "#define TYPE %d\n#define TYPE_NAME %s\n#define CHUNK 4\n#define SM %d\n",
                   tiles->rows, tiles->columns, tiles->depth, tiles->down, tiles->across, tiles->deep, tiles->stages,
                   far_linear_threads(variant), tiles->rows <= class_limits[0], variant->type,
                   far_type_name((far_type)variant->type), variant->sm);
    far_source_add(source, FAR_FILES("abi.h", "base.cl", "formats.cl", "tensor.cl", "job.cl", "path/nvidia/ptx.cl",
                                     "path/nvidia/panels.cl", "linear/tile.cl", "linear/results.cl"));
    far_source_add(source, is_hopper(variant) ? FAR_FILES("path/hopper/ptx.cl", "path/hopper/tma.cl",
                                                          "path/hopper/wgmma.cl", "linear/hopper.cl")
                                              : FAR_FILES("path/mma/ptx.cl", "linear/mma.cl"));
}

static far_status build(far_context *context, const far_linear_variant *variant, far_kernel **kernel)
{
    char description[sizeof(*kernel)->description];
    snprintf(description, sizeof description, "the %s path's project kernel (%s, %d x %d tiles)",
             far_path_name((far_path)variant->path), far_type_name((far_type)variant->type), variant->tiles.rows,
             variant->tiles.columns);
    far_text source = {0};
    far_linear_source(variant, &source);
    const far_recipe recipe = {.description = description,
                               .entry = "project",
                               .threads = (size_t)far_linear_threads(variant),
                               .is_ptx = true,
                               .sm_90a = is_hopper(variant)};
    return far_source_build(context, variant, sizeof *variant, &source, recipe, kernel);
}

static far_status launch(far_submission *submission, far_kernel *kernel, const void *of_variant, const far_task *task)
{
    const far_linear_variant *variant = of_variant;
    const far_linear_tiles *tiles = &variant->tiles;
    const far_device *device = &submission->context->device;
    const far_view *views = task->params.views;
    const far_load load = {.items = task->params.grid.batches * far_divide_up(task->params.grid.queries, tiles->rows) *
                                    far_divide_up(views[FAR_SLOT_OUT].format.width, tiles->columns),
                           .wave = device->info.compute_units,
                           .max_groups = is_hopper(variant) ? device->info.compute_units : 0,
                           .item_ms = far_product_ms(device, (far_path)variant->path, tiles->rows, tiles->columns,
                                                     views[FAR_SLOT_X].format.width + tiles->depth)};
    FAR_REQUIRE(load.items <= INT32_MAX, "y is too large: it makes 2^31 tiles or more");
    cl_mem buffers[FAR_SLOT_COUNT];
    memcpy(buffers, task->buffers, sizeof buffers);
    if (is_hopper(variant) && !buffers[FAR_SLOT_WORKSPACE])
        FAR_TRY(far_workspace_get(submission->context, &buffers[FAR_SLOT_WORKSPACE]));
    const far_stints stints = far_stints_of(submission->context, load);
    FAR_TRY(far_stints_launch(submission, kernel, buffers, &task->params, &stints));
    submission->report.path = (far_path)variant->path;
    submission->report.tile_rows = variant->tiles.rows;
    submission->report.tile_keys = variant->tiles.columns;
    return FAR_OK;
}

/* The exercise: each token adds up every TOKENS-th input's weight. It has several tiles each way, goes round the ring,
 * and is ragged on all sides. Its sums are exact in bf16. */
enum { TOKENS = 200, INPUTS = 1096, OUTPUTS = 264 };

static float x_element(int token, int input) { return input % TOKENS == token ? 1 : 0; }
static float weight_element(int output, int input) { return (float)((output * 7 + input * 3) % 61 - 30); }

static float y_element(int token, int output)
{
    float sum = 0;
    for (int input = token; input < INPUTS; input += TOKENS)
        sum += weight_element(output, input);
    return sum;
}

static far_status prove(far_context *context, far_kernel *kernel, const far_linear_variant *variant)
{
    const far_format input = {(short)variant->type, FAR_ALIGNED, INPUTS},
                     output = {(short)variant->type, FAR_ALIGNED, OUTPUTS};
    const far_exercise exercise = {
        .params = {.grid = {.batches = 1, .queries = TOKENS}, .of.projecting = {INFINITY}},
        .tensors =
            {[FAR_SLOT_X] = {input, x_element}, [FAR_SLOT_WEIGHT] = {input, weight_element}, [FAR_SLOT_OUT] = {output}},
        .answer = y_element,
        .launch = launch,
        .variant = variant};
    return far_prove_by(context, kernel, &exercise);
}

static far_status run_rung(far_submission *submission, const far_task *task, far_path path, int tiles)
{
    far_context *context = submission->context;
    const far_type type = (far_type)task->params.views[FAR_SLOT_X].format.type;
    const far_linear_variant variant = far_linear_variant_of(path, type, context->device.sm, tiles);
    far_kernel *kernel = far_kernel_find(context, &variant, sizeof variant);
    if (!kernel)
        FAR_TRY(build(context, &variant, &kernel));
    FAR_TRY(far_kernel_usable(kernel));
    if (is_hopper(&variant) && !kernel->proven)
        FAR_TRY(prove(context, kernel, &variant));
    return launch(submission, kernel, &variant, task);
}

static far_status run_path(far_submission *submission, const far_task *task, far_path path, int token_class)
{
    const far_status status = run_rung(submission, task, path, token_class);
    return status == FAR_UNSUPPORTED ? run_rung(submission, task, path, FAR_SMALL_TILES) : status;
}

/* The first class goes to mma, for the reasons that attention's steps do. */
static far_status run_ladder(far_submission *submission, const far_task *task, int token_class)
{
    const far_context *context = submission->context;
    if (context->options.path != FAR_PATH_AUTO)
        return run_path(submission, task, context->options.path, token_class);
    far_status status = FAR_UNSUPPORTED;
    if (context->device.info.has_path[FAR_PATH_HOPPER] && token_class > 0)
        status = run_path(submission, task, FAR_PATH_HOPPER, token_class);
    return status == FAR_UNSUPPORTED ? run_path(submission, task, FAR_PATH_MMA, token_class) : status;
}

static far_status check_support(const far_context *context, const far_task *task)
{
    const far_view *views = task->params.views;
    const int type = views[FAR_SLOT_X].format.type;
    const int inputs = views[FAR_SLOT_X].format.width, outputs = views[FAR_SLOT_OUT].format.width;
    if (type == FAR_F32 || views[FAR_SLOT_WEIGHT].format.type != type || views[FAR_SLOT_OUT].format.type != type)
        return FAR_FAIL(FAR_UNSUPPORTED, "x, weight and y are %s, %s and %s; all must be f16, or all bf16",
                        far_type_name((far_type)type), far_type_name((far_type)views[FAR_SLOT_WEIGHT].format.type),
                        far_type_name((far_type)views[FAR_SLOT_OUT].format.type));
    if (inputs % 8 || outputs % 8)
        return FAR_FAIL(FAR_UNSUPPORTED, "weight has %d outputs and %d inputs; both must be multiples of 8", outputs,
                        inputs);

    static const struct {
        int slot;
        const char *name;
    } copied[] = {{FAR_SLOT_X, "x"}, {FAR_SLOT_WEIGHT, "weight"}, {FAR_SLOT_OUT, "y"}};
    for (size_t i = 0; i < FAR_COUNT(copied); i++)
        if (task->buffers[copied[i].slot] && views[copied[i].slot].format.layout != FAR_ALIGNED)
            return FAR_FAIL(FAR_UNSUPPORTED, "each row of %s must be contiguous, and start on a 16-byte boundary",
                            copied[i].name);

    const far_path forced = context->options.path;
    if (forced != FAR_PATH_AUTO && forced != FAR_PATH_MMA && forced != FAR_PATH_HOPPER)
        return FAR_FAIL(FAR_UNSUPPORTED, "the %s path has no projections; they need mma or hopper",
                        far_path_name(forced));
    if (!context->device.info.has_path[FAR_PATH_MMA])
        return FAR_FAIL(FAR_UNSUPPORTED, "projections need mma or hopper, and the device has neither path");
    if (type == FAR_BF16 && context->device.sm < 80)
        return FAR_FAIL(FAR_UNSUPPORTED, "projections in bf16 need sm_80 or later");
    return FAR_OK;
}

/* Where all rows are evenly spaced, tiles may span the batch's items. That reads the weight once for a batch of steps.
 */
static void fold_batch(far_params *params)
{
    far_view *x = &params->views[FAR_SLOT_X], *y = &params->views[FAR_SLOT_OUT];
    far_grid *grid = &params->grid;
    if (grid->queries == 1) {
        x->token_stride = x->batch_stride;
        y->token_stride = y->batch_stride;
    }
    if (x->batch_stride == grid->queries * x->token_stride && y->batch_stride == grid->queries * y->token_stride) {
        grid->queries *= grid->batches;
        grid->batches = 1;
    }
}

static int class_of(int tokens)
{
    int token_class = 0;
    while (token_class < FAR_TOKEN_CLASSES - 1 && tokens > class_limits[token_class])
        token_class++;
    return token_class;
}

far_status far_engine_project(far_submission *submission, const far_task *task)
{
    FAR_TRY(check_support(submission->context, task));
    far_task own = *task;
    fold_batch(&own.params);
    if (far_task_has_rows(task))
        FAR_TRY(run_ladder(submission, &own, class_of(own.params.grid.queries)));

    /* Whoever prepares a call wants no other length of it to compile either. */
    for (int other = 0; other < FAR_TOKEN_CLASSES && submission->call.prepare; other++) {
        far_submission rehearsal = far_submission_rehearsal(submission);
        far_kernels_forgive(submission->context, run_ladder(&rehearsal, &own, other));
    }
    return FAR_OK;
}

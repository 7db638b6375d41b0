#include "engine/variant.h"

#include "engine/path.h"
#include "runtime/numbers.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const struct embedded_file {
    const char *name, *text;
} far_kernel_files[];

static const char *const entries[] = {
    [FAR_LOOP_ATTEND] = "attend", [FAR_LOOP_KEY_SCORES] = "key_scores", [FAR_LOOP_MERGE] = "merge"};

far_variant far_variant_of(far_loop loop, far_path path, const far_task *task)
{
    const far_view *views = task->params.views;
    far_variant variant = {.loop = (int)loop,
                           .path = (int)path,
                           .q = views[FAR_SLOT_Q].format,
                           .k = views[FAR_SLOT_K].format,
                           .v = views[FAR_SLOT_V].format,
                           .out = views[FAR_SLOT_OUT].format,
                           .o = views[FAR_SLOT_O].format};
    if (loop == FAR_LOOP_ATTEND) {
        /* An absent output or state takes its usual format, so that one kernel serves plain calls, stages and splits.
         */
        if (!variant.out.type)
            variant.out = (far_format){variant.q.type, FAR_ALIGNED, variant.v.width};
        if (!variant.o.type)
            variant.o = (far_format){FAR_F32, FAR_ALIGNED, variant.v.width};
    } else {
        variant.out = (far_format){0}; /* scores are stored one by one */
    }
    far_paths[path]->adjust(&variant, task);
    return variant;
}

static void add_files(far_text *source, const char *const *names)
{
    for (; *names; names++) {
        const struct embedded_file *file = far_kernel_files;
        while (strcmp(file->name, *names) != 0)
            file++;
        far_text_print(source, "#line 1 \"%s\"\n%s", file->name, file->text);
    }
}

static void define_format(far_text *source, const char *name, far_format format)
{
    far_text_print(source, "#define %s_FORMAT %d, %d, %d\n#define %s_TYPE_NAME %s\n", name, format.type, format.layout,
                   format.width, name, far_type_name((far_type)format.type));
}

static void define_constants(const far_variant *variant, far_text *source)
{
    const far_tiles *tiles = &variant->tiles;
    const struct {
        const char *name;
        int value;
    } constants[] = {
        {"LOOP_ATTEND", variant->loop == FAR_LOOP_ATTEND},
        {"PERSISTENT", far_paths[variant->path]->persistent},
        {"THREADS", tiles->threads},
        {"BLOCKS", tiles->blocks},
        {"BLOCK_ROWS", tiles->block_rows},
        {"TILE_KEYS", tiles->keys},
        {"STAGES", tiles->stages},
        {"Q_IN_REGISTERS", tiles->q_in_registers},
        {"COPIES_OUT", tiles->copies_out},
        {"FUSE_SCALE", variant->fuses_scale},
        {"DIM", variant->k.width},
        {"V_DIM", (int)far_max(variant->v.width, 1)},
        {"PADDED_V_DIM", (int)far_round_up(far_max(variant->v.width, 1), 16)},
    };
    for (size_t i = 0; i < FAR_COUNT(constants); i++)
        far_text_print(source, "#define %s %d\n", constants[i].name, constants[i].value);
    far_text_print(source, "#define ENTRY %s\n", entries[variant->loop]);
    define_format(source, "Q", variant->q);
    define_format(source, "K", variant->k);
    define_format(source, "V", variant->v);
    define_format(source, "OUT", variant->out);
    define_format(source, "O", variant->o);
}

#define FILES(...) ((const char *const[]){__VA_ARGS__, NULL})

void far_variant_source(const far_variant *variant, far_text *source)
{
    if (variant->loop == FAR_LOOP_MERGE) {
        far_text_print(source, "#define THREADS %d\n#define BLOCKS 1\n#define CHUNK 4\n", variant->tiles.threads);
        add_files(source, FILES("abi.h", "base.cl", "tensor.cl", "job.cl", "epilogue.cl", "merge.cl"));
        return;
    }
    const far_path_rules *path = far_paths[variant->path];
    define_constants(variant, source);
    add_files(source, FILES("abi.h", "base.cl"));
    add_files(source, path->layout_files);
    add_files(source, FILES("tensor.cl", "job.cl", "mask.cl", "pattern/band.cl", "storage/strided.cl"));
    add_files(source, FILES("softmax.cl", "weights.cl", "epilogue.cl"));
    add_files(source, path->kernel_files);
}

static void describe(const far_variant *variant, char *text, size_t size)
{
    const far_tiles *tiles = &variant->tiles;
    if (variant->loop == FAR_LOOP_MERGE)
        snprintf(text, size, "the merge kernel (%d threads)", tiles->threads);
    else
        snprintf(text, size, "the %s path's %s kernel (%s, dim %d, %d x %d tiles, %d threads)",
                 far_path_name((far_path)variant->path), entries[variant->loop],
                 far_type_name((far_type)variant->k.type), variant->k.width, tiles->blocks * tiles->block_rows,
                 tiles->keys, tiles->threads);
}

static far_status build(far_context *context, const far_variant *variant, far_kernel **kernel)
{
    char description[sizeof(*kernel)->description];
    describe(variant, description, sizeof description);
    far_text source = {0};
    far_variant_source(variant, &source);
    const far_recipe recipe = {.description = description,
                               .source = source.bytes,
                               .entry = entries[variant->loop],
                               .threads = (size_t)variant->tiles.threads,
                               .sm_90a = variant->path == FAR_PATH_HOPPER};
    const far_status status =
        source.failed ? FAR_NO_HOST_MEMORY() : far_kernel_add(context, variant, sizeof *variant, &recipe, kernel);
    free(source.bytes);
    return status;
}

far_status far_variant_kernel(far_context *context, const far_variant *variant, far_kernel **kernel)
{
    *kernel = far_kernel_find(context, variant, sizeof *variant);
    if (!*kernel)
        FAR_TRY(build(context, variant, kernel));
    if ((*kernel)->refused)
        return FAR_FAIL(FAR_UNSUPPORTED, "the device refused %s: %s", (*kernel)->description, (*kernel)->refusal);
    return FAR_OK;
}

/* Gives compile.sh the library's own text, so that it checks what the driver would see.
 *
 *     sources write FOLDER    writes one NAME.SM.THREADS.cl for each kernel below
 *     sources retarget        edits PTX from standard input for sm_90a
 *     sources subgroups N     prints generic's kernel for Khronos's subgroups: 0 for prompts, 1 for steps */
#include "engine/ladder.h"
#include "engine/linear.h"
#include "runtime/numbers.h"
#include "runtime/retarget.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    far_loop loop;
    far_type q_type, kv_type;
    int dim, v_dim;
    int rung;
    far_walk walk;
    int traits, options;
} sample;

enum { MMA = 1, STEP = 2, RAGGED = 4, PAGED = 8 | RAGGED, VLLM = 16 | PAGED, V_IN_K = 32, SMALL_BLOCKS = 64 };

/* Each shape of tile, each pattern, both types, and both ways of loading Q. */
static const sample samples[] = {
    {"attend-64", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 64, 64, 0},
    {"attend-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, 0},
    {"attend-192-128-bf16", FAR_LOOP_ATTEND, FAR_BF16, FAR_BF16, 192, 128, 0},
    {"attend-256", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 256, 256, 0},
    {"attend-72-f32-q", FAR_LOOP_ATTEND, FAR_F32, FAR_F16, 72, 72, 0},
    {"attend-128-small", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, 1},
    {"vertical-slash-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, 0, FAR_WALK_VERTICAL_SLASH},
    {"block-sparse-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, 0, FAR_WALK_BLOCK_SPARSE},
    {"exact-lines-64", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 64, 64, 0, FAR_WALK_EXACT_LINES},
    {"streaming-heads-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, 0, FAR_WALK_BAND_BY_HEAD},
    {"rerope-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, 0, FAR_WALK_REROPE},
    {"rerope-ids-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, 0, FAR_WALK_REROPE_BY_IDS},
    {"line-sums-128", FAR_LOOP_LINE_SUMS, FAR_F16, FAR_F16, 128, 0, 0},
    {"line-sums-256", FAR_LOOP_LINE_SUMS, FAR_F16, FAR_F16, 256, 0, 0},
    {"key-scores-256", FAR_LOOP_KEY_SCORES, FAR_F16, FAR_F16, 256, 0, 0},
    {"key-scores-128", FAR_LOOP_KEY_SCORES, FAR_F16, FAR_F16, 128, 0, 0},
    {"ragged-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, .traits = RAGGED},
    {"paged-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, .traits = PAGED},
    {"bias-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, .options = FAR_BIAS},
    {"masks-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, .options = FAR_MASK | FAR_PREFIX | FAR_IDS},
    {"softcap-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, .options = FAR_SOFTCAP},
    {"alibi-dropout-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, .options = FAR_ALIBI | FAR_DROPOUT},
    {"matrix-vertical-slash-128", FAR_LOOP_MATRIX, FAR_F16, FAR_F16, 128, 0, 0, FAR_WALK_VERTICAL_SLASH, 0, FAR_BIAS},
    {"mma-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, .traits = MMA},
    {"mma-256-small-bf16", FAR_LOOP_ATTEND, FAR_BF16, FAR_BF16, 256, 256, 1, .traits = MMA},
    {"mma-ragged-q8-64", FAR_LOOP_ATTEND, FAR_BF16, FAR_Q8_0, 64, 64, .traits = MMA | RAGGED},
    {"mma-vllm-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, .traits = MMA | VLLM},
    {"mma-vertical-slash-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, 0, FAR_WALK_VERTICAL_SLASH, MMA},
    {"mma-small-blocks-64", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 64, 64, 0, FAR_WALK_BLOCK_SPARSE, MMA | SMALL_BLOCKS},
    {"mma-line-sums-128", FAR_LOOP_LINE_SUMS, FAR_F16, FAR_F16, 128, 0, .traits = MMA},
    {"mma-step-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, .traits = MMA | STEP},
    {"mma-step-paged-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, .traits = MMA | STEP | PAGED},
    {"mma-step-vllm-80", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 80, 80, .traits = MMA | STEP | VLLM},
    {"mma-step-rerope-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, 0, FAR_WALK_REROPE, MMA | STEP},
    {"mma-step-q8", FAR_LOOP_ATTEND, FAR_F16, FAR_Q8_0, 128, 128, .traits = MMA | STEP},
    {"mma-step-q4", FAR_LOOP_ATTEND, FAR_BF16, FAR_Q4_0, 128, 128, .traits = MMA | STEP},
    {"mma-step-e4m3", FAR_LOOP_ATTEND, FAR_F16, FAR_E4M3, 128, 128, .traits = MMA | STEP},
    {"mma-step-latent", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 576, 512, .traits = MMA | STEP | V_IN_K},
};

/* On the rung within 48 KB, which is all that ptxas grants those cards. */
static const sample older_samples[] = {
    {"mma-128", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, 1, .traits = MMA},
    {"mma-step-e4m3", FAR_LOOP_ATTEND, FAR_BF16, FAR_E4M3, 128, 128, 1, .traits = MMA | STEP | PAGED},
};

static bool has(const sample *s, int trait) { return (s->traits & trait) == trait; }

static far_task task_of(const sample *s)
{
    far_task task = {.params.scale = 1, .walk = s->walk, .kind = has(s, STEP) ? FAR_STEPS : FAR_PROMPTS};
    far_view *views = task.params.views;
    task.params.scoring.options = s->options;
    views[FAR_SLOT_BIAS].format.type = FAR_F16;
    task.batch.planning.sequences = has(s, RAGGED);
    task.params.paging.page_size = has(s, PAGED);
    task.params.of.sparse.block_size = has(s, SMALL_BLOCKS) ? 32 : 64;
    views[FAR_SLOT_Q].format = (far_format){(short)s->q_type, FAR_ALIGNED, s->dim};
    views[FAR_SLOT_K].format = (far_format){(short)s->kv_type, has(s, VLLM) ? FAR_PIECES : FAR_ALIGNED, s->dim};
    if (s->v_dim)
        views[FAR_SLOT_V].format = (far_format){(short)s->kv_type, has(s, VLLM) ? FAR_STRIDED : FAR_ALIGNED, s->v_dim};
    views[FAR_SLOT_OUT].format = (far_format){(short)s->q_type, FAR_ALIGNED, s->v_dim};
    views[FAR_SLOT_V].offset = has(s, V_IN_K) ? 0 : FAR_PIECE_BYTES;
    views[FAR_SLOT_V].token_stride = has(s, VLLM) ? sizeof(short) : 0;
    return task;
}

/* Frees the source. */
static int write_source(const char *folder, const char *name, int sm, int threads, far_text *source)
{
    far_text path = {0};
    far_text_print(&path, "%s/%s.%d.%d.cl", folder, name, sm, threads);
    FILE *file = path.failed || source->failed ? NULL : fopen(path.bytes, "w");
    bool failed = !file || fputs(source->bytes, file) == EOF;
    if (file && fclose(file) == EOF)
        failed = true;
    free(path.bytes);
    free(source->bytes);
    return failed;
}

static far_variant variant_of(const sample *s, far_path path, const far_device *device)
{
    const far_task task = task_of(s);
    far_variant variant = far_variant_of(s->loop, path, &task, device);
    far_rung rungs[FAR_MAX_RUNGS];
    far_rungs(device, &variant, NULL, rungs);
    variant.tiles = rungs[s->rung].tiles;
    return variant;
}

static int write_sample(const char *folder, const sample *s, int sm)
{
    far_device device = {.sm = sm, .vendor = "NVIDIA"};
    snprintf(device.architecture, sizeof device.architecture, "sm_%d", sm);
    const far_variant variant = variant_of(s, has(s, MMA) ? FAR_PATH_MMA : FAR_PATH_HOPPER, &device);
    far_text source = {0};
    far_variant_source(&variant, &source);
    return write_source(folder, s->name, sm, variant.tiles.threads, &source);
}

/* Each shape of tile, in the two types by turns. Tiles that serve two classes are written over. */
static int write_projection(const char *folder, far_path path, int sm, int tiles)
{
    const far_linear_variant variant =
        far_linear_variant_of(path, tiles % 2 || sm < 80 ? FAR_F16 : FAR_BF16, sm, tiles);
    char name[64];
    snprintf(name, sizeof name, "project-%s-%dx%d", far_path_name(path), variant.tiles.rows, variant.tiles.columns);
    far_text source = {0};
    far_linear_source(&variant, &source);
    return write_source(folder, name, sm, far_linear_threads(&variant), &source);
}

static int print_with_subgroups(bool for_steps)
{
    const sample s = {"", FAR_LOOP_ATTEND, FAR_F16, FAR_F16, 128, 128, .traits = for_steps ? STEP : 0};
    const far_device device = {
        .info.type = CL_DEVICE_TYPE_GPU, .subgroups = FAR_KHR_SUBGROUPS, .stack_bytes = SIZE_MAX};
    const far_variant variant = variant_of(&s, FAR_PATH_GENERIC, &device);
    far_text source = {0};
    far_variant_source(&variant, &source);
    const int failed = source.failed || fputs(source.bytes, stdout) == EOF;
    free(source.bytes);
    return failed;
}

static int retarget(void)
{
    char *ptx = NULL;
    size_t capacity = 0;
    far_text edited = {0};
    if (getdelim(&ptx, &capacity, 0, stdin) > 0)
        far_retarget_sm_90a(ptx, &edited);
    const int failed = !edited.bytes || edited.failed || fputs(edited.bytes, stdout) == EOF;
    free(ptx);
    free(edited.bytes);
    return failed;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "retarget") == 0)
        return retarget();
    if (argc == 3 && strcmp(argv[1], "subgroups") == 0)
        return print_with_subgroups(strcmp(argv[2], "1") == 0);
    if (argc != 3 || strcmp(argv[1], "write") != 0)
        return 2;
    int failed = 0;
    for (size_t i = 0; i < FAR_COUNT(samples); i++)
        failed |= write_sample(argv[2], &samples[i], 90);
    for (int tiles = 0; tiles <= FAR_SMALL_TILES; tiles++)
        failed |=
            write_projection(argv[2], FAR_PATH_MMA, 90, tiles) | write_projection(argv[2], FAR_PATH_HOPPER, 90, tiles);

    static const int older[] = {75, 86, 89};
    for (size_t n = 0; n < FAR_COUNT(older); n++) {
        for (size_t i = 0; i < FAR_COUNT(older_samples); i++)
            failed |= write_sample(argv[2], &older_samples[i], older[n]);
        failed |= write_projection(argv[2], FAR_PATH_MMA, older[n], FAR_SMALL_TILES);
    }
    return failed;
}

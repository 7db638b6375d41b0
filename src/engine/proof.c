#include "engine/proof.h"

#include "engine/grid.h"
#include "engine/view.h"
#include "runtime/workspace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const far_exercise *exercise;
    far_context *context;
    cl_command_queue queue;
    far_task task;
    float *wide;
    void *typed;
} proof;

static far_status fill(proof *p, int slot, far_format format, far_element *element)
{
    const int rows = FAR_EXERCISE_ROWS;
    for (int token = 0; token < rows; token++)
        for (int column = 0; column < format.width; column++)
            p->wide[token * format.width + column] = element ? element(token, column) : NAN;
    FAR_TRY(far_convert((far_type)format.type, p->typed, FAR_F32, p->wide, (size_t)rows * (size_t)format.width));
    const far_view view = far_packed_view(format, 1, rows);
    p->task.params.views[slot] = view;
    return far_buffer_create(p->context, "a kernel's check", (uint64_t)view.batch_stride, p->typed,
                             &p->task.buffers[slot]);
}

static far_status pose(proof *p)
{
    const far_exercise *e = p->exercise;
    p->task.params = e->params;
    p->task.is_invariant = true; /* and so not split, which would take the context's scratch */
    FAR_TRY(far_workspace_create(p->context, &p->task.buffers[FAR_SLOT_WORKSPACE]));
    for (int slot = 0; slot < FAR_VIEW_COUNT; slot++)
        if (e->tensors[slot].format.type)
            FAR_TRY(fill(p, slot, e->tensors[slot].format, e->tensors[slot].element));
    return FAR_OK;
}

static far_status judge(proof *p)
{
    const far_view *out = &p->task.params.views[FAR_SLOT_OUT];
    const int width = out->format.width, tokens = p->task.params.grid.queries;
    FAR_TRY(far_opencl(clEnqueueReadBuffer(p->queue, p->task.buffers[FAR_SLOT_OUT], CL_TRUE, 0,
                                           (size_t)out->batch_stride, p->typed, 0, NULL, NULL),
                       "run a kernel's check"));
    FAR_TRY(far_convert(FAR_F32, p->wide, (far_type)out->format.type, p->typed, (size_t)tokens * (size_t)width));
    for (int token = 0; token < tokens; token++)
        for (int column = 0; column < width; column++) {
            const float got = p->wide[token * width + column], known = p->exercise->answer(token, column);
            if (!(fabsf(got - known) < 0.25F))
                return FAR_FAIL(FAR_UNSUPPORTED, "it computed %g where the known answer is %g", got, known);
        }
    return FAR_OK;
}

static far_status run(proof *p, far_kernel *kernel)
{
    if (!p->wide || !p->typed)
        return FAR_NO_HOST_MEMORY();
    cl_int code = CL_SUCCESS;
    p->queue = clCreateCommandQueue(p->context->opencl, p->context->device.id, 0, &code);
    FAR_TRY(far_opencl(code, "create a queue"));
    FAR_TRY(pose(p));

    far_submission submission = {.context = p->context, .queue = p->queue};
    const far_status launched = p->exercise->launch(&submission, kernel, p->exercise->variant, &p->task);
    if (submission.latest)
        clReleaseEvent(submission.latest);
    FAR_TRY(launched);

    const far_status verdict = judge(p);
    if (verdict == FAR_UNSUPPORTED)
        far_kernel_refuse(p->context, kernel, true);
    return verdict;
}

far_status far_prove_by(far_context *context, far_kernel *kernel, const far_exercise *exercise)
{
    int64_t widest = 1;
    for (int slot = 0; slot < FAR_VIEW_COUNT; slot++)
        widest = far_max(widest, exercise->tensors[slot].format.width);
    proof p = {.exercise = exercise,
               .context = context,
               .wide = calloc(FAR_EXERCISE_ROWS * (size_t)widest, sizeof(float)),
               .typed = calloc(FAR_EXERCISE_ROWS * (size_t)widest, sizeof(float))};
    const far_status status = run(&p, kernel);
    kernel->proven = status == FAR_OK;

    for (int slot = 0; slot < FAR_SLOT_COUNT; slot++)
        if (p.task.buffers[slot])
            clReleaseMemObject(p.task.buffers[slot]);
    if (p.queue)
        clReleaseCommandQueue(p.queue);
    free(p.wide);
    free(p.typed);
    return status;
}

/* Attention's exercise: key j spells j in signs, and query i is a copy of key match(i). That key's score exceeds all
 * others by so much that the query's output is the key's value, and every key's score is 1. */
enum {
    TOKENS = 200,     /* more than one tile each way, and a ragged last one */
    SPELLING = 8,     /* bits that tell the keys apart, repeated along the head dim */
    MATCH_SCORE = 128 /* a wrong bit loses a quarter of it */
};

static int match(int query) { return (query * 37 + 11) % TOKENS; }
static float key_element(int key, int column) { return key >> column % SPELLING & 1 ? 1 : -1; }
static float query_element(int query, int column) { return key_element(match(query), column); }
static float value_element(int key, int column) { return (float)((key * 7 + column * 3) % 61 - 30); }
static float output_element(int query, int column) { return value_element(match(query), column); }

static float total_element(int query, int column)
{
    (void)query, (void)column;
    return MATCH_SCORE;
}

static float score_element(int query, int column)
{
    (void)query, (void)column;
    return 1;
}

static far_status launch_attention(far_submission *submission, far_kernel *kernel, const void *variant,
                                   const far_task *task)
{
    return far_grid_run(submission, kernel, variant, task);
}

static far_status prove_directly(far_context *context, far_kernel *kernel, const far_variant *variant)
{
    far_exercise e = {
        .params = {.grid = {.batches = 1, .heads = 1, .queries = TOKENS, .keys = TOKENS, .q_group = 1, .k_group = 1},
                   .band = {.low = -TOKENS, .high = TOKENS},
                   .v_scale = 1,
                   .scale = (float)MATCH_SCORE / (float)variant->k.width},
        .tensors = {[FAR_SLOT_Q] = {variant->q, query_element},
                    [FAR_SLOT_K] = {variant->k, key_element},
                    [FAR_SLOT_V] = {variant->v, value_element},
                    [FAR_SLOT_OUT] = {variant->out}},
        .answer = output_element,
        .launch = launch_attention,
        .variant = variant};
    if (variant->loop == FAR_LOOP_KEY_SCORES) {
        const far_format scalar = {FAR_F32, FAR_CONTIGUOUS, 1};
        e.tensors[FAR_SLOT_LSE] = (far_filling){scalar, total_element};
        e.tensors[FAR_SLOT_OUT] = (far_filling){scalar};
        e.tensors[FAR_SLOT_V] = (far_filling){0};
        e.answer = score_element;
    }
    return far_prove_by(context, kernel, &e);
}

static bool has_proven_kernel(const far_context *context)
{
    const far_kernel *kernel = context->kernels;
    while (kernel && !kernel->proven)
        kernel = kernel->next;
    return kernel != NULL;
}

far_status far_prove(far_context *context, far_kernel *kernel, const far_variant *variant)
{
    far_variant plain = *variant;
    plain.walk = FAR_WALK_BAND;
    plain.sure_options = plain.bias_type = plain.planned = plain.paged = 0;
    plain.possible_options = FAR_CHEAP_OPTIONS;
    if (plain.loop != FAR_LOOP_ATTEND)
        plain.loop = FAR_LOOP_KEY_SCORES;
    if (memcmp(&plain, variant, sizeof plain) == 0)
        return prove_directly(context, kernel, variant);

    /* These need more inputs, but ask nothing more of the driver than their plain relatives do. */
    if (!has_proven_kernel(context)) {
        far_kernel *relative = NULL;
        FAR_TRY(far_variant_kernel(context, &plain, &relative));
        FAR_TRY(prove_directly(context, relative, &plain));
    }
    kernel->proven = true;
    return FAR_OK;
}

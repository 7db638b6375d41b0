/* The problem: key j spells j in signs, and query i is a copy of key match(i). That key's score exceeds all others by
 * so much that the query's output is the key's value, and every key's score is 1. */
#include "engine/proof.h"

#include "engine/grid.h"
#include "engine/view.h"
#include "runtime/workspace.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    TOKENS = 200,     /* more than one tile each way, and a ragged last one */
    SPELLING = 8,     /* bits that tell the keys apart, repeated along the head dim */
    MATCH_SCORE = 128 /* a wrong bit loses a quarter of it */
};

static int match(int query) { return (query * 37 + 11) % TOKENS; }
static float key_element(int key, int column) { return key >> column % SPELLING & 1 ? 1 : -1; }
static float query_element(int query, int column) { return key_element(match(query), column); }
static float value_element(int key, int column) { return (float)((key * 7 + column * 3) % 61 - 30); }

static float total_element(int query, int column)
{
    (void)query, (void)column;
    return MATCH_SCORE;
}

static float poison_element(int query, int column)
{
    (void)query, (void)column;
    return NAN;
}

typedef struct {
    far_context *context;
    cl_command_queue queue;
    far_task task;
    float *wide;
    void *typed;
} proof;

/* Rows go on past TOKENS, as the second loop reads whole tiles of totals. */
enum { ROWS = 512 };

static far_status fill(proof *p, int slot, far_format format, float element(int token, int column))
{
    for (int token = 0; token < ROWS; token++)
        for (int column = 0; column < format.width; column++)
            p->wide[token * format.width + column] = element(token, column);
    FAR_TRY(far_convert((far_type)format.type, p->typed, FAR_F32, p->wide, (size_t)ROWS * (size_t)format.width));
    const far_view view = far_packed_view(format, 1, ROWS);
    p->task.params.views[slot] = view;
    return far_buffer_create(p->context, "a kernel's check", (uint64_t)view.batch_stride, p->typed,
                             &p->task.buffers[slot]);
}

static far_status pose(proof *p, const far_variant *variant)
{
    const far_format scalar = {FAR_F32, FAR_CONTIGUOUS, 1};
    p->task.params = (far_params){.grid = {.batches = 1, .heads = 1, .queries = TOKENS, .keys = TOKENS},
                                  .band = {.low = -TOKENS, .high = TOKENS},
                                  .v_scale = 1,
                                  .scale = (float)MATCH_SCORE / (float)variant->k.width};
    FAR_TRY(far_workspace_create(p->context, &p->task.buffers[FAR_SLOT_WORKSPACE]));
    FAR_TRY(fill(p, FAR_SLOT_Q, variant->q, query_element));
    FAR_TRY(fill(p, FAR_SLOT_K, variant->k, key_element));
    if (variant->loop == FAR_LOOP_KEY_SCORES) {
        FAR_TRY(fill(p, FAR_SLOT_LSE, scalar, total_element));
        return fill(p, FAR_SLOT_OUT, scalar, poison_element);
    }
    FAR_TRY(fill(p, FAR_SLOT_V, variant->v, value_element));
    return fill(p, FAR_SLOT_OUT, variant->out, poison_element);
}

static far_status judge(proof *p, const far_variant *variant)
{
    const far_view *out = &p->task.params.views[FAR_SLOT_OUT];
    const int width = out->format.width;
    FAR_TRY(far_opencl(clEnqueueReadBuffer(p->queue, p->task.buffers[FAR_SLOT_OUT], CL_TRUE, 0,
                                           (size_t)out->batch_stride, p->typed, 0, NULL, NULL),
                       "run a kernel's check"));
    FAR_TRY(far_convert(FAR_F32, p->wide, (far_type)out->format.type, p->typed, (size_t)TOKENS * (size_t)width));
    for (int token = 0; token < TOKENS; token++)
        for (int column = 0; column < width; column++) {
            const float got = p->wide[token * width + column];
            const float known = variant->loop == FAR_LOOP_ATTEND ? value_element(match(token), column) : 1;
            if (!(fabsf(got - known) < 0.25F))
                return FAR_FAIL(FAR_UNSUPPORTED, "it computed %g where the known answer is %g", got, known);
        }
    return FAR_OK;
}

static far_status run(proof *p, far_kernel *kernel, const far_variant *variant)
{
    if (!p->wide || !p->typed)
        return FAR_NO_HOST_MEMORY();
    cl_int code = CL_SUCCESS;
    p->queue = clCreateCommandQueue(p->context->opencl, p->context->device.id, 0, &code);
    FAR_TRY(far_opencl(code, "create a queue"));
    FAR_TRY(pose(p, variant));

    far_submission submission = {.context = p->context, .queue = p->queue};
    p->task.is_invariant = true; /* and so not split, which would take the context's scratch */
    FAR_TRY(far_grid_run(&submission, kernel, variant, &p->task));
    if (submission.latest)
        clReleaseEvent(submission.latest);

    const far_status verdict = judge(p, variant);
    if (verdict == FAR_UNSUPPORTED)
        far_kernel_refuse(p->context, kernel, true);
    return verdict;
}

static far_status prove_directly(far_context *context, far_kernel *kernel, const far_variant *variant)
{
    const size_t widest = (size_t)(variant->k.width > variant->v.width ? variant->k.width : variant->v.width);
    proof p = {.context = context,
               .wide = calloc(ROWS * widest, sizeof(float)),
               .typed = calloc(ROWS * widest, sizeof(float))};
    const far_status status = run(&p, kernel, variant);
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
    plain.bias_type = plain.planned = plain.paged = 0;
    if (plain.loop == FAR_LOOP_LINE_SUMS)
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

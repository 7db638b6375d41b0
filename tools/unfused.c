#include "unfused.h"

#include "integers.h"
#include "kernels.h"
#include "storage.h"
#include "survey.h"

#include <math.h>

enum {
    MOST_SCORES = 1 << 27, /* 512 MiB: a thousand queries of 128K keys */
    SOFTMAX_GROUP = 256,   /* as in softmax.cl */
    CPU_SOFTMAX_GROUP = 1, /* reads its row in order */
};

/* c = a b, or a b^T. Each is a packed matrix: [1, 1, rows, columns]. */
typedef struct product {
    far_tensor a, b, c;
    bool transposes_b;
} product;

#if HAS_CLBLAST
#include <clblast_c.h>

static outcome make_room(unfused *self, const runner *on, size_t bytes)
{
    if ((double)bytes <= stored_bytes(&self->temporary))
        return DONE;
    far_tensor_free(&self->temporary);
    const int64_t shape[] = {1, 1, 1, (int64_t)(bytes / sizeof(float))};
    return from_library(far_tensor_alloc(on->context, FAR_F32, shape, &self->temporary));
}

static outcome from_clblast(CLBlastStatusCode code)
{
    return code == CLBlastSuccess ? DONE : FAIL("CLBlast failed with status %d", (int)code);
}

static size_t start_of(const far_tensor *matrix) { return (size_t)(matrix->offset / sizeof(float)); }

static outcome multiply(unfused *self, runner *on, const product *p)
{
    const CLBlastTranspose b_form = p->transposes_b ? CLBlastTransposeYes : CLBlastTransposeNo;
    const size_t m = (size_t)p->c.shape[FAR_TOKENS], n = (size_t)p->c.shape[FAR_DIM], k = (size_t)p->a.shape[FAR_DIM];
    const size_t b_row = (size_t)p->b.shape[FAR_DIM];
    size_t bytes = 0;
    TRY(from_clblast(CLBlastSGemmTempBufferSize(CLBlastLayoutRowMajor, CLBlastTransposeNo, b_form, m, n, k,
                                                start_of(&p->a), k, start_of(&p->b), b_row, start_of(&p->c), n,
                                                &on->queue, &bytes)));
    TRY(make_room(self, on, bytes));
    return from_clblast(CLBlastSgemmWithTempBuffer(
        CLBlastLayoutRowMajor, CLBlastTransposeNo, b_form, m, n, k, 1, p->a.buffer, start_of(&p->a), k, p->b.buffer,
        start_of(&p->b), b_row, 0, p->c.buffer, start_of(&p->c), n, &on->queue, NULL, self->temporary.buffer));
}

void unfused_forget(void) { CLBlastClearCache(); }
#else
static outcome multiply(unfused *self, runner *on, const product *p)
{
    (void)self;
    (void)on;
    (void)p;
    return FAIL("the unfused baseline needs CLBlast, and farattn was built without it");
}

void unfused_forget(void) {}
#endif

static far_tensor widened(far_tensor described)
{
    described.type = FAR_F32;
    return described;
}

static int64_t group_rows(const far_attention *a)
{
    return a->q.shape[FAR_HEADS] / a->k.shape[FAR_HEADS] * a->q.shape[FAR_TOKENS];
}

unfused unfused_describe(const far_attention *a)
{
    const int64_t keys = a->k.shape[FAR_TOKENS], rows = smaller(group_rows(a), larger(MOST_SCORES / keys, 1));
    return (unfused){widened(a->q), widened(a->k), widened(a->v), widened(a->out),
                     .scores = {.type = FAR_F32, .shape = {1, 1, rows, keys}}};
}

outcome unfused_store(const unfused *self, const far_attention *a, const runner *on)
{
    TRY(from_library(far_copy(on->context, &self->k, &a->k, NULL)));
    return from_library(far_copy(on->context, &self->v, &a->v, NULL));
}

/* Rows count through the batch, the heads and the tokens. */
static far_tensor rows_of(const far_tensor *packed, int64_t first, int64_t count)
{
    const int64_t dim = packed->shape[FAR_DIM];
    return (far_tensor){packed->buffer, (uint64_t)(first * dim) * sizeof(float), FAR_F32, {1, 1, count, dim}};
}

static cl_long as_distance(double keys) { return (cl_long)fmax(-0x1p61, fmin(keys, 0x1p61)); }

static outcome softmax(const far_attention *a, runner *on, const far_tensor *scores, cl_long first_row)
{
    const band seen = band_of(a);
    const cl_long keys = scores->shape[FAR_DIM], queries = a->q.shape[FAR_TOKENS], sinks = a->sinks;
    const cl_long start = as_distance(seen.offset - seen.behind), end = as_distance(seen.offset + seen.ahead + 1);
    const cl_float scale = (cl_float)(a->scale.set ? a->scale.value : 1 / sqrt((double)a->q.shape[FAR_DIM]));
    const argument arguments[] = {{sizeof(cl_mem), &scores->buffer},
                                  {sizeof keys, &keys},
                                  {sizeof scale, &scale},
                                  {sizeof first_row, &first_row},
                                  {sizeof queries, &queries},
                                  {sizeof start, &start},
                                  {sizeof end, &end},
                                  {sizeof sinks, &sinks},
                                  {0}};
    const size_t group = (size_t)smaller(on->device.type & CL_DEVICE_TYPE_CPU ? CPU_SOFTMAX_GROUP : SOFTMAX_GROUP,
                                         (int64_t)on->device.max_work_group);
    return launch_kernel(on, &(kernel_call){"softmax", (size_t)scores->shape[FAR_TOKENS] * group, group, {arguments}});
}

static outcome attend_group(unfused *self, const far_attention *a, runner *on, int64_t kv_head)
{
    const int64_t keys = a->k.shape[FAR_TOKENS], end = (kv_head + 1) * group_rows(a);
    const far_tensor k = rows_of(&self->k, kv_head * keys, keys), v = rows_of(&self->v, kv_head * keys, keys);
    for (int64_t first = kv_head * group_rows(a), count = 0; first < end; first += count) {
        count = smaller(self->scores.shape[FAR_TOKENS], end - first);
        const far_tensor scores = rows_of(&self->scores, 0, count);
        TRY(multiply(self, on, &(product){rows_of(&self->q, first, count), k, scores, .transposes_b = true}));
        TRY(softmax(a, on, &scores, first));
        TRY(multiply(self, on, &(product){scores, v, rows_of(&self->out, first, count)}));
    }
    return DONE;
}

outcome unfused_enqueue(unfused *self, const far_attention *a, runner *on)
{
    TRY(from_library(far_copy(on->context, &self->q, &a->q, NULL)));
    for (int64_t kv_head = 0; kv_head < a->k.shape[FAR_BATCH] * a->k.shape[FAR_HEADS]; kv_head++)
        TRY(attend_group(self, a, on, kv_head));
    return from_library(far_copy(on->context, &a->out, &self->out, NULL));
}

#include "accuracy.h"

#include "reference.h"

#include <math.h>
#include <stdlib.h>

/* The reference takes about 0.4 us a pair at dim 128, so these keep the check of any workload near a second. */
enum { SAMPLED_HEADS = 3, SAMPLED_ROWS = 8, SCORED_PAIRS = 1 << 19 };

/* One query head and its KV head, on the host. */
typedef struct head_sample {
    const job *work;
    far_context *context;
    int64_t batch, head;
    float *keys, *values, *scores;
    double *expected_scores;
} head_sample;

static int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* Sample `i` of `samples`, spread evenly from the first of `count` indices to the last. */
static int64_t spread(int64_t i, int64_t samples, int64_t count)
{
    return samples > 1 ? i * (count - 1) / (samples - 1) : 0;
}

static far_tensor head_of(const head_sample *self, const far_tensor *tensor)
{
    const int64_t group = self->work->attention.q.shape[FAR_HEADS] / tensor->shape[FAR_HEADS];
    return far_tensor_slice(far_tensor_slice(*tensor, FAR_BATCH, self->batch, 1), FAR_HEADS, self->head / group, 1);
}

static outcome download(const head_sample *self, far_tensor view, float *host)
{
    return from_library(far_tensor_download(self->context, &view, FAR_F32, host));
}

static outcome download_row(const head_sample *self, const far_tensor *tensor, int64_t row, float *host)
{
    return download(self, far_tensor_slice(head_of(self, tensor), FAR_TOKENS, row, 1), host);
}

static outcome check_rows(const head_sample *self, double *worst)
{
    const far_attention *a = &self->work->attention;
    float query[FAR_MAX_DIM], got[FAR_MAX_DIM];
    const reference_stage stage = {a, query, self->keys, self->values};
    const int64_t samples = smaller(SAMPLED_ROWS, a->q.shape[FAR_TOKENS]);
    for (int64_t i = 0; i < samples; i++) {
        const int64_t row = spread(i, samples, a->q.shape[FAR_TOKENS]);
        TRY(download_row(self, &a->q, row, query));
        TRY(download_row(self, &a->out, row, got));
        const reference_row expected = reference_attend(&stage, 1, row);
        *worst = fmax(*worst, reference_error(&expected, got));
    }
    return DONE;
}

/* A key's score takes the whole softmax of every query that sees it. Only for the last keys of a window are those few,
 * so the other keys are held to their sum, which is 1 for each query. */
static outcome check_scores(const head_sample *self, double *worst)
{
    const far_attention *a = &self->work->attention;
    const int64_t queries = a->q.shape[FAR_TOKENS], keys = a->k.shape[FAR_TOKENS];
    const int64_t first_row = queries - smaller(queries, 1 + SCORED_PAIRS / a->window.value);
    float query[FAR_MAX_DIM];
    const reference_stage stage = {a, query, self->keys, self->values};

    TRY(download(self, head_of(self, &self->work->scores), self->scores));
    for (int64_t row = first_row; row < queries; row++) {
        TRY(download_row(self, &a->q, row, query));
        reference_add_scores(&stage, row, reference_attend(&stage, 1, row).lse, self->expected_scores);
    }

    double total = 0;
    for (int64_t key = 0; key < keys; key++)
        total += (double)self->scores[key];
    *worst = isnan(total) ? HUGE_VAL : fmax(*worst, fabs(total / (double)queries - 1));
    for (int64_t key = keys - 1; key >= 0 && (first_row == 0 || !reference_sees(a, first_row - 1, key)); key--)
        *worst = fmax(*worst, fabs((double)self->scores[key] / self->expected_scores[key] - 1));
    return DONE;
}

static outcome check_allocated_head(const head_sample *self, double *worst)
{
    TRY(download(self, head_of(self, &self->work->attention.k), self->keys));
    TRY(download(self, head_of(self, &self->work->attention.v), self->values));
    TRY(check_rows(self, worst));
    return self->work->method == WITH_SCORES ? check_scores(self, worst) : DONE;
}

static outcome check_head(head_sample self, double *worst)
{
    const far_attention *a = &self.work->attention;
    const int64_t keys = a->k.shape[FAR_TOKENS];
    self.keys = allocate(keys * a->k.shape[FAR_DIM], sizeof(float));
    self.values = allocate(keys * a->v.shape[FAR_DIM], sizeof(float));
    self.scores = allocate(keys, sizeof(float));
    self.expected_scores = allocate(keys, sizeof(double));

    const bool allocated = self.keys && self.values && self.scores && self.expected_scores;
    const outcome result = allocated ? check_allocated_head(&self, worst) : FAILED;
    free(self.keys);
    free(self.values);
    free(self.scores);
    free(self.expected_scores);
    return result;
}

outcome sampled_error(const job *work, const runner *on, double *worst)
{
    const int64_t heads = work->attention.q.shape[FAR_HEADS], all_heads = work->attention.q.shape[FAR_BATCH] * heads;
    const int64_t samples = smaller(SAMPLED_HEADS, all_heads);
    *worst = 0;
    for (int64_t i = 0; i < samples; i++) {
        const int64_t index = spread(i, samples, all_heads);
        TRY(check_head((head_sample){work, on->context, .batch = index / heads, .head = index % heads}, worst));
    }
    return DONE;
}

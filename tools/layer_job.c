#include "layer_job.h"

#include "layer.h"
#include "random_inputs.h"

#include <math.h>
#include <stdlib.h>

enum {
    CLIP = 8,           /* unit normal values never reach it, but they all pay for it */
    SAMPLED_TOKENS = 4, /* each takes every head, and a quarter of a second at 16K tokens */
};

static int64_t width_of(const far_tensor *heads) { return heads->shape[FAR_HEADS] * heads->shape[FAR_DIM]; }

far_tensor layer_job_describe_weights(const far_attention *a)
{
    const int64_t width = width_of(&a->q);
    return (far_tensor){.type = a->q.type, .shape = {1, 1, 2 * (width + width_of(&a->k)), width}};
}

static far_layer_options options_of(const job *work)
{
    const far_attention *a = &work->attention;
    const int64_t width = width_of(&a->q), fused = work->weights.shape[FAR_TOKENS] - width;
    return (far_layer_options){a->q.shape[FAR_HEADS], a->k.shape[FAR_HEADS],
                               .qkv = {far_tensor_slice(work->weights, FAR_TOKENS, 0, fused)}, .clip_qkv = CLIP,
                               .out = {far_tensor_slice(work->weights, FAR_TOKENS, fused, width)}};
}

outcome layer_job_open(job *work, runner *on, cl_uint seed)
{
    const far_layer_options options = options_of(work);
    TRY(fill_scaled_normal(on, &work->weights, 1 / sqrtf((float)width_of(&work->attention.q)), seed));
    return from_library(far_layer_create(on->context, &options, &work->layer));
}

static far_tensor as_rows(const far_tensor *heads)
{
    return (far_tensor){heads->buffer, .type = heads->type,
                        .shape = {heads->shape[FAR_BATCH], 1, heads->shape[FAR_TOKENS], width_of(heads)}};
}

static far_layer_step step_of(const job *work)
{
    const far_attention *a = &work->attention;
    far_layer_step step = {as_rows(&a->q), as_rows(&a->out), .attention = *a};
    step.attention.q = step.attention.k = step.attention.v = step.attention.out = (far_tensor){0};
    return step;
}

outcome layer_job_enqueue(job *work)
{
    const far_layer_step step = step_of(work);
    return from_library(far_layer_forward(work->layer, &step, &(far_call){.report = &work->report}));
}

double layer_job_projection_flops(const job *work)
{
    const int64_t *q = work->attention.q.shape;
    return 2 * (double)q[FAR_BATCH] * (double)q[FAR_TOKENS] * (double)far_tensor_elements(&work->weights);
}

/* The batch's last item, on the host. */
typedef struct sample {
    const far_attention *attention;
    reference_layer layer;
    float *weights, *keys, *values;
    float *x, *y; /* of the sampled tokens */
    float *heads; /* room for one token's */
} sample;

static int64_t sampled_token(const sample *self, int64_t index)
{
    return index * (self->attention->q.shape[FAR_TOKENS] - 1) / (SAMPLED_TOKENS - 1);
}

static outcome download_last_item(far_context *context, far_tensor tensor, float *host)
{
    tensor = far_tensor_slice(tensor, FAR_BATCH, tensor.shape[FAR_BATCH] - 1, 1);
    return from_library(far_tensor_download(context, &tensor, FAR_F32, host));
}

/* y comes first, as the timed runs left it. */
static outcome fetch(const sample *self, const job *work, far_context *context)
{
    far_layer_step step = step_of(work);
    for (int64_t i = 0, width = self->layer.q.inputs; i < SAMPLED_TOKENS; i++) {
        const int64_t token = sampled_token(self, i);
        TRY(download_last_item(context, far_tensor_slice(step.x, FAR_TOKENS, token, 1), self->x + i * width));
        TRY(download_last_item(context, far_tensor_slice(step.y, FAR_TOKENS, token, 1), self->y + i * width));
    }
    step.attention.k = work->attention.k;
    step.attention.v = work->attention.v;
    TRY(from_library(far_layer_forward(work->layer, &step, NULL)));
    TRY(download_last_item(context, step.attention.k, self->keys));
    TRY(download_last_item(context, step.attention.v, self->values));
    return download_last_item(context, work->weights, self->weights);
}

/* Of a token's stored rows, against `heads`. */
static double stored_error(const sample *self, const float *stored, int64_t token)
{
    const int64_t *shape = self->attention->k.shape, dim = shape[FAR_DIM];
    double worst = 0;
    for (int64_t head = 0; head < shape[FAR_HEADS]; head++) {
        const float *row = self->heads + head * dim;
        reference_row expected = {dim, .magnitude = sqrt(reference_dot(row, row, dim))};
        for (int64_t d = 0; d < dim; d++)
            expected.out[d] = row[d];
        worst = fmax(worst, reference_error(&expected, stored + (head * shape[FAR_TOKENS] + token) * dim));
    }
    return worst;
}

/* Each head's result takes the place of its query. */
static void attend(const sample *self, int64_t token)
{
    const far_attention *a = self->attention;
    const int64_t heads = a->q.shape[FAR_HEADS], dim = a->q.shape[FAR_DIM];
    for (int64_t head = 0; head < heads; head++) {
        const int64_t first = head / (heads / a->k.shape[FAR_HEADS]) * a->k.shape[FAR_TOKENS] * dim;
        float *row = self->heads + head * dim;
        const reference_row result =
            reference_attend(&(reference_stage){a, row, self->keys + first, self->values + first}, 1, token);
        for (int64_t d = 0; d < dim; d++)
            row[d] = (float)result.out[d];
    }
}

static double token_error(const sample *self, int64_t index)
{
    const int64_t token = sampled_token(self, index), width = self->layer.q.inputs;
    const float *x = self->x + index * width;
    reference_layer_key(&self->layer, x, NULL, 0, self->heads);
    const double key_error = stored_error(self, self->keys, token);
    reference_layer_value(&self->layer, x, self->heads);
    const double value_error = stored_error(self, self->values, token);
    reference_layer_query(&self->layer, x, NULL, 0, self->heads);
    attend(self, token);
    return fmax(fmax(key_error, value_error),
                reference_layer_error(&self->layer, self->heads, self->y + index * width));
}

static float *take(float **memory, int64_t count)
{
    *memory += count;
    return *memory - count;
}

outcome layer_job_error(const job *work, const runner *on, double *worst)
{
    const far_attention *a = &work->attention;
    const far_layer_options options = options_of(work);
    const int64_t width = width_of(&a->q), kv_width = width_of(&a->k), stored = kv_width * a->k.shape[FAR_TOKENS];
    float *const memory =
        allocate(far_tensor_elements(&work->weights) + 2 * stored + (2 * SAMPLED_TOKENS + 1) * width, sizeof(float));
    if (!memory)
        return FAILED;

    float *next = memory;
    sample self = {a, {&options, a->q.shape[FAR_DIM]}, .weights = memory};
    reference_parameters *projections[] = {&self.layer.q, &self.layer.k, &self.layer.v, &self.layer.out};
    const int64_t outputs[] = {width, kv_width, kv_width, width};
    for (size_t i = 0; i < COUNT_OF(projections); i++)
        *projections[i] = (reference_parameters){take(&next, outputs[i] * width), NULL, outputs[i], width};
    self.keys = take(&next, stored);
    self.values = take(&next, stored);
    self.x = take(&next, SAMPLED_TOKENS * width);
    self.y = take(&next, SAMPLED_TOKENS * width);
    self.heads = next;

    const outcome result = fetch(&self, work, on->context);
    for (int64_t i = 0; i < SAMPLED_TOKENS && result == DONE; i++)
        *worst = fmax(*worst, token_error(&self, i));
    free(memory);
    return result;
}

#include "layer.h"

#include <math.h>

static double output_of(const reference_parameters *projection, const float *x, int64_t index)
{
    const double product = reference_dot(x, projection->weight + index * projection->inputs, projection->inputs);
    return product + (projection->bias ? projection->bias[index] : 0);
}

static void project(const reference_layer *layer, const reference_parameters *projection, const float *x, float *y)
{
    const double limit = layer->options->clip_qkv != 0 ? layer->options->clip_qkv : HUGE_VAL;
    for (int64_t i = 0; i < projection->outputs; i++)
        y[i] = (float)fmax(-limit, fmin(output_of(projection, x, i), limit));
}

static void normalise(const far_layer_options *options, const reference_parameters *norm, int64_t width, float *row)
{
    double mean = 0, variance = 0;
    for (int64_t i = 0; i < width && options->norm == FAR_LAYER_NORM; i++)
        mean += row[i] / (double)width;
    for (int64_t i = 0; i < width; i++)
        variance += (row[i] - mean) * (row[i] - mean) / (double)width;
    const double spread = sqrt(variance + (REFERENCE_GIVEN(options->epsilon) ? options->epsilon.value : 1e-5));
    for (int64_t i = 0; i < width; i++)
        row[i] =
            (float)((row[i] - mean) / spread * (norm->weight ? norm->weight[i] : 1) + (norm->bias ? norm->bias[i] : 0));
}

static void make_heads(const reference_layer *layer, bool is_key, const float *x, const reference_rope *rope,
                       int64_t position, float *heads)
{
    const reference_parameters *projection = is_key ? &layer->k : &layer->q;
    const reference_parameters *norm = is_key ? &layer->k_norm : &layer->q_norm;
    project(layer, projection, x, heads);
    if (layer->options->qk_ln)
        normalise(layer->options, norm, projection->outputs, heads);
    for (float *head = heads; head < heads + projection->outputs; head += layer->dim) {
        if (layer->options->qk_gn)
            normalise(layer->options, norm, layer->dim, head);
        if (!rope)
            continue;
        double rotated[FAR_MAX_DIM];
        reference_rotate(rope, (double)position, is_key, head, rotated);
        for (int64_t d = 0; d < layer->dim; d++)
            head[d] = (float)rotated[d];
    }
}

void reference_layer_query(const reference_layer *layer, const float *x, const reference_rope *rope, int64_t position,
                           float *q)
{
    make_heads(layer, false, x, rope, position, q);
}

void reference_layer_key(const reference_layer *layer, const float *x, const reference_rope *rope, int64_t position,
                         float *k)
{
    make_heads(layer, true, x, rope, position, k);
}

void reference_layer_value(const reference_layer *layer, const float *x, float *v) { project(layer, &layer->v, x, v); }

double reference_layer_error(const reference_layer *layer, const float *attended, const float *got)
{
    double errors = 0, squares = 0;
    for (int64_t i = 0; i < layer->out.outputs; i++) {
        const double y = output_of(&layer->out, attended, i);
        errors += (got[i] - y) * (got[i] - y);
        squares += y * y;
    }
    if (isnan(errors))
        return HUGE_VAL;
    return errors == 0 ? 0 : sqrt(errors / squares);
}

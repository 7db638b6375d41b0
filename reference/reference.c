#include "reference.h"

#include <math.h>

int64_t reference_offset(const far_attention *attention)
{
    const far_attention *a = attention;
    return REFERENCE_GIVEN(a->q_offset) ? a->q_offset.value : a->k.shape[FAR_TOKENS] - a->q.shape[FAR_TOKENS];
}

bool reference_sees(const far_attention *attention, int64_t query, int64_t key)
{
    const far_attention *a = attention;
    const int64_t distance = query + reference_offset(a) - key;
    const bool sink = key < a->sinks;

    if (a->causal && distance < 0)
        return false;
    if (REFERENCE_GIVEN(a->window_right) && distance < -a->window_right.value)
        return false;
    if (REFERENCE_GIVEN(a->window_left) && distance > a->window_left.value && !sink)
        return false;
    if (!REFERENCE_GIVEN(a->window))
        return true;
    return a->complement ? distance >= a->window.value : distance >= 0 && (distance < a->window.value || sink);
}

static double bias_of(const reference_stage *stage, int64_t key)
{
    return stage->bias ? stage->bias[stage->attention->bias.shape[FAR_DIM] == 1 ? 0 : key] : 0;
}

static bool stage_sees(const reference_stage *stage, int64_t query, int64_t key)
{
    if (bias_of(stage, key) == -HUGE_VAL)
        return false;
    return stage->seen ? stage->seen[key] : reference_sees(stage->attention, query, key);
}

double reference_dot(const float *a, const float *b, int64_t dim)
{
    double dot = 0;
    for (int64_t d = 0; d < dim; d++)
        dot += (double)a[d] * (double)b[d];
    return dot;
}

double reference_factor(far_optional_real scale) { return REFERENCE_GIVEN(scale) ? scale.value : 1; }

double reference_logit(const reference_stage *stage, int64_t key)
{
    const far_attention *a = stage->attention;
    const int64_t dim = a->q.shape[FAR_DIM];
    const double dot = a->rerope ? reference_rerope_product(a, &stage->rerope, stage->query, stage->keys, key)
                                 : reference_dot(stage->query, stage->keys + key * dim, dim);
    const double scale = REFERENCE_GIVEN(a->scale) ? a->scale.value : 1 / sqrt((double)dim);
    return dot * reference_factor(a->k_scale) * scale + bias_of(stage, key);
}

reference_row reference_attend(const reference_stage *stages, int stage_count, int64_t query)
{
    reference_row row = {.dim = stages[0].attention->v.shape[FAR_DIM], .lse = -HUGE_VAL};
    const reference_stage *end = stages + stage_count;

    double largest = -HUGE_VAL;
    for (const reference_stage *stage = stages; stage < end; stage++)
        for (int64_t key = 0; key < stage->attention->k.shape[FAR_TOKENS]; key++)
            if (stage_sees(stage, query, key))
                largest = fmax(largest, reference_logit(stage, key));

    double total = 0, squares = 0;
    for (const reference_stage *stage = stages; stage < end; stage++)
        for (int64_t key = 0; key < stage->attention->k.shape[FAR_TOKENS]; key++) {
            if (!stage_sees(stage, query, key))
                continue;
            const double weight = exp(reference_logit(stage, key) - largest);
            const double share = weight * reference_factor(stage->attention->v_scale);
            total += weight;
            for (int64_t d = 0; d < row.dim; d++) {
                const double term = share * (double)stage->values[key * row.dim + d];
                row.out[d] += term;
                squares += term * term;
            }
        }
    if (total == 0)
        return row;

    for (int64_t d = 0; d < row.dim; d++) {
        squares += row.out[d] * row.out[d];
        row.out[d] /= total;
    }
    row.lse = largest + log(total);
    row.magnitude = sqrt(squares) / total;
    return row;
}

void reference_add_scores(const reference_stage *stage, int64_t query, double lse, double *scores)
{
    for (int64_t key = 0; key < stage->attention->k.shape[FAR_TOKENS]; key++)
        if (stage_sees(stage, query, key))
            scores[key] += exp(reference_logit(stage, key) - lse);
}

double reference_error(const reference_row *row, const float *got)
{
    double squares = 0;
    for (int64_t d = 0; d < row->dim; d++)
        squares += ((double)got[d] - row->out[d]) * ((double)got[d] - row->out[d]);
    if (isnan(squares))
        return HUGE_VAL;
    return squares == 0 ? 0 : sqrt(squares) / row->magnitude;
}

static double bound_of(const far_tensor *tensor)
{
    static const double bounds[] = {[FAR_F32] = 2e-5, [FAR_F16] = 2e-3, [FAR_BF16] = 1.6e-2};
    return bounds[tensor->type > FAR_BF16 ? FAR_F16 : tensor->type];
}

double reference_bound(const far_attention *attention)
{
    const far_attention *a = attention;
    return fmax(fmax(bound_of(&a->q), bound_of(&a->k)), fmax(bound_of(&a->v), bound_of(&a->out)));
}

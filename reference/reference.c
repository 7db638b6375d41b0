#include "reference.h"

#include <math.h>

int64_t reference_offset(const far_attention *attention)
{
    const far_attention *a = attention;
    return REFERENCE_GIVEN(a->q_offset) ? a->q_offset.value : a->k.shape[FAR_TOKENS] - a->q.shape[FAR_TOKENS];
}

static int64_t distance_of(const far_attention *a, int64_t query, int64_t key)
{
    return query + reference_offset(a) - key;
}

static bool in_windows(const far_attention *a, int64_t query, int64_t key)
{
    const int64_t distance = distance_of(a, query, key);
    const bool sink = key < a->sinks;

    if (REFERENCE_GIVEN(a->window_right) && distance < -a->window_right.value)
        return false;
    if (REFERENCE_GIVEN(a->window_left) && distance > a->window_left.value && !sink)
        return false;
    if (!REFERENCE_GIVEN(a->window))
        return true;
    return a->complement ? distance >= a->window.value : distance >= 0 && (distance < a->window.value || sink);
}

bool reference_sees(const far_attention *attention, int64_t query, int64_t key)
{
    const bool is_ahead = distance_of(attention, query, key) < 0;
    return !(attention->causal && is_ahead) && in_windows(attention, query, key);
}

static bool stage_sees(const reference_stage *stage, int64_t query, int64_t key)
{
    const far_attention *a = stage->attention;
    if (reference_hidden(a, &stage->options, key))
        return false;
    if (stage->seen)
        return stage->seen[key];
    return reference_in_prefix(a, &stage->options, key) ? in_windows(a, query, key) : reference_sees(a, query, key);
}

double reference_dot(const float *a, const float *b, int64_t dim)
{
    double dot = 0;
    for (int64_t d = 0; d < dim; d++)
        dot += (double)a[d] * (double)b[d];
    return dot;
}

double reference_factor(far_optional_real scale) { return REFERENCE_GIVEN(scale) ? scale.value : 1; }

double reference_product(const reference_stage *stage, int64_t key)
{
    const far_attention *a = stage->attention;
    const int64_t dim = a->q.shape[FAR_DIM];
    const double dot = a->rerope ? reference_rerope_product(a, &stage->rerope, stage->query, stage->keys, key)
                                 : reference_dot(stage->query, stage->keys + key * dim, dim);
    const double scale = REFERENCE_GIVEN(a->scale) ? a->scale.value : 1 / sqrt((double)dim);
    return dot * reference_factor(a->k_scale) * scale;
}

static double logit_of(const reference_stage *stage, int64_t query, int64_t key)
{
    const far_attention *a = stage->attention;
    return reference_capped(a, reference_product(stage, key)) +
           reference_added(a, &stage->options, distance_of(a, query, key), key);
}

static double dropout_of(const reference_stage *stage, int64_t query, int64_t key)
{
    return reference_dropout(stage->attention->dropout, stage->options.batch, stage->options.head, query, key);
}

static double sink_logit_of(const reference_stage *stage)
{
    return stage->options.sink_logit ? (double)*stage->options.sink_logit : -HUGE_VAL;
}

static double largest_logit(const reference_stage *stage, int64_t query)
{
    double largest = sink_logit_of(stage);
    for (int64_t key = 0; key < stage->attention->k.shape[FAR_TOKENS]; key++)
        if (stage_sees(stage, query, key))
            largest = fmax(largest, logit_of(stage, query, key));
    return largest;
}

reference_row reference_attend(const reference_stage *stages, int stage_count, int64_t query)
{
    reference_row row = {.dim = stages[0].attention->v.shape[FAR_DIM], .lse = -HUGE_VAL};
    const reference_stage *end = stages + stage_count;

    double largest = -HUGE_VAL;
    for (const reference_stage *stage = stages; stage < end; stage++)
        largest = fmax(largest, largest_logit(stage, query));
    if (largest == -HUGE_VAL)
        return row;

    double total = 0, squares = 0;
    for (const reference_stage *stage = stages; stage < end; stage++) {
        total += exp(sink_logit_of(stage) - largest);
        for (int64_t key = 0; key < stage->attention->k.shape[FAR_TOKENS]; key++) {
            if (!stage_sees(stage, query, key))
                continue;
            const double weight = exp(logit_of(stage, query, key) - largest);
            const double share = weight * dropout_of(stage, query, key) * reference_factor(stage->attention->v_scale);
            total += weight;
            for (int64_t d = 0; d < row.dim; d++) {
                const double term = share * (double)stage->values[key * row.dim + d];
                row.out[d] += term;
                squares += term * term;
            }
        }
    }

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
            scores[key] += exp(logit_of(stage, query, key) - lse);
}

double reference_matrix(const reference_stage *stage, int64_t query, double lse, int64_t key)
{
    const bool is_seen = stage_sees(stage, query, key);
    switch (stage->attention->matrix_kind) {
    case FAR_SCALED_LOGITS:
        return reference_product(stage, key);
    case FAR_CAPPED_LOGITS:
        return reference_capped(stage->attention, reference_product(stage, key));
    case FAR_LOGITS:
        return is_seen ? logit_of(stage, query, key) : -HUGE_VAL;
    default:
        return is_seen ? exp(logit_of(stage, query, key) - lse) * dropout_of(stage, query, key) : 0;
    }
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

#include "scores.h"

#include <float.h>
#include <math.h>

double reference_slope(int64_t heads, double max_bias, int64_t head)
{
    const double power = exp2(ceil(log2((double)heads))), h = (double)head;
    if (power == (double)heads)
        return exp2(-max_bias * (h + 1) / power);
    return exp2(-max_bias * (h < power / 2 ? 2 * h + 2 : 2 * h - power + 1) / power);
}

double reference_capped(const far_attention *attention, double product)
{
    return attention->softcap == 0 ? product : attention->softcap * tanh(product / attention->softcap);
}

/* Negative past the tensor's end. */
static int64_t column_of(const far_tensor *tensor, int64_t key)
{
    const int64_t columns = tensor->shape[FAR_DIM];
    if (columns == 1)
        return 0;
    return key < columns ? key : -1;
}

static bool is_true(const far_tensor *tensor, const int32_t *row, int64_t key)
{
    return column_of(tensor, key) >= 0 && row[column_of(tensor, key)] != 0;
}

static double bias_of(const far_attention *a, const reference_options *options, int64_t key)
{
    if (!options->bias)
        return 0;
    return column_of(&a->bias, key) < 0 ? -HUGE_VAL : (double)options->bias[column_of(&a->bias, key)];
}

static double slope_of(const far_attention *a, const reference_options *options)
{
    if (options->slope)
        return (double)*options->slope;
    return a->alibi.max_bias == 0 ? 0 : reference_slope(a->q.shape[FAR_HEADS], a->alibi.max_bias, options->head);
}

double reference_added(const far_attention *attention, const reference_options *options, int64_t distance, int64_t key)
{
    const double slope = slope_of(attention, options), bias = bias_of(attention, options, key);
    return attention->alibi.scales_bias ? slope * bias : bias - slope * fabs((double)distance);
}

bool reference_hidden(const far_attention *attention, const reference_options *options, int64_t key)
{
    /* Also the lowest floats, with which many models mask: in base 2 they overflow to -inf. */
    if (bias_of(attention, options, key) < -(double)FLT_MAX * M_LN2)
        return true;
    if (options->mask && !is_true(&attention->mask, options->mask, key))
        return true;
    return options->key_ids && options->key_ids[key] != *options->query_id;
}

bool reference_in_prefix(const far_attention *attention, const reference_options *options, int64_t key)
{
    return options->prefix && is_true(&attention->prefix, options->prefix, key);
}

static uint64_t split_mix(uint64_t state)
{
    uint64_t z = state + UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
    return z ^ (z >> 31);
}

double reference_dropout(far_dropout dropout, int64_t batch, int64_t head, int64_t query, int64_t key)
{
    if (dropout.rate == 0)
        return 1;
    const uint64_t item = split_mix(split_mix(dropout.seed) + (uint64_t)batch);
    const uint64_t row = split_mix(item + (((uint64_t)head << 32) | (uint64_t)query));
    uint32_t bits = (uint32_t)row + (uint32_t)key * UINT32_C(0x9e3779b9);
    bits = (bits ^ (bits >> 16)) * UINT32_C(0x21f0aaad);
    bits = (bits ^ (bits >> 15) ^ (uint32_t)(row >> 32)) * UINT32_C(0x735a2d97);
    return bits >= floor(ldexp(dropout.rate, 32)) ? 1 / (1 - dropout.rate) : 0;
}

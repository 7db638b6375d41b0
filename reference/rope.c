#include "rope.h"

#include "reference.h"

#include <math.h>
#include <stdlib.h>

static const double full_turn = 6.283185307179586477;

static double or_default(double value, double fallback) { return value != 0 ? value : fallback; }

static double base_of(const far_rope *options, double width)
{
    const double base = or_default(options->base, 10000);
    if (options->scaling != FAR_ROPE_DYNAMIC || options->length <= options->trained_length)
        return base;
    const double stretch = (double)options->length / (double)options->trained_length;
    return base * pow(options->factor * stretch - options->factor + 1, width / (width - 2));
}

/* From 0 at `start` to 1 at `end`, and level outside. */
static double ramp(double x, double start, double end) { return fmin(fmax((x - start) / (end - start), 0), 1); }

static double pair_that_turns(const far_rope *options, double width, double turns)
{
    return width * log((double)options->trained_length / (turns * full_turn)) / (2 * log(base_of(options, width)));
}

/* YaRN ramps over whole pairs, where Llama 3 ramps over turns. */
static double yarn_share(const far_rope *options, double width, double pair)
{
    const double first = fmax(floor(pair_that_turns(options, width, or_default(options->high_turns, 32))), 0);
    const double last = fmin(ceil(pair_that_turns(options, width, or_default(options->low_turns, 1))), width - 1);
    return ramp(pair, first, last == first ? last + 0.001 : last);
}

static double frequency_of(const far_rope *options, double width, double pair)
{
    const double plain = pow(base_of(options, width), -2 * pair / width);
    const double turns = (double)options->trained_length * plain / full_turn;

    double slowed_share = 1;
    if (options->scaling == FAR_ROPE_LLAMA3)
        slowed_share = 1 - ramp(turns, or_default(options->low_turns, 1), or_default(options->high_turns, 4));
    else if (options->scaling == FAR_ROPE_YARN)
        slowed_share = yarn_share(options, width, pair);
    else if (options->scaling != FAR_ROPE_LINEAR)
        return plain;
    return slowed_share * plain / options->factor + (1 - slowed_share) * plain;
}

reference_rope reference_rope_of(const far_rope *options, int64_t dim)
{
    reference_rope rope = {*options, dim, options->width ? options->width : dim, .gain = 1};
    if (options->scaling == FAR_ROPE_YARN)
        rope.gain = or_default(options->attention_factor, 0.1 * log(fmax(options->factor, 1)) + 1);
    for (int64_t pair = 0; pair < rope.width / 2; pair++)
        rope.frequencies[pair] = frequency_of(options, (double)rope.width, (double)pair);
    return rope;
}

typedef struct turn {
    double cos, sin;
} turn;

static turn turn_of(const reference_rope *rope, double position, bool is_key, int64_t pair)
{
    const far_rope *options = &rope->options;
    if (rope->cos) {
        const int64_t entry = (int64_t)position * options->cos.shape[FAR_DIM] + pair;
        return (turn){rope->cos[entry], rope->sin[entry]};
    }
    double gain = rope->gain;
    if (options->xpos_base != 0) {
        const double decay = (2 * (double)pair + 0.4 * (double)rope->width) / (1.4 * (double)rope->width);
        const double power = (position - (double)options->xpos_center) / options->xpos_base;
        gain *= pow(decay, is_key ? -power : power);
    }
    const double angle = position * rope->frequencies[pair];
    return (turn){gain * cos(angle), gain * sin(angle)};
}

static void widen(const float *row, int64_t dim, double *wide)
{
    for (int64_t d = 0; d < dim; d++)
        wide[d] = row[d];
}

void reference_rotate(const reference_rope *rope, double position, bool is_key, const float *row, double *rotated)
{
    widen(row, rope->dim, rotated);
    for (int64_t pair = 0; pair < rope->width / 2; pair++) {
        const int64_t x = rope->options.interleaved ? 2 * pair : pair;
        const int64_t y = rope->options.interleaved ? x + 1 : x + rope->width / 2;
        const turn by = turn_of(rope, position, is_key, pair);
        rotated[x] = row[x] * by.cos - row[y] * by.sin;
        rotated[y] = row[y] * by.cos + row[x] * by.sin;
    }
}

int64_t reference_position(const far_positions *positions, const int32_t *ids, int64_t token)
{
    return ids ? ids[token] : positions->first.value + (positions->constant ? 0 : token);
}

static int64_t query_position(const far_attention *attention, const reference_rerope *rerope)
{
    const far_positions *own = &attention->rerope->q_positions;
    if (rerope->query_ids || own->constant || REFERENCE_GIVEN(own->first))
        return reference_position(own, rerope->query_ids, rerope->query);
    return reference_position(&attention->rerope->k_positions, rerope->key_ids,
                              rerope->query + reference_offset(attention));
}

static double rotated_product(const far_rerope *options, const reference_rope *rope, const float *query,
                              int64_t query_at, const float *key, int64_t key_at)
{
    const double window = (double)options->window, distance = (double)(query_at - key_at);
    const bool is_near = fabs(distance) < window;
    const double leaked = options->leak != 0 ? (distance - window) / options->leak : 0;

    double q[FAR_MAX_DIM], k[FAR_MAX_DIM];
    reference_rotate(rope, is_near ? (double)query_at : window + leaked, false, query, q);
    if (is_near || !rope->cos)
        reference_rotate(rope, is_near ? (double)key_at : 0, true, key, k);
    else
        widen(key, rope->dim, k);

    double dot = 0;
    for (int64_t d = 0; d < rope->dim; d++)
        dot += q[d] * k[d];
    if (options->log_n_length != 0)
        dot *= fmax(1, log((double)query_at + 1) / log((double)options->log_n_length));
    return dot;
}

double reference_rerope_product(const far_attention *attention, const reference_rerope *rerope, const float *query,
                                const float *keys, int64_t key)
{
    const far_rerope *options = attention->rerope;
    const int64_t dim = attention->q.shape[FAR_DIM];
    const int64_t query_at = query_position(attention, rerope);
    const int64_t key_at = reference_position(&options->k_positions, rerope->key_ids, key);

    if (rerope->rope)
        return rotated_product(options, rerope->rope, query, query_at, keys + key * dim, key_at);
    if (llabs(query_at - key_at) < options->window)
        return reference_dot(query, keys + key * dim, dim);
    return reference_dot(rerope->distant_query, rerope->distant_keys + key * dim, dim);
}

#include "engine/angles.h"

#include "runtime/tables.h"

#include <float.h>
#include <math.h>

/* All that a stance's pairs are worked out from, and so their table's key. What changes from step to step, as a
 * dynamic length or xPos's centre may, is here only as far as it changes the pairs. */
typedef struct {
    int64_t scaling;
    double width, base, factor, trained_length;
    far_ramp ramp;
    double rate, shift, gain;
    double xpos_base; /* negative for keys */
    double at_center; /* how far from the centre a token there is turned */
} angles;

static double or_default(double value, double usual) { return value != 0 ? value : usual; }
static double unit_clamp(double x) { return fmin(fmax(x, 0), 1); }

static double base_of(const far_rope *rope)
{
    const double base = or_default(rope->base, 10000), width = (double)rope->width;
    if (rope->scaling != FAR_ROPE_DYNAMIC || rope->length <= rope->trained_length || rope->width == 2)
        return base;
    const double stretch = rope->factor * (double)rope->length / (double)rope->trained_length - rope->factor + 1;
    return base * pow(stretch, width / (width - 2));
}

far_ramp far_angles_ramp(const far_rope *rope)
{
    return (far_ramp){or_default(rope->low_turns, 1),
                      or_default(rope->high_turns, rope->scaling == FAR_ROPE_YARN ? 32 : 4)};
}

static double attention_factor(const far_rope *rope)
{
    return rope->scaling == FAR_ROPE_YARN ? or_default(rope->attention_factor, 0.1 * log(fmax(rope->factor, 1)) + 1)
                                          : 1;
}

static angles angles_of(const far_rope *rope, far_stance stance)
{
    const double gain = attention_factor(rope), center = (double)rope->xpos_center;
    return (angles){.scaling = rope->scaling,
                    .width = (double)rope->width,
                    .base = base_of(rope),
                    .factor = rope->factor,
                    .trained_length = (double)rope->trained_length,
                    .ramp = far_angles_ramp(rope),
                    .rate = stance.rate,
                    .shift = stance.shift,
                    .gain = stance.meets_unturned ? gain * gain : gain,
                    .xpos_base = stance.is_key && rope->xpos_base != 0 ? -rope->xpos_base : rope->xpos_base,
                    .at_center = stance.rate * center + stance.shift - (stance.meets_unturned ? 0 : center)};
}

/* The fractional index of the pair that makes this many turns within the trained length. */
static double pair_making(const angles *a, double turns)
{
    return a->width * log(a->trained_length / (turns * 2 * M_PI)) / (2 * log(a->base));
}

/* How much of the scaling a pair gets, from 0 to 1. */
static double scaled_share(const angles *a, int pair, double turns_a_position)
{
    if (a->scaling == FAR_ROPE_LLAMA3)
        return unit_clamp((a->ramp.high - turns_a_position * a->trained_length) / (a->ramp.high - a->ramp.low));
    if (a->scaling == FAR_ROPE_YARN) {
        const double first = fmax(floor(pair_making(a, a->ramp.high)), 0);
        const double last = fmin(ceil(pair_making(a, a->ramp.low)), a->width - 1);
        return unit_clamp((pair - first) / or_default(last - first, 0.001));
    }
    return a->scaling == FAR_ROPE_LINEAR;
}

/* The fraction of a turn, in units of 2^-64. It is taken between -1/2 and 1/2, where small angles keep all their bits.
 */
static int64_t fixed_point(double turns)
{
    return (int64_t)(fmin(turns - rint(turns), 0.5 - DBL_EPSILON / 4) * 0x1p64);
}

static void tabulate(const angles *a, far_pair *pairs)
{
    const double width = a->width, ratio = pow(a->base, -2 / width);

    /* Past its trained length, dynamic scaling does this at every step, so it spares a pow() a pair. The rounding that
     * adds up shrinks with the angles. */
    double unscaled = 1 / (2 * M_PI);
    for (int pair = 0; pair < (int)width / 2; pair++) {
        double turns = unscaled;
        unscaled *= ratio;
        const double share = scaled_share(a, pair, turns);
        if (share > 0)
            turns *= 1 - share + share / a->factor;

        double decay = 0; /* in powers of two a position */
        if (a->xpos_base != 0)
            decay = log2((2 * pair + 0.4 * width) / (1.4 * width)) / a->xpos_base;
        pairs[pair] = (far_pair){.step = fixed_point(turns * a->rate),
                                 .phase = fixed_point(turns * a->shift),
                                 .gain = (float)(decay != 0 ? a->gain * exp2(decay * a->at_center) : a->gain),
                                 .slope = (float)(decay * a->rate)};
    }
}

static void fill_table(void *contents, const void *key, size_t key_size)
{
    const angles *stances = key;
    for (size_t n = 0; n < key_size / sizeof *stances; n++)
        tabulate(&stances[n], (far_pair *)contents + n * (size_t)stances->width / 2);
}

far_status far_angles_table(far_context *context, const far_rope *rope, const far_stance *stances, int stance_count,
                            cl_mem *table)
{
    angles key[2];
    for (int n = 0; n < stance_count; n++)
        key[n] = angles_of(rope, stances[n]);
    const size_t count = (size_t)stance_count, pairs = count * (size_t)rope->width / 2;
    const far_table_recipe recipe = {fill_table, key, count * sizeof *key, pairs * sizeof(far_pair)};
    return far_table_by_recipe(context, &recipe, table);
}

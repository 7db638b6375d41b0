#include "engine/angles.h"

#include <float.h>
#include <math.h>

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

/* The fractional index of the pair that makes this many turns within the trained length. */
static double pair_making(const far_rope *rope, double turns)
{
    return (double)rope->width * log((double)rope->trained_length / (turns * 2 * M_PI)) / (2 * log(base_of(rope)));
}

/* How much of the scaling a pair gets, from 0 to 1. */
static double scaled_share(const far_rope *rope, int pair, double turns_a_position)
{
    const far_ramp ramp = far_angles_ramp(rope);
    if (rope->scaling == FAR_ROPE_LLAMA3)
        return unit_clamp((ramp.high - turns_a_position * (double)rope->trained_length) / (ramp.high - ramp.low));
    if (rope->scaling == FAR_ROPE_YARN) {
        const double first = fmax(floor(pair_making(rope, ramp.high)), 0);
        const double last = fmin(ceil(pair_making(rope, ramp.low)), (double)rope->width - 1);
        return unit_clamp((pair - first) / or_default(last - first, 0.001));
    }
    return rope->scaling == FAR_ROPE_LINEAR;
}

static double attention_factor(const far_rope *rope)
{
    return rope->scaling == FAR_ROPE_YARN ? or_default(rope->attention_factor, 0.1 * log(fmax(rope->factor, 1)) + 1)
                                          : 1;
}

/* The fraction of a turn, in units of 2^-64. It is taken between -1/2 and 1/2, where small angles keep all their bits.
 */
static int64_t fixed_point(double turns)
{
    return (int64_t)(fmin(turns - rint(turns), 0.5 - DBL_EPSILON / 4) * 0x1p64);
}

void far_angles_tabulate(const far_rope *rope, far_stance stance, far_pair *pairs)
{
    const double width = (double)rope->width, gain = pow(attention_factor(rope), stance.meets_unturned ? 2 : 1);
    const double ratio = pow(base_of(rope), -2 / width), center = (double)rope->xpos_center;

    /* Every call does this, so it spares a pow() a pair. The rounding that adds up shrinks with the angles. */
    double unscaled = 1 / (2 * M_PI);
    for (int pair = 0; pair < rope->width / 2; pair++) {
        double turns = unscaled;
        unscaled *= ratio;
        const double share = scaled_share(rope, pair, turns);
        if (share > 0)
            turns *= 1 - share + share / rope->factor;

        double decay = 0; /* in powers of two a position */
        if (rope->xpos_base != 0)
            decay = log2((2 * pair + 0.4 * width) / (1.4 * width)) / rope->xpos_base * (stance.is_key ? -1 : 1);
        const double at_center = stance.rate * center + stance.shift - (stance.meets_unturned ? 0 : center);
        pairs[pair] = (far_pair){.step = fixed_point(turns * stance.rate),
                                 .phase = fixed_point(turns * stance.shift),
                                 .gain = (float)(decay != 0 ? gain * exp2(decay * at_center) : gain),
                                 .slope = (float)(decay * stance.rate)};
    }
}

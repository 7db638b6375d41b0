/* Rounding to the quantised types, with the same bytes as far_convert(). OpenCL's division may err by 2.5 units in the
 * last place, but fma() is exact, and finds the remainder that corrects it. */

/* Correctly rounded, for a finite x. */
INLINE float reciprocal(float x)
{
    const float rough = 1.0f / x, near = fma(fma(-x, rough, 1.0f), rough, rough), miss = fma(-x, near, 1.0f);
    const float beside = as_float(as_int(near) + (miss > 0.0f ? 1 : -1));
    return fabs(fma(-x, beside, 1.0f)) < fabs(miss) ? beside : near;
}

/* Correctly rounded if `inverse` is. */
#define QUOTIENT(x, divisor, inverse) fma(fma((x) * (inverse), -(divisor), x), inverse, (x) * (inverse))

INLINE chunk_bits fp8_bits(chunk x, int type, far_divisor scale)
{
    const far_fp8 format = far_fp8_of(type);
    const float saturated = 0x1p20f; /* large enough for any significand, and it keeps the remainder finite */
    const chunk dividend = fmin(fabs(x) * scale.power, saturated);
    const chunk size = fmin(QUOTIENT(dividend, (chunk)scale.significand, (chunk)scale.inverse), format.largest);

    const chunk_bits bits = WIDE(as_uint)(size) - format.rebias;
    const chunk_bits normal =
        (bits + ((1u << format.dropped_bits) / 2 - 1) + (bits >> format.dropped_bits & 1u)) >> format.dropped_bits;
    const chunk_bits subnormal = WIDE(as_uint)(size + format.rounder) - as_uint(format.rounder);
    const chunk_bits code = (size < format.smallest_normal ? subnormal : normal) | (WIDE(as_uint)(x) >> 24 & 0x80u);
    return x == x ? code : (chunk_bits)FAR_FP8_NAN;
}

/* The first unless the second is larger in magnitude, for scalars and vectors. NaN is the largest of all. */
#define PEAK_OF(first, second) (fabs(second) > fabs(first) || isnan(second) ? (second) : (first))

INLINE float chunk_peak(chunk x)
{
    FOR_UNROLLED (halving, CHUNK == 8 ? 3 : 4)
        x = PEAK_OF((chunk)(x.even, x.even), (chunk)(x.odd, x.odd));
    return x.s0;
}

/* The sign is set as a bit, since Mesa's arithmetic may lose that of a zero. */
INLINE float step_for(float peak, int type)
{
    const uint sign = 0x80000000u;
    const float size = fabs(peak);
    const float step = type == FAR_Q4_0 || isinf(size) ? size * 0.125f : QUOTIENT(size, 127.0f, 0x1.020408p-7f);
    return as_float((as_uint(step) & ~sign) | (type == FAR_Q4_0 ? ~as_uint(peak) & sign : 0));
}

INLINE ushort step_bits(float step)
{
    const ushort f16_nan = 0x7e00;
    ushort bits;
    vstore_half_rte(step, 0, (half *)&bits);
    return step == step ? bits : f16_nan;
}

INLINE float inverse_of_step(float step) { return step == 0.0f || isinf(step) ? 0.0f : reciprocal(step); }

/* The product must round before the sum does, and no compiler may fuse an fma() any further. */
INLINE chunk_bits codes_of(chunk x, float inverse, int type)
{
    const chunk steps = fma(x, (chunk)inverse, (chunk)0.0f);
    const chunk almost_half = 0x1.fffffep-2f; /* truncating the sum is round(), at a fraction of its cost */
    const chunk code = type == FAR_Q8_0 ? steps + copysign(almost_half, steps) : fmin(steps + 8.5f, 15.0f);
    return WIDE(as_uint)(WIDE(convert_int)(fabs(steps) < INFINITY ? code : (chunk)0.0f));
}

/* Conversions on the host, against the definitions of the formats. The other suites rely on them. */
#include "support/harness.h"

#include <float.h>
#include <math.h>

enum { PATTERNS = 1 << 16, SIGN = 0x8000 };

typedef struct half_format {
    far_type type;
    int fraction_bits, bias;
    uint16_t infinity;
} half_format;

static const half_format formats[] = {{FAR_F16, 10, 15, 0x7c00}, {FAR_BF16, 7, 127, 0x7f80}};

/* Reads infinity as the power of two that rounding treats it as. */
static double magnitude_of(const half_format *f, int bits)
{
    const int exponent = bits >> f->fraction_bits, fraction = bits & ((1 << f->fraction_bits) - 1);
    const int significand = exponent ? fraction + (1 << f->fraction_bits) : fraction;
    return ldexp(significand, (exponent ? exponent : 1) - f->bias - f->fraction_bits);
}

static double value_of(const half_format *f, int bits)
{
    const int rest = bits & ~SIGN;
    const double magnitude = rest < f->infinity ? magnitude_of(f, rest) : rest == f->infinity ? INFINITY : NAN;
    return bits & SIGN ? -magnitude : magnitude;
}

static bool same_value(double a, double b) { return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b); }

static void *converted(far_type to, far_type from, const void *values)
{
    void *result = test_memory(PATTERNS, far_type_size(to));
    expect_ok(far_convert(to, result, from, values, PATTERNS));
    return result;
}

static const uint16_t *every_pattern(void)
{
    uint16_t *patterns = test_memory(PATTERNS, sizeof *patterns);
    for (int bits = 0; bits < PATTERNS; bits++)
        patterns[bits] = (uint16_t)bits;
    return patterns;
}

static void expect_values(const half_format *f, const uint16_t *got, const float *expected)
{
    for (int i = 0; i < PATTERNS; i++)
        if (!same_value(value_of(f, got[i]), expected[i]))
            ck_abort_msg("pattern %#x became %s %#x, not %a", (unsigned)i, far_type_name(f->type), got[i], expected[i]);
}

START_TEST(every_value_widens_exactly_and_returns)
{
    const half_format *f = &formats[_i];
    const float *wide = converted(FAR_F32, f->type, every_pattern());
    expect_values(f, every_pattern(), wide);
    expect_values(f, converted(f->type, FAR_F32, wide), wide);
    expect_values(f, converted(f->type, f->type, every_pattern()), wide);
}
END_TEST

START_TEST(one_half_format_becomes_the_other_as_through_f32)
{
    const half_format *from = &formats[_i], *to = &formats[1 - _i];
    const uint16_t *by_f32 = converted(to->type, FAR_F32, converted(FAR_F32, from->type, every_pattern()));
    expect_values(to, converted(to->type, from->type, every_pattern()), converted(FAR_F32, to->type, by_f32));
}
END_TEST

static void expect_rounding(const half_format *f, float value, int expected)
{
    const float both[] = {value, -value};
    uint16_t got[2] = {0};
    if (far_convert(f->type, got, FAR_F32, both, 2) != FAR_OK || got[0] != expected || got[1] != (expected | SIGN))
        ck_abort_msg("+-%a became %s %#x and %#x, not %#x", value, far_type_name(f->type), got[0], got[1],
                     (unsigned)expected);
}

START_TEST(rounding_goes_to_the_nearest_and_ties_to_even)
{
    const half_format *f = &formats[_i];
    for (int below = 0; below < f->infinity; below++) {
        const float tie = (float)((magnitude_of(f, below) + magnitude_of(f, below + 1)) / 2);
        expect_rounding(f, nextafterf(tie, 0), below);
        expect_rounding(f, tie, below + below % 2);
        expect_rounding(f, nextafterf(tie, INFINITY), below + 1);
    }
    expect_rounding(f, FLT_MAX, f->infinity);
    expect_rounding(f, FLT_TRUE_MIN, 0);
}
END_TEST

START_TEST(a_nan_with_only_low_bits_stays_nan)
{
    const uint32_t nans[] = {0x7f800001, 0xff800001, 0x7fffffff, 0xffffffff};
    uint16_t got[COUNT(nans)];
    expect_ok(far_convert(formats[_i].type, got, FAR_F32, nans, COUNT(nans)));
    for (int i = 0; i < COUNT(nans); i++)
        ck_assert(isnan(value_of(&formats[_i], got[i])));
}
END_TEST

SUITE("convert")
{
    add_rows(suite, every_value_widens_exactly_and_returns, COUNT(formats));
    add_rows(suite, one_half_format_becomes_the_other_as_through_f32, COUNT(formats));
    add_rows(suite, rounding_goes_to_the_nearest_and_ties_to_even, COUNT(formats));
    add_rows(suite, a_nan_with_only_low_bits_stays_nan, COUNT(formats));
}

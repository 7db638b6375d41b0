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

/* `infinity` is the first code past the finite ones, which in e4m3 is NaN. */
static const half_format fp8_formats[] = {{FAR_E4M3, 3, 7, 0x7f}, {FAR_E5M2, 2, 15, 0x7c}};
enum { FP8_SIGN = 0x80 };

static float from_fp8(far_type type, int code)
{
    float value = 0;
    expect_ok(far_convert(FAR_F32, &value, type, &(uint8_t){(uint8_t)code}, 1));
    return value;
}

static void expect_fp8(far_type type, float value, int expected)
{
    uint8_t got[2] = {0};
    expect_ok(far_convert(type, got, FAR_F32, (float[]){value, -value}, 2));
    ck_assert_msg(got[0] == expected && got[1] == (expected | FP8_SIGN), "+-%a became %s %#x and %#x, not %#x", value,
                  far_type_name(type), got[0], got[1], (unsigned)expected);
}

START_TEST(every_fp8_widens_exactly)
{
    const half_format *f = &fp8_formats[_i];
    for (int code = 0; code < FP8_SIGN; code++) {
        const double value = f->type == FAR_E4M3 && code == f->infinity ? NAN : value_of(f, code);
        ck_assert(same_value(from_fp8(f->type, code), value));
        ck_assert(same_value(from_fp8(f->type, code | FP8_SIGN), -value));
    }
    ck_assert_float_eq(from_fp8(f->type, f->infinity - 1), f->type == FAR_E4M3 ? 448 : 57344);
}
END_TEST

START_TEST(fp8_rounds_to_even_and_saturates)
{
    const half_format *f = &fp8_formats[_i];
    const int largest = f->infinity - 1;
    for (int below = 0; below <= largest; below++) {
        const float tie = (float)((magnitude_of(f, below) + magnitude_of(f, below + 1)) / 2);
        const int above = below + (below < largest);
        expect_fp8(f->type, nextafterf(tie, 0), below);
        expect_fp8(f->type, tie, below % 2 ? above : below);
        expect_fp8(f->type, nextafterf(tie, INFINITY), above);
    }
    expect_fp8(f->type, INFINITY, largest);
    expect_fp8(f->type, FLT_TRUE_MIN, 0);

    uint8_t code = 0;
    expect_ok(far_convert(f->type, &code, FAR_F32, &(float){NAN}, 1));
    ck_assert(isnan(from_fp8(f->type, code)));
}
END_TEST

enum { BLOCK = 32 };

/* Both have a step of 2, which is 0x4000. tests/check_gguf.py compares many more with ggml's. */
static const struct {
    far_type type;
    float given[BLOCK], stored[BLOCK];
    uint8_t bytes[2 + BLOCK];
} blocks[] = {
    {FAR_Q8_0, {-254, 1, -1, 0.9F, [31] = 5}, {-254, 2, -2, 0, [31] = 6}, {0, 0x40, 0x81, 1, 0xff, 0, [33] = 3}},
    {FAR_Q4_0,
     {-16, 16, 1, -1, [16] = 4, [31] = -3.1F},
     {-16, 14, 2, 0, [16] = 4, [31] = -4},
     {0, 0x40, 0xa0, 0x8f, 0x89, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x88, 0x68}},
};

START_TEST(a_block_worked_by_hand)
{
    uint8_t bytes[sizeof blocks->bytes] = {0};
    float stored[BLOCK];
    expect_ok(far_convert(blocks[_i].type, bytes, FAR_F32, blocks[_i].given, BLOCK));
    ck_assert_mem_eq(bytes, blocks[_i].bytes, sizeof bytes);
    expect_ok(far_convert(FAR_F32, stored, blocks[_i].type, bytes, BLOCK));
    ck_assert_mem_eq(stored, blocks[_i].stored, sizeof stored);
}
END_TEST

START_TEST(a_block_with_nan_or_infinity_has_no_finite_element)
{
    static const float spoilt[] = {NAN, INFINITY, -INFINITY};
    for (int n = 0; n < COUNT(spoilt); n++) {
        float values[BLOCK] = {1, 2, spoilt[n], 4};
        uint8_t bytes[sizeof blocks->bytes];
        expect_ok(far_convert(blocks[_i].type, bytes, FAR_F32, values, BLOCK));
        expect_ok(far_convert(FAR_F32, values, blocks[_i].type, bytes, BLOCK));
        for (int i = 0; i < BLOCK; i++)
            ck_assert(!isfinite(values[i]));
    }
}
END_TEST

START_TEST(blocks_are_whole_and_convert_only_with_floats)
{
    const far_type type = blocks[_i].type;
    float values[BLOCK] = {0};
    expect_invalid(far_convert(FAR_F32, values, type, blocks[_i].bytes, BLOCK - 1), "count");
    expect_invalid(far_convert(FAR_E4M3, values, type, blocks[_i].bytes, BLOCK), "e4m3");
    expect_invalid(far_convert(blocks[1 - _i].type, values, type, blocks[_i].bytes, BLOCK), far_type_name(type));
    ck_assert_mem_eq(values, (float[BLOCK]){0}, sizeof values);
    ck_assert_uint_eq(far_type_size(type), 0);
    ck_assert_uint_eq(far_type_bytes(type, BLOCK + 1), type == FAR_Q8_0 ? 68 : 36);
}
END_TEST

SUITE("convert")
{
    add_rows(suite, every_value_widens_exactly_and_returns, COUNT(formats));
    add_rows(suite, one_half_format_becomes_the_other_as_through_f32, COUNT(formats));
    add_rows(suite, rounding_goes_to_the_nearest_and_ties_to_even, COUNT(formats));
    add_rows(suite, a_nan_with_only_low_bits_stays_nan, COUNT(formats));
    add_rows(suite, every_fp8_widens_exactly, COUNT(fp8_formats));
    add_rows(suite, fp8_rounds_to_even_and_saturates, COUNT(fp8_formats));
    add_rows(suite, a_block_worked_by_hand, COUNT(blocks));
    add_rows(suite, a_block_with_nan_or_infinity_has_no_finite_element, COUNT(blocks));
    add_rows(suite, blocks_are_whole_and_convert_only_with_floats, COUNT(blocks));
}

#include "runtime/convert.h"

#include "abi.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t unit_bytes;
} types[] = {[FAR_NO_TYPE] = {"none", 0}, [FAR_F32] = {"f32", 4},   [FAR_F16] = {"f16", 2},   [FAR_BF16] = {"bf16", 2},
             [FAR_I32] = {"i32", 4},      [FAR_BOOL] = {"bool", 1}, [FAR_E4M3] = {"e4m3", 1}, [FAR_E5M2] = {"e5m2", 1},
             [FAR_Q8_0] = {"q8_0", 34},   [FAR_Q4_0] = {"q4_0", 18}};

static far_type known(far_type type) { return (unsigned)type < FAR_COUNT(types) ? type : FAR_NO_TYPE; }

const char *far_type_name(far_type type) { return types[known(type)].name; }
int64_t far_type_unit(far_type type) { return far_is_blocked((int)type) ? FAR_QUANT_BLOCK : 1; }
size_t far_type_size(far_type type) { return far_is_blocked((int)type) ? 0 : types[known(type)].unit_bytes; }

size_t far_type_bytes(far_type type, int64_t count)
{
    const int64_t units = count <= 0 ? 0 : far_is_blocked((int)type) ? (count - 1) / FAR_QUANT_BLOCK + 1 : count;
    size_t bytes = 0;
    return __builtin_mul_overflow(units, types[known(type)].unit_bytes, &bytes) ? SIZE_MAX : bytes;
}

bool far_type_is_float(far_type type) { return type == FAR_F32 || type == FAR_F16 || type == FAR_BF16; }
bool far_type_is_fp8(far_type type) { return type == FAR_E4M3 || type == FAR_E5M2; }
bool far_type_is_quantised(far_type type) { return far_type_is_fp8(type) || far_is_blocked((int)type); }

far_status far_type_check(const char *name, far_type type)
{
    FAR_REQUIRE(known(type), "%s is %d; it must be a far_type", name, (int)type);
    return FAR_OK;
}

typedef union {
    uint32_t bits;
    float value;
} single;

static const uint32_t sign_bit = 0x80000000, infinity = 0x7f800000;

/* Drops the low `count` bits, rounding to nearest even. */
static uint32_t round_off(uint32_t bits, unsigned count)
{
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

/* Moved into place, a half's exponent is 112 too low, also where it is subnormal. */
static single from_f16(uint32_t half)
{
    const uint32_t moved = (half & 0x7fff) << 13, exponent = half & 0x7c00;
    single x = {.bits = exponent == 0x7c00 ? moved | infinity : moved + (112U << 23)};
    if (exponent == 0)
        x.value = (float)(half & 0x3ff) * 0x1p-24F;
    x.bits |= (half & 0x8000) << 16;
    return x;
}

static uint16_t to_f16(single x)
{
    const uint32_t sign = (x.bits & sign_bit) >> 16;
    x.bits &= ~sign_bit;
    uint32_t half = 0;
    if (x.bits > infinity)
        half = 0x7e00;
    else if (x.value >= 0x1p16F)
        half = 0x7c00;
    else if (x.value >= 0x1p-14F)
        half = round_off(x.bits - (112U << 23), 13);
    else /* floats beside 0.5 lie 2^-24 apart, as subnormal halves do, so the addition does the rounding */
        half = (single){.value = x.value + 0.5F}.bits - (single){.value = 0.5F}.bits;
    return (uint16_t)(sign | half);
}

static uint16_t to_bf16(single x)
{
    return (uint16_t)((x.bits & ~sign_bit) > infinity ? x.bits >> 16 | 0x40 : round_off(x.bits, 16));
}

/* e5m2 is a half's upper byte. An e4m3 fits into a half too, with an exponent that is 8 too low. */
static single from_fp8(far_type type, uint32_t byte)
{
    if (type == FAR_E5M2)
        return from_f16(byte << 8);
    const single x = from_f16((byte & 0x80) << 8 | (byte & 0x7f) << 7);
    return (single){.value = (byte & 0x7f) == FAR_FP8_NAN ? NAN : x.value * 0x1p8F};
}

static uint8_t to_fp8(far_type type, single x)
{
    const far_fp8 format = far_fp8_of((int)type);
    const uint32_t sign = (x.bits & sign_bit) >> 24;
    if (isnan(x.value))
        return FAR_FP8_NAN;
    x.value = fminf(fabsf(x.value), format.largest);
    if (x.value >= format.smallest_normal)
        return (uint8_t)(sign | round_off(x.bits - format.rebias, format.dropped_bits));
    return (uint8_t)(sign |
                     ((single){.value = x.value + format.rounder}.bits - (single){.value = format.rounder}.bits));
}

static single load(far_type type, const uint8_t *array, size_t index)
{
    single x;
    uint16_t narrow = 0;
    if (type == FAR_F32) {
        memcpy(&x, array + index * sizeof x, sizeof x);
        return x;
    }
    if (far_type_is_fp8(type))
        return from_fp8(type, array[index]);
    memcpy(&narrow, array + index * sizeof narrow, sizeof narrow);
    return type == FAR_F16 ? from_f16(narrow) : (single){.bits = (uint32_t)narrow << 16};
}

static void store(far_type type, uint8_t *array, size_t index, single x)
{
    if (type == FAR_F32) {
        memcpy(array + index * sizeof x, &x, sizeof x);
    } else if (far_type_is_fp8(type)) {
        array[index] = to_fp8(type, x);
    } else {
        const uint16_t narrow = type == FAR_F16 ? to_f16(x) : to_bf16(x);
        memcpy(array + index * sizeof narrow, &narrow, sizeof narrow);
    }
}

enum { STEP_BYTES = 2, HALF_BLOCK = FAR_QUANT_BLOCK / 2 };

static void dequantise_block(far_type to_type, uint8_t *to, far_type type, const uint8_t *block)
{
    const float step = load(FAR_F16, block, 0).value;
    const uint8_t *codes = block + STEP_BYTES;
    for (size_t i = 0; i < FAR_QUANT_BLOCK; i++) {
        const int steps = type == FAR_Q8_0 ? (int8_t)codes[i] : (codes[i % HALF_BLOCK] >> i / HALF_BLOCK * 4 & 15) - 8;
        store(to_type, to, i, (single){.value = step * (float)steps});
    }
}

static uint8_t code_of(far_type type, float steps)
{
    if (!isfinite(steps))
        return 0;
    return (uint8_t)(type == FAR_Q8_0 ? lroundf(steps) : far_min((int)(steps + 8.5F), 15));
}

/* Each operation rounds as ggml's does, so that the bytes are the same. */
static void quantise_block(far_type type, uint8_t *block, far_type from_type, const uint8_t *from)
{
    single x[FAR_QUANT_BLOCK], peak = load(from_type, from, 0);
    for (size_t i = 0; i < FAR_QUANT_BLOCK; i++) {
        x[i] = load(from_type, from, i);
        if ((x[i].bits & ~sign_bit) > (peak.bits & ~sign_bit))
            peak = x[i];
    }
    const float step = type == FAR_Q8_0 ? fabsf(peak.value) / 127 : peak.value / -8, inverse = step == 0 ? 0 : 1 / step;
    store(FAR_F16, block, 0, (single){.value = isnan(step) ? NAN : step});

    uint8_t *codes = block + STEP_BYTES;
    for (size_t i = 0; i < FAR_QUANT_BLOCK; i++) {
        const uint8_t code = code_of(type, x[i].value * inverse);
        if (type == FAR_Q8_0 || i < HALF_BLOCK)
            codes[i] = code;
        else
            codes[i - HALF_BLOCK] |= (uint8_t)(code << 4);
    }
}

static void convert_blocks(far_type to_type, uint8_t *to, far_type from_type, const uint8_t *from, size_t blocks)
{
    const size_t to_bytes = far_type_bytes(to_type, FAR_QUANT_BLOCK);
    const size_t from_bytes = far_type_bytes(from_type, FAR_QUANT_BLOCK);
    for (size_t n = 0; n < blocks; n++)
        if (far_is_blocked((int)to_type))
            quantise_block(to_type, to + n * to_bytes, from_type, from + n * from_bytes);
        else
            dequantise_block(to_type, to + n * to_bytes, from_type, from + n * from_bytes);
}

static bool float_converts_with(far_type type) { return far_type_is_float(type) || far_type_is_quantised(type); }

far_status far_convert(far_type to_type, void *to, far_type from_type, const void *from, size_t count)
{
    FAR_TRY(far_type_check("to_type", to_type));
    FAR_TRY(far_type_check("from_type", from_type));
    FAR_REQUIRE(to_type == from_type || (far_type_is_float(to_type) && float_converts_with(from_type)) ||
                    (far_type_is_float(from_type) && float_converts_with(to_type)),
                "type %s does not convert to %s; only float types convert, to each other and to and from the quantised "
                "types",
                far_type_name(from_type), far_type_name(to_type));
    const bool in_blocks = far_is_blocked((int)to_type) || far_is_blocked((int)from_type);
    FAR_REQUIRE(!in_blocks || count % FAR_QUANT_BLOCK == 0, "count is %zu; for blocks it must be a multiple of %d",
                count, FAR_QUANT_BLOCK);
    if (count == 0)
        return FAR_OK;
    FAR_REQUIRE(to && from, "%s is NULL", to ? "from" : "to");
    if (to_type == from_type)
        memcpy(to, from, far_type_bytes(to_type, (int64_t)count));
    else if (in_blocks)
        convert_blocks(to_type, to, from_type, from, count / FAR_QUANT_BLOCK);
    else
        for (size_t i = 0; i < count; i++)
            store(to_type, to, i, load(from_type, from, i));
    return FAR_OK;
}

#include "runtime/convert.h"

#include "runtime/error.h"

#include <string.h>

static const struct {
    const char *name;
    size_t size;
} types[] = {[FAR_NO_TYPE] = {"none", 0}, [FAR_F32] = {"f32", 4}, [FAR_F16] = {"f16", 2},
             [FAR_BF16] = {"bf16", 2},    [FAR_I32] = {"i32", 4}, [FAR_BOOL] = {"bool", 1}};

size_t far_type_size(far_type type) { return (unsigned)type <= FAR_BOOL ? types[type].size : 0; }
const char *far_type_name(far_type type) { return types[far_type_size(type) ? type : FAR_NO_TYPE].name; }

bool far_type_is_float(far_type type) { return type == FAR_F32 || type == FAR_F16 || type == FAR_BF16; }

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

static single load(far_type type, const char *array, size_t index)
{
    single x;
    uint16_t narrow = 0;
    if (type == FAR_F32) {
        memcpy(&x, array + index * sizeof x, sizeof x);
        return x;
    }
    memcpy(&narrow, array + index * sizeof narrow, sizeof narrow);
    return type == FAR_F16 ? from_f16(narrow) : (single){.bits = (uint32_t)narrow << 16};
}

static void store(far_type type, char *array, size_t index, single x)
{
    if (type == FAR_F32) {
        memcpy(array + index * sizeof x, &x, sizeof x);
        return;
    }
    const uint16_t narrow = type == FAR_F16 ? to_f16(x) : to_bf16(x);
    memcpy(array + index * sizeof narrow, &narrow, sizeof narrow);
}

far_status far_convert(far_type to_type, void *to, far_type from_type, const void *from, size_t count)
{
    FAR_REQUIRE(far_type_size(to_type), "to_type is %d; it must be a far_type", (int)to_type);
    FAR_REQUIRE(far_type_size(from_type), "from_type is %d; it must be a far_type", (int)from_type);
    FAR_REQUIRE(to_type == from_type || (far_type_is_float(to_type) && far_type_is_float(from_type)),
                "type %s does not convert to %s; only float types convert", far_type_name(from_type),
                far_type_name(to_type));
    if (count == 0)
        return FAR_OK;
    FAR_REQUIRE(to && from, "%s is NULL", to ? "from" : "to");
    if (to_type == from_type)
        memcpy(to, from, count * far_type_size(to_type));
    else
        for (size_t i = 0; i < count; i++)
            store(to_type, to, i, load(from_type, from, i));
    return FAR_OK;
}

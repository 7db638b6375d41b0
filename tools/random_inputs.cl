/* Random values from a counter, so that gigabytes of input take no host time and no transfer. Each work-item writes 16
 * elements. */

/* An invertible mix in which each input bit reaches every output bit (the finaliser of MurmurHash3). */
uint8 scramble(uint8 x)
{
    x = (x ^ x >> 16) * 0x85ebca6bu;
    x = (x ^ x >> 13) * 0xc2b2ae35u;
    return x ^ x >> 16;
}

/* Eight values in (0, 1] for this work-item. Each stream is a different sequence. */
float8 uniform_values(ulong item, uint stream)
{
    const uint8 lanes = (uint8)(0, 1, 2, 3, 4, 5, 6, 7) + 8 * stream;
    /* Lanes count down from the top, since a lane equal to its item would cancel it. */
    const uint8 bits = scramble(scramble((uint8)((uint)item)) ^ scramble(~lanes));
    return convert_float8((bits >> 8) + 1) * 0x1p-24f;
}

/* By the Box-Muller transform. */
float16 normal_values(ulong item, uint seed)
{
    const float8 radius = sqrt(-2 * log(uniform_values(item, 2 * seed)));
    const float8 angle = 2 * M_PI_F * uniform_values(item, 2 * seed + 1);
    return (float16)(radius * cos(angle), radius * sin(angle));
}

/* Writes those of eight elements that lie below `count`. TYPE_F32 and TYPE_F16 are values of `type`. */
void store_values(global uchar *tensor, ulong count, uint type, ulong first, float8 vector)
{
    float values[8];
    vstore8(vector, 0, values);
    for (ulong i = first; i < min(first + 8, count); i++) {
        const float value = values[i - first];
        if (type == TYPE_F32)
            ((global float *)tensor)[i] = value;
        else if (type == TYPE_F16)
            vstore_half(value, i, (global half *)tensor);
        else
            ((global ushort *)tensor)[i] = (ushort)((as_uint(value) + 0x8000) >> 16);
    }
}

kernel void fill_normal(global uchar *tensor, ulong count, uint type, uint seed, float spread)
{
    const ulong item = get_global_id(0);
    const float16 values = spread * normal_values(item, seed);
    store_values(tensor, count, type, 16 * item, values.lo);
    store_values(tensor, count, type, 16 * item + 8, values.hi);
}

/* The last query lines up with the last key. */
kernel void fill_causal_bias(global uchar *tensor, ulong count, uint type, uint unused_seed, ulong keys)
{
    const ulong item = get_global_id(0), queries = count / keys;
    for (ulong at = 16 * item; at < min(16 * item + 16, count); at++)
        store_values(tensor, at + 1, type, at, at % keys + queries <= at / keys + keys ? 0.0f : -INFINITY);
}

/* A work-item rotates eight pairs of elements, half a row apart. Angles are fractions of a turn in units of 2^-64, so
 * whole turns overflow and drop out exactly; in f32 they would err by 0.04 rad at a million tokens. */
kernel void fill_structured(global uchar *tensor, ulong count, uint type, uint seed, uint mean_seed,
                            uint heads_per_mean, long first_position, uint tokens, uint dim, ulong first_element,
                            ulong head_stride, global const ulong *turns_per_token)
{
    const ulong item = get_global_id(0), items_per_row = dim / 16;
    const ulong row = item / items_per_row, part = item % items_per_row;
    if (row * dim >= count)
        return;
    const ulong kv_head = row / tokens / heads_per_mean, position = first_position + row % tokens;
    const float16 x = normal_values(kv_head * items_per_row + part, mean_seed) + 0.5f * normal_values(item, seed);

    const ulong8 turns = position * vload8(part, turns_per_token);
    const float8 angle = convert_float8(convert_uint8(turns >> 40)) * (2 * M_PI_F * 0x1p-24f);
    const float8 cosine = cos(angle), sine = sin(angle);
    const ulong start = first_element + row / tokens * head_stride + row % tokens * dim, end = start + dim;
    store_values(tensor, end, type, start + 8 * part, x.lo * cosine - x.hi * sine);
    store_values(tensor, end, type, start + 8 * part + dim / 2, x.hi * cosine + x.lo * sine);
}

/* Unit normal values from a counter, so that gigabytes of input take no host time and no transfer. */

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

/* Each work-item writes 16 elements, by the Box-Muller transform. TYPE_F32 and TYPE_F16 are values of `type`. */
kernel void fill_normal(global uchar *tensor, ulong count, uint type, uint seed)
{
    const ulong item = get_global_id(0);
    const float8 radius = sqrt(-2 * log(uniform_values(item, 2 * seed)));
    const float8 angle = 2 * M_PI_F * uniform_values(item, 2 * seed + 1);
    float values[16];
    vstore16((float16)(radius * cos(angle), radius * sin(angle)), 0, values);

    for (ulong i = 16 * item; i < min(16 * item + 16, count); i++) {
        const float value = values[i % 16];
        if (type == TYPE_F32)
            ((global float *)tensor)[i] = value;
        else if (type == TYPE_F16)
            vstore_half(value, i, (global half *)tensor);
        else
            ((global ushort *)tensor)[i] = (ushort)((as_uint(value) + 0x8000) >> 16);
    }
}

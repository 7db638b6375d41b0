/* Number formats, in chunks of as many floats as the path finds natural. */

/* An OpenCL type or built-in at the width of a chunk: WIDE(float) is float4 where CHUNK is 4. */
#define WIDE(name) JOIN(name, CHUNK)
typedef WIDE(float) chunk;
typedef WIDE(ushort) narrow_chunk;
typedef WIDE(uchar) byte_chunk;
typedef WIDE(uint) chunk_bits; /* the elements as they are stored, whatever their size */

INLINE bool is_fp8(int type) { return type == FAR_E4M3 || type == FAR_E5M2; }

/* One instruction each way, where PoCL's built-ins take up to eight. */
#if CHUNK == 16 && defined(__AVX512F__) && HAS_BUILTIN(__builtin_ia32_vcvtph2ps512_mask) && \
    HAS_BUILTIN(__builtin_ia32_vcvtps2ph512_mask)
enum { ALL_LANES = 0xffff, TO_NEAREST_EVEN = 0, CURRENT_ROUNDING = 4 };

INLINE chunk widen_f16(narrow_chunk bits)
{
    return __builtin_ia32_vcvtph2ps512_mask(as_short16(bits), (chunk)0.0f, ALL_LANES, CURRENT_ROUNDING);
}

INLINE narrow_chunk narrow_f16(chunk x)
{
    return as_ushort16(__builtin_ia32_vcvtps2ph512_mask(x, TO_NEAREST_EVEN, (short16)0, ALL_LANES));
}
#else
INLINE chunk widen_f16(narrow_chunk bits) { return WIDE(vload_half)(0, (const half *)&bits); }

INLINE narrow_chunk narrow_f16(chunk x)
{
    narrow_chunk bits;
    JOIN(WIDE(vstore_half), _rte)(x, 0, (half *)&bits);
    return bits;
}
#endif

/* e5m2 is a half's upper byte. An e4m3 fits into a half too, with an exponent that is 8 too low, and only its NaN
 * carries into the bit that this leaves free. Neither is scaled here. */
INLINE chunk widen_fp8(byte_chunk bytes, int type)
{
    const narrow_chunk signed_bytes = WIDE(as_ushort)(WIDE(convert_short)(WIDE(as_char)(bytes)));
    const narrow_chunk moved = signed_bytes << 7 & (ushort)0xbf80;
    const chunk x = widen_f16(type == FAR_E5M2 ? signed_bytes << 8 : moved | ((moved + (ushort)0x80) & (ushort)0x4000));
    return type == FAR_E5M2 ? x : x * 0x1p8f;
}

/* For all types but those in blocks. */
INLINE chunk widen(chunk_bits bits, int type)
{
    if (is_fp8(type))
        return widen_fp8(WIDE(convert_uchar)(bits), type);
    if (type == FAR_F16)
        return widen_f16(WIDE(convert_ushort)(bits));
    return WIDE(as_float)(type == FAR_BF16 ? bits << 16 : bits);
}

#ifndef PATH_NARROWS
INLINE narrow_chunk narrow(chunk x, int type)
{
    if (type == FAR_F16)
        return narrow_f16(x);
    const WIDE(uint) bits = WIDE(as_uint)(x), nearest_even = bits + 0x7fffu + (bits >> 16 & 1u);
    return WIDE(convert_ushort)((x == x ? nearest_even : bits | 0x400000u) >> 16);
}
#endif

INLINE chunk_bits float_bits(chunk x, int type)
{
    return type == FAR_F32 ? WIDE(as_uint)(x) : WIDE(convert_uint)(narrow(x, type));
}

/* A block is an f16 step and then codes: in q8_0 signed bytes, and in q4_0 nibbles that stand for 8 less. Its first
 * half has the low nibbles. */
#define STEP_BYTES 2
#define HALF_BLOCK (FAR_QUANT_BLOCK / 2)

/* Where the byte with a column's code lies in its block. */
INLINE int code_offset(int type, uint column)
{
    return STEP_BYTES + (type == FAR_Q8_0 ? column % FAR_QUANT_BLOCK : column % HALF_BLOCK);
}

INLINE chunk dequantise(ushort step, byte_chunk codes, int type, uint column)
{
    const WIDE(int) bytes = WIDE(convert_int)(WIDE(as_char)(codes));
    const int shift = column % FAR_QUANT_BLOCK / HALF_BLOCK * 4;
    return WIDE(convert_float)(type == FAR_Q8_0 ? bytes : (bytes >> shift & 15) - 8) * widen_f16((narrow_chunk)step);
}

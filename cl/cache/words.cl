/* Moving a chunk of elements or of codes as they are stored. A GPU takes 8 at a time, for accesses of 16 bytes in f16.
 * NVIDIA's compiler has no vectors of 8 small elements and would split them, so they go as words. */

#if CHUNK == 8
INLINE bool is_in_words(const tensor *t, int column)
{
    return (t->format.layout == FAR_ALIGNED || t->format.layout == FAR_PIECES) && is_one_access(t, column);
}

INLINE uint8 split_pairs(uint4 pairs, int bits) { return (uint8)(pairs & ((1u << bits) - 1), pairs >> bits).s04152637; }
INLINE uint4 join_pairs(uint8 x, int bits) { return (x.even & ((1u << bits) - 1)) | x.odd << bits; }

INLINE uint8 load_elements(const tensor *t, global const uchar *row, int column, int size)
{
    global const uchar *at = row + byte_offset(t, column * size);
    if (!is_in_words(t, column))
        return load_bits(t, row, column, size);
    if (size == 4)
        return (uint8)(*(global const uint4 *)at, *(global const uint4 *)(at + byte_offset(t, FAR_PIECE_BYTES)));
    if (size == 2)
        return split_pairs(*(global const uint4 *)at, 16);
    return split_pairs(split_pairs((*(global const uint2 *)at).xyxy, 16).lo, 8);
}

INLINE void store_elements(const tensor *t, global uchar *row, int column, int size, uint8 x)
{
    global uchar *at = row + byte_offset(t, column * size);
    if (!is_in_words(t, column)) {
        store_bits(t, row, column, size, x);
    } else if (size == 4) {
        *(global uint4 *)at = x.lo;
        *(global uint4 *)(at + byte_offset(t, FAR_PIECE_BYTES)) = x.hi;
    } else if (size == 2) {
        *(global uint4 *)at = join_pairs(x, 16);
    } else {
        const uint4 pairs = join_pairs(x, 8);
        *(global uint2 *)at = join_pairs((uint8)(pairs, pairs), 16).lo;
    }
}

INLINE uint8 fetch_codes(global const uchar *at)
{
    return split_pairs(convert_uint4(vload4(0, (global const ushort *)at)), 8);
}

INLINE void stage_codes(local uchar *at, uint8 codes)
{
    vstore4(convert_ushort4(join_pairs(codes, 8)), 0, (local ushort *)at);
}
#else
#define load_elements load_bits
#define store_elements store_bits
INLINE chunk_bits fetch_codes(global const uchar *at) { return WIDE(convert_uint)(load_codes(at)); }
INLINE void stage_codes(local uchar *at, chunk_bits codes) { WIDE(vstore)(WIDE(convert_uchar)(codes), 0, at); }
#endif

/* From quantised bytes in local memory to f16, two elements an instruction. A thread takes a run of a row. */

/* A byte under the high byte of 1024 makes the f16 1024 + byte. The rest are pairs of f16. */
enum {
    HIGH_BYTES_OF_1024 = 0x64646464,
    ONE = 0x3c003c00,
    SIXTEENTH = 0x2c002c00,
};
#define MINUS_72 0xd480d480u
#define MINUS_1032 0xe408e408u
#define MINUS_1152 0xe480e480u

/* Two blocks, as one would not end on a word. */
INLINE int run_columns(int type) { return far_is_blocked(type) ? 2 * FAR_QUANT_BLOCK : 16; }

/* 1024 + each of bytes 2 n and 2 n + 1. */
INLINE uint biased_pair(const uint *words, int n)
{
    return pick_bytes(words[n / 2], HIGH_BYTES_OF_1024, n % 2 ? 0x4342 : 0x4140);
}

/* The block starts at byte 2 `first` of `words`. */
INLINE void expand_block(uint pairs[FAR_QUANT_BLOCK / 2], const uint *words, int first, int type)
{
    const uint step = pick_bytes(words[first / 2], 0, first % 2 ? 0x3232 : 0x1010);
    FOR_UNROLLED (i, FAR_QUANT_BLOCK / 2) {
        const int n = first + 1 + (type == FAR_Q8_0 ? i : i % 8);
        const uint unsigned_bytes = words[n / 2] ^ 0x80808080u;
        const uint whole = type == FAR_Q8_0 ? pair_fma(biased_pair(&unsigned_bytes, n % 2), ONE, MINUS_1152)
                           : i < 8          ? pair_fma(biased_pair(words, n) & 0xff0fff0fu, ONE, MINUS_1032)
                                            : pair_fma(biased_pair(words, n) & 0xfff0fff0u, SIXTEENTH, MINUS_72);
        pairs[i] = pair_product(whole, step);
    }
}

INLINE uint expand_fp8(uint word, int n, int type)
{
    if (type == FAR_E5M2) /* the high byte of an f16 */
        return pick_bytes(word, 0, n ? 0x3424 : 0x1404);
    uint pair = 0;
#if SM >= 89
    __asm__("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((ushort)(word >> 16 * n)));
#endif
    return pair;
}

INLINE void store_pairs(local uint4 *to, const uint *pairs, int count)
{
    FOR_UNROLLED (i, count / 4)
        to[i] = (uint4)(pairs[4 * i], pairs[4 * i + 1], pairs[4 * i + 2], pairs[4 * i + 3]);
}

INLINE void expand_run(local uint4 *to, local const uint *from, int type)
{
    uint pairs[FAR_QUANT_BLOCK / 2];
    if (far_is_blocked(type)) {
        const int halves = far_row_bytes(type, FAR_QUANT_BLOCK) / 2; /* of a block, and so the words of two */
        uint words[17];
        FOR_UNROLLED (i, halves)
            words[i] = from[i];
        FOR_UNROLLED (block, 2) {
            expand_block(pairs, words, block * halves, type);
            store_pairs(to + block * FAR_QUANT_BLOCK / 8, pairs, FAR_QUANT_BLOCK / 2);
        }
    } else {
        const uint4 bytes = *(local const uint4 *)from;
        const uint words[4] = {bytes.x, bytes.y, bytes.z, bytes.w};
        FOR_UNROLLED (i, 8)
            pairs[i] = expand_fp8(words[i / 2], i % 2, type);
        store_pairs(to, pairs, 8);
    }
}

/* The mma path's local memory, and where the bytes of K and V lie in it. The host works out the pitches, in bytes: see
 * src/engine/path_mma.c. That of a stage is 0 for rows that pass it by. */

#define K_STAGE_BYTES ROUND_UP(WARP_KEYS *K_STAGE_PITCH, FAR_LINE_BYTES)
#define STAGE_BYTES (K_STAGE_BYTES + ROUND_UP(WARP_KEYS * V_STAGE_PITCH, FAR_LINE_BYTES))

typedef struct __attribute__((aligned(FAR_LINE_BYTES))) {
    uchar bytes[STAGES * STAGE_BYTES + WARP_KEYS * SPARE_PITCH];
} team_memory;

/* Eight floats of padding spread a warp's rows over the banks. */
typedef struct __attribute__((aligned(16))) {
    float o[BLOCK_ROWS][DEEP * WARP_COLUMNS + 8];
    float m[BLOCK_ROWS], l[BLOCK_ROWS];
} team_result;

typedef struct group_memory {
    union {
        team_memory teams[ACROSS];
#if FOR_STEPS
        team_result results[ACROSS];
#endif
    } of;
#if DEEP > 1
    float4 partial_scores[THREADS / 32][OWN_KEYS / 2][32];
#endif
#if SUMS_DIAGONALS
    weights_row weights[BLOCK_ROWS];
#endif
    int is_last_part;
} group_memory;

/* A team's rows of K or V, in one of three forms that spread them over the banks.
 *
 *     Rows of whole lines have their 16-byte pieces reordered. Padding would make each copy straddle two lines, which
 *     more than doubles the requests to the L2 cache.
 *     Other rows are padded.
 *     vLLM's lie sixteen keys at a time, as in a page of that size. */
typedef struct {
    local uchar *bytes;
    int pitch;
    int as_page;
} area;

/* But for vLLM's V. */
INLINE uint offset_in(area a, uint row, uint byte)
{
    if (a.as_page)
        return row / 16 * 16 * a.pitch + (byte / FAR_PIECE_BYTES * 16 + row % 16) * FAR_PIECE_BYTES;
    return row * a.pitch + (a.pitch % FAR_LINE_BYTES ? byte : byte ^ row % 8 * FAR_PIECE_BYTES);
}

/* There a piece has eight keys of one column. */
INLINE uint octet_offset(area a, uint octet, uint column)
{
    return octet / 2 * 16 * a.pitch + (2 * column + (octet ^ column / 4) % 2) * FAR_PIECE_BYTES;
}

/* Of the byte that is a constant multiple of eight rows, and of some power of two of bytes, further on. Unless warps
 * divide the columns, `byte` is below that power, and one register then serves all those addresses. */
INLINE uint address_in(area a, uint row, uint byte, int rows, int bytes)
{
    const int in_line = bytes % FAR_LINE_BYTES, beyond = rows * a.pitch + bytes - in_line;
    if (a.as_page)
        return local_address(a.bytes) + offset_in(a, row, byte) + offset_in(a, rows, bytes);
    if (DEEP > 1 || a.pitch % FAR_LINE_BYTES)
        return local_address(a.bytes) + offset_in(a, row, byte + in_line) + beyond;
    return ((local_address(a.bytes) + offset_in(a, row, byte)) ^ in_line) + beyond;
}

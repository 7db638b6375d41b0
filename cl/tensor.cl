/* Reading and writing the rows of a tensor, a chunk at a time. A `column` is a multiple of CHUNK. Columns past the
 * row's width read as zero, and are not written. */

typedef struct {
    global uchar *base;
    long batch_stride, head_stride, token_stride, dim_stride;
    far_format format;
} tensor;

INLINE tensor tensor_of(global uchar *buffer, far_view view)
{
    return (tensor){buffer + view.offset, view.batch_stride, view.head_stride,
                    view.token_stride,    view.dim_stride,   view.format};
}

INLINE bool is_present(const tensor *t) { return t->format.type != 0; }

INLINE global uchar *row_at(const tensor *t, int batch, int head, int token)
{
    return t->base + batch * t->batch_stride + head * t->head_stride + token * t->token_stride;
}

/* For tensors of one f32 a row. */
INLINE global float *scalar_at(const tensor *t, int batch, int head, int token)
{
    return (global float *)row_at(t, batch, head, token);
}

/* Compilers split vloadn and vstoren into scalar accesses, so aligned rows go through vector pointers. A CPU's vector
 * accesses need no alignment, and its compiler can be told so. */
#if defined(__x86_64__) || defined(__aarch64__)
#define TAKES_ANY_ADDRESS true
#define IN_MEMORY __attribute__((aligned(1)))
#else
#define TAKES_ANY_ADDRESS false
#define IN_MEMORY
#endif

typedef chunk_bits IN_MEMORY stored_words;
typedef narrow_chunk IN_MEMORY stored_halves;
typedef byte_chunk IN_MEMORY stored_bytes;

INLINE bool is_vector_aligned(const tensor *t)
{
    return CHUNK <= 4 && (t->format.layout >= FAR_QUADS || t->format.layout == FAR_PIECES);
}

INLINE bool spans_pieces(const tensor *t, int size)
{
    return CHUNK > 4 && t->format.layout == FAR_PIECES && CHUNK * size > FAR_PIECE_BYTES;
}

INLINE bool is_one_access(const tensor *t, int column)
{
    return t->format.layout != FAR_STRIDED && (t->format.width % CHUNK == 0 || column + CHUNK <= t->format.width);
}

/* Of a row's byte, unless the layout is FAR_STRIDED. */
INLINE long byte_offset(const tensor *t, uint byte)
{
    return t->format.layout == FAR_PIECES ? byte / FAR_PIECE_BYTES * t->dim_stride + byte % FAR_PIECE_BYTES : byte;
}

typedef union {
    uint4 pieces[CHUNK / 4];
    chunk_bits wide;
    narrow_chunk slim;
} chunk_pieces;

#define FOR_PIECES(i, t, column, size) \
    FOR_UNROLLED (i, CHUNK / 4) \
        if (i * FAR_PIECE_BYTES < CHUNK * (size) && \
            ((t)->format.width % CHUNK == 0 || (column) + i * FAR_PIECE_BYTES / (size) < (t)->format.width))

/* `size` is the bytes of an element. */
INLINE chunk_bits load_bits(const tensor *t, global const uchar *row, int column, int size)
{
    global const uchar *at = row + byte_offset(t, column * size);
    if (spans_pieces(t, size)) {
        chunk_pieces all = {0};
        FOR_PIECES (i, t, column, size)
            all.pieces[i] = *(global const uint4 *)(at + i * t->dim_stride);
        return size == 4 ? all.wide : WIDE(convert_uint)(all.slim);
    }
    if (is_one_access(t, column)) {
        const bool aligned = TAKES_ANY_ADDRESS || is_vector_aligned(t);
        if (size == 4)
            return aligned ? *(global const stored_words *)at : WIDE(vload)(0, (global const uint *)at);
        if (size == 2)
            return WIDE(convert_uint)(aligned ? *(global const stored_halves *)at
                                              : WIDE(vload)(0, (global const ushort *)at));
        return WIDE(convert_uint)(aligned ? *(global const stored_bytes *)at : WIDE(vload)(0, at));
    }

    uint bits[CHUNK] = {0};
    FOR_UNROLLED (i, CHUNK) {
        global const uchar *element = row + (column + i) * t->dim_stride;
        if (column + i < t->format.width)
            bits[i] = size == 4   ? *(global const uint *)element
                      : size == 2 ? *(global const ushort *)element
                                  : *element;
    }
    return WIDE(vload)(0, bits);
}

INLINE void store_bits(const tensor *t, global uchar *row, int column, int size, chunk_bits x)
{
    global uchar *at = row + byte_offset(t, column * size);
    if (spans_pieces(t, size)) {
        chunk_pieces all = {.wide = x};
        if (size == 2)
            all.slim = WIDE(convert_ushort)(x);
        FOR_PIECES (i, t, column, size)
            *(global uint4 *)(at + i * t->dim_stride) = all.pieces[i];
    } else if (is_one_access(t, column) && (TAKES_ANY_ADDRESS || is_vector_aligned(t))) {
        if (size == 4)
            *(global stored_words *)at = x;
        else if (size == 2)
            *(global stored_halves *)at = WIDE(convert_ushort)(x);
        else
            *(global stored_bytes *)at = WIDE(convert_uchar)(x);
    } else if (is_one_access(t, column)) {
        if (size == 4)
            WIDE(vstore)(x, 0, (global uint *)at);
        else if (size == 2)
            WIDE(vstore)(WIDE(convert_ushort)(x), 0, (global ushort *)at);
        else
            WIDE(vstore)(WIDE(convert_uchar)(x), 0, at);
    } else {
        uint bits[CHUNK];
        WIDE(vstore)(x, 0, bits);
        FOR_UNROLLED (i, CHUNK) {
            global uchar *element = row + (column + i) * t->dim_stride;
            const bool inside = column + i < t->format.width;
            if (inside && size == 4)
                *(global uint *)element = bits[i];
            else if (inside && size == 2)
                *(global ushort *)element = bits[i];
            else if (inside)
                *element = bits[i];
        }
    }
}

/* Where the block with a column lies in its row. */
INLINE int block_offset(int type, uint column)
{
    return column / FAR_QUANT_BLOCK * far_row_bytes(type, FAR_QUANT_BLOCK);
}

/* Blocks are aligned to two bytes, which a GPU must be told. */
INLINE byte_chunk load_codes(global const uchar *at)
{
#if CHUNK == 4
    return as_uchar4(vload2(0, (global const ushort *)at));
#else
    return WIDE(vload)(0, at);
#endif
}

/* For a column below the width. */
INLINE chunk load_real_chunk(const tensor *t, global const uchar *row, int column)
{
    const int type = t->format.type;
    if (!far_is_blocked(type))
        return widen(load_bits(t, row, column, far_row_bytes(type, 1)), type);
    global const uchar *block = row + block_offset(type, column);
    return dequantise(*(global const ushort *)block, load_codes(block + code_offset(type, column)), type, column);
}

INLINE chunk load_chunk(const tensor *t, global const uchar *row, int column)
{
    return column < t->format.width ? load_real_chunk(t, row, column) : 0.0f;
}

/* For float types. The others are written by cl/cache/write.cl. */
INLINE void store_chunk(const tensor *t, global uchar *row, int column, chunk x)
{
    const int type = t->format.type;
    if (column < t->format.width)
        store_bits(t, row, column, type == FAR_F32 ? 4 : 2, float_bits(x, type));
}

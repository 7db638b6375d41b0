/* Reading and writing the rows of a tensor, in chunks of as many floats as the path finds natural. */

/* An OpenCL type or built-in at the width of a chunk: WIDE(float) is float4 where CHUNK is 4. */
#define WIDE(name) JOIN(name, CHUNK)
typedef WIDE(float) chunk;
typedef WIDE(ushort) narrow_chunk;

typedef struct {
    global uchar *base;
    long batch_stride, head_stride, token_stride, dim_stride;
    far_format format;
    int group;
} tensor;

INLINE tensor tensor_of(global uchar *buffer, far_view view)
{
    return (tensor){buffer + view.offset, view.batch_stride, view.head_stride, view.token_stride,
                    view.dim_stride,      view.format,       view.group};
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

#ifndef PATH_WIDENS_F16
INLINE chunk widen_f16(narrow_chunk bits) { return WIDE(vload_half)(0, (const half *)&bits); }
#endif

INLINE chunk widen(narrow_chunk bits, int type)
{
    if (type == FAR_F16)
        return widen_f16(bits);
    return WIDE(as_float)(WIDE(convert_uint)(bits) << 16);
}

#ifndef PATH_NARROWS
INLINE narrow_chunk narrow(chunk x, int type)
{
    if (type == FAR_F16) {
        narrow_chunk bits;
        JOIN(WIDE(vstore_half), _rte)(x, 0, (half *)&bits);
        return bits;
    }
    const WIDE(uint) bits = WIDE(as_uint)(x), nearest_even = bits + 0x7fffu + (bits >> 16 & 1u);
    return WIDE(convert_ushort)((x == x ? nearest_even : bits | 0x400000u) >> 16);
}
#endif

INLINE bool is_one_access(const tensor *t, int column)
{
    return t->format.layout != FAR_STRIDED && (t->format.width % CHUNK == 0 || column + CHUNK <= t->format.width);
}

/* Compilers for GPUs split vloadn and vstoren into scalar accesses, so aligned rows go through vector pointers. */
INLINE bool is_vector_aligned(const tensor *t) { return CHUNK <= 4 && t->format.layout == FAR_ALIGNED; }

/* `column` is a multiple of CHUNK. Columns past the row's width read as zero. */
INLINE chunk load_chunk(const tensor *t, global const uchar *row, int column)
{
    const int type = t->format.type;
    if (column >= t->format.width)
        return 0.0f;
    if (is_one_access(t, column)) {
        global const float *wide = (global const float *)row + column;
        global const ushort *slim = (global const ushort *)row + column;
        if (type == FAR_F32)
            return is_vector_aligned(t) ? *(global const chunk *)wide : WIDE(vload)(0, wide);
        return widen(is_vector_aligned(t) ? *(global const narrow_chunk *)slim : WIDE(vload)(0, slim), type);
    }

    float wide[CHUNK] = {0};
    ushort slim[CHUNK] = {0};
    FOR_UNROLLED (i, CHUNK) {
        global const uchar *element = row + (column + i) * t->dim_stride;
        if (column + i < t->format.width && type == FAR_F32)
            wide[i] = *(global const float *)element;
        else if (column + i < t->format.width)
            slim[i] = *(global const ushort *)element;
    }
    return type == FAR_F32 ? WIDE(vload)(0, wide) : widen(WIDE(vload)(0, slim), type);
}

/* `column` is a multiple of CHUNK. Columns past the row's width are dropped. */
INLINE void store_chunk(const tensor *t, global uchar *row, int column, chunk x)
{
    const int type = t->format.type;
    if (column >= t->format.width)
        return;
    if (is_one_access(t, column)) {
        global float *wide = (global float *)row + column;
        global ushort *slim = (global ushort *)row + column;
        if (type == FAR_F32 && is_vector_aligned(t))
            *(global chunk *)wide = x;
        else if (type == FAR_F32)
            WIDE(vstore)(x, 0, wide);
        else if (is_vector_aligned(t))
            *(global narrow_chunk *)slim = narrow(x, type);
        else
            WIDE(vstore)(narrow(x, type), 0, slim);
        return;
    }

    float wide[CHUNK];
    ushort slim[CHUNK];
    WIDE(vstore)(x, 0, wide);
    WIDE(vstore)(narrow(x, type), 0, slim);
    FOR_UNROLLED (i, CHUNK) {
        global uchar *element = row + (column + i) * t->dim_stride;
        if (column + i < t->format.width && type == FAR_F32)
            *(global float *)element = wide[i];
        else if (column + i < t->format.width)
            *(global ushort *)element = slim[i];
    }
}

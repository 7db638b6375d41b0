/* Finding the rows of far_masks. */

INLINE global void *mask_row(const job *j, far_mask_rows rows, uint batch, uint head, uint row)
{
    const ulong units =
        rows.offset + (ulong)batch * rows.batch_stride + (ulong)head * rows.head_stride + (ulong)row * rows.row_stride;
    return j->plan + units * FAR_ARRAY_UNIT;
}

INLINE global far_masks *masks_of(const job *j) { return in_plan(j, j->scoring.masks); }

/* -inf, or a stand-in for it such as the lowest float, which overflows to it. */
INLINE bool is_hiding(float bias) { return bias * M_LOG2E_F == -INFINITY; }

/* An element of a tensor of floats, whatever its strides. */
INLINE float load_element(const tensor *t, global const uchar *row, int column)
{
    global const uchar *element = row + column * t->dim_stride;
    if (t->format.type == FAR_F32)
        return *(global const float *)element;
    return t->format.type == FAR_F16 ? vload_half(0, (global const half *)element)
                                     : as_float((uint) * (global const ushort *)element << 16);
}

/* Laying out arrays one after another in the scratch. */
#ifndef FAR_LAYOUT_H
#define FAR_LAYOUT_H

#include "engine/view.h"

/* Returns where the next `bytes` start, and adds them to `taken`. */
static inline int64_t far_take(int64_t *taken, int64_t bytes)
{
    const int64_t offset = *taken;
    *taken += far_round_up(bytes, 256);
    return offset;
}

static inline far_array far_take_array(int64_t *taken, int64_t rows, int64_t count, size_t size)
{
    const int64_t stride = far_divide_up(count * (int64_t)size, FAR_ARRAY_UNIT);
    return (far_array){(unsigned)(far_take(taken, rows * stride * FAR_ARRAY_UNIT) / FAR_ARRAY_UNIT), (unsigned)stride};
}

/* A tensor with the type and width of `like`. */
static inline far_view far_take_rows(int64_t *taken, far_format like, int64_t batches, int64_t heads, int64_t tokens)
{
    far_view view = far_aligned_view((far_type)like.type, like.width, heads, tokens);
    view.offset = far_take(taken, view.batch_stride * batches);
    return view;
}

#endif

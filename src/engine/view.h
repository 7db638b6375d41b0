/* Views of memory that the engine lays out itself. */
#ifndef FAR_VIEW_H
#define FAR_VIEW_H

#include "engine/engine.h"
#include "runtime/numbers.h"

#include <farattn/tensor.h>

/* A packed [batches, heads, tokens, width] array at byte 0. */
static inline far_view far_packed_view(far_format format, int64_t heads, int64_t tokens)
{
    const int64_t element = (int64_t)far_type_size((far_type)format.type), row = format.width * element;
    return (far_view){.batch_stride = heads * tokens * row,
                      .head_stride = tokens * row,
                      .token_stride = row,
                      .dim_stride = element,
                      .format = format};
}

/* Likewise, with each row padded to 16 bytes. */
static inline far_view far_aligned_view(far_type type, int width, int64_t heads, int64_t tokens)
{
    const int padded = (int)far_round_up(width, 16 / (int64_t)far_type_size(type));
    far_view view = far_packed_view((far_format){(short)type, FAR_ALIGNED, padded}, heads, tokens);
    view.format.width = width;
    return view;
}

/* offset - distance, which is j - i at that distance. It stops far beyond any length, where all mean the same. */
static inline int64_t far_diagonal(int64_t offset, int64_t distance)
{
    int64_t difference = 0;
    if (__builtin_sub_overflow(offset, distance, &difference))
        difference = distance > 0 ? INT64_MIN : INT64_MAX;
    return far_clamp(difference, INT64_MIN / 2, INT64_MAX / 2);
}

static inline void far_task_bind(far_task *task, int slot, cl_mem buffer, far_view view)
{
    task->buffers[slot] = buffer;
    task->params.views[slot] = view;
}

static inline void far_task_unbind(far_task *task, int slot) { far_task_bind(task, slot, NULL, (far_view){0}); }

#endif

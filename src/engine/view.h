/* Views of memory that the engine lays out itself. */
#ifndef FAR_VIEW_H
#define FAR_VIEW_H

#include "engine/engine.h"

#include <farattn/tensor.h>

/* A packed [batches, heads, tokens, width] array at byte 0. */
static inline far_view far_packed_view(far_format format, int64_t heads, int64_t tokens)
{
    const int64_t element = (int64_t)far_type_size((far_type)format.type), row = format.width * element;
    return (far_view){.batch_stride = heads * tokens * row,
                      .head_stride = tokens * row,
                      .token_stride = row,
                      .dim_stride = element,
                      .format = format,
                      .group = 1};
}

static inline void far_task_bind(far_task *task, int slot, cl_mem buffer, far_view view)
{
    task->buffers[slot] = buffer;
    task->params.views[slot] = view;
}

static inline void far_task_unbind(far_task *task, int slot)
{
    far_task_bind(task, slot, NULL, (far_view){.group = 1});
}

#endif

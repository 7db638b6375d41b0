#include "ops/operand.h"

#include <inttypes.h>

enum { ROW_ALIGNMENT = 16 };

const char *const far_axis_names[FAR_AXES] = {"batch", "heads", "tokens", "dim"};

bool far_tensor_fill_strides(far_tensor *tensor)
{
    for (int axis = 0; axis < FAR_AXES; axis++)
        if (tensor->strides[axis])
            return true;
    int64_t stride = 1;
    for (int axis = FAR_AXES - 1; axis >= 0; axis--) {
        tensor->strides[axis] = stride;
        if (__builtin_mul_overflow(stride, tensor->shape[axis], &stride))
            return false;
    }
    return true;
}

static uint64_t element_bytes(const far_operand *operand) { return far_type_size(operand->tensor.type); }

static uint64_t stride_bytes(const far_operand *operand, int axis)
{
    return (uint64_t)operand->tensor.strides[axis] * element_bytes(operand);
}

static far_status measure(far_operand *operand)
{
    far_tensor *tensor = &operand->tensor;
    const char *name = operand->name;
    FAR_REQUIRE(element_bytes(operand), "%s has type %d; it must be f32, f16, bf16, i32 or bool", name,
                (int)tensor->type);
    for (int axis = 0; axis < FAR_AXES; axis++) {
        FAR_REQUIRE(tensor->shape[axis] >= 0, "%s has a negative shape: %s is %" PRId64, name, far_axis_names[axis],
                    tensor->shape[axis]);
        FAR_REQUIRE(tensor->strides[axis] >= 0, "%s has a negative stride: that of %s is %" PRId64, name,
                    far_axis_names[axis], tensor->strides[axis]);
    }
    FAR_REQUIRE(tensor->offset % element_bytes(operand) == 0,
                "%s has offset %" PRIu64 ", which must be a multiple of its elements' %" PRIu64 " bytes", name,
                tensor->offset, element_bytes(operand));
    if (far_tensor_elements(tensor) == 0)
        return FAR_OK;

    bool overflow = !far_tensor_fill_strides(tensor);
    int64_t span = 1;
    for (int axis = 0; axis < FAR_AXES; axis++) {
        int64_t reach = 0;
        if (tensor->shape[axis] == 1)
            tensor->strides[axis] = 0;
        overflow |= __builtin_mul_overflow(tensor->shape[axis] - 1, tensor->strides[axis], &reach);
        overflow |= __builtin_add_overflow(span, reach, &span);
    }
    overflow |= __builtin_mul_overflow(span, element_bytes(operand), &operand->bytes);
    FAR_REQUIRE(!overflow, "%s reaches past any buffer: its shape and strides overflow 64 bits", name);
    return FAR_OK;
}

static far_status locate(const far_context *context, far_operand *operand)
{
    const far_tensor *tensor = &operand->tensor;
    const char *name = operand->name;
    FAR_REQUIRE(tensor->buffer, "%s has no buffer", name);

    cl_context owner = NULL;
    cl_mem_object_type kind = 0;
    cl_mem_flags flags = 0;
    cl_mem parent = NULL;
    size_t size = 0, origin = 0;
    void *host = NULL;
#define QUERY(what, value, type) clGetMemObjectInfo(tensor->buffer, what, sizeof(type), &(value), NULL)
    FAR_REQUIRE(
        !QUERY(CL_MEM_CONTEXT, owner, cl_context) && !QUERY(CL_MEM_TYPE, kind, cl_mem_object_type) &&
            !QUERY(CL_MEM_FLAGS, flags, cl_mem_flags) && !QUERY(CL_MEM_SIZE, size, size_t) &&
            !QUERY(CL_MEM_ASSOCIATED_MEMOBJECT, parent, cl_mem) && !(parent && QUERY(CL_MEM_OFFSET, origin, size_t)) &&
            !(flags & CL_MEM_USE_HOST_PTR && QUERY(CL_MEM_HOST_PTR, host, void *)) && kind == CL_MEM_OBJECT_BUFFER,
        "the buffer of %s is no OpenCL buffer", name);
    FAR_REQUIRE(owner == context->opencl, "the buffer of %s belongs to another OpenCL context", name);
    FAR_REQUIRE(tensor->offset <= size && operand->bytes <= size - tensor->offset,
                "%s reaches past its buffer: it spans %" PRIu64 " bytes from offset %" PRIu64
                ", and the buffer has %zu",
                name, operand->bytes, tensor->offset, size);
    FAR_REQUIRE(!(operand->access & FAR_WRITE && flags & CL_MEM_READ_ONLY),
                "%s is written, but its buffer is read-only", name);
    FAR_REQUIRE(!(operand->access & FAR_READ && flags & CL_MEM_WRITE_ONLY), "%s is read, but its buffer is write-only",
                name);

    operand->root = parent ? parent : tensor->buffer;
    operand->start = origin + tensor->offset;
    operand->aligned = ((uintptr_t)host + tensor->offset) % ROW_ALIGNMENT == 0;
    return FAR_OK;
}

/* Whether each axis steps over all that the axes of smaller stride cover. */
static bool has_distinct_elements(const far_tensor *tensor)
{
    for (int axis = 0; axis < FAR_AXES; axis++) {
        int64_t covered = 1;
        for (int other = 0; other < FAR_AXES; other++)
            if (other != axis && tensor->strides[other] <= tensor->strides[axis])
                covered += (tensor->shape[other] - 1) * tensor->strides[other];
        if (tensor->shape[axis] > 1 && tensor->strides[axis] < covered)
            return false;
    }
    return true;
}

far_status far_operand_check(const far_context *context, const char *name, const far_tensor *tensor, int access,
                             far_operand *operand)
{
    FAR_REQUIRE(tensor, "%s is NULL", name);
    *operand = (far_operand){.name = name, .access = access, .tensor = *tensor};
    FAR_TRY(measure(operand));
    if (operand->bytes == 0) {
        operand->tensor.buffer = NULL;
        return FAR_OK;
    }
    FAR_TRY(locate(context, operand));
    FAR_REQUIRE(!(access & (FAR_WRITE | FAR_HOST_WRITE)) || has_distinct_elements(&operand->tensor),
                "%s is written, but its strides make its elements overlap", name);
    return FAR_OK;
}

/* Seen modulo a period, an operand lies within this many bytes from its start. */
static uint64_t bytes_within(const far_operand *operand, uint64_t period)
{
    uint64_t bytes = element_bytes(operand);
    for (int axis = 0; axis < FAR_AXES; axis++)
        if (stride_bytes(operand, axis) % period)
            bytes += (uint64_t)(operand->tensor.shape[axis] - 1) * stride_bytes(operand, axis);
    return bytes;
}

/* Whether the two take turns in memory, as the parts of a packed row do, with a stride of `a` as their period. */
static bool interleave(const far_operand *a, const far_operand *b)
{
    for (int axis = 0; axis < FAR_AXES; axis++) {
        const uint64_t period = stride_bytes(a, axis);
        if (period == 0)
            continue;
        const uint64_t gap = (b->start % period + period - a->start % period) % period;
        if (bytes_within(a, period) <= gap && bytes_within(b, period) <= period - gap)
            return true;
    }
    return false;
}

far_status far_operands_apart(const far_operand *a, const far_operand *b)
{
    if (!((a->access | b->access) & FAR_WRITE) || !a->bytes || !b->bytes || a->root != b->root)
        return FAR_OK;
    const bool in_sequence = a->start + a->bytes <= b->start || b->start + b->bytes <= a->start;
    FAR_REQUIRE(in_sequence || interleave(a, b) || interleave(b, a),
                "%s overlaps %s; a tensor that is written must overlap no other", a->name, b->name);
    return FAR_OK;
}

far_view far_operand_view(const far_operand *operand, int64_t heads)
{
    const far_tensor *tensor = &operand->tensor;
    far_view view = {.offset = (int64_t)tensor->offset,
                     .batch_stride = (int64_t)stride_bytes(operand, FAR_BATCH),
                     .head_stride = (int64_t)stride_bytes(operand, FAR_HEADS),
                     .token_stride = (int64_t)stride_bytes(operand, FAR_TOKENS),
                     .dim_stride = (int64_t)stride_bytes(operand, FAR_DIM),
                     .format = {.type = (int)tensor->type, .width = (int)tensor->shape[FAR_DIM]},
                     .group = heads && tensor->shape[FAR_HEADS] ? (int)(heads / tensor->shape[FAR_HEADS]) : 1};
    if (tensor->strides[FAR_DIM] == 1 || tensor->shape[FAR_DIM] == 1) {
        /* A lone row is judged as its packed neighbours would be, so that a new length keeps the same kernel. */
        const int64_t token_stride =
            tensor->shape[FAR_TOKENS] > 1 ? view.token_stride : view.format.width * (int64_t)element_bytes(operand);
        const bool aligned = (view.batch_stride | view.head_stride | token_stride) % ROW_ALIGNMENT == 0;
        view.format.layout = aligned && operand->aligned ? FAR_ALIGNED : FAR_CONTIGUOUS;
    }
    return view;
}

#include "ops/operand.h"

#include "ops/band.h"
#include "runtime/convert.h"

#include <float.h>
#include <inttypes.h>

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

/* A unit is an element or, if the type has them, a block. */
static uint64_t unit_bytes(const far_operand *operand) { return far_type_bytes(operand->tensor.type, 1); }

static int64_t units_along(const far_tensor *tensor, int axis)
{
    return tensor->shape[axis] / (axis == FAR_DIM ? far_type_unit(tensor->type) : 1);
}

/* From one unit to the next. */
static uint64_t stride_bytes(const far_operand *operand, int axis)
{
    return far_type_bytes(operand->tensor.type, operand->tensor.strides[axis]);
}

/* It repeats after 8 blocks, which keeps any dim within an int. */
static int row_alignment(const far_tensor *tensor)
{
    return far_row_alignment((int)tensor->type, (int)(units_along(tensor, FAR_DIM) % 8) * FAR_QUANT_BLOCK);
}

far_status far_check_whole_blocks(const char *name, far_type type, int64_t dim)
{
    FAR_REQUIRE(dim % far_type_unit(type) == 0, "%s has dim %" PRId64 "; for %s it must be a multiple of %d", name, dim,
                far_type_name(type), FAR_QUANT_BLOCK);
    return FAR_OK;
}

static far_status check_block_strides(const char *name, const far_tensor *tensor)
{
    const char *type = far_type_name(tensor->type);
    FAR_REQUIRE(tensor->strides[FAR_DIM] == 1, "%s has stride %" PRId64 " along its dim; for %s it must be 1", name,
                tensor->strides[FAR_DIM], type);
    for (int axis = 0; axis < FAR_DIM; axis++)
        FAR_REQUIRE(tensor->strides[axis] % FAR_QUANT_BLOCK == 0,
                    "%s has stride %" PRId64 " along its %s; for %s it must be a multiple of %d", name,
                    tensor->strides[axis], far_axis_names[axis], type, FAR_QUANT_BLOCK);
    return FAR_OK;
}

static far_status measure(far_operand *operand)
{
    far_tensor *tensor = &operand->tensor;
    const char *name = operand->name;
    FAR_REQUIRE(unit_bytes(operand), "%s has type %d; it must be a far_type", name, (int)tensor->type);
    for (int axis = 0; axis < FAR_AXES; axis++) {
        FAR_REQUIRE(tensor->shape[axis] >= 0, "%s has a negative shape: %s is %" PRId64, name, far_axis_names[axis],
                    tensor->shape[axis]);
        FAR_REQUIRE(tensor->strides[axis] >= 0, "%s has a negative stride: that of %s is %" PRId64, name,
                    far_axis_names[axis], tensor->strides[axis]);
    }
    const bool blocked = far_is_blocked((int)tensor->type);
    const uint64_t alignment = blocked ? far_type_size(FAR_F16) : unit_bytes(operand);
    FAR_REQUIRE(tensor->offset % alignment == 0,
                "%s has offset %" PRIu64 ", which for %s must be a multiple of %" PRIu64 " bytes", name, tensor->offset,
                far_type_name(tensor->type), alignment);
    FAR_TRY(far_check_whole_blocks(name, tensor->type, tensor->shape[FAR_DIM]));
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
    operand->bytes = far_type_bytes(tensor->type, span);
    FAR_REQUIRE(!overflow && operand->bytes < SIZE_MAX,
                "%s reaches past any buffer: its shape and strides overflow 64 bits", name);
    return blocked ? check_block_strides(name, tensor) : FAR_OK;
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
    cl_int code = CL_SUCCESS;
#define ASKS(what, value, type) \
    ((code = clGetMemObjectInfo(tensor->buffer, what, sizeof(type), &(value), NULL)) == CL_SUCCESS)
    const bool is_known = ASKS(CL_MEM_CONTEXT, owner, cl_context) && ASKS(CL_MEM_TYPE, kind, cl_mem_object_type) &&
                          ASKS(CL_MEM_FLAGS, flags, cl_mem_flags) && ASKS(CL_MEM_SIZE, size, size_t) &&
                          ASKS(CL_MEM_ASSOCIATED_MEMOBJECT, parent, cl_mem) &&
                          (!parent || ASKS(CL_MEM_OFFSET, origin, size_t)) &&
                          (!(flags & CL_MEM_USE_HOST_PTR) || ASKS(CL_MEM_HOST_PTR, host, void *));
    FAR_TRY(far_shortage(code, "describe a buffer"));
    FAR_REQUIRE(is_known && kind == CL_MEM_OBJECT_BUFFER, "the buffer of %s is no OpenCL buffer", name);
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

    /* The device may read a host pointer's memory, or an aligned copy of it. */
    operand->misalignment = ((uintptr_t)host | tensor->offset) % FAR_PIECE_BYTES;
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
    *operand = (far_operand){name, access, 0, *tensor, NULL, 0, 0}; /* in full, which spares clearing it first */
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
    uint64_t bytes = unit_bytes(operand);
    for (int axis = 0; axis < FAR_AXES; axis++)
        if (stride_bytes(operand, axis) % period)
            bytes += (uint64_t)(units_along(&operand->tensor, axis) - 1) * stride_bytes(operand, axis);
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

static far_status check_apart(const far_operand *a, const far_operand *b)
{
    if (!((a->access | b->access) & FAR_WRITE) || !a->bytes || !b->bytes || a->root != b->root)
        return FAR_OK;
    const bool in_sequence = a->start + a->bytes <= b->start || b->start + b->bytes <= a->start;
    FAR_REQUIRE(in_sequence || interleave(a, b) || interleave(b, a),
                "%s overlaps %s; a tensor that is written must overlap no other", a->name, b->name);
    return FAR_OK;
}

far_status far_operand_apart_from(const far_operand *operand, const far_operand *first)
{
    for (const far_operand *earlier = first; earlier < operand; earlier++)
        FAR_TRY(check_apart(operand, earlier));
    return FAR_OK;
}

far_view far_operand_view(const far_operand *operand)
{
    const far_tensor *tensor = &operand->tensor;
    far_view view = {.offset = (int64_t)tensor->offset,
                     .batch_stride = (int64_t)stride_bytes(operand, FAR_BATCH),
                     .head_stride = (int64_t)stride_bytes(operand, FAR_HEADS),
                     .token_stride = (int64_t)stride_bytes(operand, FAR_TOKENS),
                     .dim_stride = (int64_t)stride_bytes(operand, FAR_DIM),
                     .format = {.type = (short)tensor->type, .width = (int)tensor->shape[FAR_DIM]}};
    if (tensor->strides[FAR_DIM] == 1 || tensor->shape[FAR_DIM] == 1) {
        /* A lone row is judged as its packed neighbours would be, so that a new length keeps the same kernel. */
        const int64_t token_stride = tensor->shape[FAR_TOKENS] > 1
                                         ? view.token_stride
                                         : (int64_t)far_type_bytes(tensor->type, view.format.width);
        const int64_t starts = operand->misalignment | view.batch_stride | view.head_stride | token_stride;
        const int64_t quad = 4 * (int64_t)far_type_size(tensor->type);
        const int unaligned = quad && starts % quad == 0 ? FAR_QUADS : FAR_CONTIGUOUS;
        view.format.layout = (short)(starts % row_alignment(tensor) == 0 ? FAR_ALIGNED : unaligned);
    }
    return view;
}

far_status far_vllm_view(const char *name, const far_tensor *pages, bool values, far_view *view)
{
    const int64_t size = (int64_t)far_type_size(pages->type), page_size = pages->shape[FAR_TOKENS];
    const int64_t dim = pages->shape[FAR_DIM];
    const bool empty = far_tensor_elements(pages) == 0;
    FAR_REQUIRE(size, "%s has type %s; vllm_layout takes no blocks", name, far_type_name(pages->type));
    FAR_REQUIRE(empty ||
                    ((dim == 1 || view->dim_stride == size) && (page_size == 1 || view->token_stride == dim * size)),
                "%s has strides %" PRId64 " and %" PRId64 " along its tokens and dim; for vllm_layout they must be a "
                "packed head's, %" PRId64 " and 1",
                name, pages->strides[FAR_TOKENS], pages->strides[FAR_DIM], dim);
    if (!values) {
        FAR_REQUIRE(dim * size % FAR_PIECE_BYTES == 0,
                    "%s has dim %" PRId64 "; for vllm_layout in %s it must be a multiple of %" PRId64, name, dim,
                    far_type_name(pages->type), FAR_PIECE_BYTES / size);
        FAR_REQUIRE(empty || view->format.layout == FAR_ALIGNED,
                    "%s has offset %" PRIu64 " and strides %" PRId64 " and %" PRId64 "; for vllm_layout each head of "
                    "each page must start on a 16-byte boundary",
                    name, pages->offset, pages->strides[FAR_BATCH], pages->strides[FAR_HEADS]);
    }
    if (page_size == 1) /* which leaves plain rows */
        return FAR_OK;
    view->format.layout = values ? FAR_STRIDED : FAR_PIECES;
    view->token_stride = values ? size : FAR_PIECE_BYTES;
    view->dim_stride = page_size * view->token_stride;
    return FAR_OK;
}

far_status far_fp8_scale(const char *name, far_optional_real option, far_type type, float *scale)
{
    *scale = 1;
    if (!FAR_IS_SET(option))
        return FAR_OK;
    FAR_REQUIRE(far_type_is_fp8(type), "%s is %g, but the type is %s; only e4m3 and e5m2 have a scale", name,
                option.value, far_type_name(type));
    FAR_REQUIRE(option.value >= FLT_MIN && option.value <= FLT_MAX, "%s is %g; it must be positive and finite in f32",
                name, option.value);
    *scale = (float)option.value;
    return FAR_OK;
}

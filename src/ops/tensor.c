/* Making, slicing and copying tensors. */
#include "ops/request.h"
#include "runtime/convert.h"

#include <inttypes.h>

int64_t far_tensor_elements(const far_tensor *tensor)
{
    int64_t count = 1;
    for (int axis = 0; axis < FAR_AXES; axis++)
        if (__builtin_mul_overflow(count, tensor->shape[axis], &count))
            count = INT64_MAX;
    return count;
}

far_tensor far_tensor_slice(far_tensor tensor, int axis, int64_t first, int64_t count)
{
    int64_t skipped = 0;
    if (axis < 0 || axis >= FAR_AXES || first < 0 || count < 0 || count > tensor.shape[axis] ||
        first > tensor.shape[axis] - count || !far_tensor_fill_strides(&tensor) ||
        __builtin_mul_overflow(first, tensor.strides[axis], &skipped) || skipped < 0 ||
        skipped % far_type_unit(tensor.type)) {
        tensor.shape[axis >= 0 && axis < FAR_AXES ? axis : FAR_BATCH] = -1;
        return tensor;
    }
    tensor.offset += far_type_bytes(tensor.type, skipped);
    tensor.shape[axis] = count;
    return tensor;
}

static far_status allocate(const far_context *context, far_type type, const int64_t shape[FAR_AXES], far_tensor *tensor)
{
    FAR_REQUIRE(context && shape && tensor, "%s is NULL", !context ? "context" : !shape ? "shape" : "tensor");
    FAR_TRY(far_type_check("type", type));
    far_tensor made = {.type = type};
    for (int axis = 0; axis < FAR_AXES; axis++) {
        FAR_REQUIRE(shape[axis] >= 0, "the shape is negative: %s is %" PRId64, far_axis_names[axis], shape[axis]);
        made.shape[axis] = shape[axis];
    }
    FAR_TRY(far_check_whole_blocks("the shape", type, shape[FAR_DIM]));
    const int64_t elements = far_tensor_elements(&made);
    const size_t bytes = far_type_bytes(type, elements);
    if (elements == INT64_MAX || bytes >= PTRDIFF_MAX)
        return FAR_FAIL(FAR_OUT_OF_MEMORY, "the tensor's size in bytes overflows the address space");
    if (bytes) {
        far_tensor_fill_strides(&made);
        FAR_TRY(far_buffer_create(context, "the tensor", bytes, NULL, &made.buffer));
    }
    *tensor = made;
    return FAR_OK;
}

far_status far_tensor_alloc(far_context *context, far_type type, const int64_t shape[FAR_AXES], far_tensor *tensor)
{
    return far_logged(context, allocate(context, type, shape, tensor));
}

void far_tensor_free(far_tensor *tensor)
{
    if (!tensor)
        return;
    if (tensor->buffer)
        clReleaseMemObject(tensor->buffer);
    *tensor = (far_tensor){0};
}

static far_status check_apart(const far_context *context, const far_named_tensor *tensors, size_t count)
{
    FAR_REQUIRE(context && (tensors || !count), "%s is NULL", context ? "tensors" : "context");
    FAR_REQUIRE(count <= FAR_MAX_NAMED_TENSORS, "count is %zu, and the limit is %d", count, FAR_MAX_NAMED_TENSORS);
    far_operand operands[FAR_MAX_NAMED_TENSORS], *next = operands;
    for (size_t i = 0; i < count; i++) {
        const far_named_tensor *named = &tensors[i];
        FAR_REQUIRE(named->name, "the name of tensors[%zu] is NULL", i);
        if (!far_tensor_is_given(named->tensor))
            continue;
        FAR_TRY(far_operand_check(context, named->name, named->tensor, named->is_written ? FAR_WRITE : 0, next));
        FAR_TRY(far_operand_apart_from(next++, operands));
    }
    return FAR_OK;
}

far_status far_tensors_apart(far_context *context, const far_named_tensor *tensors, size_t count)
{
    return far_logged(context, check_apart(context, tensors, count));
}

typedef struct {
    far_operand operand;
    far_type host_type;
    char *host;
    bool uploads;
} transfer;

static bool is_packed(const far_tensor *tensor)
{
    int64_t stride = 1;
    for (int axis = FAR_AXES - 1; axis >= 0; stride *= tensor->shape[axis--])
        if (tensor->shape[axis] > 1 && tensor->strides[axis] != stride)
            return false;
    return true;
}

/* Copies between the host's array and the tensor's mapped bytes, a row at a time where rows are contiguous. */
static void convert_mapped(const transfer *t, char *mapped)
{
    const far_tensor *tensor = &t->operand.tensor;
    const int64_t count = far_tensor_elements(tensor), run = tensor->strides[FAR_DIM] == 1 ? tensor->shape[FAR_DIM] : 1;
    for (int64_t index = 0; index < count; index += run) {
        int64_t at = 0;
        for (int64_t axis = FAR_AXES - 1, rest = index; axis >= 0; rest /= tensor->shape[axis--])
            at += rest % tensor->shape[axis] * tensor->strides[axis];
        char *device = mapped + far_type_bytes(tensor->type, at);
        char *host = t->host + far_type_bytes(t->host_type, index);
        if (t->uploads)
            far_convert(tensor->type, device, t->host_type, host, (size_t)run);
        else
            far_convert(t->host_type, host, tensor->type, device, (size_t)run);
    }
}

/* Even a blocking write need not have reached the buffer when it returns. */
static far_status complete(cl_int enqueued, cl_event event, const char *action)
{
    FAR_TRY(far_opencl(enqueued, action));
    const cl_int code = clWaitForEvents(1, &event);
    clReleaseEvent(event);
    return far_opencl(code, action);
}

static far_status copy_by_mapping(cl_command_queue queue, const transfer *t, cl_uint wait_count, const cl_event *wait)
{
    const far_tensor *tensor = &t->operand.tensor;
    const cl_map_flags flags = !t->uploads         ? CL_MAP_READ
                               : is_packed(tensor) ? CL_MAP_WRITE_INVALIDATE_REGION
                                                   : CL_MAP_WRITE;
    cl_int code = CL_SUCCESS;
    char *mapped = clEnqueueMapBuffer(queue, tensor->buffer, CL_TRUE, flags, (size_t)tensor->offset,
                                      (size_t)t->operand.bytes, wait_count, wait, NULL, &code);
    FAR_TRY(far_opencl(code, "map the tensor"));
    convert_mapped(t, mapped);

    cl_event unmapped = NULL;
    code = clEnqueueUnmapMemObject(queue, tensor->buffer, mapped, 0, NULL, &unmapped);
    if (code != CL_SUCCESS) /* only this function can ever unmap it, so that is worth a second try */
        code = clEnqueueUnmapMemObject(queue, tensor->buffer, mapped, 0, NULL, &unmapped);
    return complete(code, unmapped, "unmap the tensor");
}

static far_status copy(cl_command_queue queue, const transfer *t, cl_event previous)
{
    const far_tensor *tensor = &t->operand.tensor;
    const cl_uint wait_count = previous ? 1 : 0;
    const cl_event *wait = previous ? &previous : NULL;
    if (tensor->type != t->host_type || !is_packed(tensor))
        return copy_by_mapping(queue, t, wait_count, wait);

    const size_t offset = (size_t)tensor->offset, bytes = (size_t)t->operand.bytes;
    cl_event copied = NULL;
    const cl_int code =
        t->uploads
            ? clEnqueueWriteBuffer(queue, tensor->buffer, CL_TRUE, offset, bytes, t->host, wait_count, wait, &copied)
            : clEnqueueReadBuffer(queue, tensor->buffer, CL_TRUE, offset, bytes, t->host, wait_count, wait, &copied);
    return complete(code, copied, "copy the tensor");
}

static far_status run_transfer(far_context *context, const far_tensor *tensor, transfer t)
{
    FAR_REQUIRE(context, "context is NULL");
    FAR_TRY(far_type_check("host_type", t.host_type));
    FAR_TRY(far_operand_check(context, "tensor", tensor, t.uploads ? FAR_HOST_WRITE : 0, &t.operand));
    FAR_TRY(far_convert(tensor->type, NULL, t.host_type, NULL, 0));
    FAR_TRY(far_check_whole_blocks("tensor", t.host_type, tensor->shape[FAR_DIM]));
    if (t.operand.bytes == 0)
        return FAR_OK;
    FAR_REQUIRE(far_type_unit(t.host_type) == 1 || t.operand.tensor.strides[FAR_DIM] == 1,
                "tensor has stride %" PRId64 " along its dim; for host_type %s it must be 1",
                t.operand.tensor.strides[FAR_DIM], far_type_name(t.host_type));
    FAR_REQUIRE(t.host, "host is NULL");

    /* The copy blocks, so it must not hold the lock. */
    pthread_mutex_lock(&context->lock);
    cl_event previous = far_context_predecessor(context);
    const cl_int retained = previous ? clRetainEvent(previous) : CL_SUCCESS;
    pthread_mutex_unlock(&context->lock);
    FAR_TRY(far_opencl(retained, "retain an event"));

    const far_status status = copy(context->options.queue, &t, previous);
    if (previous)
        clReleaseEvent(previous);
    return status;
}

far_status far_tensor_upload(far_context *context, const far_tensor *tensor, far_type host_type, const void *host)
{
    const transfer upload = {.host_type = host_type, .host = (char *)host, .uploads = true};
    return far_logged(context, run_transfer(context, tensor, upload));
}

far_status far_tensor_download(far_context *context, const far_tensor *tensor, far_type host_type, void *host)
{
    return far_logged(context, run_transfer(context, tensor, (transfer){.host_type = host_type, .host = host}));
}

#include "model/kv_rows.h"

#include "model/cache_checks.h"
#include "model/kv_host_memory.h"
#include "runtime/error.h"

far_kv_rows far_kv_rows_shaped(const far_kv_cache_options *options, int64_t heads, int64_t tokens)
{
    far_kv_rows rows = {{.type = options->type, .shape = {options->batch, heads, tokens, options->dim}}};
    if (!options->v_in_k)
        rows.v = (far_tensor){.type = options->v_type, .shape = {options->batch, heads, tokens, options->v_dim}};
    return rows;
}

far_kv_rows far_kv_rows_slice(far_kv_rows rows, int axis, far_range range)
{
    return (far_kv_rows){far_slice_given(rows.k, axis, range.first, far_range_size(range)),
                         far_slice_given(rows.v, axis, range.first, far_range_size(range))};
}

uint64_t far_kv_rows_bytes(const far_kv_rows *rows) { return far_packed_bytes(&rows->k) + far_packed_bytes(&rows->v); }

far_tensor far_kv_values(const far_kv_cache_options *options, const far_kv_rows *rows)
{
    return options->v_in_k ? far_tensor_slice(rows->k, FAR_DIM, 0, options->v_dim) : rows->v;
}

static far_status allocate(far_context *context, far_kv_place place, far_tensor *tensor)
{
    if (!far_is_given(tensor))
        return FAR_OK;
    if (place == FAR_ON_HOST)
        return far_host_buffer_create(context, far_packed_bytes(tensor), &tensor->buffer);
    far_tensor made = {0};
    const far_status status = far_tensor_alloc(context, tensor->type, tensor->shape, &made);
    tensor->buffer = made.buffer;
    return status;
}

far_status far_kv_rows_alloc(far_context *context, far_kv_place place, far_kv_rows *rows)
{
    far_status status = allocate(context, place, &rows->k);
    if (status == FAR_OK)
        status = allocate(context, place, &rows->v);
    if (status != FAR_OK)
        far_kv_rows_free(rows);
    return status;
}

void far_kv_rows_free(far_kv_rows *rows)
{
    far_tensor_free(&rows->k);
    far_tensor_free(&rows->v);
}

far_status far_kv_constant(far_context *context, const void *contents, far_tensor *tensor)
{
    cl_int code = CL_SUCCESS;
    tensor->buffer = clCreateBuffer(far_context_opencl(context), CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                    (size_t)far_packed_bytes(tensor), (void *)contents, &code);
    return far_opencl(code, "create a buffer");
}

#include "random_inputs.h"

#include "kernels.h"

#include <farattn/attention.h>
#include <math.h>

enum {
    VALUES_PER_ITEM = 16, /* as in random_inputs.cl */
    GROUP_SIZE = 64,      /* fixed, since PoCL compiles again for each size that it is left to choose */
    ROPE_BASE = 500000,
};

/* Runs a kernel whose arguments are the tensor, its elements, its type, the seed and then `extra`. */
static outcome fill(runner *on, const char *name, const far_tensor *tensor, cl_uint seed, const argument *extra)
{
    const cl_ulong count = (cl_ulong)far_tensor_elements(tensor);
    if (count == 0)
        return DONE;

    const cl_uint type = tensor->type;
    const argument common[] = {
        {sizeof(cl_mem), &tensor->buffer}, {sizeof count, &count}, {sizeof type, &type}, {sizeof seed, &seed}, {0}};
    const size_t items = (count + VALUES_PER_ITEM - 1) / VALUES_PER_ITEM;
    return launch_kernel(on, &(kernel_call){name, items, GROUP_SIZE, {common, extra}});
}

outcome fill_scaled_normal(runner *on, const far_tensor *tensor, cl_float spread, cl_uint seed)
{
    return fill(on, "fill_normal", tensor, seed, (const argument[]){{sizeof spread, &spread}, {0}});
}

outcome fill_normal(runner *on, const far_tensor *tensor, cl_uint seed)
{
    return fill_scaled_normal(on, tensor, 1, seed);
}

outcome fill_causal_bias(runner *on, const far_tensor *bias)
{
    const cl_ulong keys = (cl_ulong)bias->shape[FAR_DIM];
    return fill(on, "fill_causal_bias", bias, 0, (const argument[]){{sizeof keys, &keys}, {0}});
}

outcome fill_structured(runner *on, const far_tensor *tensor, const far_tensor *keys, cl_uint mean_seed,
                        cl_uint noise_seed)
{
    const cl_uint tokens = (cl_uint)tensor->shape[FAR_TOKENS], dim = (cl_uint)tensor->shape[FAR_DIM];
    const cl_uint heads_per_mean = (cl_uint)(tensor->shape[FAR_HEADS] / keys->shape[FAR_HEADS]);
    const cl_long first_position = keys->shape[FAR_TOKENS] - tokens;
    const cl_ulong first = tensor->offset / far_type_size(tensor->type),
                   head_stride = (cl_ulong)tensor->strides[FAR_HEADS];
    cl_ulong turns_per_token[FAR_MAX_DIM / 2];
    for (cl_uint pair = 0; pair < dim / 2; pair++)
        turns_per_token[pair] = (cl_ulong)(pow(ROPE_BASE, -2.0 * pair / dim) / (2 * M_PI) * 0x1p64);

    cl_int error = CL_SUCCESS;
    cl_mem turns = clCreateBuffer(far_context_opencl(on->context), CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR,
                                  dim / 2 * sizeof(cl_ulong), turns_per_token, &error);
    TRY(from_opencl(error, "uploading the rotation's frequencies"));
    const argument extra[] = {{sizeof mean_seed, &mean_seed},
                              {sizeof heads_per_mean, &heads_per_mean},
                              {sizeof first_position, &first_position},
                              {sizeof tokens, &tokens},
                              {sizeof dim, &dim},
                              {sizeof first, &first},
                              {sizeof head_stride, &head_stride},
                              {sizeof(cl_mem), &turns},
                              {0}};
    const outcome result = fill(on, "fill_structured", tensor, noise_seed, extra);
    clReleaseMemObject(turns);
    return result;
}

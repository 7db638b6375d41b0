#include "random_inputs.h"

#include <farattn/attention.h>
#include <math.h>
#include <stdio.h>

/* Written by cl/embed.c. */
extern const struct embedded_file {
    const char *name, *text;
} tool_kernels[];

enum {
    VALUES_PER_ITEM = 16, /* as in random_inputs.cl */
    GROUP_SIZE = 64,      /* fixed, since PoCL compiles again for each size that it is left to choose */
    ROPE_BASE = 500000,
};

typedef struct argument {
    size_t size; /* 0 ends a list */
    const void *value;
} argument;

static outcome build_program(runner *on)
{
    const char *source = tool_kernels[0].text;
    char types[64];
    snprintf(types, sizeof types, "-DTYPE_F32=%d -DTYPE_F16=%d", FAR_F32, FAR_F16);

    cl_int error = CL_SUCCESS;
    cl_device_id device = far_context_device(on->context);
    on->random_inputs = clCreateProgramWithSource(far_context_opencl(on->context), 1, &source, NULL, &error);
    if (!error)
        error = clBuildProgram(on->random_inputs, 1, &device, types, NULL, NULL);
    return from_opencl(error, "building the kernels that make inputs");
}

static cl_int set_arguments(cl_kernel kernel, cl_uint first, const argument *arguments)
{
    cl_int error = CL_SUCCESS;
    for (cl_uint i = 0; !error && arguments[i].size; i++)
        error = clSetKernelArg(kernel, first + i, arguments[i].size, arguments[i].value);
    return error;
}

/* Runs a kernel whose arguments are the tensor, its elements, its type, the seed and then `extra`. */
static outcome fill(runner *on, const char *name, const far_tensor *tensor, cl_uint seed, const argument *extra)
{
    const cl_ulong count = (cl_ulong)far_tensor_elements(tensor);
    if (count == 0)
        return DONE;
    if (!on->random_inputs)
        TRY(build_program(on));

    const cl_uint type = tensor->type;
    const argument common[] = {
        {sizeof(cl_mem), &tensor->buffer}, {sizeof count, &count}, {sizeof type, &type}, {sizeof seed, &seed}, {0}};
    const size_t group = on->device.max_work_group < GROUP_SIZE ? on->device.max_work_group : GROUP_SIZE;
    const size_t items = (count + group * VALUES_PER_ITEM - 1) / (group * VALUES_PER_ITEM) * group;

    cl_int error = CL_SUCCESS;
    cl_kernel kernel = clCreateKernel(on->random_inputs, name, &error);
    TRY(from_opencl(error, "making inputs"));
    error = set_arguments(kernel, 0, common);
    if (!error)
        error = set_arguments(kernel, COUNT_OF(common) - 1, extra);
    if (!error)
        error = clEnqueueNDRangeKernel(on->queue, kernel, 1, NULL, &items, &group, 0, NULL, NULL);
    clReleaseKernel(kernel);
    return from_opencl(error, "making inputs");
}

outcome fill_normal(runner *on, const far_tensor *tensor, cl_uint seed)
{
    return fill(on, "fill_normal", tensor, seed, &(argument){0});
}

outcome fill_structured(runner *on, const far_tensor *tensor, const far_tensor *keys, cl_uint mean_seed,
                        cl_uint noise_seed)
{
    const cl_uint tokens = (cl_uint)tensor->shape[FAR_TOKENS], dim = (cl_uint)tensor->shape[FAR_DIM];
    const cl_uint heads_per_mean = (cl_uint)(tensor->shape[FAR_HEADS] / keys->shape[FAR_HEADS]);
    const cl_long first_position = keys->shape[FAR_TOKENS] - tokens;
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
                              {sizeof(cl_mem), &turns},
                              {0}};
    const outcome result = fill(on, "fill_structured", tensor, noise_seed, extra);
    clReleaseMemObject(turns);
    return result;
}

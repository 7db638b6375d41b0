#include "normal.h"

#include <stdio.h>

/* Written by cl/embed.c. */
extern const struct embedded_file {
    const char *name, *text;
} tool_kernels[];

enum {
    VALUES_PER_ITEM = 16, /* as in normal.cl */
    GROUP_SIZE = 64,      /* fixed, since PoCL compiles again for each size that it is left to choose */
};

static outcome build_kernel(runner *on)
{
    const char *source = tool_kernels[0].text;
    char types[64];
    snprintf(types, sizeof types, "-DTYPE_F32=%d -DTYPE_F16=%d", FAR_F32, FAR_F16);

    cl_int error = CL_SUCCESS;
    cl_device_id device = far_context_device(on->context);
    cl_program program = clCreateProgramWithSource(far_context_opencl(on->context), 1, &source, NULL, &error);
    if (!error)
        error = clBuildProgram(program, 1, &device, types, NULL, NULL);
    if (!error)
        on->fill_normal = clCreateKernel(program, "fill_normal", &error);
    if (program)
        clReleaseProgram(program);
    return from_opencl(error, "building the kernel that makes inputs");
}

outcome fill_normal(runner *on, const far_tensor *tensor, cl_uint seed)
{
    if (!on->fill_normal)
        TRY(build_kernel(on));

    const cl_ulong count = (cl_ulong)far_tensor_elements(tensor);
    const cl_uint type = tensor->type;
    const struct {
        size_t size;
        const void *value;
    } arguments[] = {
        {sizeof(cl_mem), &tensor->buffer}, {sizeof count, &count}, {sizeof type, &type}, {sizeof seed, &seed}};
    for (cl_uint i = 0; i < COUNT_OF(arguments); i++)
        TRY(from_opencl(clSetKernelArg(on->fill_normal, i, arguments[i].size, arguments[i].value), "making inputs"));

    const size_t group = on->device.max_work_group < GROUP_SIZE ? on->device.max_work_group : GROUP_SIZE;
    const size_t items = (count + group * VALUES_PER_ITEM - 1) / (group * VALUES_PER_ITEM) * group;
    return from_opencl(clEnqueueNDRangeKernel(on->queue, on->fill_normal, 1, NULL, &items, &group, 0, NULL, NULL),
                       "making inputs");
}

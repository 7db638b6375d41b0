#include "kernels.h"

#include "timing.h"

#include <farattn/tensor.h>
#include <stdio.h>

/* Written by cl/embed.c. */
extern const struct embedded_file {
    const char *name, *text;
} tool_kernels[];

static outcome build_program(runner *on)
{
    const char *sources[] = {tool_kernels[0].text, tool_kernels[1].text, tool_kernels[2].text};
    char types[64];
    snprintf(types, sizeof types, "-DTYPE_F32=%d -DTYPE_F16=%d", FAR_F32, FAR_F16);

    cl_int error = CL_SUCCESS;
    cl_device_id device = far_context_device(on->context);
    on->kernels = clCreateProgramWithSource(far_context_opencl(on->context), COUNT_OF(sources), sources, NULL, &error);
    if (!error)
        error = clBuildProgram(on->kernels, 1, &device, types, NULL, NULL);
    return from_opencl(error, "building the tool's kernels");
}

static cl_int set_arguments(cl_kernel kernel, const kernel_call *call)
{
    cl_int error = CL_SUCCESS;
    cl_uint index = 0;
    for (size_t list = 0; list < COUNT_OF(call->arguments); list++)
        for (const argument *next = call->arguments[list]; !error && next && next->size; next++)
            error = clSetKernelArg(kernel, index++, next->size, next->value);
    return error;
}

outcome launch_kernel(runner *on, const kernel_call *call)
{
    if (!on->kernels)
        TRY(build_program(on));
    const size_t group = on->device.max_work_group < call->group ? on->device.max_work_group : call->group;
    const size_t items = (call->items + group - 1) / group * group;

    cl_int error = CL_SUCCESS;
    cl_event launched = NULL;
    cl_kernel kernel = clCreateKernel(on->kernels, call->name, &error);
    TRY(from_opencl(error, call->name));
    const double start = wall_clock_ms();
    error = set_arguments(kernel, call);
    if (!error)
        error = clEnqueueNDRangeKernel(on->queue, kernel, 1, NULL, &items, &group, 0, NULL, &launched);
    if (call->enqueue_ms)
        *call->enqueue_ms = wall_clock_ms() - start;
    clReleaseKernel(kernel);
    TRY(from_opencl(error, call->name));
    runner_record(on, call->name, launched);
    return DONE;
}

#include "streaming_read.h"

#include "kernels.h"

enum {
    GROUPS_PER_UNIT = 16, /* enough that no unit waits long for the last one */
    GPU_GROUP = 256,      /* a CPU's group is one work-item, so that it reads in order */
};

outcome streaming_read(runner *on, const kv_pair *allocated)
{
    const size_t groups = (size_t)on->device.compute_units * GROUPS_PER_UNIT;
    const cl_ulong k_lines = (cl_ulong)stored_bytes(&allocated->k) / sizeof(cl_uint16);
    const cl_ulong v_lines = (cl_ulong)stored_bytes(&allocated->v) / sizeof(cl_uint16);
    const argument arguments[] = {{sizeof(cl_mem), &allocated->k.buffer},
                                  {sizeof k_lines, &k_lines},
                                  {sizeof(cl_mem), &allocated->v.buffer},
                                  {sizeof v_lines, &v_lines},
                                  {sizeof(cl_mem), NULL},
                                  {0}};
    const size_t group = on->device.type & CL_DEVICE_TYPE_CPU ? 1 : GPU_GROUP;
    return launch_kernel(on, &(kernel_call){"streaming_read", groups * group, group, {arguments}});
}

outcome do_nothing(runner *on, cl_mem buffer, double *enqueue_ms)
{
    enum { WORDS = 110, BUFFERS = 18, USED_BUFFERS = 6 };
    const cl_ulong parameters[WORDS] = {0};
    argument arguments[1 + BUFFERS + 1] = {{sizeof parameters, parameters}};
    for (int i = 0; i < BUFFERS; i++)
        arguments[1 + i] = (argument){sizeof(cl_mem), i < USED_BUFFERS ? &buffer : NULL};
    return launch_kernel(on, &(kernel_call){"do_nothing", 1, 1, {arguments}, enqueue_ms});
}

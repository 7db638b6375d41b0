#include "streaming_read.h"

#include "kernels.h"

enum {
    GROUPS_PER_UNIT = 16, /* enough that no unit waits long for the last one */
    GPU_GROUP = 256,      /* a CPU's group is one work-item, so that it reads in order */
};

static outcome read_in_groups(runner *on, const kv_pair *allocated, size_t groups, double *enqueue_ms)
{
    const cl_ulong k_lines = (cl_ulong)stored_bytes(&allocated->k) / sizeof(cl_uint16);
    const cl_ulong v_lines = (cl_ulong)stored_bytes(&allocated->v) / sizeof(cl_uint16);
    const argument arguments[] = {{sizeof(cl_mem), &allocated->k.buffer},
                                  {sizeof k_lines, &k_lines},
                                  {sizeof(cl_mem), &allocated->v.buffer},
                                  {sizeof v_lines, &v_lines},
                                  {sizeof(cl_mem), NULL},
                                  {0}};
    const size_t group = on->device.type & CL_DEVICE_TYPE_CPU ? 1 : GPU_GROUP;
    return launch_kernel(on, &(kernel_call){"streaming_read", groups * group, group, {arguments}, enqueue_ms});
}

outcome streaming_read(runner *on, const kv_pair *allocated)
{
    return read_in_groups(on, allocated, (size_t)on->device.compute_units * GROUPS_PER_UNIT, NULL);
}

outcome read_nothing(runner *on, double *enqueue_ms) { return read_in_groups(on, &(kv_pair){0}, 1, enqueue_ms); }

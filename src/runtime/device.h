/* What the library knows of a device. */
#ifndef FAR_DEVICE_H
#define FAR_DEVICE_H

#include <farattn/device.h>

enum { FAR_ARGUMENT_BYTES = 1024 }; /* of a kernel, which all but OpenCL's embedded profile guarantee */

/* The extensions with shuffles. Khronos's takes a newer OpenCL C than 1.2. */
typedef enum far_subgroups { FAR_NO_SUBGROUPS, FAR_INTEL_SUBGROUPS, FAR_KHR_SUBGROUPS } far_subgroups;

typedef struct far_device {
    cl_device_id id;
    cl_platform_id platform;
    far_device_info info;
    const char *shortcoming; /* why it has no path, or NULL */
    cl_uint clock_mhz, vendor_id;
    cl_uint float_lanes;                /* of the native vector unit */
    int sm;                             /* under NVIDIA's own driver, the architecture, such as 86; else 0 */
    char architecture[24], vendor[128]; /* such as "sm_86" or "16 lanes", and "NVIDIA": see far_built_in */
    cl_bool shares_host_memory;
    far_subgroups subgroups;
    bool has_bf16_dots; /* it is the host's own processor, with AVX-512's vdpbf16ps */
    size_t stack_bytes; /* where work-groups run on the stacks of the host's threads; else SIZE_MAX */
} far_device;

far_status far_device_query(cl_device_id id, far_device *device);

#endif

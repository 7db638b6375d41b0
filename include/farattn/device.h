/* OpenCL devices and the kernel paths that they offer. Everything here may be used from any thread. */
#ifndef FARATTN_DEVICE_H
#define FARATTN_DEVICE_H

#include <farattn/base.h>

/* A family of kernels for one kind of hardware. Later members are faster where a device has them. */
typedef enum far_path {
    FAR_PATH_AUTO = 0, /* the fastest path that takes the call */
    FAR_PATH_GENERIC,  /* every device, every call */
    FAR_PATH_CPU,      /* CPU devices, every call */
    FAR_PATH_MMA,      /* tensor cores of NVIDIA sm_75 and later; docs/attention.md lists the calls that it takes */
    FAR_PATH_HOPPER,   /* those of sm_90 under driver 555 or later, for fewer calls */
    FAR_PATH_COUNT,
} far_path;

/* "auto", "generic", "cpu", "mma" or "hopper". */
FAR_API const char *far_path_name(far_path path);

typedef struct far_device_info {
    char name[128], platform[128], driver[128];
    cl_device_type type;
    uint32_t compute_units;
    uint64_t max_work_group;
    uint64_t local_bytes, memory_bytes, max_buffer_bytes;
    bool has_path[FAR_PATH_COUNT]; /* none for a device that cannot be used, such as one of OpenCL 1.1 */
} far_device_info;

/* Lists the available devices of all platforms, in the loader's order. Writes up to `capacity` of them, and their full
 * number to `count`. Finding none is FAR_NO_DEVICE. */
FAR_API far_status far_device_list(cl_device_id *devices, size_t capacity, size_t *count);

/* The fastest-looking device whose type is in `types` (CL_DEVICE_TYPE_ALL for any): discrete GPUs first, then other
 * GPUs, then the rest, and within each class the most compute units times clock rate. */
FAR_API far_status far_device_best(cl_device_type types, cl_device_id *device);

FAR_API far_status far_device_describe(cl_device_id device, far_device_info *info);

#endif

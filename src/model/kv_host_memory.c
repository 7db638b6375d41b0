#include "model/kv_host_memory.h"

#include "runtime/error.h"

#include <stdlib.h>
#include <string.h>

/* From cl_nv_create_buffer, which Khronos's headers lack. */
typedef cl_mem(CL_API_CALL *nvidia_creator)(cl_context, cl_mem_flags, cl_bitfield, size_t, void *, cl_int *);
enum { NVIDIA_LOCATION_HOST = 1 };

static far_status has_extension(cl_device_id device, const char *name, bool *found)
{
    size_t size = 0;
    FAR_TRY(far_opencl(clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, 0, NULL, &size), "describe the device"));
    char *names = calloc(size + 1, 1);
    if (!names)
        return FAR_NO_HOST_MEMORY();
    const cl_int code = clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, size, names, NULL);
    *found = strstr(names, name) != NULL;
    free(names);
    return far_opencl(code, "describe the device");
}

static far_status find_nvidia_creator(cl_device_id device, nvidia_creator *create)
{
    bool offered = false;
    FAR_TRY(has_extension(device, "cl_nv_create_buffer", &offered));
    if (!offered)
        return FAR_OK;
    cl_platform_id platform = NULL;
    FAR_TRY(far_opencl(clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL),
                       "describe the device"));
    const void *address = clGetExtensionFunctionAddressForPlatform(platform, "clCreateBufferNV");
    memcpy(create, &address, sizeof *create); /* ISO C has no cast from data to a function */
    return FAR_OK;
}

/* NVIDIA puts a CL_MEM_ALLOC_HOST_PTR buffer on the device, and pins only its mappings. */
far_status far_host_buffer_create(far_context *context, size_t bytes, cl_mem *buffer)
{
    nvidia_creator create_on_nvidia = NULL;
    FAR_TRY(find_nvidia_creator(far_context_device(context), &create_on_nvidia));
    cl_context opencl = far_context_opencl(context);
    cl_int code = CL_SUCCESS;
    *buffer = create_on_nvidia ? create_on_nvidia(opencl, CL_MEM_READ_WRITE, NVIDIA_LOCATION_HOST, bytes, NULL, &code)
                               : clCreateBuffer(opencl, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &code);
    return far_opencl(code, "create a buffer on the host");
}

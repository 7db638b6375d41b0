#define _GNU_SOURCE /* NOLINT: for RTLD_NEXT */
#include "shim.h"

#include "settings.h"

#include <dlfcn.h>
#include <stdatomic.h>

/* The definition that this file's own hides. */
#define REAL(function) (__extension__(__typeof__(&(function))) dlsym(RTLD_NEXT, #function))

static shim_fault faults[SHIM_CALLS];
static atomic_int counts[SHIM_CALLS];
static _Atomic uint64_t device_bytes, largest_buffer;
static _Atomic(cl_command_queue) copy_queue;

void shim_inject(shim_fault fault)
{
    fault.after += counts[fault.call];
    faults[fault.call] = fault;
}

int shim_count(shim_call call) { return counts[call]; }

shim_memory shim_allocated(void) { return (shim_memory){device_bytes, largest_buffer}; }

cl_command_queue shim_copy_queue(void) { return copy_queue; }

void shim_reset(void)
{
    device_bytes = largest_buffer = 0;
    copy_queue = NULL;
    for (int call = 0; call < SHIM_CALLS; call++) {
        faults[call] = (shim_fault){0};
        counts[call] = 0;
    }
}

/* Counts the call, and gives its injected error if it has one. */
static cl_int intercept(shim_call call)
{
    const int into_fault = counts[call]++ - faults[call].after;
    return into_fault >= 0 && into_fault < faults[call].times ? faults[call].error : CL_SUCCESS;
}

static bool refuses_object(shim_call call, cl_int *error)
{
    const cl_int injected = intercept(call);
    if (error)
        *error = injected;
    return injected != CL_SUCCESS;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names differ between headers */

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *written)
{
    enum { NV_COMPUTE_CAPABILITY_MAJOR = 0x4000, NV_COMPUTE_CAPABILITY_MINOR };
    const cl_int code = REAL(clGetDeviceInfo)(device, name, size, value, written);
    if (code == CL_SUCCESS && value && settings.sm &&
        (name == NV_COMPUTE_CAPABILITY_MAJOR || name == NV_COMPUTE_CAPABILITY_MINOR))
        *(cl_uint *)value = name == NV_COMPUTE_CAPABILITY_MAJOR ? settings.sm / 10 : settings.sm % 10;
    return code;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings, const size_t *lengths,
                                     cl_int *error)
{
    if (refuses_object(SHIM_PROGRAM_FROM_SOURCE, error))
        return NULL;
    return REAL(clCreateProgramWithSource)(context, count, strings, lengths, error);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                      void(CL_CALLBACK *notify)(cl_program, void *), void *user)
{
    const cl_int error = intercept(SHIM_BUILD);
    return error ? error : REAL(clBuildProgram)(program, count, devices, options, notify, user);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error)
{
    if (refuses_object(SHIM_BUFFER, error))
        return NULL;
    if (!(flags & CL_MEM_ALLOC_HOST_PTR))
        device_bytes += size;
    if (size > largest_buffer)
        largest_buffer = size;
    return REAL(clCreateBuffer)(context, flags, size, host, error);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device, cl_command_queue_properties properties,
                                      cl_int *error)
{
    return refuses_object(SHIM_QUEUE, error) ? NULL : REAL(clCreateCommandQueue)(context, device, properties, error);
}

cl_int clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset,
                           size_t size, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    const cl_int error = intercept(SHIM_COPY);
    copy_queue = queue;
    return error ? error
                 : REAL(clEnqueueCopyBuffer)(queue, from, to, from_offset, to_offset, size, wait_count, wait, event);
}

cl_int clEnqueueMarkerWithWaitList(cl_command_queue queue, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    const cl_int error = intercept(SHIM_MARKER);
    return error ? error : REAL(clEnqueueMarkerWithWaitList)(queue, wait_count, wait, event);
}

cl_int clFlush(cl_command_queue queue)
{
    const cl_int error = intercept(SHIM_FLUSH);
    return error ? error : REAL(clFlush)(queue);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                              const size_t *global, const size_t *local, cl_uint wait_count, const cl_event *wait,
                              cl_event *event)
{
    const cl_int error = intercept(SHIM_LAUNCH);
    return error ? error
                 : REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local, wait_count, wait, event);
}

cl_int clFinish(cl_command_queue queue)
{
    const cl_int error = intercept(SHIM_FINISH);
    return error ? error : REAL(clFinish)(queue);
}

cl_int clWaitForEvents(cl_uint count, const cl_event *events)
{
    counts[SHIM_WAIT]++;
    return REAL(clWaitForEvents)(count, events);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                           void *host, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    counts[SHIM_WAIT]++;
    return REAL(clEnqueueReadBuffer)(queue, buffer, blocking, offset, size, host, wait_count, wait, event);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                            const void *host, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    counts[SHIM_WAIT] += blocking != CL_FALSE;
    return REAL(clEnqueueWriteBuffer)(queue, buffer, blocking, offset, size, host, wait_count, wait, event);
}

void *clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags, size_t offset,
                         size_t size, cl_uint wait_count, const cl_event *wait, cl_event *event, cl_int *error)
{
    counts[SHIM_WAIT]++;
    return REAL(clEnqueueMapBuffer)(queue, buffer, blocking, flags, offset, size, wait_count, wait, event, error);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* These definitions hide the loader's, for the libraries and for CLBlast. */
#define _GNU_SOURCE /* NOLINT: for RTLD_NEXT */
#include "settings.h"
#include "shim_ledger.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

static void *look_up(void *_Atomic *known, const char *name)
{
    if (!atomic_load_explicit(known, memory_order_relaxed))
        atomic_store_explicit(known, dlsym(RTLD_NEXT, name), memory_order_relaxed);
    return atomic_load_explicit(known, memory_order_relaxed);
}

/* The definition that this file's own hides. */
#define REAL(function) \
    (__extension__({ \
        static void *_Atomic known; \
        (__typeof__(&(function)))look_up(&known, #function); \
    }))

static bool refuses_object(shim_call call, const char *function, cl_int *error)
{
    const cl_int injected = shim_intercept(call, function);
    if (error)
        *error = injected;
    return injected != CL_SUCCESS;
}

static cl_int holding(shim_object object, int change, cl_int code)
{
    shim_hold(object, code == CL_SUCCESS ? change : 0);
    return code;
}

/* ENQUEUE() and CREATE() take their last argument, `event` or `error`, from the function around them. */
#define CALL(call, function, ...) (__extension__(shim_intercept(call, #function) ?: REAL(function)(__VA_ARGS__)))
#define ENQUEUE(call, function, ...) holding(HELD_EVENTS, event != NULL, CALL(call, function, __VA_ARGS__, event))
#define CREATE(call, object, function, ...) \
    (refuses_object(call, #function, error) ? NULL : shim_made(object, REAL(function)(__VA_ARGS__, error)))
#define RETAIN(object, function, handle) holding(object, 1, CALL(SHIM_RETAIN, function, handle))
#define RELEASE(object, function, handle) holding(object, -1, REAL(function)(handle))

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names differ between headers */

cl_int clRetainContext(cl_context context) { return RETAIN(HELD_CONTEXTS, clRetainContext, context); }
cl_int clReleaseContext(cl_context context) { return RELEASE(HELD_CONTEXTS, clReleaseContext, context); }
cl_int clRetainCommandQueue(cl_command_queue queue) { return RETAIN(HELD_QUEUES, clRetainCommandQueue, queue); }
cl_int clReleaseCommandQueue(cl_command_queue queue) { return RELEASE(HELD_QUEUES, clReleaseCommandQueue, queue); }
cl_int clRetainProgram(cl_program program) { return RETAIN(HELD_PROGRAMS, clRetainProgram, program); }
cl_int clReleaseProgram(cl_program program) { return RELEASE(HELD_PROGRAMS, clReleaseProgram, program); }
cl_int clRetainKernel(cl_kernel kernel) { return RETAIN(HELD_KERNELS, clRetainKernel, kernel); }
cl_int clReleaseKernel(cl_kernel kernel) { return RELEASE(HELD_KERNELS, clReleaseKernel, kernel); }
cl_int clRetainMemObject(cl_mem buffer) { return RETAIN(HELD_BUFFERS, clRetainMemObject, buffer); }
cl_int clReleaseMemObject(cl_mem buffer) { return RELEASE(HELD_BUFFERS, clReleaseMemObject, buffer); }
cl_int clRetainEvent(cl_event event) { return RETAIN(HELD_EVENTS, clRetainEvent, event); }
cl_int clReleaseEvent(cl_event event) { return RELEASE(HELD_EVENTS, clReleaseEvent, event); }

/* Queries. */

cl_int clGetPlatformIDs(cl_uint capacity, cl_platform_id *platforms, cl_uint *count)
{
    return CALL(SHIM_QUERY, clGetPlatformIDs, capacity, platforms, count);
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint capacity, cl_device_id *devices,
                      cl_uint *count)
{
    return CALL(SHIM_QUERY, clGetDeviceIDs, platform, type, capacity, devices, count);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *written)
{
    enum { NV_COMPUTE_CAPABILITY_MAJOR = 0x4000, NV_COMPUTE_CAPABILITY_MINOR };
    const cl_int code = CALL(SHIM_QUERY, clGetDeviceInfo, device, name, size, value, written);
    if (code == CL_SUCCESS && value && settings.sm &&
        (name == NV_COMPUTE_CAPABILITY_MAJOR || name == NV_COMPUTE_CAPABILITY_MINOR))
        *(cl_uint *)value = name == NV_COMPUTE_CAPABILITY_MAJOR ? settings.sm / 10 : settings.sm % 10;
    const shim_fact fact = shim_pretence();
    if (code == CL_SUCCESS && value && name == fact.query && fact.size <= size)
        memcpy(value, fact.value, fact.size);
    return code;
}

cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info name, size_t size, void *value, size_t *written)
{
    return CALL(SHIM_QUERY, clGetPlatformInfo, platform, name, size, value, written);
}

cl_int clGetCommandQueueInfo(cl_command_queue queue, cl_command_queue_info name, size_t size, void *value,
                             size_t *written)
{
    return CALL(SHIM_QUERY, clGetCommandQueueInfo, queue, name, size, value, written);
}

cl_int clGetMemObjectInfo(cl_mem buffer, cl_mem_info name, size_t size, void *value, size_t *written)
{
    return CALL(SHIM_QUERY, clGetMemObjectInfo, buffer, name, size, value, written);
}

cl_int clGetProgramInfo(cl_program program, cl_program_info name, size_t size, void *value, size_t *written)
{
    return CALL(SHIM_QUERY, clGetProgramInfo, program, name, size, value, written);
}

static _Thread_local bool build_was_refused;

cl_int clGetProgramBuildInfo(cl_program program, cl_device_id device, cl_program_build_info name, size_t size,
                             void *value, size_t *written)
{
    if (!build_was_refused || name != CL_PROGRAM_BUILD_LOG)
        return CALL(SHIM_QUERY, clGetProgramBuildInfo, program, device, name, size, value, written);
    if (written)
        *written = sizeof SHIM_BUILD_LOG;
    if (value && size >= sizeof SHIM_BUILD_LOG)
        memcpy(value, SHIM_BUILD_LOG, sizeof SHIM_BUILD_LOG);
    return shim_intercept(SHIM_QUERY, __func__);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name, size_t size,
                                void *value, size_t *written)
{
    return CALL(SHIM_QUERY, clGetKernelWorkGroupInfo, kernel, device, name, size, value, written);
}

cl_int clGetEventInfo(cl_event event, cl_event_info name, size_t size, void *value, size_t *written)
{
    const cl_int code = CALL(SHIM_QUERY, clGetEventInfo, event, name, size, value, written);
    if (code == CL_SUCCESS && name == CL_EVENT_COMMAND_EXECUTION_STATUS && value && shim_event_error())
        *(cl_int *)value = shim_event_error();
    return code;
}

cl_int clGetEventProfilingInfo(cl_event event, cl_profiling_info name, size_t size, void *value, size_t *written)
{
    return CALL(SHIM_QUERY, clGetEventProfilingInfo, event, name, size, value, written);
}

/* Contexts, queues and buffers. */

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                           void(CL_CALLBACK *notify)(const char *, const void *, size_t, void *), void *user,
                           cl_int *error)
{
    return CREATE(SHIM_CONTEXT, HELD_CONTEXTS, clCreateContext, properties, count, devices, notify, user);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device, cl_command_queue_properties properties,
                                      cl_int *error)
{
    return CREATE(SHIM_QUEUE, HELD_QUEUES, clCreateCommandQueue, context, device, properties);
}

cl_event clCreateUserEvent(cl_context context, cl_int *error)
{
    return shim_made(HELD_EVENTS, REAL(clCreateUserEvent)(context, error));
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error)
{
    cl_mem buffer = CREATE(SHIM_BUFFER, HELD_BUFFERS, clCreateBuffer, context, flags, size, host);
    if (buffer)
        shim_note_buffer(size, (flags & CL_MEM_ALLOC_HOST_PTR) != 0);
    return buffer;
}

cl_mem clCreateSubBuffer(cl_mem buffer, cl_mem_flags flags, cl_buffer_create_type type, const void *region,
                         cl_int *error)
{
    return shim_made(HELD_BUFFERS, REAL(clCreateSubBuffer)(buffer, flags, type, region, error));
}

typedef cl_mem(CL_API_CALL *nvidia_creator)(cl_context, cl_mem_flags, cl_bitfield, size_t, void *, cl_int *);
static _Atomic nvidia_creator real_nvidia_creator;

static cl_mem CL_API_CALL create_on_nvidia(cl_context context, cl_mem_flags flags, cl_bitfield location, size_t size,
                                           void *host, cl_int *error)
{
    if (refuses_object(SHIM_BUFFER, "clCreateBufferNV", error))
        return NULL;
    return shim_made(HELD_BUFFERS, real_nvidia_creator(context, flags, location, size, host, error));
}

void *clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name)
{
    void *address = REAL(clGetExtensionFunctionAddressForPlatform)(platform, name);
    if (!address || strcmp(name, "clCreateBufferNV") != 0)
        return address;
    real_nvidia_creator = __extension__(nvidia_creator) address;
    return __extension__(void *) create_on_nvidia;
}

/* Programs. Those that are kept for reuse last as long as the process. */

typedef struct kept_program {
    cl_program program;
    bool is_built;
    cl_int build_code;
    size_t size;
    void *text;
} kept_program;

enum { MAX_KEPT_PROGRAMS = 1024 };
static kept_program kept[MAX_KEPT_PROGRAMS];
static int kept_count;

static cl_program find_kept(cl_context context, const void *text, size_t size)
{
    for (int i = 0; shim_reuses_programs(context) && i < kept_count; i++)
        if (kept[i].size == size && memcmp(kept[i].text, text, size) == 0) {
            REAL(clRetainProgram)(kept[i].program);
            return kept[i].program;
        }
    return NULL;
}

static cl_program keep(cl_context context, const void *text, size_t size, cl_program program)
{
    if (!program || !shim_reuses_programs(context) || kept_count == MAX_KEPT_PROGRAMS)
        return program;
    void *copy = shim_own_memory(size);
    kept[kept_count++] = (kept_program){program, .size = size, .text = memcpy(copy, text, size)};
    REAL(clRetainProgram)(program);
    return program;
}

/* Every program here has one text, and is for one device. */
cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings, const size_t *lengths,
                                     cl_int *error)
{
    if (refuses_object(SHIM_PROGRAM_FROM_SOURCE, __func__, error))
        return NULL;
    const size_t size = lengths && *lengths ? *lengths : strlen(*strings);
    cl_program program = find_kept(context, *strings, size);
    if (!program)
        program =
            keep(context, *strings, size, REAL(clCreateProgramWithSource)(context, count, strings, lengths, error));
    return shim_made(HELD_PROGRAMS, program);
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id *devices,
                                     const size_t *sizes, const unsigned char **binaries, cl_int *codes, cl_int *error)
{
    if (refuses_object(SHIM_PROGRAM_FROM_BINARY, __func__, error))
        return NULL;
    cl_program program = find_kept(context, *binaries, *sizes);
    if (!program)
        program = keep(context, *binaries, *sizes,
                       REAL(clCreateProgramWithBinary)(context, count, devices, sizes, binaries, codes, error));
    else if (codes)
        *codes = CL_SUCCESS;
    return shim_made(HELD_PROGRAMS, program);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *devices, const char *options,
                      void(CL_CALLBACK *notify)(cl_program, void *), void *user)
{
    const cl_int injected = shim_intercept(SHIM_BUILD, __func__);
    build_was_refused = injected != CL_SUCCESS;
    if (build_was_refused)
        return injected;
    kept_program unkept = {0}, *entry = &unkept;
    for (int i = 0; i < kept_count; i++)
        entry = kept[i].program == program ? &kept[i] : entry;
    if (!entry->is_built)
        entry->build_code = REAL(clBuildProgram)(program, count, devices, options, notify, user);
    entry->is_built = true;
    return entry->build_code;
}

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *error)
{
    return CREATE(SHIM_KERNEL, HELD_KERNELS, clCreateKernel, program, name);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value)
{
    return CALL(SHIM_ARGUMENT, clSetKernelArg, kernel, index, size, value);
}

/* Commands. */

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                              const size_t *global, const size_t *local, cl_uint wait_count, const cl_event *wait,
                              cl_event *event)
{
    return ENQUEUE(SHIM_LAUNCH, clEnqueueNDRangeKernel, queue, kernel, axes, offset, global, local, wait_count, wait);
}

cl_int clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset,
                           size_t size, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    shim_note_copy(queue);
    return ENQUEUE(SHIM_COPY, clEnqueueCopyBuffer, queue, from, to, from_offset, to_offset, size, wait_count, wait);
}

cl_int clEnqueueFillBuffer(cl_command_queue queue, cl_mem buffer, const void *pattern, size_t pattern_size,
                           size_t offset, size_t size, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    return ENQUEUE(SHIM_WRITE, clEnqueueFillBuffer, queue, buffer, pattern, pattern_size, offset, size, wait_count,
                   wait);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                           void *host, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    return ENQUEUE(SHIM_WAIT, clEnqueueReadBuffer, queue, buffer, blocking, offset, size, host, wait_count, wait);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                            const void *host, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    return ENQUEUE(blocking ? SHIM_WAIT : SHIM_WRITE, clEnqueueWriteBuffer, queue, buffer, blocking, offset, size, host,
                   wait_count, wait);
}

void *clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags, size_t offset,
                         size_t size, cl_uint wait_count, const cl_event *wait, cl_event *event, cl_int *error)
{
    void *mapped = CREATE(SHIM_WAIT, HELD_MAPPINGS, clEnqueueMapBuffer, queue, buffer, blocking, flags, offset, size,
                          wait_count, wait, event);
    shim_hold(HELD_EVENTS, mapped && event);
    return mapped;
}

cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void *mapped, cl_uint wait_count,
                               const cl_event *wait, cl_event *event)
{
    return holding(HELD_MAPPINGS, -1,
                   ENQUEUE(SHIM_UNMAP, clEnqueueUnmapMemObject, queue, buffer, mapped, wait_count, wait));
}

cl_int clEnqueueMarkerWithWaitList(cl_command_queue queue, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    return ENQUEUE(SHIM_MARKER, clEnqueueMarkerWithWaitList, queue, wait_count, wait);
}

cl_int clEnqueueBarrierWithWaitList(cl_command_queue queue, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    return ENQUEUE(SHIM_MARKER, clEnqueueBarrierWithWaitList, queue, wait_count, wait);
}

cl_int clFlush(cl_command_queue queue) { return CALL(SHIM_FLUSH, clFlush, queue); }
cl_int clFinish(cl_command_queue queue) { return CALL(SHIM_FINISH, clFinish, queue); }
cl_int clWaitForEvents(cl_uint count, const cl_event *events)
{
    return CALL(SHIM_WAIT, clWaitForEvents, count, events);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

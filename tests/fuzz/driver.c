#include "driver.h"

#include "fuzz.h"

#include <stdlib.h>
#include <string.h>

enum { PATIENCE = 10000 /* commands, buffers and queries of buffers */, MAX_LENT = 512, MAX_WORK_GROUP = 1024 };

static const cl_ulong memory_bytes = UINT64_C(1) << 40;

static const struct device {
    const char *name, *platform;
    cl_device_type type;
    cl_uint compute_units, sm;
    cl_ulong local_bytes;
} devices[MOCK_DEVICES] = {
    [MOCK_CPU] = {"cpu", "Mock", CL_DEVICE_TYPE_CPU, 8, 0, 1 << 20},
    [MOCK_GPU] = {"gpu", "Mock", CL_DEVICE_TYPE_GPU, 20, 0, 32 << 10},
    [MOCK_SM_75] = {"sm_75", "Mock NVIDIA", CL_DEVICE_TYPE_GPU, 40, 75, 48 << 10},
    [MOCK_SM_86] = {"sm_86", "Mock NVIDIA", CL_DEVICE_TYPE_GPU, 84, 86, 48 << 10},
    [MOCK_SM_90] = {"sm_90", "Mock NVIDIA", CL_DEVICE_TYPE_GPU, 132, 90, 48 << 10},
};

typedef struct object {
    int references;
    cl_bitfield flags; /* of a buffer or a queue */
    size_t bytes;
} object;

static struct driver {
    const struct device *device; /* also stands for its platform */
    void *context, *queue;
    void *lent[MAX_LENT];
    int lent_count, live, commands, requests;
} driver;

static void *create(cl_bitfield flags, size_t bytes, cl_int *error)
{
    object *made = malloc(sizeof *made);
    EXPECT(made);
    *made = (object){1, flags, bytes};
    driver.live++;
    if (error)
        *error = CL_SUCCESS;
    return made;
}

static object *use(void *handle)
{
    object *self = handle;
    EXPECT(self && self->references > 0);
    return self;
}

static cl_int retain(void *handle)
{
    use(handle)->references++;
    return CL_SUCCESS;
}

static cl_int release(void *handle)
{
    if (--use(handle)->references == 0) {
        free(handle);
        driver.live--;
    }
    return CL_SUCCESS;
}

static void *lend(void *handle)
{
    EXPECT(driver.lent_count < MAX_LENT);
    return driver.lent[driver.lent_count++] = handle;
}

cl_mem mock_buffer(cl_mem_flags flags, size_t bytes) { return lend(create(flags, bytes, NULL)); }
cl_event mock_event(void) { return lend(create(0, 0, NULL)); }
int mock_commands(void) { return driver.commands; }
bool mock_gave_up(void) { return driver.requests > PATIENCE; }

static bool refuses(void) { return ++driver.requests > PATIENCE; }

far_context *mock_open(mock_device device, far_context_options options, bool out_of_order)
{
    driver = (struct driver){&devices[device]};
    driver.context = lend(create(0, 0, NULL));
    options.queue = driver.queue = lend(create(out_of_order ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0, 0, NULL));
    far_context *context = NULL;
    if (far_context_create(&options, &context) == FAR_OK)
        return context;
    EXPECT(options.path != FAR_PATH_AUTO || options.max_launch_ms != 0); /* or no input would get any further */
    mock_close(&context);
    return NULL;
}

void mock_close(far_context **context)
{
    far_context_destroy(context);
    while (driver.lent_count > 0)
        release(driver.lent[--driver.lent_count]);
    EXPECT(driver.live == 0);
}

/* Where a query's answer goes. */
typedef struct reply {
    size_t capacity;
    void *value;
    size_t *size;
} reply;

static cl_int give_bytes(reply to, const void *bytes, size_t size)
{
    EXPECT(!to.value || size <= to.capacity);
    if (to.value)
        memcpy(to.value, bytes, size);
    if (to.size)
        *to.size = size;
    return CL_SUCCESS;
}

static cl_int give_text(reply to, const char *text) { return give_bytes(to, text, strlen(text) + 1); }
static cl_int give_handle(reply to, const void *handle) { return give_bytes(to, &handle, sizeof handle); }
#define GIVE(to, type, number) give_bytes(to, &(type){number}, sizeof(type))

/* A query that is not listed would otherwise pass for a fault of the device, and end the search unseen. */
#define UNKNOWN_QUERY() fail("a query that the mock driver knows", __FILE__, __LINE__)

static cl_int order(cl_command_queue queue, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    use(queue);
    EXPECT((wait_count > 0) == (wait != NULL));
    for (cl_uint i = 0; i < wait_count; i++)
        use(wait[i]);
    if (event)
        *event = create(0, 0, NULL);
    return CL_SUCCESS;
}

static cl_int enqueue(cl_command_queue queue, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    if (refuses())
        return CL_OUT_OF_HOST_MEMORY;
    driver.commands += queue == driver.queue;
    return order(queue, wait_count, wait, event);
}

static void expect_within(cl_mem buffer, size_t offset, size_t size)
{
    EXPECT(size > 0 && offset <= use(buffer)->bytes && size <= use(buffer)->bytes - offset);
}

/* The signatures are OpenCL's, and the names of their parameters differ between its headers. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, misc-unused-parameters, readability-non-const-*) */

cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info name, size_t size, void *value, size_t *written)
{
    return give_text((reply){size, value, written}, driver.device->platform);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *written)
{
    enum { NV_COMPUTE_CAPABILITY_MAJOR = 0x4000, NV_COMPUTE_CAPABILITY_MINOR };
    const reply to = {size, value, written};
    const struct device *d = driver.device;
    switch (name) {
    case CL_DEVICE_NAME:
    case CL_DEVICE_VENDOR:
    case CL_DEVICE_EXTENSIONS:
        return give_text(to, d->name);
    case CL_DRIVER_VERSION: /* recent enough for the hopper path */
        return give_text(to, "570.0");
    case CL_DEVICE_VERSION:
        return give_text(to, "OpenCL 1.2 ");
    case CL_DEVICE_COMPILER_AVAILABLE:
    case CL_DEVICE_ENDIAN_LITTLE:
        return GIVE(to, cl_bool, CL_TRUE);
    case CL_DEVICE_MAX_PARAMETER_SIZE:
        return GIVE(to, size_t, 1024);
    case CL_DEVICE_PLATFORM:
        return give_handle(to, d);
    case CL_DEVICE_TYPE:
        return GIVE(to, cl_device_type, d->type);
    case CL_DEVICE_MAX_COMPUTE_UNITS:
        return GIVE(to, cl_uint, d->compute_units);
    case CL_DEVICE_MAX_WORK_GROUP_SIZE:
        return GIVE(to, size_t, MAX_WORK_GROUP);
    case CL_DEVICE_LOCAL_MEM_SIZE:
        return GIVE(to, cl_ulong, d->local_bytes);
    case CL_DEVICE_GLOBAL_MEM_SIZE:
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE:
        return GIVE(to, cl_ulong, memory_bytes);
    case CL_DEVICE_MAX_CLOCK_FREQUENCY:
        return GIVE(to, cl_uint, 2000);
    case CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT:
        return GIVE(to, cl_uint, d->type == CL_DEVICE_TYPE_CPU ? 16 : 1);
    case CL_DEVICE_HOST_UNIFIED_MEMORY:
        return GIVE(to, cl_bool, d->type == CL_DEVICE_TYPE_CPU);
    case NV_COMPUTE_CAPABILITY_MAJOR:
        return GIVE(to, cl_uint, d->sm / 10);
    case NV_COMPUTE_CAPABILITY_MINOR:
        return GIVE(to, cl_uint, d->sm % 10);
    default: /* the device has none of anything else */
        if (value)
            memset(value, 0, size);
        return CL_SUCCESS;
    }
}

cl_int clGetCommandQueueInfo(cl_command_queue queue, cl_command_queue_info name, size_t size, void *value,
                             size_t *written)
{
    const reply to = {size, value, written};
    if (name == CL_QUEUE_PROPERTIES)
        return GIVE(to, cl_bitfield, use(queue)->flags);
    return give_handle(to, name == CL_QUEUE_CONTEXT ? driver.context : driver.device);
}

cl_int clGetMemObjectInfo(cl_mem buffer, cl_mem_info name, size_t size, void *value, size_t *written)
{
    const reply to = {size, value, written};
    switch (name) {
    case CL_MEM_CONTEXT:
        return refuses() ? CL_OUT_OF_HOST_MEMORY : give_handle(to, driver.context);
    case CL_MEM_TYPE:
        return GIVE(to, cl_mem_object_type, CL_MEM_OBJECT_BUFFER);
    case CL_MEM_FLAGS:
        return GIVE(to, cl_mem_flags, use(buffer)->flags);
    case CL_MEM_SIZE:
    case CL_MEM_OFFSET:
        return GIVE(to, size_t, name == CL_MEM_SIZE ? use(buffer)->bytes : 0);
    case CL_MEM_ASSOCIATED_MEMOBJECT:
    case CL_MEM_HOST_PTR:
        return give_handle(to, NULL);
    default:
        UNKNOWN_QUERY();
    }
}

cl_int clGetEventInfo(cl_event event, cl_event_info name, size_t size, void *value, size_t *written)
{
    const reply to = {size, value, written};
    use(event);
    return name == CL_EVENT_CONTEXT ? give_handle(to, driver.context) : GIVE(to, cl_int, CL_QUEUED);
}

/* The binary is one zero. */
cl_int clGetProgramInfo(cl_program program, cl_program_info name, size_t size, void *value, size_t *written)
{
    const reply to = {size, value, written};
    switch (name) {
    case CL_PROGRAM_NUM_DEVICES:
        return GIVE(to, cl_uint, 1);
    case CL_PROGRAM_DEVICES:
        return give_handle(to, driver.device);
    case CL_PROGRAM_BINARY_SIZES:
        return GIVE(to, size_t, 1);
    case CL_PROGRAM_BINARIES:
        return give_text((reply){1, *(char **)value}, "");
    default:
        UNKNOWN_QUERY();
    }
}

cl_int clGetProgramBuildInfo(cl_program program, cl_device_id device, cl_program_build_info name, size_t size,
                             void *value, size_t *written)
{
    return give_text((reply){size, value, written}, "");
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info name, size_t size,
                                void *value, size_t *written)
{
    const reply to = {size, value, written};
    return name == CL_KERNEL_WORK_GROUP_SIZE ? GIVE(to, size_t, MAX_WORK_GROUP) : GIVE(to, cl_ulong, 0);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id device, cl_command_queue_properties properties,
                                      cl_int *error)
{
    return create(properties, 0, error);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *error)
{
    EXPECT(size > 0 && size <= memory_bytes);
    if (!refuses())
        return create(flags, size, error);
    *error = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    return NULL;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **strings, const size_t *lengths,
                                     cl_int *error)
{
    return create(0, 0, error);
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id *list, const size_t *lengths,
                                     const unsigned char **binaries, cl_int *statuses, cl_int *error)
{
    return create(0, 0, error);
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *list, const char *options,
                      void(CL_CALLBACK *notify)(cl_program, void *), void *user)
{
    return CL_SUCCESS;
}

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *error) { return create(0, 0, error); }

/* The library's kernels take buffers, and then one struct. */
cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value)
{
    use(kernel);
    if (size == sizeof(cl_mem) && *(const cl_mem *)value)
        use(*(const cl_mem *)value);
    return CL_SUCCESS;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                              const size_t *global, const size_t *local, cl_uint wait_count, const cl_event *wait,
                              cl_event *event)
{
    EXPECT(*local > 0 && *local <= MAX_WORK_GROUP && *global > 0 && *global % *local == 0);
    return enqueue(queue, wait_count, wait, event);
}

cl_int clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset,
                           size_t size, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    expect_within(from, from_offset, size);
    expect_within(to, to_offset, size);
    return enqueue(driver.queue, wait_count, wait, event);
}

cl_int clEnqueueFillBuffer(cl_command_queue queue, cl_mem buffer, const void *pattern, size_t pattern_size,
                           size_t offset, size_t size, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    expect_within(buffer, offset, size);
    return enqueue(queue, wait_count, wait, event);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                           void *host, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    expect_within(buffer, offset, size);
    memset(host, 0, size);
    return order(queue, wait_count, wait, event);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                            const void *host, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    expect_within(buffer, offset, size);
    return enqueue(queue, wait_count, wait, event);
}

void *clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags, size_t offset,
                         size_t size, cl_uint wait_count, const cl_event *wait, cl_event *event, cl_int *error)
{
    enum { MAX_MAPPED_BYTES = 1 << 24 };
    expect_within(buffer, offset, size);
    *error = size <= MAX_MAPPED_BYTES ? order(queue, wait_count, wait, event) : CL_MAP_FAILURE;
    return *error ? NULL : calloc(size, 1);
}

cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void *mapped, cl_uint wait_count,
                               const cl_event *wait, cl_event *event)
{
    free(mapped);
    return order(queue, wait_count, wait, event);
}

cl_int clEnqueueMarkerWithWaitList(cl_command_queue queue, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    return order(queue, wait_count, wait, event);
}

cl_int clEnqueueBarrierWithWaitList(cl_command_queue queue, cl_uint wait_count, const cl_event *wait, cl_event *event)
{
    return order(queue, wait_count, wait, event);
}

cl_int clWaitForEvents(cl_uint count, const cl_event *events) { return order(driver.queue, count, events, NULL); }
cl_int clFlush(cl_command_queue queue) { return order(queue, 0, NULL, NULL); }
cl_int clFinish(cl_command_queue queue) { return order(queue, 0, NULL, NULL); }

cl_int clRetainContext(cl_context context) { return retain(context); }
cl_int clRetainCommandQueue(cl_command_queue queue) { return retain(queue); }
cl_int clRetainMemObject(cl_mem buffer) { return retain(buffer); }
cl_int clRetainEvent(cl_event event) { return retain(event); }

cl_int clReleaseContext(cl_context context) { return release(context); }
cl_int clReleaseCommandQueue(cl_command_queue queue) { return release(queue); }
cl_int clReleaseMemObject(cl_mem buffer) { return release(buffer); }
cl_int clReleaseEvent(cl_event event) { return release(event); }
cl_int clReleaseProgram(cl_program program) { return release(program); }
cl_int clReleaseKernel(cl_kernel kernel) { return release(kernel); }

/* NOLINTEND(readability-inconsistent-declaration-parameter-name, misc-unused-parameters, readability-non-const-*) */

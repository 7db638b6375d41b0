#include "runtime/context.h"

#include "runtime/kernel.h"
#include "runtime/tables.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void far_log(const far_context *context, far_log_level level, const char *format, ...)
{
    if (!context->options.log)
        return;
    char text[2 * FAR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    context->options.log(context->options.user, level, text);
}

far_status far_logged(const far_context *context, far_status status)
{
    if (context && status != FAR_OK)
        far_log(context, FAR_LOG_ERROR, "%s", far_error_message());
    return status;
}

void far_context_check_latest(far_context *context)
{
    cl_int status = CL_COMPLETE;
    if (context->latest)
        clGetEventInfo(context->latest, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
    if (status >= CL_COMPLETE)
        return;
    context->failure = status;
    clReleaseEvent(context->latest);
    context->latest = NULL;
}

cl_event far_context_predecessor(far_context *context)
{
    if (!context->out_of_order)
        return NULL;
    far_context_check_latest(context);
    return context->latest;
}

far_status far_buffer_create(const far_context *context, const char *purpose, uint64_t bytes, const void *contents,
                             cl_mem *buffer)
{
    if (bytes > context->device.info.max_buffer_bytes || bytes > SIZE_MAX)
        return FAR_FAIL(FAR_OUT_OF_MEMORY, "%s needs %" PRIu64 " bytes; the device's largest buffer has %" PRIu64,
                        purpose, bytes, context->device.info.max_buffer_bytes);
    cl_int code = CL_SUCCESS;
    *buffer = clCreateBuffer(context->opencl, CL_MEM_READ_WRITE | (contents ? CL_MEM_COPY_HOST_PTR : 0), (size_t)bytes,
                             (void *)contents, &code);
    const far_status status = far_opencl(code, "create a buffer");
    if (status != FAR_OK)
        return FAR_FAIL(status, "%s, for the %" PRIu64 " bytes of %s", far_error_message(), bytes, purpose);
    return FAR_OK;
}

static far_status query_queue(cl_command_queue queue, cl_command_queue_info query, size_t size, void *value)
{
    return far_opencl(clGetCommandQueueInfo(queue, query, size, value, NULL), "describe the queue");
}

static far_status adopt_queue(far_context *context, const far_context_options *options)
{
    cl_context opencl = NULL;
    cl_device_id device = NULL;
    cl_command_queue_properties properties = 0;
    FAR_TRY(query_queue(options->queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &opencl));
    FAR_TRY(query_queue(options->queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &device));
    FAR_TRY(query_queue(options->queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties));
    FAR_REQUIRE(!options->device || options->device == device, "device is not the device of queue; leave it out");
    FAR_REQUIRE(!options->profiling || properties & CL_QUEUE_PROFILING_ENABLE,
                "profiling is set, but queue was made without CL_QUEUE_PROFILING_ENABLE");
    FAR_TRY(far_device_query(device, &context->device));

    context->out_of_order = (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0;
    FAR_TRY(far_opencl(clRetainContext(opencl), "retain the context"));
    context->opencl = opencl;
    FAR_TRY(far_opencl(clRetainCommandQueue(options->queue), "retain the queue"));
    context->options.queue = options->queue;
    return FAR_OK;
}

static far_status make_queue(far_context *context, const far_context_options *options)
{
    cl_device_id device = options->device;
    if (!device)
        FAR_TRY(far_device_best(CL_DEVICE_TYPE_ALL, &device));
    FAR_TRY(far_device_query(device, &context->device));

    /* Without this, the choice of platform is the loader's. */
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)context->device.platform,
                                                0};
    cl_int code = CL_SUCCESS;
    context->opencl = clCreateContext(properties, 1, &device, NULL, NULL, &code);
    FAR_TRY(far_opencl(code, "create a context"));
    context->options.queue =
        clCreateCommandQueue(context->opencl, device, options->profiling ? CL_QUEUE_PROFILING_ENABLE : 0, &code);
    return far_opencl(code, "create a queue");
}

static far_status set_up(far_context *context, const far_context_options *options)
{
    FAR_REQUIRE((unsigned)options->path < FAR_PATH_COUNT, "path is %d, which is no far_path", (int)options->path);
    FAR_REQUIRE(options->max_launch_ms >= 0, "max_launch_ms is %g; it must be positive, INFINITY, or 0 for the default",
                options->max_launch_ms);
    if (options->max_launch_ms == 0)
        context->options.max_launch_ms = FAR_USUAL_LAUNCH_MS;
    if (options->cache_folder) {
        FAR_REQUIRE(*options->cache_folder, "cache_folder is empty; name a folder or leave it NULL");
        context->options.cache_folder = strdup(options->cache_folder);
        if (!context->options.cache_folder)
            return FAR_NO_HOST_MEMORY();
    }
    FAR_TRY(options->queue ? adopt_queue(context, options) : make_queue(context, options));
    if (context->device.shortcoming)
        return FAR_FAIL(FAR_UNSUPPORTED, "%s cannot be used: %s", context->device.info.name,
                        context->device.shortcoming);
    if (!context->device.info.has_path[options->path])
        return FAR_FAIL(FAR_UNSUPPORTED, "the %s path does not run on %s", far_path_name(options->path),
                        context->device.info.name);
    return FAR_OK;
}

far_status far_context_create(const far_context_options *options, far_context **context)
{
    FAR_REQUIRE(context, "context is NULL");
    const far_context_options defaults = {0};
    if (!options)
        options = &defaults;

    far_context *made = *context = calloc(1, sizeof *made);
    if (!made)
        return FAR_NO_HOST_MEMORY();
    pthread_mutex_init(&made->lock, NULL);
    made->options = *options;
    made->options.queue = NULL; /* these two are released on destruction, so they are set once owned */
    made->options.cache_folder = NULL;

    const far_status status = far_logged(made, set_up(made, options));
    if (status != FAR_OK)
        far_context_destroy(context);
    return status;
}

void far_context_destroy(far_context **context)
{
    far_context *old = context ? *context : NULL;
    if (!old)
        return;
    far_kernels_release(old);
    far_tables_release(old);
    if (old->latest)
        clReleaseEvent(old->latest);
    if (old->workspace)
        clReleaseMemObject(old->workspace);
    if (old->scratch)
        clReleaseMemObject(old->scratch);
    if (old->options.queue)
        clReleaseCommandQueue(old->options.queue);
    if (old->opencl)
        clReleaseContext(old->opencl);
    pthread_mutex_destroy(&old->lock);
    free(old->tuning);
    free((void *)old->options.cache_folder);
    free(old);
    *context = NULL;
}

cl_command_queue far_context_queue(const far_context *context) { return context ? context->options.queue : NULL; }
cl_context far_context_opencl(const far_context *context) { return context ? context->opencl : NULL; }
cl_device_id far_context_device(const far_context *context) { return context ? context->device.id : NULL; }

#include "rig.h"

#include "suite.h"

#include <stdio.h>
#include <string.h>

test_rig rig;

static void destroy_context(void *resource)
{
    far_context *context = resource;
    far_context_destroy(&context);
}

static void print_trouble(void *user, far_log_level level, const char *message)
{
    (void)user;
    if (level == FAR_LOG_WARNING)
        printf("warning: %s\n", message);
    if (level == FAR_LOG_DEBUG && strstr(message, "error"))
        printf("compiler: %s\n", message);
}

static far_status open_shared_context(far_path path)
{
    const far_context_options options = {
        .queue = rig.queue,
        .device = rig.device,
        .path = path,
        .cache_folder = rig.kernel_cache,
        .log = print_trouble,
    };
    const far_status status = far_context_create(&options, &rig.contexts[path]);
    if (status == FAR_OK)
        defer(destroy_context, rig.contexts[path]);
    return status;
}

static bool report_failure(void)
{
    fprintf(stderr, "Cannot run the tests: %s\n", far_error_message());
    return false;
}

bool is_pocl(const far_device_info *info) { return strstr(info->platform, "Portable Computing Language") != NULL; }

bool rig_open(void)
{
    if (far_device_best(settings.device_type, &rig.device) != FAR_OK ||
        far_device_describe(rig.device, &rig.info) != FAR_OK)
        return report_failure();

    /* PoCL has a cache of its own, and compiles each kernel a second time when asked for a binary. */
    rig.kernel_cache = is_pocl(&rig.info) ? NULL : settings.kernel_cache;
    if (open_shared_context(FAR_PATH_AUTO) != FAR_OK)
        return report_failure();
    rig.queue = far_context_queue(rig.contexts[FAR_PATH_AUTO]);
    rig.opencl = far_context_opencl(rig.contexts[FAR_PATH_AUTO]);

    const char *names = "";
    for (far_path path = FAR_PATH_GENERIC; path < FAR_PATH_COUNT; path++) {
        const bool demanded = settings.names_paths && settings.wants_path[path];
        if ((rig.info.has_path[path] || demanded) && open_shared_context(path) != FAR_OK)
            return report_failure();
        rig.tests_path[path] = rig.info.has_path[path] && settings.wants_path[path];
        if (rig.tests_path[path])
            names = format("%s %s", names, far_path_name(path));
    }
    printf("Device: %s (%s)\nPaths:%s\n", rig.info.name, rig.info.platform, names);
    return true;
}

static void note_message(void *user, far_log_level level, const char *message)
{
    journal *notes = user;
    notes->messages[level]++;
    snprintf(notes->latest[level], sizeof notes->latest[level], "%s", message);
}

static void note_launch(void *user, const far_launch *launch)
{
    journal *notes = user;
    notes->launches += launch->kernel && *launch->kernel && launch->event;
}

far_context *fresh_context(far_context_options options, journal *notes)
{
    if (!options.queue && !options.device)
        options.queue = rig.queue;
    if (notes) {
        options.log = note_message;
        options.on_launch = note_launch;
        options.user = notes;
    }
    far_context *context = NULL;
    expect_ok(far_context_create(&options, &context));
    defer(destroy_context, context);
    return context;
}

far_context *context_on(cl_command_queue queue, int path, journal *notes)
{
    return fresh_context(
        (far_context_options){.queue = queue, .path = (far_path)path, .cache_folder = rig.kernel_cache}, notes);
}

static void release_buffer(void *buffer) { clReleaseMemObject(buffer); }
static void release_event(void *event) { clReleaseEvent(event); }
static void release_queue(void *queue) { clReleaseCommandQueue(queue); }

void release_buffer_later(cl_mem buffer) { defer(release_buffer, buffer); }
void release_event_later(cl_event event) { defer(release_event, event); }

cl_command_queue own_queue(queue_order order)
{
    const cl_command_queue_properties wanted = order == OUT_OF_ORDER ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0;
    cl_int error = CL_SUCCESS;
    cl_command_queue queue = clCreateCommandQueue(rig.opencl, rig.device, wanted, &error);
    if (skip_unless(error != CL_INVALID_QUEUE_PROPERTIES, "the device has no out-of-order queues"))
        return NULL;
    expect_cl(error);
    defer(release_queue, queue);
    return queue;
}

cl_mem buffer_create(cl_context context, cl_mem_flags flags, size_t bytes)
{
    cl_int error = CL_SUCCESS;
    cl_mem buffer = clCreateBuffer(context, flags, bytes, NULL, &error);
    expect_cl(error);
    release_buffer_later(buffer);
    return buffer;
}

bool is_pending(cl_event event)
{
    cl_int state = CL_COMPLETE;
    clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    return state > CL_COMPLETE;
}

static void complete_if_pending(void *event)
{
    if (is_pending(event))
        clSetUserEventStatus(event, CL_COMPLETE);
}

cl_event user_event(void)
{
    cl_int error = CL_SUCCESS;
    cl_event event = clCreateUserEvent(rig.opencl, &error);
    expect_cl(error);
    release_event_later(event);
    defer(complete_if_pending, event);
    return event;
}

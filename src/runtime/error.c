#include "runtime/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[FAR_MESSAGE_SIZE];

const char *far_error_message(void) { return message; }

const char *far_version(void) { return FAR_VERSION; }

const char *far_status_name(far_status status)
{
    switch (status) {
    case FAR_OK:
        return "ok";
    case FAR_INVALID:
        return "invalid argument";
    case FAR_UNSUPPORTED:
        return "unsupported";
    case FAR_NO_DEVICE:
        return "no device";
    case FAR_OUT_OF_MEMORY:
        return "out of memory";
    case FAR_DEVICE_ERROR:
        return "device error";
    }
    return "unknown status";
}

void far_set_message(const char *format, ...)
{
    char text[FAR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, strlen(text) + 1);
}

/* The codes that an app can cause or must expect. */
static const char *opencl_code_name(cl_int code)
{
#define NAMED(name) \
    case name: \
        return #name
    switch (code) {
        NAMED(CL_DEVICE_NOT_AVAILABLE);
        NAMED(CL_COMPILER_NOT_AVAILABLE);
        NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE);
        NAMED(CL_OUT_OF_RESOURCES);
        NAMED(CL_OUT_OF_HOST_MEMORY);
        NAMED(CL_BUILD_PROGRAM_FAILURE);
        NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        NAMED(CL_INVALID_VALUE);
        NAMED(CL_INVALID_DEVICE);
        NAMED(CL_INVALID_CONTEXT);
        NAMED(CL_INVALID_COMMAND_QUEUE);
        NAMED(CL_INVALID_MEM_OBJECT);
        NAMED(CL_INVALID_BINARY);
        NAMED(CL_INVALID_WORK_GROUP_SIZE);
        NAMED(CL_INVALID_WORK_ITEM_SIZE);
        NAMED(CL_INVALID_EVENT_WAIT_LIST);
        NAMED(CL_INVALID_EVENT);
        NAMED(CL_INVALID_OPERATION);
        NAMED(CL_INVALID_BUFFER_SIZE);
    default:
        return "error";
    }
}

void far_set_opencl_message(cl_int code, const char *action)
{
    far_set_message("OpenCL could not %s: %s (%d)", action, opencl_code_name(code), code);
}

/* Failures: a status to return, and a message kept for far_error_message(). */
#ifndef FAR_ERROR_H
#define FAR_ERROR_H

#include <farattn/base.h>

#define FAR_MESSAGE_SIZE 512
#define FAR_PRINTF(format_index) __attribute__((format(printf, (format_index), (format_index) + 1)))

/* Sets the message and evaluates to the status. */
#define FAR_FAIL(status, ...) (far_set_message(__VA_ARGS__), (far_status)(status))

/* The status for an OpenCL return code. `action` completes "OpenCL could not ...". */
static inline far_status far_opencl(cl_int code, const char *action)
{
    if (code == CL_SUCCESS)
        return FAR_OK;
    far_set_opencl_message(code, action);
    return code == CL_OUT_OF_HOST_MEMORY || code == CL_MEM_OBJECT_ALLOCATION_FAILURE ? FAR_OUT_OF_MEMORY
                                                                                     : FAR_DEVICE_ERROR;
}

#define FAR_TRY(expression) \
    do { \
        const far_status tried = (expression); \
        if (tried != FAR_OK) \
            return tried; \
    } while (0)

/* Returns FAR_INVALID, with the message that follows, unless the condition holds. */
#define FAR_REQUIRE(condition, ...) \
    do { \
        if (!(condition)) \
            return FAR_FAIL(FAR_INVALID, __VA_ARGS__); \
    } while (0)

#define FAR_NO_HOST_MEMORY() FAR_FAIL(FAR_OUT_OF_MEMORY, "the host is out of memory")

#endif

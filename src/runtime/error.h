/* Failures: a status to return, and a message kept for far_error_message(). */
#ifndef FAR_ERROR_H
#define FAR_ERROR_H

#include <farattn/base.h>

#if defined __FINITE_MATH_ONLY__ && __FINITE_MATH_ONLY__
#error "farattn checks for NaN and computes with infinities: build it without -ffast-math and -ffinite-math-only"
#endif

#define FAR_MESSAGE_SIZE 512
#define FAR_PRINTF(format_index) __attribute__((format(printf, (format_index), (format_index) + 1)))

/* Sets the message and evaluates to the status. */
#define FAR_FAIL(status, ...) (far_set_message(__VA_ARGS__), (far_status)(status))

static inline bool far_lacks_memory(cl_int code)
{
    return code == CL_OUT_OF_HOST_MEMORY || code == CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

/* Whether the code speaks of the moment, and not of what the call was given. */
static inline bool far_is_shortage(cl_int code) { return far_lacks_memory(code) || code == CL_OUT_OF_RESOURCES; }

/* The status for an OpenCL return code. `action` completes "OpenCL could not ...". */
static inline far_status far_opencl(cl_int code, const char *action)
{
    if (code == CL_SUCCESS)
        return FAR_OK;
    far_set_opencl_message(code, action);
    return far_lacks_memory(code) ? FAR_OUT_OF_MEMORY : FAR_DEVICE_ERROR;
}

/* For a query whose other failures say something about its subject, and are the caller's to judge. */
static inline far_status far_shortage(cl_int code, const char *action)
{
    return far_is_shortage(code) ? far_opencl(code, action) : FAR_OK;
}

/* These promise that the call has changed nothing. */
static inline bool far_is_refusal(far_status status) { return status == FAR_INVALID || status == FAR_UNSUPPORTED; }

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

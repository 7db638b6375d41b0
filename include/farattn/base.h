/* Statuses, their messages, and optional values. Everything here may be used from any thread. */
#ifndef FARATTN_BASE_H
#define FARATTN_BASE_H

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#ifdef __APPLE__
#include <OpenCL/cl.h>
#else
#include <CL/cl.h>
#endif
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define FAR_API extern "C" __attribute__((visibility("default")))
#else
#define FAR_API __attribute__((visibility("default")))
#endif

/* A call that is refused, with FAR_INVALID or FAR_UNSUPPORTED, changes no output and no state. After another failure
 * its outputs are undefined, and a state or a cache is either as it was or refuses further use. */
typedef enum far_status {
    FAR_OK = 0,
    FAR_INVALID,       /* an argument is wrong, or past a documented limit */
    FAR_UNSUPPORTED,   /* the call is valid, but no kernel that this device or the forced path can run takes it */
    FAR_NO_DEVICE,     /* OpenCL offers no device */
    FAR_OUT_OF_MEMORY, /* on the host or the device */
    FAR_DEVICE_ERROR,  /* any other OpenCL failure, including one during execution */
} far_status;

/* A short constant name, such as "invalid argument". */
FAR_API const char *far_status_name(far_status status);

/* Why the calling thread's latest failed call failed: the argument, its value and what is allowed. The library owns
 * the text, which stays valid until the thread's next call. */
FAR_API const char *far_error_message(void);

/* Sets that text, as printf() would, for libraries that are built on this one and fail in the same way. The arguments
 * may include the previous text. */
FAR_API __attribute__((format(printf, 1, 2))) void far_set_message(const char *format, ...);

/* Likewise for an OpenCL error code. `action` completes "OpenCL could not ...". */
FAR_API void far_set_opencl_message(cl_int code, const char *action);

/* The library's version, "major.minor.patch". */
FAR_API const char *far_version(void);

/* Options for which zero is a real value. Left out they take their default; `.q_offset = FAR_SET(0)` sets one. */
typedef struct far_optional_int {
    int64_t value;
    bool set; /* a value other than zero counts as set */
} far_optional_int;

typedef struct far_optional_real {
    double value;
    bool set; /* a value other than zero counts as set */
} far_optional_real;

/* clang-format off */
#define FAR_SET(value) {(value), true}
/* clang-format on */

#endif

#include "outcome.h"

#include "progress.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void notify(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    progress_clear();
    fputs("farattn: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
}

outcome from_library(far_status status)
{
    if (status == FAR_OK)
        return DONE;
    notify("%s: %s", far_status_name(status), far_error_message());
    return status == FAR_INVALID ? BAD_INPUT : FAILED;
}

outcome from_opencl(cl_int error, const char *action)
{
    return error == CL_SUCCESS ? DONE : FAIL("OpenCL error %d while %s", error, action);
}

void *allocate(int64_t count, size_t size)
{
    void *memory = calloc(count > 0 ? (size_t)count : 1, size);
    if (!memory)
        notify("no host memory for %" PRId64 " items of %zu bytes", count, size);
    return memory;
}

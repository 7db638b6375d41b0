/* The test program defines a few OpenCL functions itself and forwards them to the real ones, so that a test can count
 * the library's calls and make them fail. Each test starts with no counts and no faults. */
#ifndef TESTS_SHIM_H
#define TESTS_SHIM_H

#include <farattn/base.h>
#include <limits.h>

typedef enum shim_call {
    SHIM_PROGRAM_FROM_SOURCE,
    SHIM_BUILD,
    SHIM_BUFFER,
    SHIM_LAUNCH,
    SHIM_COPY,
    SHIM_MARKER,
    SHIM_FLUSH,
    SHIM_QUEUE,
    SHIM_FINISH,
    SHIM_WAIT, /* all else that makes the host wait for the device or fetches its data; only counted */
    SHIM_CALLS,
} shim_call;

enum { EVERY_TIME = INT_MAX };

/* Lets `after` more calls through, then refuses `times` of them with `error`. */
typedef struct shim_fault {
    shim_call call;
    cl_int error;
    int times, after;
} shim_fault;

void shim_inject(shim_fault fault);

/* Calls since the last reset, refused ones included. */
int shim_count(shim_call call);

/* All the buffers that were made since the last reset, released or not. */
typedef struct shim_memory {
    uint64_t device_bytes; /* without those that were asked for on the host */
    uint64_t largest_buffer;
} shim_memory;

shim_memory shim_allocated(void);

/* The queue of the latest copy between buffers. */
cl_command_queue shim_copy_queue(void);

void shim_reset(void);

#endif

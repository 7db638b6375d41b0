/* The test program stands between the libraries and both OpenCL and the host's allocator, so that a test can count
 * their calls, make them fail, and see what they leave behind. Each test starts with no counts and no faults. */
#ifndef TESTS_SHIM_H
#define TESTS_SHIM_H

#include <farattn/base.h>
#include <limits.h>

/* Releases are not among these: a caller could do nothing about their failure. */
typedef enum shim_call {
    SHIM_CONTEXT,
    SHIM_QUEUE,
    SHIM_PROGRAM_FROM_SOURCE,
    SHIM_PROGRAM_FROM_BINARY,
    SHIM_BUILD,
    SHIM_KERNEL,
    SHIM_BUFFER,
    SHIM_LAUNCH,
    SHIM_COPY,
    SHIM_WRITE, /* a fill, or a write that does not block */
    SHIM_UNMAP,
    SHIM_MARKER, /* or barrier */
    SHIM_FLUSH,
    SHIM_FINISH,
    SHIM_WAIT, /* all else that makes the host wait for the device or fetches its data */

    SHIM_COSTLY_CALLS,
    SHIM_QUERY = SHIM_COSTLY_CALLS,
    SHIM_ARGUMENT,
    SHIM_RETAIN,
    SHIM_ALLOCATION, /* on the host, by the libraries, Jansson, the tests or Check; not by a driver */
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

/* Is asked about every call that no fault refuses, and gives its error or CL_SUCCESS. It must not allocate. */
typedef cl_int shim_oracle(shim_call call, const char *function);
void shim_consult(shim_oracle *oracle);

/* Until the next reset, every event says that its command ended with this error. */
void shim_fail_events(cl_int error);

/* Until the next reset, every device gives this answer to one query. */
typedef struct shim_fact {
    cl_device_info query;
    const void *value;
    size_t size;
} shim_fact;

void shim_pretend(shim_fact fact);

/* What the compiler has to say of a build that the shim refused. */
#define SHIM_BUILD_LOG "error: the shim refused this build"

/* Calls since the last reset, refused ones included. */
int shim_count(shim_call call);

/* All the buffers that were made since the last reset, released or not. */
typedef struct shim_memory {
    uint64_t device_bytes; /* without those that were asked for on the host */
    uint64_t largest_buffer;
} shim_memory;

shim_memory shim_allocated(void);

typedef enum shim_object {
    HELD_CONTEXTS,
    HELD_QUEUES,
    HELD_PROGRAMS,
    HELD_KERNELS,
    HELD_BUFFERS,
    HELD_MAPPINGS,
    HELD_EVENTS,
    HELD_HOST_BLOCKS,
    SHIM_OBJECTS,
} shim_object;

/* References taken less references given back. No reset clears it, and only its changes have meaning. */
int shim_held(shim_object object);

/* Until the next reset, a source or binary that the process has built on this OpenCL context gives the same program
 * again, and building that takes no time. For one thread. */
void shim_reuse_programs(cl_context context);

/* The queue of the latest copy between buffers. */
cl_command_queue shim_copy_queue(void);

void shim_reset(void);

#endif

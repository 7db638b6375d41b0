/* The inside of a context. */
#ifndef FAR_CONTEXT_H
#define FAR_CONTEXT_H

#include "runtime/device.h"
#include "runtime/error.h"

#include <farattn/context.h>
#include <pthread.h>

struct far_context {
    /* Fixed at creation. `options` holds the queue in use and the context's own copy of the folder's name. */
    far_context_options options;
    cl_context opencl;
    far_device device;
    bool out_of_order;

    pthread_mutex_t lock; /* guards all that follows */
    struct far_kernel *kernels;
    struct far_table *tables;
    struct far_tuning_entry *tuning;
    size_t tuning_count;
    cl_event latest;      /* of the latest call that had an event, which on an out-of-order queue all have */
    cl_int failure;       /* the status of such an event that failed since the latest far_finish() */
    cl_mem workspace;     /* for persistent kernels, which leave it ready for the next launch */
    bool may_have_faults; /* whether a kernel has checked some input since the latest far_finish() */
    cl_int faults;        /* that were read from the workspace, and not yet reported */
    cl_mem scratch;
    uint64_t scratch_bytes;
};

FAR_PRINTF(3) void far_log(const far_context *context, far_log_level level, const char *format, ...);

/* Returns `status`, after logging the thread's message if it is a failure. `context` may be NULL. */
far_status far_logged(const far_context *context, far_status status);

/* Forgets `latest` if it failed, as whatever waited for it might never run, and notes that for far_finish(). */
void far_context_check_latest(far_context *context);

/* What a command must wait for to come after the context's earlier calls, or NULL. */
cl_event far_context_predecessor(far_context *context);

/* Makes a buffer that kernels read and write; `purpose` names it in messages. `contents` may be NULL. */
far_status far_buffer_create(const far_context *context, const char *purpose, uint64_t bytes, const void *contents,
                             cl_mem *buffer);

#endif

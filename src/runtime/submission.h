/* One public call on its way to the queue: it holds the context's lock, and chains the call's commands by events. */
#ifndef FAR_SUBMISSION_H
#define FAR_SUBMISSION_H

#include "runtime/kernel.h"

typedef struct far_submission {
    far_context *context;
    cl_command_queue queue;
    far_call call;
    far_report report;
    int64_t scratch_taken, held_bytes;
    cl_mem held_scratch;
    bool is_rehearsal, is_rehearsed;
    bool is_long;        /* if so, its launches wait for each other, so that a failure reaches the last event */
    double unflushed_ms; /* of its launches, by the engine's estimate */
    cl_event latest;     /* of the latest command, where anything needs it */
} far_submission;

/* Locks the context. Unless it fails, end with far_submission_close(). `call` may be NULL. */
far_status far_submission_open(far_submission *submission, far_context *context, const far_call *call);

/* Hands the caller its event and report, or logs the failure; unlocks; returns the call's status. */
far_status far_submission_close(far_submission *submission, far_status status);

/* Also after closing. */
static inline bool far_submission_has_launched(const far_submission *submission)
{
    return !submission->call.prepare && submission->report.launches;
}

/* A copy that goes on from here as a prepared call would. It needs no closing. */
static inline far_submission far_submission_rehearsal(const far_submission *submission)
{
    far_submission rehearsal = *submission;
    rehearsal.call.prepare = rehearsal.is_rehearsal = true;
    return rehearsal;
}

/* Whether the caller must rehearse, and then all that the call has still to refuse. So only the first to ask must. */
static inline bool far_submission_claim_rehearsal(far_submission *submission)
{
    const bool is_due = !submission->call.prepare && !submission->is_rehearsed;
    submission->is_rehearsed = true;
    return is_due;
}

/* The offset that the next request for scratch will get. */
int64_t far_submission_scratch_start(const far_submission *submission);

/* Takes more of the call's scratch, from an offset that is a multiple of 256. The pool may replace its buffer
 * to make room, and then a buffer from an earlier request is gone: an error if launches may have filled it. */
far_status far_submission_scratch(far_submission *submission, int64_t more_bytes, cl_mem *scratch, int64_t *offset);

/* The call's first request, from offset 0, in a buffer that lasts until the call is closed. */
far_status far_submission_hold_scratch(far_submission *submission, int64_t bytes, cl_mem *scratch);

/* A kernel's arguments: up to 32 buffers, any of them NULL, and then one struct. */
typedef struct far_arguments {
    const cl_mem *buffers;
    cl_uint buffer_count;
    const void *value;
    size_t value_size;
    bool continues; /* work that an earlier launch of the kernel has begun */
} far_arguments;

/* Enqueues a kernel after the call's earlier ones, or only counts it if the call is being prepared. If the device
 * refuses to run it, it is marked so and the status is FAR_UNSUPPORTED; for work that continues, it is an error. */
far_status far_submission_launch(far_submission *submission, far_kernel *kernel, size_t groups,
                                 const far_arguments *arguments);

#endif

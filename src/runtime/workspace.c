#include "runtime/workspace.h"

#include "abi.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

far_status far_workspace_create(const far_context *context, cl_mem *workspace)
{
    const size_t bytes = FAR_WORKSPACE_HEAD + (size_t)context->device.info.compute_units * FAR_WORKSPACE_PER_GROUP;
    char *contents = calloc(bytes, 1);
    if (!contents)
        return FAR_NO_HOST_MEMORY();
    memset(contents + FAR_NAN_ROW, UCHAR_MAX, FAR_ARRIVALS - FAR_NAN_ROW);
    const far_status status = far_buffer_create(context, "the workspace", bytes, contents, workspace);
    free(contents);
    return status;
}

far_status far_workspace_get(far_context *context, cl_mem *workspace)
{
    if (!context->workspace)
        FAR_TRY(far_workspace_create(context, &context->workspace));
    *workspace = context->workspace;
    return FAR_OK;
}

far_status far_workspace_for_faults(far_submission *submission, cl_mem *workspace)
{
    submission->context->may_have_faults |= !submission->call.prepare;
    return far_workspace_get(submission->context, workspace);
}

static const char *describe_fault(int faults)
{
    if (faults & FAR_BAD_LENGTH)
        return "an entry of q_starts, k_starts or k_lengths was negative, out of order, or past its tensor, "
               "max_queries "
               "or max_keys; the rows that it affects are NaN";
    if (faults & FAR_BAD_SLOT)
        return "an entry of slots lay past the cache; that token was not stored";
    if (faults & FAR_BAD_PICK)
        return "an entry of picks lay past the tokens of k; that row was not stored";
    if (faults & FAR_BAD_PAGE)
        return "an entry of page_table was negative or past the pages; the rows that see it are NaN";
    return "a position was negative, too large or outside the tables; the rows that it affects are NaN";
}

/* With the lock held, no kernel is enqueued between reading the flag and clearing it. */
static far_status report_faults(far_context *context)
{
    if (!context->may_have_faults)
        return FAR_OK;
    cl_command_queue queue = context->options.queue;
    cl_event previous = far_context_predecessor(context);
    const size_t at = FAR_FAULTS * sizeof(cl_int);
    const cl_int cleared = 0;
    cl_int bad = 0;
    FAR_TRY(far_opencl(clEnqueueReadBuffer(queue, context->workspace, CL_TRUE, at, sizeof bad, &bad, previous ? 1 : 0,
                                           previous ? &previous : NULL, NULL),
                       "read the workspace"));
    context->faults |= bad; /* which outlasts a failure of the clearing */
    if (context->faults) {
        FAR_TRY(far_opencl(
            clEnqueueWriteBuffer(queue, context->workspace, CL_TRUE, at, sizeof cleared, &cleared, 0, NULL, NULL),
            "clear the workspace"));
        FAR_TRY(far_opencl(clFinish(queue), "finish the queue"));
    }
    bad = context->faults;
    context->faults = 0;
    context->may_have_faults = false;
    FAR_REQUIRE(!bad, "%s", describe_fault(bad));
    return FAR_OK;
}

static far_status report_failure(far_context *context)
{
    far_context_check_latest(context);
    const cl_int failure = context->failure;
    context->failure = CL_COMPLETE;
    if (failure != CL_COMPLETE)
        return FAR_FAIL(FAR_DEVICE_ERROR,
                        "a call's work ended with status %d: it, or an event that it waited for, failed", failure);
    return report_faults(context);
}

far_status far_finish(far_context *context)
{
    FAR_REQUIRE(context, "context is NULL");
    far_status status = far_opencl(clFinish(context->options.queue), "finish the queue");
    if (status == FAR_OK) {
        pthread_mutex_lock(&context->lock);
        status = report_failure(context);
        pthread_mutex_unlock(&context->lock);
    }
    return far_logged(context, status);
}

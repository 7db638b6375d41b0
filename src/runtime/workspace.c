#include "runtime/workspace.h"

#include "abi.h"

#include <stdlib.h>

far_status far_workspace_create(const far_context *context, cl_mem *workspace)
{
    const size_t bytes = FAR_WORKSPACE_HEAD + (size_t)context->device.info.compute_units * FAR_WORKSPACE_PER_GROUP;
    void *zeros = calloc(bytes, 1);
    const far_status status =
        zeros ? far_buffer_create(context, "the workspace", bytes, zeros, workspace) : FAR_NO_HOST_MEMORY();
    free(zeros);
    return status;
}

far_status far_workspace_get(far_context *context, cl_mem *workspace)
{
    if (!context->workspace)
        FAR_TRY(far_workspace_create(context, &context->workspace));
    *workspace = context->workspace;
    return FAR_OK;
}

/* With the lock held, no kernel is enqueued between reading the flag and clearing it. */
static far_status report_bad_positions(far_context *context)
{
    if (!context->has_read_ids)
        return FAR_OK;
    cl_command_queue queue = context->options.queue;
    const cl_uint wait_count = context->latest ? 1 : 0;
    const size_t at = FAR_BAD_POSITION * sizeof(cl_int);
    cl_int bad = 0;
    FAR_TRY(far_opencl(clEnqueueReadBuffer(queue, context->workspace, CL_TRUE, at, sizeof bad, &bad, wait_count,
                                           wait_count ? &context->latest : NULL, NULL),
                       "read the workspace"));
    const cl_int cleared = 0;
    if (bad)
        FAR_TRY(far_opencl(
            clEnqueueWriteBuffer(queue, context->workspace, CL_TRUE, at, sizeof cleared, &cleared, 0, NULL, NULL),
            "clear the workspace"));
    context->has_read_ids = false;
    FAR_REQUIRE(!bad,
                "a position in ids was negative, too large or outside the tables; the rows that it affects are NaN");
    return FAR_OK;
}

far_status far_finish(far_context *context)
{
    FAR_REQUIRE(context, "context is NULL");
    far_status status = far_opencl(clFinish(context->options.queue), "finish the queue");
    if (status == FAR_OK) {
        pthread_mutex_lock(&context->lock);
        status = report_bad_positions(context);
        pthread_mutex_unlock(&context->lock);
    }
    return far_logged(context, status);
}

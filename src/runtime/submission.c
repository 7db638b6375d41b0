#include "runtime/submission.h"

#include "runtime/numbers.h"

#include <inttypes.h>

static far_status check_call(const far_context *context, const far_call *call)
{
    FAR_REQUIRE(call->wait || !call->wait_count, "wait is NULL, but wait_count is %u", call->wait_count);
    FAR_REQUIRE(!call->prepare || !call->done, "done is given, but a call with prepare set enqueues nothing");
    for (cl_uint i = 0; i < call->wait_count; i++) {
        cl_context owner = NULL;
        if (call->wait[i])
            FAR_TRY(far_shortage(clGetEventInfo(call->wait[i], CL_EVENT_CONTEXT, sizeof(cl_context), &owner, NULL),
                                 "describe an event"));
        FAR_REQUIRE(owner == context->opencl, "wait[%u] is no event of this OpenCL context", i);
    }
    return FAR_OK;
}

far_status far_submission_open(far_submission *submission, far_context *context, const far_call *call)
{
    FAR_REQUIRE(context, "context is NULL");
    *submission = (far_submission){.context = context, .queue = context->options.queue};
    if (call)
        submission->call = *call;
    FAR_TRY(far_logged(context, check_call(context, &submission->call)));
    pthread_mutex_lock(&context->lock);
    return FAR_OK;
}

static void replace_event(cl_event *held, cl_event event)
{
    if (*held)
        clReleaseEvent(*held);
    *held = event;
}

/* Makes an out-of-order queue take the call's first command after the context's previous call, whose scratch and
 * workspace it may use, and after the caller's wait list. */
static far_status join_previous_call(far_submission *submission)
{
    const far_call *call = &submission->call;
    cl_event joined = NULL, both[] = {submission->context->latest, NULL};
    if (call->wait_count)
        FAR_TRY(far_opencl(clEnqueueMarkerWithWaitList(submission->queue, call->wait_count, call->wait, &both[1]),
                           "enqueue a marker"));
    const cl_int code = clEnqueueMarkerWithWaitList(submission->queue, both[1] ? 2 : 1, both, &joined);
    replace_event(&both[1], NULL);
    submission->latest = joined;
    return far_opencl(code, "enqueue a marker");
}

/* What the call's next command must wait for, beyond the queue's own order. */
static far_status next_wait_list(far_submission *submission, cl_uint *count, const cl_event **events)
{
    far_context *context = submission->context;
    if (!submission->latest && submission->queue == context->options.queue && far_context_predecessor(context))
        FAR_TRY(join_previous_call(submission));
    if (submission->latest) {
        *count = context->out_of_order || submission->is_long ? 1 : 0;
        *events = *count ? &submission->latest : NULL;
    } else {
        *count = submission->call.wait_count;
        *events = *count ? submission->call.wait : NULL;
    }
    return FAR_OK;
}

/* A call with nothing to do still owes its caller an event. */
static far_status enqueue_marker(far_submission *submission)
{
    cl_uint count = 0;
    const cl_event *events = NULL;
    FAR_TRY(next_wait_list(submission, &count, &events));
    if (submission->latest)
        return FAR_OK;
    return far_opencl(clEnqueueMarkerWithWaitList(submission->queue, count, events, &submission->latest),
                      "enqueue a marker");
}

far_status far_submission_close(far_submission *submission, far_status status)
{
    far_context *context = submission->context;
    const far_call *call = &submission->call;
    if (status == FAR_OK && !call->prepare && !submission->report.launches && (call->done || call->wait_count))
        status = enqueue_marker(submission);

    if (submission->latest) {
        far_context_check_latest(context);
        replace_event(&context->latest, submission->latest);
    }
    if (status == FAR_OK && call->done)
        status = far_opencl(clRetainEvent(submission->latest), "retain an event");
    if (status == FAR_OK && call->done)
        *call->done = submission->latest;
    if (status == FAR_OK && call->report)
        *call->report = submission->report;
    if (submission->held_scratch)
        clReleaseMemObject(submission->held_scratch);
    if (status != FAR_OK && status != FAR_INVALID)
        far_kernels_pardon(context);
    if (status == FAR_UNSUPPORTED && far_submission_has_launched(submission))
        status = FAR_DEVICE_ERROR; /* too late for a refusal */
    pthread_mutex_unlock(&context->lock);
    return far_logged(context, status);
}

static far_status check_callers_scratch(const far_submission *submission, uint64_t bytes)
{
    size_t size = 0;
    FAR_TRY(far_opencl(clGetMemObjectInfo(submission->call.scratch, CL_MEM_SIZE, sizeof size, &size, NULL),
                       "describe the scratch"));
    FAR_REQUIRE(size >= bytes, "scratch has %zu bytes, and the call needs %" PRIu64, size, bytes);
    return FAR_OK;
}

int64_t far_submission_scratch_start(const far_submission *submission)
{
    return far_round_up(submission->scratch_taken, 256);
}

static far_status grow_pool(far_context *context, uint64_t bytes)
{
    /* An eighth to spare keeps a need that creeps up from allocating on every call. */
    const uint64_t roomy = bytes + bytes / 8;
    const uint64_t size = roomy <= context->device.info.max_buffer_bytes ? roomy : bytes;
    cl_mem larger = NULL;
    FAR_TRY(far_buffer_create(context, "the scratch", size, NULL, &larger));
    if (context->scratch)
        clReleaseMemObject(context->scratch);
    context->scratch = larger;
    context->scratch_bytes = size;
    return FAR_OK;
}

far_status far_submission_scratch(far_submission *submission, int64_t more_bytes, cl_mem *scratch, int64_t *offset)
{
    far_context *context = submission->context;
    const bool is_in_use =
        far_submission_has_launched(submission) && submission->scratch_taken > submission->held_bytes;
    *offset = far_submission_scratch_start(submission);
    submission->scratch_taken = *offset + more_bytes;
    const uint64_t bytes = (uint64_t)far_max(submission->scratch_taken, (int64_t)submission->report.scratch_bytes);
    if (bytes > UINT64_C(1) << 38) /* kernels count its units of 64 bytes in 32 bits */
        return FAR_FAIL(FAR_OUT_OF_MEMORY, "the scratch needs %" PRIu64 " bytes, and the limit is 2^38", bytes);
    submission->report.scratch_bytes = bytes;
    if (submission->call.scratch) {
        *scratch = submission->call.scratch;
        return check_callers_scratch(submission, bytes);
    }
    if (bytes > context->scratch_bytes) {
        FAR_TRY(grow_pool(context, bytes));
        if (is_in_use) /* the rehearsal saw another rung */
            return FAR_FAIL(FAR_DEVICE_ERROR,
                            "the device refused a kernel, and the next needed a larger scratch than "
                            "the call had begun to fill; it has that now, so begin any state again, and repeat");
    }
    *scratch = context->scratch;
    return FAR_OK;
}

far_status far_submission_hold_scratch(far_submission *submission, int64_t bytes, cl_mem *scratch)
{
    if (bytes == 0)
        return FAR_OK;
    int64_t offset = 0;
    FAR_TRY(far_submission_scratch(submission, bytes, scratch, &offset));
    FAR_TRY(far_opencl(clRetainMemObject(*scratch), "retain the scratch"));
    submission->held_scratch = *scratch;
    submission->held_bytes = bytes;
    return FAR_OK;
}

/* Most of a kernel's buffers are NULL launch after launch, and stay set. The others are always set again, as a new
 * buffer may have the handle of one that was released. */
static far_status set_arguments(far_kernel *kernel, const far_arguments *arguments)
{
    const uint32_t were_null = kernel->null_arguments;
    uint32_t are_null = 0;
    cl_int code = clSetKernelArg(kernel->handle, arguments->buffer_count, arguments->value_size, arguments->value);
    for (cl_uint i = 0; i < arguments->buffer_count && code == CL_SUCCESS; i++) {
        are_null |= (uint32_t)!arguments->buffers[i] << i;
        if (!((were_null & are_null) >> i & 1))
            code = clSetKernelArg(kernel->handle, i, sizeof(cl_mem), &arguments->buffers[i]);
    }
    kernel->null_arguments = code == CL_SUCCESS ? are_null : 0;
    return far_opencl(code, "set a kernel's arguments");
}

/* Whether a smaller kernel might pass. None cures a lack of memory. */
static bool is_refusal(cl_int code)
{
    return code == CL_OUT_OF_RESOURCES || code == CL_INVALID_WORK_GROUP_SIZE || code == CL_INVALID_WORK_ITEM_SIZE ||
           code == CL_INVALID_PROGRAM_EXECUTABLE;
}

static far_status enqueue_kernel(far_submission *submission, far_kernel *kernel, size_t groups, bool continues)
{
    const far_context *context = submission->context;
    cl_uint wait_count = 0;
    const cl_event *wait = NULL;
    FAR_TRY(next_wait_list(submission, &wait_count, &wait));

    /* An event costs the driver time, so there is one only if something uses it. */
    const bool needs_event = context->out_of_order || submission->is_long || context->options.on_launch ||
                             submission->call.done || submission->call.wait_count;
    cl_event event = NULL;
    const size_t threads = groups * kernel->threads;
    const cl_int code = clEnqueueNDRangeKernel(submission->queue, kernel->handle, 1, NULL, &threads, &kernel->threads,
                                               wait_count, wait, needs_event ? &event : NULL);
    const far_status status = far_opencl(code, "enqueue the kernel");
    if (is_refusal(code) && !continues) {
        far_kernel_refuse(context, kernel, false);
        return FAR_UNSUPPORTED;
    }
    FAR_TRY(status);

    replace_event(&submission->latest, event);
    const far_launch launch = {kernel->name, event, kernel->tile.kernel.path ? &kernel->tile : NULL};
    if (context->options.on_launch && submission->queue == context->options.queue)
        context->options.on_launch(context->options.user, &launch);
    return FAR_OK;
}

far_status far_submission_launch(far_submission *submission, far_kernel *kernel, size_t groups,
                                 const far_arguments *arguments)
{
    if (!submission->call.prepare) {
        FAR_TRY(set_arguments(kernel, arguments));
        FAR_TRY(enqueue_kernel(submission, kernel, groups, arguments->continues));
    }
    submission->report.launches++;
    return FAR_OK;
}

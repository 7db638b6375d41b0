#include "model/kv_transfer.h"

#include "runtime/error.h"
#include "runtime/numbers.h"

far_status far_kv_transfer_open(far_kv_transfer *transfer, far_context *context, const far_kv_cache_options *options,
                                int64_t slot_tokens)
{
    for (size_t i = 0; i < FAR_COUNT(transfer->slots); i++) {
        transfer->slots[i] = far_kv_token_major(options, slot_tokens);
        FAR_TRY(far_kv_rows_alloc(context, FAR_ON_DEVICE, &transfer->slots[i]));
    }
    cl_int code = CL_SUCCESS;
    transfer->queue = clCreateCommandQueue(far_context_opencl(context), far_context_device(context), 0, &code);
    return far_opencl(code, "create a queue for the cache's copies");
}

static void replace_event(cl_event *held, cl_event event)
{
    if (*held)
        clReleaseEvent(*held);
    *held = event;
}

void far_kv_transfer_close(far_kv_transfer *transfer)
{
    replace_event(&transfer->other_slot_free, NULL);
    replace_event(&transfer->copied, NULL);
    if (transfer->queue)
        clReleaseCommandQueue(transfer->queue);
    for (size_t i = 0; i < FAR_COUNT(transfer->slots); i++)
        far_kv_rows_free(&transfer->slots[i]);
}

/* An event that has ended needs no waiting for, and one that ended badly would fail every later step. */
static void forget_if_ended(cl_event *event)
{
    cl_int state = CL_QUEUED;
    if (*event)
        clGetEventInfo(*event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    if (state <= CL_COMPLETE)
        replace_event(event, NULL);
}

/* OpenCL requires this of a queue before another waits for its events. */
static far_status flush(cl_command_queue queue) { return far_opencl(clFlush(queue), "flush a queue"); }

typedef enum direction { TO_DEVICE, TO_HOST } direction;

static far_status copy_tensor(far_kv_transfer *transfer, const far_tensor *to, const far_tensor *from, cl_event after)
{
    if (!from->buffer)
        return FAR_OK;
    cl_event copied = NULL;
    FAR_TRY(far_opencl(clEnqueueCopyBuffer(transfer->queue, from->buffer, to->buffer, (size_t)from->offset,
                                           (size_t)to->offset, (size_t)far_packed_bytes(from), after ? 1 : 0,
                                           after ? &after : NULL, &copied),
                       "copy between the host and the device"));
    replace_event(&transfer->copied, copied);
    return FAR_OK;
}

static far_status copy_stretch(far_kv_transfer *transfer, const far_chain *chain, direction way, far_kv_rows slot,
                               far_kv_stretch stretch, cl_event after)
{
    if (chain->whole.prepare)
        return FAR_OK;
    FAR_TRY(flush(far_context_queue(chain->context)));
    for (far_range left = stretch.tokens, run; left.first < left.end; left.first = run.end) {
        run = far_kv_tokens_in_tile(stretch.tiles, left);
        const far_kv_rows host = far_kv_tiles_view(stretch.tiles, far_range_from(stretch.head, 1), run);
        const far_kv_rows device = far_kv_rows_slice(slot, FAR_TOKENS, far_range_within(run, stretch.tokens.first));
        const far_kv_rows *to = way == TO_HOST ? &host : &device, *from = way == TO_HOST ? &device : &host;
        FAR_TRY(copy_tensor(transfer, &to->k, &from->k, after));
        FAR_TRY(copy_tensor(transfer, &to->v, &from->v, NULL));
        after = NULL;
    }
    return flush(transfer->queue);
}

far_status far_kv_await_copies(far_kv_transfer *transfer, far_chain *chain)
{
    forget_if_ended(&transfer->copied);
    if (chain->whole.prepare || !chain->links || !transfer->copied)
        return far_chain_await(chain, NULL);
    FAR_TRY(flush(transfer->queue)); /* a step that failed may have left copies there */
    return far_chain_await(chain, transfer->copied);
}

far_status far_kv_upload(far_kv_transfer *transfer, far_chain *chain, far_kv_stretch from, far_kv_rows *slot)
{
    cl_event so_far = NULL, slot_free = NULL;
    FAR_TRY(far_chain_mark(chain, &so_far));
    if (so_far) {
        forget_if_ended(&transfer->other_slot_free);
        slot_free = transfer->other_slot_free;
        transfer->other_slot_free = so_far;
        transfer->turn = !transfer->turn;
    }
    *slot = transfer->slots[transfer->turn];
    const far_status status = copy_stretch(transfer, chain, TO_DEVICE, *slot, from, slot_free);
    replace_event(&slot_free, NULL);
    FAR_TRY(status);

    /* Also with nothing to upload, as the slot's last download may be under way. */
    return far_kv_await_copies(transfer, chain);
}

far_status far_kv_download(far_kv_transfer *transfer, far_chain *chain, far_kv_rows from, far_kv_stretch to)
{
    cl_event written = NULL;
    FAR_TRY(far_chain_mark(chain, &written));
    const far_status status = copy_stretch(transfer, chain, TO_HOST, from, to, written);
    replace_event(&written, NULL);
    return status;
}

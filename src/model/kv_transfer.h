/* The way between tiles on the host and the kernels: two slots on the device, used in turn, and a queue of its own on
 * which one is filled while the context works on the other.
 *
 * That queue is in order, and all that touches the host's tiles is on it, so they need no further care. Whatever fails,
 * the slots stay safe to use. In a rehearsal nothing is enqueued. */
#ifndef FAR_MODEL_KV_TRANSFER_H
#define FAR_MODEL_KV_TRANSFER_H

#include "model/call_chain.h"
#include "model/kv_tiles.h"

typedef struct far_kv_transfer {
    cl_command_queue queue;
    far_kv_rows slots[2];
    int turn;
    cl_event other_slot_free; /* the context's work before this turn */
    cl_event copied;          /* the latest copy */
} far_kv_transfer;

/* After a failure too, end with far_kv_transfer_close(). */
far_status far_kv_transfer_open(far_kv_transfer *transfer, far_context *context, const far_kv_cache_options *options,
                                int64_t slot_tokens);
void far_kv_transfer_close(far_kv_transfer *transfer);

/* Some tokens of one head on the host. */
typedef struct far_kv_stretch {
    const far_kv_tiles *tiles;
    int64_t head;
    far_range tokens;
} far_kv_stretch;

/* Takes the next slot, and copies the stretch to its start for the chain's later calls. The slot is theirs until the
 * next upload. */
far_status far_kv_upload(far_kv_transfer *transfer, far_chain *chain, far_kv_stretch from, far_kv_rows *slot);

/* Copies rows of the slot, once the chain's calls so far have written them. */
far_status far_kv_download(far_kv_transfer *transfer, far_chain *chain, far_kv_rows from, far_kv_stretch to);

/* Ends a chain, so that its event and far_finish() cover the copies. */
far_status far_kv_await_copies(far_kv_transfer *transfer, far_chain *chain);

#endif

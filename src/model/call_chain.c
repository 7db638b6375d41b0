#include "model/call_chain.h"

const far_call *far_chain_next(far_chain *chain, bool is_last)
{
    far_call *call = &chain->latest;
    *call = chain->whole;
    call->report = &chain->latest_report;
    /* The context runs its calls in order, so those after the first need no events. */
    if (chain->begun)
        call->wait_count = 0;
    if (!is_last)
        call->done = NULL;
    return call;
}

far_status far_chain_link(far_chain *chain, far_status status)
{
    if (status != FAR_OK)
        return status;
    far_report *total = &chain->total;
    const far_report *latest = &chain->latest_report;
    if (latest->path != FAR_PATH_AUTO)
        *total =
            (far_report){latest->path, latest->tile_rows, latest->tile_keys, total->launches, total->scratch_bytes};
    total->launches += latest->launches;
    if (latest->scratch_bytes > total->scratch_bytes)
        total->scratch_bytes = latest->scratch_bytes;
    chain->begun = true;
    return FAR_OK;
}

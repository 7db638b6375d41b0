#include "model/call_chain.h"

#include "runtime/error.h"
#include "runtime/numbers.h"

#include <farattn/kv.h>
#include <limits.h>

const far_call *far_chain_next(far_chain *chain)
{
    far_call *call = &chain->latest;
    *call = chain->whole;
    call->report = &chain->latest_report;
    /* The context runs its calls in order, so those after the first need no events. */
    if (chain->links)
        call->wait_count = 0;
    if (chain->links + 1 != chain->length)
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
    total->launches = (int)far_min((int64_t)total->launches + latest->launches, INT_MAX);
    if (latest->scratch_bytes > total->scratch_bytes)
        total->scratch_bytes = latest->scratch_bytes;
    chain->links++;
    return FAR_OK;
}

/* A write of no tokens compiles and launches nothing, but keeps its events as any call does. */
static far_status link_nothing(far_chain *chain, const far_call *call)
{
    const far_tensor empty = {.type = FAR_F32, .shape = {1, 1, 0, 1}};
    return far_chain_link(chain, far_write_kv(chain->context, &(far_kv_write){.k = empty, .k_cache = empty}, call));
}

far_status far_chain_mark(far_chain *chain, cl_event *event)
{
    far_call call = *far_chain_next(chain);
    if (!call.prepare)
        call.done = event;
    return link_nothing(chain, &call);
}

far_status far_chain_await(far_chain *chain, cl_event event)
{
    far_call call = *far_chain_next(chain);
    if (event) {
        call.wait = &event;
        call.wait_count = 1;
    }
    return link_nothing(chain, &call);
}

far_status far_chain_foreign(far_chain *chain, far_foreign_command *command, const void *job)
{
    cl_event events[2] = {NULL, NULL};
    far_status status = far_chain_mark(chain, &events[0]);
    if (status == FAR_OK && !chain->whole.prepare)
        status = command(job, events[0], &events[1]);
    if (status == FAR_OK)
        status = far_chain_await(chain, events[1]);
    if (status != FAR_OK && events[0]) /* the context knows nothing of what is enqueued, but must not overtake it */
        clEnqueueBarrierWithWaitList(far_context_queue(chain->context), 0, NULL, NULL);
    for (int i = 0; i < 2; i++)
        if (events[i])
            clReleaseEvent(events[i]);
    return status;
}

/* Even work without calls owes the caller an event. */
static far_status run_once(far_chain *chain, far_chain_work *work, void *job)
{
    FAR_TRY(work(chain, job));
    return chain->links ? FAR_OK : far_chain_await(chain, NULL);
}

static far_status run_and_report(far_chain chain, far_chain_work *work, void *job)
{
    const far_status status = run_once(&chain, work, job);
    if (status == FAR_UNSUPPORTED && chain.links && !chain.whole.prepare)
        return FAR_DEVICE_ERROR; /* too late for a refusal */
    if (status == FAR_OK && chain.whole.report)
        *chain.whole.report = chain.total;
    return status;
}

far_status far_chain_run(far_context *context, far_chain_work *work, void *job, const far_call *call)
{
    const far_call asked = call ? *call : (far_call){0};
    FAR_REQUIRE(!asked.prepare || !asked.done, "done is given, but a call with prepare set enqueues nothing");
    far_chain rehearsal = {context, asked};
    rehearsal.whole.prepare = true;
    if (!asked.prepare)
        FAR_TRY(run_once(&rehearsal, work, job));
    return run_and_report((far_chain){context, asked, .length = rehearsal.links}, work, job);
}

/* Only a rehearsal of its own tells which of its calls is the last, and gives the event. */
far_status far_chain_run_rehearsed(far_context *context, far_chain_work *work, void *job, const far_call *call)
{
    return call->done ? far_chain_run(context, work, job, call)
                      : run_and_report((far_chain){context, *call}, work, job);
}

/* Several calls of the core that look like one to the caller: the first takes its wait list, the last gives its event,
 * and their reports add up. A far_chain_work makes each of them as
 *
 *     FAR_TRY(far_chain_link(chain, far_rotate(chain->context, &rotation, far_chain_next(chain)))); */
#ifndef FAR_MODEL_CALL_CHAIN_H
#define FAR_MODEL_CALL_CHAIN_H

#include <farattn/context.h>

typedef struct far_chain {
    far_context *context;
    far_call whole; /* the caller's, but with `prepare` set in a rehearsal */
    int64_t links, length;
    far_report total;
    far_call latest;
    far_report latest_report;
} far_chain;

/* It must make the same calls whether or not they are only prepared. */
typedef far_status far_chain_work(far_chain *chain, void *job);

/* Rehearses the work, so that whatever the core refuses, it refuses before anything is enqueued. Then does it, unless
 * `call`, which may be NULL, only prepares. */
far_status far_chain_run(far_context *context, far_chain_work *work, void *job, const far_call *call);

/* Likewise, for work that is a link of another chain, and so has been rehearsed with it. */
far_status far_chain_run_rehearsed(far_context *context, far_chain_work *work, void *job, const far_call *call);

/* The last argument of the next call, valid until the one after. */
const far_call *far_chain_next(far_chain *chain);

/* Takes that call's status, and returns it. */
far_status far_chain_link(far_chain *chain, far_status status);

/* Calls without work, for meeting another queue. The first gives an event for the end of the context's calls so far,
 * or in a rehearsal leaves it as it is; it must not end a chain. The second holds back the context's later calls until
 * `event`, if there is one; with one it must not start a chain. */
far_status far_chain_mark(far_chain *chain, cl_event *event);
far_status far_chain_await(far_chain *chain, cl_event event);

/* A command that is not the core's, on the context's queue. It starts after `after`, and gives an event for its end. */
typedef far_status far_foreign_command(const void *job, cl_event after, cl_event *done);

/* Puts one between the chain's calls, unless this is a rehearsal. */
far_status far_chain_foreign(far_chain *chain, far_foreign_command *command, const void *job);

#endif

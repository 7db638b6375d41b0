/* Several calls of the core that look like one to the caller: the first takes its wait list, the last gives its event,
 * and their reports add up.
 *
 *     FAR_TRY(far_chain_link(&chain, far_rotate(context, &rotation, far_chain_next(&chain, false)))); */
#ifndef FAR_MODEL_CALL_CHAIN_H
#define FAR_MODEL_CALL_CHAIN_H

#include <farattn/context.h>

typedef struct far_chain {
    far_call whole; /* the caller's; everything else starts as zero */
    far_report total;
    bool begun;
    far_call latest;
    far_report latest_report;
} far_chain;

/* The last argument of the next call, valid until the one after. */
const far_call *far_chain_next(far_chain *chain, bool is_last);

/* Takes that call's status, and returns it. */
far_status far_chain_link(far_chain *chain, far_status status);

#endif

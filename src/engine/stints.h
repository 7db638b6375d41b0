/* Long work is cut into launches that each keep within the context's max_launch_ms. See far_stint in cl/abi.h. */
#ifndef FAR_STINTS_H
#define FAR_STINTS_H

#include "engine/engine.h"

/* A kernel's work. */
typedef struct far_load {
    int64_t items;
    int64_t wave;       /* items that run side by side */
    int64_t run;        /* unless 0, a cut costs least after a multiple of this many, where the items are short */
    int64_t max_groups; /* unless 0, the work-groups loop over the items */
    double item_ms;     /* of the longest */
    double mean_ms;     /* unless 0, of any stretch of items, but for one wave of the longest */
    int64_t segments;   /* of an item, if it can pause after any of them; else 0 */
} far_load;

typedef struct far_stints {
    far_load load;
    int64_t items;            /* of one launch */
    int64_t passes, segments; /* launches for the same items, and what an item walks in one */
} far_stints;

far_stints far_stints_of(const far_context *context, far_load load);

/* Enqueues them all. Only the first can be FAR_UNSUPPORTED, as no ladder may run an item again. With several passes,
 * `params` must say where items pause. */
far_status far_stints_launch(far_submission *submission, far_kernel *kernel, const cl_mem buffers[FAR_SLOT_COUNT],
                             const far_params *params, const far_stints *stints);

#endif

/* Plans, which the device writes for a batch whose sequences differ. See far_plan in cl/abi.h. */
#ifndef FAR_PLAN_H
#define FAR_PLAN_H

#include "engine/engine.h"

/* The most that a launch can have of each, whatever the lists say. */
typedef struct far_plan_bounds {
    int64_t entries, split_tokens, state_tokens;
} far_plan_bounds;

far_plan_bounds far_plan_bound(const far_task *task, far_cutter cutter);

/* Makes room for the task's plan, from `taken` bytes into the buffer of FAR_SLOT_PLAN. */
void far_plan_lay_out(far_task *task, far_cutter cutter, far_plan_bounds bounds, int64_t *taken);

/* Likewise for a plan without items, which only tells the pre-passes where the sequences are. */
void far_plan_lay_out_description(far_task *task, int64_t *taken);

far_status far_plan_launch(far_submission *submission, const far_task *task);

#endif

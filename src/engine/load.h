/* What a launch of an attention kernel asks of the device. */
#ifndef FAR_LOAD_H
#define FAR_LOAD_H

#include "engine/plan.h"
#include "engine/stints.h"
#include "engine/variant.h"

/* The work-groups that run side by side. */
int64_t far_resident_groups(const far_variant *variant, const far_device *device);

/* Whether the kernel merges its own parts. */
bool far_merges_parts(const far_variant *variant);

/* For a task that has been cut into items. */
far_load far_load_of(const far_task *task, const far_variant *variant, const far_device *device, far_cutter cutter,
                     far_plan_bounds bounds);

#endif

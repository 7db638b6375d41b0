/* Cutting a task into work items, and launching them. See far_grid in cl/abi.h. */
#ifndef FAR_GRID_H
#define FAR_GRID_H

#include "engine/variant.h"

/* Completes the task's grid for these tiles. With `may_split`, a task with too few rows to fill the device is also cut
 * along its keys. */
void far_grid_plan(far_task *task, const far_variant *variant, const far_device *device, bool may_split);

/* Launches a planned task, with the context's workspace unless it has its own. */
far_status far_grid_launch(far_submission *submission, far_kernel *kernel, const far_variant *variant, far_task *task);

#endif

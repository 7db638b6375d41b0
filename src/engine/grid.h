/* Cutting a task into work items, and launching them. See far_grid in cl/abi.h. */
#ifndef FAR_GRID_H
#define FAR_GRID_H

#include "engine/variant.h"

/* Launches the kernel, with the context's workspace unless the task has its own. A ragged task is planned first. One
 * with too few rows to fill the device is also cut along its keys, and its parts are then merged. */
far_status far_grid_run(far_submission *submission, far_kernel *kernel, const far_variant *variant,
                        const far_task *task);

/* Whether a launch for key scores may split its queries. */
bool far_grid_splits_scores(const far_task *task);

#endif

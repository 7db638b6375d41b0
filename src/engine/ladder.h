/* The fallback ladder: every path that takes a task, fastest first, and within each, ever smaller tiles. */
#ifndef FAR_LADDER_H
#define FAR_LADDER_H

#include "engine/variant.h"

/* Enqueues a task on one rung. FAR_UNSUPPORTED steps down, so by then it must have changed nothing but scratch. */
typedef far_status far_rung_launch(far_submission *submission, far_kernel *kernel, const far_variant *variant,
                                   const far_task *task);

/* Launches the task on the first rung that the device builds and accepts, and writes its tiles to `used`. */
far_status far_ladder_run(far_submission *submission, far_loop loop, const far_task *task, far_rung_launch *launch,
                          far_tiles *used);

#endif

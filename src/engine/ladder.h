/* The fallback ladder: every path that takes a task, fastest first, and within each, ever smaller tiles. */
#ifndef FAR_LADDER_H
#define FAR_LADDER_H

#include "engine/path.h"

typedef struct far_rung {
    far_tiles tiles;
    far_shape shape; /* zeros for a fallback */
} far_rung;

enum { FAR_MAX_RUNGS = 2 + FAR_MAX_FALLBACKS };

/* Writes a path's rungs: the tuned one, unless NULL, then the built-in one and the fallbacks. Returns how many. */
int far_rungs(const far_device *device, const far_variant *variant, const far_tuning_entry *tuned,
              far_rung rungs[FAR_MAX_RUNGS]);

/* A class without a path if the variant cannot be tuned. */
far_kernel_class far_class_of(const far_variant *variant);

/* NULL if there is none for the class. */
const far_tuning_entry *far_find_entry(const far_tuning_entry *entries, size_t count, const far_kernel_class *kernel);

/* Enqueues a task on one rung. The ladder steps down only if `kernel` itself is refused, so before that launch nothing
 * but scratch may change. A refused plan or merge ends the ladder, as the next rung would need it too. */
typedef far_status far_rung_launch(far_submission *submission, far_kernel *kernel, const far_variant *variant,
                                   const far_task *task);

/* Launches the task on the first rung that the device builds and accepts, and writes its tiles to `used`. */
far_status far_ladder_run(far_submission *submission, far_loop loop, const far_task *task, far_rung_launch *launch,
                          far_tiles *used);

#endif

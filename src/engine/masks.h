/* The pre-pass that lets attention skip what the masks hide. See far_masks in cl/abi.h. */
#ifndef FAR_MASKS_H
#define FAR_MASKS_H

#include "engine/engine.h"

static inline bool far_task_has_masks(const far_task *task) { return task->params.scoring.options & FAR_ANY_MASK; }

/* If the task has masks, summarises them, and tells it where. The pool must not grow before the task is launched. */
far_status far_summarise_masks(far_submission *submission, far_task *task);

#endif

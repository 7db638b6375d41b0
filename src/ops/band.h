/* From the caller's causal, window and sink options to the kernels' band. */
#ifndef FAR_BAND_H
#define FAR_BAND_H

#include "engine/engine.h"
#include "runtime/numbers.h"

#include <farattn/attention.h>

/* The task has its lengths already. */
far_status far_add_band(far_task *task, const far_attention *attention);

#endif

/* From the caller's causal, window and sink options to the kernels' band. */
#ifndef FAR_BAND_H
#define FAR_BAND_H

#include "engine/engine.h"

#include <farattn/attention.h>

#define FAR_IS_SET(option) ((option).set || (option).value != 0)

/* The task has its lengths already. */
far_status far_add_band(far_task *task, const far_attention *attention);

#endif

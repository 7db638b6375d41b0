/* From the caller's causal, window and sink options to the kernels' band. */
#ifndef FAR_BAND_H
#define FAR_BAND_H

#include "abi.h"

#include <farattn/attention.h>

#define FAR_IS_SET(option) ((option).set || (option).value != 0)

/* The lengths of Q and K are already checked. */
far_status far_band_of(const far_attention *attention, far_band *band);

#endif

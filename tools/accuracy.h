/* Judges a job's results by the float64 reference. */
#ifndef ACCURACY_H
#define ACCURACY_H

#include "job.h"

/* The worst error among sampled rows and key scores, the first and last row of the output included. Only the sampled
 * heads leave the device. */
outcome sampled_error(const job *work, const runner *on, double *worst);

#endif

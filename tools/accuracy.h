/* Judges a job's results by the float64 reference. */
#ifndef ACCURACY_H
#define ACCURACY_H

#include "job.h"
#include "survey.h"

/* The worst error among sampled rows and key scores, the first and last row of the output included. Only what
 * those rows attend to leaves the device. */
outcome sampled_error(const job *work, const survey *attended, const runner *on, double *worst);

/* The same for a job that only rotates. */
outcome sampled_rotation_error(const job *work, const runner *on, double *worst);

#endif

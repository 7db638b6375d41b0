/* Judges a job's results by the float64 reference. */
#ifndef ACCURACY_H
#define ACCURACY_H

#include "pieces.h"

/* Raises `worst` to the error of a piece's sampled rows and key scores, the first and last row included. The pieces
 * share the sampled heads, and the first and last few have at least one each. Only what those rows attend to leaves the
 * device. */
outcome sampled_error(const job *work, const piece *part, const survey *attended, const runner *on, double *worst);

/* The worst error of a job that only rotates. */
outcome sampled_rotation_error(const job *work, const runner *on, double *worst);

#endif

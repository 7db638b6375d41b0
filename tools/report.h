/* What sparsity costs each head. */
#ifndef REPORT_H
#define REPORT_H

#include "survey.h"

/* Prints each head's pattern, attended share and recall: the mean over its rows of the dense probability that the row
 * keeps. The surveyed call has run with an lse; dense attention then overwrites its results. */
outcome print_report(const survey *attended, far_context *context);

#endif

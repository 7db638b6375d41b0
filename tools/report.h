/* What sparsity costs each head. */
#ifndef REPORT_H
#define REPORT_H

#include "pieces.h"

/* Prints each head's pattern, attended share and recall: the mean over its rows of the dense probability that the row
 * keeps. The job has run with an lse; dense attention then overwrites its results. */
outcome print_report(const job *work, far_context *context);

#endif

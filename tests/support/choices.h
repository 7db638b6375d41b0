/* The lines and blocks that the device chooses, held against the float64 reference.
 *
 * Rounding may tip a close choice, so attention is judged by what the device chose, and the choice on its own: it may
 * differ from the reference's only in entries that score within rounding of the last one in. */
#ifndef TESTS_CHOICES_H
#define TESTS_CHOICES_H

#include "problem.h"

/* Fills those lists of the problem that its case leaves to the library, and judges them. */
void choose_and_judge(far_context *context, const test_problem *problem);

/* The same call, but given the lists that were chosen in place of its budgets. */
far_attention with_choices_given(const test_problem *problem);

#endif

/* Judging results one element at a time. */
#ifndef TESTS_ELEMENTS_H
#define TESTS_ELEMENTS_H

#include "array.h"

/* The largest relative error of rounding to a float type. */
double rounding_of(far_type type);

/* A clip of 0 is none, and NaN stays NaN. */
double clipped(double x, double clip);

/* Requires an element that has been read to be `expected`, but for `slack` and its type's rounding. */
void expect_element(const char *label, const test_array *array, int64_t index, double expected, double slack);

#endif

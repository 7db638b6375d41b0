/* Patterns in words. */
#ifndef PATTERN_TEXT_H
#define PATTERN_TEXT_H

#include <farattn/sparse.h>

/* Prints what a head attends through, such as "vertical-slash 1000,6096" or "window 3968, 128 sinks". */
void print_head_pattern(const far_attention *attention, int64_t head);

#endif

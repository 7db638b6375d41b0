/* Number formats on the host. */
#ifndef FAR_CONVERT_H
#define FAR_CONVERT_H

#include <farattn/tensor.h>

bool far_type_is_float(far_type type);
bool far_type_is_fp8(far_type type);
bool far_type_is_quantised(far_type type); /* fp8, or in blocks */

/* The fewest elements that have bytes of their own: a block, or else 1. */
int64_t far_type_unit(far_type type);

/* Refuses what is no type. `name` is the argument's. */
far_status far_type_check(const char *name, far_type type);

#endif

/* Number formats on the host. */
#ifndef FAR_CONVERT_H
#define FAR_CONVERT_H

#include <farattn/tensor.h>

bool far_type_is_float(far_type type);

#endif

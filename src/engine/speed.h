/* How long work takes at most. This goes by a device's facts, never by a clock, so a call is always cut alike. */
#ifndef FAR_SPEED_H
#define FAR_SPEED_H

#include "engine/variant.h"

/* For an item to take one segment, while its compute unit is full. */
double far_segment_ms(const far_device *device, const far_variant *variant);

/* For one compute unit to multiply a matrix of rows x depth by one of depth x columns, on a tensor-core path. */
double far_product_ms(const far_device *device, far_path path, double rows, double columns, double depth);

/* For one compute unit to read, convert and write this many elements, in work-groups of `threads`. */
double far_elements_ms(const far_device *device, int threads, double elements);

#endif

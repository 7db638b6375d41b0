/* What a layer does before and after its attention, in float64, straight from the definitions. Nothing is rounded to
 * the layer's type. */
#ifndef REFERENCE_LAYER_H
#define REFERENCE_LAYER_H

#include "reference.h"

#include <farattn/layer.h>

/* Packed host copies, or NULL for what is absent. */
typedef struct reference_parameters {
    const float *weight, *bias;
    int64_t outputs, inputs; /* of a projection */
} reference_parameters;

typedef struct reference_layer {
    const far_layer_options *options; /* read for all but its tensors */
    int64_t dim;
    reference_parameters q, k, v, q_norm, k_norm, out;
} reference_layer;

/* One token's Q or K, all heads side by side. `rope` may be NULL. */
void reference_layer_query(const reference_layer *layer, const float *x, const reference_rope *rope, int64_t position,
                           float *q);
void reference_layer_key(const reference_layer *layer, const float *x, const reference_rope *rope, int64_t position,
                         float *k);
void reference_layer_value(const reference_layer *layer, const float *x, float *v);

/* |got - y| / |y|, where y is the output projection of the heads' results; infinite if `got` holds a NaN. */
double reference_layer_error(const reference_layer *layer, const float *attended, const float *got);

#endif

/* What the layer checks for itself, because the core sees its tensors only in parts, or not at all. */
#ifndef FAR_MODEL_LAYER_CHECKS_H
#define FAR_MODEL_LAYER_CHECKS_H

#include "model/layer.h"

/* Checks the layer's options, which are still the caller's, and sets its type and head dims from them. */
far_status far_layer_measure(far_layer *layer);

far_status far_layer_check_step(const far_layer *layer, const far_layer_step *step);

#endif

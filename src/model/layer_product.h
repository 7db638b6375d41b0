/* A projection between tensors of any float types and strides, on the tensor cores or by CLBlast. */
#ifndef FAR_MODEL_LAYER_PRODUCT_H
#define FAR_MODEL_LAYER_PRODUCT_H

#include "model/call_chain.h"
#include "model/layer.h"

static inline far_type far_product_type(const far_layer *layer)
{
    return layer->on_tensor_cores ? layer->type : FAR_F32;
}

/* Whether far_linear() takes these rows as they are. */
bool far_suits_tensor_cores(const far_layer *layer, const far_tensor *rows);

/* The weight is one of the layer's, or some of its outputs. */
far_status far_project(const far_layer *layer, far_chain *chain, const far_projection *projection);

#endif

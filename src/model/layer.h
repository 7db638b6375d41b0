#ifndef FAR_MODEL_LAYER_H
#define FAR_MODEL_LAYER_H

#include "model/cache_checks.h"
#include "model/kv_rows.h"
#include "model/layer_memory.h"
#include "runtime/numbers.h"

#include <farattn/layer.h>

struct far_layer {
    far_context *context;
    far_layer_memory *memory;

    /* With the defaults filled in, and the weights as the products take them. q, k and v are always there, if only as
     * parts of qkv. Each tensor holds a reference to its buffer. */
    far_layer_options options;

    far_type type;
    int64_t dim, v_dim;
    bool on_tensor_cores;
    uint64_t copied_bytes;
};

static inline bool far_is_fused(const far_layer_options *options) { return far_is_given(&options->qkv.weight); }
static inline int64_t far_outputs_of(const far_parameters *projection) { return projection->weight.shape[FAR_TOKENS]; }
static inline int64_t far_inputs_of(const far_parameters *projection) { return projection->weight.shape[FAR_DIM]; }

static inline far_parameters far_some_outputs(const far_parameters *projection, int64_t first, int64_t count)
{
    return (far_parameters){far_tensor_slice(projection->weight, FAR_TOKENS, first, count),
                            far_slice_given(projection->bias, FAR_DIM, first, count)};
}

static inline const far_tensor *far_kv_input(const far_layer_step *step)
{
    return far_is_given(&step->kv_x) ? &step->kv_x : &step->x;
}

static inline bool far_are_placed(const far_positions *positions)
{
    return FAR_IS_SET(positions->first) || far_is_given(&positions->ids);
}

/* The same view, with its strides written out. */
static inline far_tensor far_with_strides(far_tensor tensor)
{
    return far_tensor_slice(tensor, FAR_BATCH, 0, tensor.shape[FAR_BATCH]);
}

#endif

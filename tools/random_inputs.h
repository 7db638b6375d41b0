/* Random inputs, made on the device. Tensors are from far_tensor_alloc(); their values depend on the
 * seeds alone. */
#ifndef RANDOM_INPUTS_H
#define RANDOM_INPUTS_H

#include "runner.h"

#include <farattn/tensor.h>

enum { STRUCTURED_DIM_STEP = 16 };

/* Unit normal values, and those times `spread`. */
outcome fill_normal(runner *on, const far_tensor *tensor, cl_uint seed);
outcome fill_scaled_normal(runner *on, const far_tensor *tensor, cl_float spread, cl_uint seed);

/* [1, 1, queries, keys]: 0 where causal attention sees a key, and elsewhere -inf. */
outcome fill_causal_bias(runner *on, const far_tensor *bias);

/* Queries or keys with the locality and slashes of a real model's: a unit normal mean for each KV head, plus noise of
 * half that size, rotated by position as in Llama 3. The tensor's last token stands where that of `keys` does,
 * and its dim is a multiple of STRUCTURED_DIM_STEP. It may be some of the tokens of one batch item. */
outcome fill_structured(runner *on, const far_tensor *tensor, const far_tensor *keys, cl_uint mean_seed,
                        cl_uint noise_seed);

#endif

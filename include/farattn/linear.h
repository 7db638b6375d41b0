/* What an attention layer needs besides attention: projections and norms. See docs/linear.md. The structs here need not
 * outlive a call. */
#ifndef FARATTN_LINEAR_H
#define FARATTN_LINEAR_H

#include <farattn/tensor.h>

/* The longest row, in elements. A tensor has up to FAR_MAX_ROWS of them. */
#define FAR_MAX_WIDTH (INT64_C(1) << 24)

/* y = clamp(x weight^T + bias), summed in f32 and rounded once. The same call always gives the same bits. */
typedef struct far_projection {
    far_tensor x;      /* [batch, 1, tokens, inputs] */
    far_tensor weight; /* [1, 1, outputs, inputs], as PyTorch keeps it */
    far_tensor bias;   /* optional, of any float type: [1, 1, 1, outputs] */
    far_tensor y;      /* [batch, 1, tokens, outputs]; overlaps no other tensor */
    double clip;       /* unless 0, y is clamped to [-clip, clip] */
} far_projection;

/* Runs on the tensor-core paths alone. It is FAR_UNSUPPORTED on the others, and unless
 *  - x, weight and y are all f16 or all bf16,
 *  - inputs and outputs are multiples of 8,
 *  - each row of those three is contiguous and starts on a multiple of 16 bytes.
 * `prepare` asks without running, and then no other size of that type compiles anything. The report's tile is in
 * tokens and outputs. */
FAR_API far_status far_linear(far_context *context, const far_projection *projection, const far_call *call);

typedef enum far_norm {
    FAR_LAYER_NORM = 0, /* (x - mean) / sqrt(biased variance + epsilon) */
    FAR_RMS_NORM,       /* x / sqrt(mean of squares + epsilon) */
    FAR_NO_NORM,        /* x: what remains converts rows of any length, adds a bias and clamps */
} far_norm;

/* out = norm(clamp(x + input_bias)) weight + bias, over each row, in f32. Every tensor has any float type and strides.
 * To normalise all heads of a token as one, view them as one row. */
typedef struct far_normalisation {
    far_tensor x;   /* [batch, heads, tokens, dim] */
    far_tensor out; /* of the same shape. Absent, or the very same view as x, it means in place. */

    /* Each is optional: [1, heads or 1, 1, dim]. */
    far_tensor input_bias, weight, bias;

    double clip; /* unless 0, the clamp is to [-clip, clip] */
    far_norm norm;
    far_optional_real epsilon; /* not negative, and not with FAR_NO_NORM; default 1e-5 */
} far_normalisation;

FAR_API far_status far_normalise(far_context *context, const far_normalisation *normalisation, const far_call *call);

#endif

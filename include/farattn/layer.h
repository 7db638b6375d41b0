/* A whole attention layer: projections, norms, rotation, a cache, attention and the output projection. Part of
 * libfarattn-model; docs/layer.md has the formulas and the costs.
 *
 *     far_layer *layer;
 *     far_layer_create(context, &(far_layer_options){.heads = 32, .kv_heads = 8, .qkv = {wqkv}, .out = {wo}}, &layer);
 *     far_layer_forward(layer, &(far_layer_step){x, y, .attention.causal = true, .cache = cache}, NULL);
 *
 * A layer holds no tokens, so threads may share it. The layers of one context share their working memory, and take
 * turns to enqueue. The context must outlive them. */
#ifndef FARATTN_LAYER_H
#define FARATTN_LAYER_H

#include <farattn/kv_cache.h>
#include <farattn/linear.h>
#include <farattn/stream_cache.h>

typedef struct far_layer far_layer;

/* As PyTorch keeps them, with any strides. A projection's weight is [1, 1, outputs, inputs]. A norm's weight and any
 * bias are optional, of any float type, and [1, 1, 1, outputs]. */
typedef struct far_parameters {
    far_tensor weight, bias;
} far_parameters;

/* The projections' weights have one float type, in which the layer keeps Q, K and V, and their shapes give the widths
 * and the head dims. The layer retains the buffers that it goes on reading, which must stay unchanged. */
typedef struct far_layer_options { /* NOLINT(clang-analyzer-optin.performance.Padding): in the order of use */
    int64_t heads;
    int64_t kv_heads; /* default `heads` */

    /* Either `qkv`, whose outputs are all heads of Q, then of K, then of V, or the other three. Those allow V a head
     * dim of its own, and K and V another input width than Q. */
    far_parameters qkv, q, k, v;
    double clip_qkv; /* unless 0, Q, K and V are clamped to [-clip_qkv, clip_qkv] */

    /* At most one of the first two. qk_ln normalises all of a token's Q as one row, and likewise its K. qk_gn
     * normalises each head, with parameters that the heads share. */
    bool qk_ln, qk_gn;
    far_norm norm;             /* FAR_LAYER_NORM, the default, or FAR_RMS_NORM */
    far_optional_real epsilon; /* default 1e-5 */
    far_parameters q_norm, k_norm;

    far_parameters out;
} far_layer_options;

/* Weights that must be converted are read after the context's earlier calls. A layer that the tensor cores do not take
 * needs CLBlast, and is FAR_UNSUPPORTED in a library that was built without it. */
FAR_API far_status far_layer_create(far_context *context, const far_layer_options *options, far_layer **layer);

/* Frees the layer and clears the handle, which may be NULL already. Work that is enqueued still completes. A context's
 * last layer takes the working memory with it and, if they used CLBlast, clears that library's cache. */
FAR_API void far_layer_destroy(far_layer **layer);

typedef struct far_layer_step {
    /* Of any float types and strides. y may be an input, and otherwise overlaps no other tensor. */
    far_tensor x;    /* [batch, 1, tokens, inputs] */
    far_tensor y;    /* [batch, 1, tokens, outputs] */
    far_tensor kv_x; /* optional, [batch, 1, any tokens, inputs]: K and V come from this, not from x */

    /* Every option but batch_invariant; leave out q and out. Of a bias with more rows or columns than there are queries
     * or keys, the last ones count, unless there are `sequences`.
     *
     * k and v, if given, are the caller's cache, into which the new tokens are written first: to `slots` as by
     * far_write_kv(), or without them to its end. */
    far_attention attention;
    far_tensor slots;

    /* Or one of these, made on the layer's context. A stream has its own rotation, scale and mask, so it leaves
     * `attention` only lse and `causal`, which it implies. */
    far_kv_cache *cache;
    far_stream_cache *stream;

    /* Optional, and not with ReRoPE or a stream, which rotate for themselves. By default the new keys follow the
     * cached ones, and the queries stand where they line up with them. `slots` and `sequences` hide where that is, and
     * leave no default. Nor have the queries one if `kv_positions` is given. */
    const far_rope *rope;
    far_positions positions;    /* of x */
    far_positions kv_positions; /* of kv_x */
} far_layer_step;

/* A step that is refused or only prepared writes nothing, and a far_kv_cache is as it was after any failure. `scratch`
 * serves the core's calls, not the working memory. The report is the attention's, with all launches but CLBlast's. */
FAR_API far_status far_layer_forward(far_layer *layer, const far_layer_step *step, const far_call *call);

typedef struct far_layer_info {
    int64_t dim, v_dim;     /* of a head, for making a cache */
    bool on_tensor_cores;   /* whether far_linear() does the projections, and not CLBlast */
    uint64_t copied_bytes;  /* of the weights that the layer had to convert or repack */
    uint64_t working_bytes; /* shared by the context's layers */
} far_layer_info;

FAR_API far_layer_info far_layer_describe(const far_layer *layer);

#endif

/* Attention: dense, causal, windowed and streaming. The caller owns every tensor, and leaves it unchanged until the
 * work is done. */
#ifndef FARATTN_ATTENTION_H
#define FARATTN_ATTENTION_H

#include <farattn/tensor.h>

#define FAR_MAX_DIM 576
#define FAR_MAX_TOKENS (INT64_C(1) << 29)
#define FAR_MAX_ROWS (INT64_C(1) << 30) /* batch x heads x tokens of a result */

/* out_i = sum over the keys j that query i sees of softmax_j(scale q_i.k_j) v_j, summed in f32. A query that sees no
 * key gives out = 0 and lse = -inf. Every tensor may have its own type, and k and v may be quantised. v may be a
 * view of k, as in latent attention. An output overlaps no other tensor. */
typedef struct far_attention {
    far_tensor q;   /* [batch, heads, queries, dim] */
    far_tensor k;   /* [batch, kv_heads, keys, dim]; query head h reads KV head h / (heads / kv_heads) */
    far_tensor v;   /* [batch, kv_heads, keys, v_dim] */
    far_tensor out; /* [batch, heads, queries, v_dim] */
    far_tensor lse; /* optional, f32 [batch, heads, queries, 1]: the natural log of each softmax's denominator */

    far_optional_real scale; /* default 1 / sqrt(dim) */

    /* Optional, added to the scaled scores: [batch, heads, queries, keys], where any axis may be 1. -inf hides a key.
     */
    far_tensor bias;

    /* Query i stands at position i + q_offset, and its distance to key j is i + q_offset - j. The offset may be
     * negative. Its default, keys - queries, lines up the last query with the last key. */
    far_optional_int q_offset;

    /* A query sees the keys that pass all of these. */
    bool causal;                   /* distance >= 0 */
    far_optional_int window_left;  /* distance <= window_left */
    far_optional_int window_right; /* distance >= -window_right */
    far_optional_int window;       /* 0 <= distance < window: that many keys, counting the query's own */

    /* Turns `window` into the keys that have left it: distance >= window. */
    bool complement;

    /* The first `sinks` keys never leave `window` or `window_left`, one of which must be set, without `complement`.
     * StreamingLLM's attention is
     * {.sinks = n_init, .window = FAR_SET(n_local)}. */
    int64_t sinks;

    /* Optional: a pattern for each head, from sparse.h. It implies `causal`, and excludes the other options above but
     * `scale`. A stage may have one, unless its key scores are wanted. */
    const struct far_sparse *sparse;

    /* Optional, from rope.h, and not with `sparse`. Again a stage may have it, unless its key scores are wanted. */
    const struct far_rerope *rerope;

    /* Optional, from sequences.h: lengths that differ within the batch, and pages. Not for key scores. */
    const struct far_sequences *sequences;

    /* Makes a sequence's bits independent of the others in its batch, and of their number, at some cost in speed. */
    bool batch_invariant;

    /* For k or v in fp8: an element stands for itself times this. Positive; default 1. */
    far_optional_real k_scale, v_scale;
} far_attention;

FAR_API far_status far_attend(far_context *context, const far_attention *attention, const far_call *call);

#endif

/* Attention: dense, causal, windowed and streaming. The caller owns every tensor, and leaves it unchanged until the
 * work is done. */
#ifndef FARATTN_ATTENTION_H
#define FARATTN_ATTENTION_H

#include <farattn/scores.h>

#define FAR_MAX_DIM 576
#define FAR_MAX_TOKENS (INT64_C(1) << 29)
#define FAR_MAX_ROWS (INT64_C(1) << 30) /* batch x heads x tokens of a result */

/* out_i = sum over the keys j that query i sees of softmax_j(scale q_i.k_j) v_j, summed in f32. A query that sees no
 * key gives out = 0 and lse = -inf. Every tensor may have its own type, and k and v may be quantised. v may be a
 * view of k, as in latent attention. An output overlaps no other tensor. */
typedef struct far_attention { /* NOLINT(clang-analyzer-optin.performance.Padding): grouped by meaning */
    far_tensor q;              /* [batch, heads, queries, dim] */
    far_tensor k;              /* [batch, kv_heads, keys, dim]; query head h reads KV head h / (heads / kv_heads) */
    far_tensor v;              /* [batch, kv_heads, keys, v_dim] */
    far_tensor out;            /* [batch, heads, queries, v_dim] */
    far_tensor lse; /* optional, f32 [batch, heads, queries, 1]: the natural log of each softmax's denominator */

    far_optional_real scale; /* default 1 / sqrt(dim) */

    /* These change the scaled scores, in this order. A bias has any float type, and is [batch, heads, queries, keys],
     * where any axis may be 1. -inf in it hides a key, and so does ending before that key, unless it has one column. */
    double softcap; /* unless 0, x becomes softcap tanh(x / softcap) */
    far_alibi alibi;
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

    /* Optional, bool, shaped as a bias may be: false hides a key. Key padding is [batch, 1, 1, keys]. */
    far_tensor mask;

    /* Optional, bool [batch or 1, 1, 1, keys], for prefix-LM: these keys are exempt from `causal`, which must be set,
     * and from nothing else. Not with `window` or `sparse`, which are causal in themselves. */
    far_tensor prefix;

    /* Optional, both or neither, i32 [batch or 1, 1, queries or keys, 1]: a query sees only the keys with its id. */
    far_tensor q_sequence_ids, k_sequence_ids;

    /* Optional, f32 [1, heads, 1, 1]: each head's softmax also has this score, for a key without a value. Give it to
     * only one stage of a softmax. */
    far_tensor sink_logits;

    far_dropout dropout; /* not for key scores */

    /* An optional output of any float type, [batch, heads, queries, keys], at the cost of a second pass. With
     * `sequences` it has the rows of `out` and their bound on the keys; the columns past a sequence's own hold what a
     * key that is not seen would, and so do rows that belong to no sequence. Not for a stage. */
    far_tensor matrix;
    far_matrix_kind matrix_kind;

    /* Optional: a pattern for each head, from sparse.h. It implies `causal`, and excludes q_offset and the windows.
     * Lines and blocks are chosen from scale q.k alone. A stage may have one, unless its key scores are wanted. */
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

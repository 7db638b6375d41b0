/* Multi-stage attention: one softmax over several sets of keys, each with its own Q, K, V and window.
 *
 *     far_stages_begin(context, &state, NULL);
 *     far_stages_append(context, &state, &local, NULL);
 *     far_stages_append(context, &state, &distant, NULL);
 *     far_stages_finish(context, &state, &out, NULL, NULL);
 *
 * The caller owns the state. One thread at a time may use it. */
#ifndef FARATTN_STAGES_H
#define FARATTN_STAGES_H

#include <farattn/attention.h>

/* A softmax in progress, as three f32 tensors of any strides. With y_j = scale q.k_j log2(e) over the keys so far:
 *
 *     m = max y_j        l = sum 2^(y_j - m)        o = sum 2^(y_j - m) v_j
 *
 * so that out = o / l and lse = (m + log2 l) ln 2. A row without keys has m = -inf and l = 0, and its o is ignored.
 *
 * There is nothing else to it: download the tensors to save a state, and upload them into another to resume it, on any
 * device and path. Another library's result enters as m = lse log2(e), l = 1, o = out (l = 0 where lse = -inf). */
typedef struct far_state {
    far_tensor m, l; /* [batch, heads, queries, 1] */
    far_tensor o;    /* [batch, heads, queries, v_dim] */
    bool finished;   /* set by finishing: from then on only m and l have meaning */
    bool torn; /* set by a call that fails after it may have changed the tensors: only beginning is then allowed */
} far_state;

/* Makes the tensors of a state for an output of this shape. Begin it or upload into it next. */
FAR_API far_status far_state_alloc(far_context *context, const int64_t shape[FAR_AXES], far_state *state);
FAR_API void far_state_free(far_state *state);

/* Empties a state, finished or not. */
FAR_API far_status far_stages_begin(far_context *context, far_state *state, const far_call *call);

/* Adds the keys that `stage` sees; a key that two stages see counts twice. Leave the stage's `out` and `lse` absent,
 * or give them in the last stage to finish in the same launch. */
FAR_API far_status far_stages_append(far_context *context, far_state *state, const far_attention *stage,
                                     const far_call *call);

/* Adds the keys of `other`, which has the same shape and is left as it is. Neither may be finished. */
FAR_API far_status far_stages_merge(far_context *context, far_state *state, const far_state *other,
                                    const far_call *call);

/* Writes the result, as far_attend() would. `lse` may be NULL. */
FAR_API far_status far_stages_finish(far_context *context, far_state *state, const far_tensor *out,
                                     const far_tensor *lse, const far_call *call);

/* Each key's share of the attention: scores[b, h, j] is the sum over queries of the weight of the stage's key j in the
 * softmax of `state`, which holds that stage and is usually finished. Over all stages, a head's scores add up to its
 * number of queries that see a key. `stage` is as it was appended; its v, out and lse play no part. `scores` is f32
 * [batch, heads, keys, 1]. */
FAR_API far_status far_stages_scores(far_context *context, const far_state *state, const far_attention *stage,
                                     const far_tensor *scores, const far_call *call);

#endif

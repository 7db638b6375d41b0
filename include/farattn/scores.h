/* Options on the scores of far_attention. docs/scores.md has the formulas and the costs. */
#ifndef FARATTN_SCORES_H
#define FARATTN_SCORES_H

#include <farattn/tensor.h>

/* ALiBi adds -slope |distance| to a score. Give one of the first two. */
typedef struct far_alibi {
    double max_bias;   /* unless 0, the slopes are those of far_alibi_slopes(); 8 is usual */
    far_tensor slopes; /* f32 [batch or 1, heads, 1, 1] */

    /* ggml's form: the slope multiplies the attention's bias, and adds nothing itself. -inf still hides a key. */
    bool scales_bias;
} far_alibi;

/* MPT's rule, which is also ggml's, for any number of heads. */
FAR_API far_status far_alibi_slopes(int64_t heads, double max_bias, float *slopes);

/* Zeroes weights after the softmax, and divides the others by 1 - rate. The lse is not affected. Which ones depends on
 * nothing but the rate, the seed, and the indices of the batch item, head, query and key. */
typedef struct far_dropout {
    double rate; /* from 0 up to, but not including, 1 */
    uint64_t seed;
} far_dropout;

/* What the score matrix holds. The last three are ONNX's modes 0 to 2. */
typedef enum far_matrix_kind {
    FAR_WEIGHTS = 0,   /* those that multiply V, so after dropout; 0 for a key that the query does not see */
    FAR_SCALED_LOGITS, /* scale q.k, of every pair, seen or not */
    FAR_CAPPED_LOGITS, /* likewise, after the softcap */
    FAR_LOGITS,        /* what the softmax takes; -inf for a key that the query does not see */
} far_matrix_kind;

#endif

/* Attention in float64, straight from its definition. The tests and `farattn bench` judge the kernels by it, so it
 * shares no logic with the library. */
#ifndef REFERENCE_H
#define REFERENCE_H

#include "rope.h"
#include "scores.h"

#define REFERENCE_GIVEN(option) ((option).set || (option).value != 0)

/* One stage as one query sees it. The values are those on the device, widened to float but not yet
 * multiplied by k_scale and v_scale. */
typedef struct reference_stage {
    const far_attention *attention; /* read for its shapes and options */
    const float *query;             /* [dim] */
    const float *keys;              /* [keys, dim] of the query's KV head */
    const float *values;            /* [keys, v_dim] */
    const bool *seen;               /* optional, [keys]: the keys that the pattern shows, in place of the windows */
    reference_options options;
    reference_rerope rerope; /* read if the attention has ReRoPE */
} reference_stage;

typedef struct reference_row {
    int64_t dim;
    double out[FAR_MAX_DIM];
    double lse;
    double magnitude; /* sqrt(|out|^2 + sum P^2 |v|^2): unlike |out|, it does not vanish when values cancel */
} reference_row;

/* q_offset, or its default. */
int64_t reference_offset(const far_attention *attention);

/* By `causal` and the windows alone. */
bool reference_sees(const far_attention *attention, int64_t query, int64_t key);

/* k_scale or v_scale, or their default. */
double reference_factor(far_optional_real scale);

double reference_dot(const float *a, const float *b, int64_t dim);

/* scale q.k */
double reference_product(const reference_stage *stage, int64_t key);

/* One softmax over all the stages, for the query with this index. */
reference_row reference_attend(const reference_stage *stages, int stage_count, int64_t query);

/* Adds the query's weight for each key of the stage to `scores`, given the lse over all stages. */
void reference_add_scores(const reference_stage *stage, int64_t query, double lse, double *scores);

/* An element of the stage's score matrix, given the query's lse. */
double reference_matrix(const reference_stage *stage, int64_t query, double lse, int64_t key);

/* |got - out| / magnitude; infinite if `got` holds a NaN, or is not zero for a query that sees no key. */
double reference_error(const reference_row *row, const float *got);

/* The error allowed on unit normal data, which the narrowest type among Q, K, V and the output sets. A quantised
 * type counts as f16, to which tensor cores round what it stores. */
double reference_bound(const far_attention *attention);

#endif

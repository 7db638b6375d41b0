/* Rotary positions and ReRoPE in float64, straight from their definitions. */
#ifndef REFERENCE_ROPE_H
#define REFERENCE_ROPE_H

#include <farattn/rope.h>

/* A far_rope with its defaults and scaling worked out. */
typedef struct reference_rope {
    far_rope options;
    int64_t dim, width;
    double gain;                         /* of cos and sin */
    double frequencies[FAR_MAX_DIM / 2]; /* radians a position */
    const float *cos, *sin;              /* host copies of one batch item's tables, if the options have any */
} reference_rope;

/* For rows of `dim` elements. Tables are the caller's to add. */
reference_rope reference_rope_of(const far_rope *options, int64_t dim);

/* With tables, the position must be one of their rows. */
void reference_rotate(const reference_rope *rope, double position, bool is_key, const float *row, double *rotated);

/* `ids` is a host copy of one batch item's, or NULL if the positions have none. */
int64_t reference_position(const far_positions *positions, const int32_t *ids, int64_t token);

/* What one query's ReRoPE needs besides the attention's options. */
typedef struct reference_rerope {
    const reference_rope *rope; /* NULL if the pairs are prepared */
    int64_t query;              /* its index */
    const int32_t *query_ids, *key_ids;
    const float *distant_query, *distant_keys; /* [dim] and [keys, dim] */
} reference_rerope;

/* What stands for q.k, before the scale. `keys` is [keys, dim]. */
double reference_rerope_product(const far_attention *attention, const reference_rerope *rerope, const float *query,
                                const float *keys, int64_t key);

#endif

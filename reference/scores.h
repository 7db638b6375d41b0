/* The options of farattn/scores.h and the masks, as one query meets them. */
#ifndef REFERENCE_SCORES_H
#define REFERENCE_SCORES_H

#include <farattn/attention.h>

/* The query's part of each tensor, or NULL where the attention has none. Rows have the columns of their tensors. */
typedef struct reference_options {
    int64_t batch, head; /* read for dropout and for ALiBi's own slopes */
    const float *bias;
    const int32_t *mask, *prefix;      /* true unless zero */
    const int32_t *query_id, *key_ids; /* one, and [keys] */
    const float *slope, *sink_logit;   /* one each */
} reference_options;

double reference_slope(int64_t heads, double max_bias, int64_t head);

/* What softcap leaves of a scaled product. */
double reference_capped(const far_attention *attention, double product);

/* What ALiBi and the bias add to the score of a key that is not hidden. */
double reference_added(const far_attention *attention, const reference_options *options, int64_t distance, int64_t key);

/* Whether the bias, the mask or the sequence ids hide a key. */
bool reference_hidden(const far_attention *attention, const reference_options *options, int64_t key);

bool reference_in_prefix(const far_attention *attention, const reference_options *options, int64_t key);

/* What dropout multiplies a weight by: 0 or 1 / (1 - rate). */
double reference_dropout(far_dropout dropout, int64_t batch, int64_t head, int64_t query, int64_t key);

#endif

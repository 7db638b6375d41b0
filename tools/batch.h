/* The sequences of a batch: their lengths, and where they lie in tensors without pages. */
#ifndef BATCH_H
#define BATCH_H

#include "outcome.h"

#include <farattn/sequences.h>

/* Sequences that are alike. */
typedef struct batch_part {
    int64_t count, queries, keys;
} batch_part;

/* With none of these three, the batch is even: every sequence has the batch's queries and keys. */
typedef struct batch_lengths {
    /* Each one's keys, in tensors that are padded. */
    const int32_t *given;

    /* Queries and keys are packed. The counts add up to the batch's. */
    const batch_part *parts;

    /* Keys are packed, and drawn log-uniformly from this many to the batch's. If the batch has as many queries as keys,
     * so has each sequence, and they are packed too. */
    int64_t shortest;
    uint64_t seed;
} batch_lengths;

typedef struct batch {
    int64_t count, queries, keys; /* no sequence has more */
    batch_lengths lengths;
} batch;

typedef struct sequence {
    int64_t index, queries, keys;
    int64_t earlier_queries, earlier_keys; /* of all the sequences before it */
    uint64_t random_state;
} sequence;

/* After the last sequence comes one without tokens, whose index is the batch's count. */
sequence batch_first(const batch *self);
sequence batch_next(const batch *self, sequence previous);

#define FOR_EACH_SEQUENCE(s, of) for (sequence s = batch_first(of); (s).index < (of)->count; (s) = batch_next(of, s))

bool batch_is_even(const batch *self);
bool batch_packs_queries(const batch *self);
bool batch_packs_keys(const batch *self);

/* Gives a padded Q, K and V the shapes that the batch has on the device. */
void batch_pack(const batch *self, far_attention *described);

/* One sequence's rows of a tensor that is laid out as Q is, or as K is. An absent tensor stays absent. */
far_tensor batch_queries_of(const batch *self, const sequence *s, far_tensor tensor);
far_tensor batch_keys_of(const batch *self, const sequence *s, far_tensor tensor);

/* Describes the lists that tell the library of the lengths, and once they are allocated, fills them. */
far_sequences batch_describe_lists(const batch *self, bool paged);
outcome batch_upload_lists(const batch *self, far_context *context, const far_sequences *lists);

#endif

/* A table row that describes a call with far_sequences. Each sequence is first made as a problem of its own, which the
 * reference judges, and then copied into the batch's tensors on the host. */
#ifndef TESTS_BATCH_H
#define TESTS_BATCH_H

#include "problem.h"

/* Its values follow from its lengths, not from its place, so two batches of one name may have sequences in common. */
typedef struct sequence_case {
    int64_t queries, keys;
    far_optional_int q_offset; /* if any sequence sets it, the batch has q_offsets */
} sequence_case;

enum { MAX_LISTED_SEQUENCES = 10 };

#define SEQUENCES(...) \
    .sequences = {__VA_ARGS__}, .listed = sizeof(sequence_case[]){__VA_ARGS__} / sizeof(sequence_case)

/* Where the keys lie. All but EQUAL_KEYS leave slots that belong to no sequence. */
typedef enum key_storage {
    PACKED_KEYS,    /* one after another, with k_starts */
    STAGGERED_KEYS, /* at the same starts, but each in a batch item of its own */
    REVERSED_KEYS,  /* in one batch item, the last sequence first and with gaps: k_starts and k_lengths */
    RIGHT_PADDED,   /* k_lengths */
    LEFT_PADDED,    /* k_starts and k_lengths */
    EQUAL_KEYS,     /* no list: all have the same length */
    PAGED,          /* in shuffled pages; the table is senseless past each sequence's length */
} key_storage;

#define PAGES_OF(size) .storage = PAGED, .page_size = (size)
#define VLLM_PAGES .k.layout = VLLM_KEYS, .v.layout = VLLM_VALUES

typedef struct batch_case {
    test_case base; /* without lengths or a batch; its layouts are those of the batch's tensors */
    sequence_case sequences[MAX_LISTED_SEQUENCES];
    int listed;
    int rounds; /* the list is gone through this many times, by default once */

    key_storage storage;
    array_layout list_layout;
    int64_t page_size;
    int64_t shared_keys; /* all sequences begin with the first one's keys, and use its pages where those are full */
    far_optional_real unused; /* what lies in K and V outside the sequences; default NaN */

    int64_t stray_rows;    /* of no sequence, before the first and after the last */
    int64_t slack;         /* by which the bounds exceed the longest sequence */
    bool bounded;          /* gives max_queries and max_keys */
    bool queries_in_batch; /* no q_starts: all have the same number */

    bool after_prefix;
    int64_t prompts;
} batch_case;

typedef struct test_sequence {
    test_problem own; /* is sparse only if the batch should give it the patterns */
    token_place q_at, k_at;
} test_sequence;

typedef struct test_batch {
    batch_case spec;
    int count;
    test_sequence *sequences;
    test_problem whole; /* the call and its tensors; of its spec, only what sequences have in common has meaning */
    test_array q_starts, k_starts, k_lengths, q_offsets, page_table; /* nameless unless the call has them */
    far_sequences *lists;                                            /* the call's */
} test_batch;

test_batch batch_create(batch_case spec);

/* The entry of the page table that holds a key. */
int32_t *page_of(const test_batch *batch, int sequence, int64_t key);

#endif

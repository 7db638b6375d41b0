/* Batches whose sequences differ in length, and paged K and V. docs/serving.md has examples.
 *
 *     const far_sequences batch = {.q_starts = starts, .k_lengths = lengths, .page_table = table};
 *     far_attend(context, &(far_attention){q, k_pages, v_pages, out, .causal = true, .sequences = &batch}, NULL);
 *
 * Each sequence gets what a call of its own would give: indices, offsets and the bias all count from its own first
 * query and key. It may have no queries or no keys. What lies in K and V outside the sequences changes no bit of the
 * result, and rows that belong to no sequence are not written. The struct need not outlive the call.
 *
 * Only the device reads the lists. A bad entry is never followed: the rows that it affects are NaN, and the next
 * far_finish() returns FAR_INVALID. Those rows are all of the call's for q_starts, the ones that see the page for a
 * page number, and otherwise the sequence's. */
#ifndef FARATTN_SEQUENCES_H
#define FARATTN_SEQUENCES_H

#include <farattn/attention.h>

#define FAR_MAX_SEQUENCES (INT64_C(1) << 20)

/* Every tensor here is optional, and i32. */
typedef struct far_sequences {
    /* [sequences + 1, 1, 1, 1], never decreasing: sequence s has the queries from q_starts[s] to q_starts[s + 1]. Then
     * q, out, lse and a state have a batch of 1. Without it, each item of q's batch is a sequence. */
    far_tensor q_starts;

    /* Likewise for k and v, whose batch is then 1 or the number of sequences. With k_lengths it only says where each
     * sequence starts, as for padding on the left, and needs no last entry. */
    far_tensor k_starts;

    far_tensor k_lengths; /* [sequences, 1, 1, 1] */
    far_tensor q_offsets; /* [sequences, 1, 1, 1]: each one's q_offset, in place of the attention's */

    /* [sequences, 1, entries, 1], with k_lengths and without k_starts. Then k and v are pools of pages of any size,
     * [pages, kv_heads, page_size, dim], and key j of sequence s is token j % page_size of page
     * page_table[s, 0, j / page_size, 0]. Token-major and head-major pages differ only in their strides. Entries past a
     * sequence's length are not read, and sequences may share pages. */
    far_tensor page_table;

    /* Each head of a page is packed, but holds k as [dim / x, page_size, x], where x elements take 16 bytes, and v as
     * [dim, page_size]. Not for q8_0 and q4_0. */
    bool vllm_layout;

    /* Unless 0, bounds on any one sequence, which is bad if it exceeds them. They spare launches and scratch that the
     * shapes alone would call for, and are the queries and keys in the shape of a bias or of given blocks. */
    int64_t max_queries, max_keys;
} far_sequences;

#endif

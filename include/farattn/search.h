/* MInference's pattern searches, which choose each head's pattern from one prompt. Part of libfarattn-model;
 * docs/patterns.md lists the candidates.
 *
 *     far_search_result results[32];
 *     far_search_layer(context, &(far_search){q, k, v}, results);
 *     for (int head = 0; head < 32; head++)
 *         far_pattern_file_set(file, layer, head, &results[head].best);
 */
#ifndef FARATTN_SEARCH_H
#define FARATTN_SEARCH_H

#include <farattn/patterns.h>

#define FAR_MAX_CANDIDATES 8
#define FAR_SEARCH_V1_MIN_TOKENS 3500

typedef enum far_search_method {
    FAR_SEARCH_V1 = 0, /* the highest recall: the mean share of dense probability kept by the rows from 2500 on */
    FAR_SEARCH_V2,     /* the fewest output elements more than 0.005 away from dense */
} far_search_method;

typedef struct far_search {
    far_tensor q;            /* [1, heads, tokens, dim], rotated */
    far_tensor k;            /* [1, kv_heads, tokens, dim], rotated */
    far_tensor v;            /* [1, kv_heads, tokens, v_dim] */
    far_optional_real scale; /* default 1 / sqrt(dim) */
    far_search_method method;

    /* Optional: runs on the calling thread after each of `total` attention calls, of which every head takes as many.
     * Any status but FAR_OK cancels the search, which returns it. */
    far_status (*progress)(void *user, int64_t done, int64_t total);
    void *user;
} far_search;

typedef struct far_search_result {
    /* What goes in the file: the first best candidate. V1 saves a streaming winner as vertical-slash (100, 800) and a
     * block-sparse one as vertical-slash (1000, 6096), with the winner's score. */
    far_head_entry best;

    far_head_entry candidates[FAR_MAX_CANDIDATES]; /* in the order tried, each with its score */
    int candidate_count;
} far_search_result;

/* Refuses the methods and shapes that far_search_layer() would. The tensors need no buffers yet. */
FAR_API far_status far_search_check(const far_search *search);

/* Writes a result for each query head, and returns when it is done. After a failure or a cancellation the heads that
 * were finished have theirs. It takes one head's f32 output on the device, and at most two on the host. A head whose
 * attention is not finite is FAR_INVALID. */
FAR_API far_status far_search_layer(far_context *context, const far_search *search, far_search_result *results);

#endif

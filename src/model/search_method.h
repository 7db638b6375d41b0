/* What tells one pattern search from the other. */
#ifndef FAR_SEARCH_METHOD_H
#define FAR_SEARCH_METHOD_H

#include <farattn/search.h>

typedef struct far_method {
    int64_t min_tokens;
    const far_head_entry *candidates;
    int candidate_count;

    /* What runs for a candidate. */
    far_pattern (*pattern)(const far_head_entry *candidate, int64_t tokens);

    /* Judges a head's lse, or else its output, against that of dense attention. */
    bool judges_lse;
    double (*score)(const float *sparse, const float *dense, int64_t count);
    bool lowest_wins;

    /* Optional: turns the winner into what is saved. */
    void (*relabel)(far_head_entry *winner);
} far_method;

/* NULL for what is no method. */
const far_method *far_method_of(far_search_method method);

#endif

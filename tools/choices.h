/* The lines and blocks that a sparse call is given or chooses, copied to the host. Heads are numbered through the whole
 * batch. */
#ifndef CHOICES_H
#define CHOICES_H

#include "outcome.h"
#include "sparse.h"

/* Equally long lists: one for each head, or for each block of its queries. */
typedef struct host_lists {
    int32_t *entries;
    int64_t per_head, length;
} host_lists;

typedef struct choices {
    host_lists columns, offsets, blocks;
} choices;

/* Fills zeroed choices. Free them whatever the outcome. */
outcome choices_fetch(choices *self, far_context *context, const far_attention *attention);
void choices_free(choices *self);

reference_list lists_of_head(const host_lists *lists, int64_t head);
const far_pattern *pattern_of_head(const far_sparse *sparse, int64_t head);

#endif

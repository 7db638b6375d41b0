/* The search for the best tile of one class of kernel. */
#ifndef TILE_SEARCH_H
#define TILE_SEARCH_H

#include "workload.h"

#include <farattn/tuning.h>

typedef struct tile_search {
    runner *on;
    far_tuning_entry best;     /* at first, the tile in use */
    const workload *workloads; /* that launch the class. A tile is judged by the geometric mean of their times. */
    int workload_count;
    double deadline_ms;          /* on the wall clock. No candidate but the first is begun after it. */
    double done_before, portion; /* of the whole command, for the progress */

    size_t tried, candidates;
    double first_ms, best_ms;
} tile_search;

/* Leaves the best tile in the runner's context, if it beats the one in use. */
outcome tile_search_run(tile_search *self);

typedef struct label {
    char text[96];
} label;

label label_class(const far_kernel_class *kernel);
label label_shape(const far_tuning_entry *entry);

bool same_class(const far_kernel_class *a, const far_kernel_class *b);

#endif

/* Laying out what the sparse patterns keep in the scratch. All of it grows linearly with the tokens. */
#ifndef FAR_SPARSE_SCRATCH_H
#define FAR_SPARSE_SCRATCH_H

#include "engine/sparse.h"

/* What a call must make. */
typedef struct far_sparse_needs {
    bool line_estimate, line_lists, tiled_lines, exact_lines;
    bool block_estimate, block_lists;
} far_sparse_needs;

typedef struct far_sparse_layout {
    far_sparse_scratch arrays;
    far_view totals, discarded_out; /* of the estimate's first loop */
    far_view picked_k, picked_v;    /* the columns' rows of K and V, side by side */
    int64_t block_groups;           /* work-groups that have rows of block scores */
    int64_t bytes;
} far_sparse_layout;

/* After the `taken` bytes. */
far_sparse_layout far_sparse_lay_out(const far_task *task, const far_sparse_task *sparse, far_sparse_needs needs,
                                     const far_device *device, int64_t taken);

#endif

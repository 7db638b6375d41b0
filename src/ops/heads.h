/* From the caller's patterns to the kernels' table of heads. */
#ifndef FAR_HEADS_H
#define FAR_HEADS_H

#include "engine/sparse.h"

/* Checks the patterns, and fills in the table, its order, the block size, and the longest lists that the patterns
 * themselves make. The task already says whether lines and blocks are given. */
far_status far_heads_describe(const far_sparse *sparse, const far_grid *grid, far_sparse_task *task);

#endif

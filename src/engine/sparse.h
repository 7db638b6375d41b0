/* Sparse prefill: the launches that prepare the heads' patterns, and one attention launch for each kind of walk. */
#ifndef FAR_ENGINE_SPARSE_H
#define FAR_ENGINE_SPARSE_H

#include "engine/engine.h"

#include <farattn/sparse.h>

/* The order of the listed heads. Each launch covers a run of these classes. */
typedef enum far_head_class {
    FAR_BAND_HEADS,
    FAR_DILATED_HEADS,
    FAR_TILED_LINE_HEADS,
    FAR_EXACT_LINE_HEADS,
    FAR_BLOCK_HEADS,
    FAR_HEAD_CLASSES,
} far_head_class;

typedef struct far_sparse_task {
    far_head heads[FAR_MAX_SPARSE_HEADS];
    int class_first[FAR_HEAD_CLASSES + 1]; /* places among the listed heads */
    int max_columns, max_offsets, max_blocks, block_size;
    bool gives_lines, gives_blocks;
    far_binding given_columns, given_offsets, given_blocks;
} far_sparse_task;

far_status far_engine_attend_sparse(far_submission *submission, const far_task *task, const far_sparse_task *sparse);

/* These write to the lists that are bound in the task's CHOSEN slots. */
far_status far_engine_choose_lines(far_submission *submission, const far_task *task, const far_sparse_task *sparse);
far_status far_engine_choose_blocks(far_submission *submission, const far_task *task, const far_sparse_task *sparse);

#endif

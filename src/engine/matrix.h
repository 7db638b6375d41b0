/* The score matrix, which a second walk writes once attention has found each row's lse. */
#ifndef FAR_MATRIX_H
#define FAR_MATRIX_H

#include "engine/engine.h"

static inline bool far_matrix_has_all_pairs(const far_task *task)
{
    return task->matrix.kind == FAR_SCALED_LOGITS || task->matrix.kind == FAR_CAPPED_LOGITS;
}

/* Widens the task's band to all keys. */
void far_task_see_all(far_task *task);

/* If a matrix is wanted: clears it, and gives the task an lse. The pool must not grow until the matrix is written. */
far_status far_matrix_begin(far_submission *submission, far_task *task);

far_status far_matrix_write(far_submission *submission, const far_task *task);

#endif

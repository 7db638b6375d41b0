/* The engine turns a checked request into launches. */
#ifndef FAR_ENGINE_H
#define FAR_ENGINE_H

#include "abi.h"
#include "runtime/submission.h"

/* A request, in the kernels' terms. Of the grid, only the sizes are filled in, and for a merge, `parts`. */
typedef struct far_task {
    cl_mem buffers[FAR_SLOT_COUNT];
    far_params params;
} far_task;

/* Attends with Q, K and V, from and into the state if the task says so. */
far_status far_engine_attend(far_submission *submission, const far_task *task);

/* Sums each key's weights into the output, given Q, K and the state's m and l. */
far_status far_engine_key_scores(far_submission *submission, const far_task *task);

/* See cl/merge.cl. */
far_status far_engine_merge(far_submission *submission, const far_task *task);

/* Builds the merge kernel, if the device can, without launching it. */
void far_engine_prepare_merge(const far_submission *submission);

#endif

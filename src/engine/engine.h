/* The engine turns a checked request into launches. */
#ifndef FAR_ENGINE_H
#define FAR_ENGINE_H

#include "abi.h"
#include "runtime/submission.h"

_Static_assert(sizeof(far_params) + FAR_SLOT_COUNT * sizeof(uint64_t) <= 1024, "the arguments that OpenCL guarantees");

/* The files of cl/pattern/. */
typedef enum far_walk {
    FAR_WALK_BAND,
    FAR_WALK_REROPE,
    FAR_WALK_REROPE_BY_IDS,
    FAR_WALK_BAND_BY_HEAD,
    FAR_WALK_VERTICAL_SLASH,
    FAR_WALK_EXACT_LINES,
    FAR_WALK_BLOCK_SPARSE,
} far_walk;

/* A request, in the kernels' terms. Of the grid, only the sizes and the listed heads are filled in, and for a merge,
 * `parts`. */
typedef struct far_task {
    cl_mem buffers[FAR_SLOT_COUNT];
    far_params params;
    far_walk walk;
    bool prepares_pattern; /* if so, it may leave a forced path that objects to it */
} far_task;

typedef struct far_binding {
    cl_mem buffer;
    far_view view;
} far_binding;

static inline bool far_task_is_empty(const far_task *task)
{
    const far_grid *grid = &task->params.grid;
    return !grid->batches || !grid->heads || !grid->queries || !grid->keys;
}

/* Attends with Q, K and V, from and into the state if the task says so. */
far_status far_engine_attend(far_submission *submission, const far_task *task);

/* Sums each key's weights into the output, given Q, K and the state's m and l. */
far_status far_engine_key_scores(far_submission *submission, const far_task *task);

/* The second loop alone: each query's M is bound as the lse. With `strip_rows` it also sums diagonals, and says
 * how many rows its blocks had. */
far_status far_engine_weights(far_submission *submission, const far_task *task, int *strip_rows);

/* Of any path. Arrays that are read in whole tiles are padded by this much. */
enum { FAR_MAX_TILE_KEYS = 256 };

/* See cl/merge.cl. */
far_status far_engine_merge(far_submission *submission, const far_task *task);

/* Builds the merge kernel, if the device can, without launching it. */
void far_engine_prepare_merge(const far_submission *submission);

#endif

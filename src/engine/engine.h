/* The engine turns a checked request into launches. */
#ifndef FAR_ENGINE_H
#define FAR_ENGINE_H

#include "abi.h"
#include "runtime/submission.h"

#include <farattn/scores.h>

_Static_assert(sizeof(far_params) + FAR_SLOT_COUNT * sizeof(uint64_t) <= FAR_ARGUMENT_BYTES, "a kernel's arguments");
_Static_assert(FAR_SLOT_COUNT <= 32, "see far_arguments");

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

/* The sparse walks ignore key intervals. */
static inline bool far_walk_splits(far_walk walk) { return walk < FAR_WALK_BAND_BY_HEAD; }

typedef struct far_binding {
    cl_mem buffer;
    far_view view;
} far_binding;

/* Sequences that differ, as cl/plan.cl takes them. */
typedef struct far_batch {
    far_binding q_starts, k_starts, k_lengths, q_offsets;
    far_planning planning; /* a uniform batch has no `sequences` */
} far_batch;

/* The masks besides the bias, which attention reads through their summary: see far_masks. */
typedef struct far_given_masks {
    far_binding mask, prefix, q_ids, k_ids;
} far_given_masks;

typedef struct far_matrix {
    far_binding scores; /* without a buffer, none is wanted */
    far_matrix_kind kind;
    float weight_scale; /* makes up for dropout */
} far_matrix;

/* The extents of far_planning. */
enum { FAR_Q_EXTENT, FAR_K_EXTENT, FAR_OTHER_EXTENT };

/* A request, in the kernels' terms. Of the grid, only the sizes and the listed heads are filled in. */
typedef struct far_task {
    cl_mem buffers[FAR_SLOT_COUNT];
    far_params params;
    far_batch batch;
    far_given_masks masks;
    far_matrix matrix;
    far_walk walk;
    int64_t walked_keys; /* the most that a row block visits, where the table of heads decides that */
    int kind;            /* of the sequences that a launch covers: FAR_PROMPTS and so on */
    bool is_invariant;
    bool prepares_pattern; /* if so, it may leave a forced path that objects to it */
} far_task;

static inline bool far_task_is_ragged(const far_task *task) { return task->batch.planning.sequences != 0; }
static inline bool far_task_is_packed(const far_task *task) { return task->batch.q_starts.view.format.type != 0; }
static inline bool far_task_is_paged(const far_task *task) { return task->params.paging.page_size != 0; }

/* A larger group than those kernels hold goes to the ones for prompts, which read its keys fewer times. */
static inline bool far_task_suits_step_kernel(const far_task *task)
{
    return task->kind == FAR_STEPS && task->params.grid.k_group <= FAR_STEP_ROWS;
}

/* Blocks of 32 tokens get tiles of that size. */
static inline bool far_task_has_small_blocks(const far_task *task)
{
    return task->walk == FAR_WALK_BLOCK_SPARSE && task->params.of.sparse.block_size < FAR_SPARSE_TILE;
}

static inline bool far_task_has_rows(const far_task *task)
{
    const far_grid *grid = &task->params.grid;
    return grid->batches && grid->heads && (far_task_is_ragged(task) ? task->batch.planning.q_tokens : grid->queries);
}

static inline bool far_task_is_empty(const far_task *task)
{
    return !far_task_has_rows(task) || !task->params.grid.keys;
}

typedef far_status far_task_steps(far_submission *submission, const far_task *task);

/* A rehearsal builds every kernel and grows the pool first. Then no refusal comes after some rows have been written,
 * and all the steps' scratch lies in one buffer. */
static inline far_status far_rehearse(far_submission *submission, const far_task *task, far_task_steps *steps)
{
    if (!far_submission_claim_rehearsal(submission))
        return FAR_OK;
    far_submission rehearsal = far_submission_rehearsal(submission);
    return steps(&rehearsal, task);
}

static inline far_status far_rehearse_and_run(far_submission *submission, const far_task *task, far_task_steps *steps)
{
    FAR_TRY(far_rehearse(submission, task, steps));
    return steps(submission, task);
}

/* Attends with Q, K and V, from and into the state if the task says so. */
far_status far_engine_attend(far_submission *submission, const far_task *task);

/* Sums each key's weights into the output, given Q, K and the state's m and l. */
far_status far_engine_key_scores(far_submission *submission, const far_task *task);

/* The second loop alone: each query's M is bound as the lse. With `strip_rows` it also sums diagonals, and says
 * how many rows its blocks had. */
far_status far_engine_weights(far_submission *submission, const far_task *task, int *strip_rows);

/* See cl/merge.cl. */
far_status far_engine_merge(far_submission *submission, const far_task *task);

#endif

#include "engine/matrix.h"

#include "engine/grid.h"
#include "engine/ladder.h"
#include "engine/utility.h"
#include "engine/view.h"

void far_task_see_all(far_task *task)
{
    task->params.band = (far_band){.low = -task->params.grid.queries, .high = task->params.grid.keys};
    task->batch.planning.low = far_diagonal(0, INT64_MAX);
    task->batch.planning.high = -task->batch.planning.low;
}

/* The options that the matrix shows. */
static int options_of(const far_task *task)
{
    const int options = task->params.scoring.options & ~FAR_SINK_LOGITS;
    switch (task->matrix.kind) {
    case FAR_WEIGHTS:
        return options | FAR_STORES_WEIGHTS;
    case FAR_LOGITS:
        return options & ~FAR_DROPOUT;
    default:
        return task->matrix.kind == FAR_CAPPED_LOGITS ? options & FAR_SOFTCAP : 0;
    }
}

static far_task writer_of(const far_task *task)
{
    far_task writer = *task;
    writer.params.scoring.options = options_of(task);
    writer.params.v_scale = task->matrix.weight_scale;
    far_task_bind(&writer, FAR_SLOT_OUT, task->matrix.scores.buffer, task->matrix.scores.view);
    far_task_unbind(&writer, FAR_SLOT_V);
    return writer;
}

static far_status keep_for_each_row(far_submission *submission, far_task *task, int slot, const far_grid *rows)
{
    far_view view = far_packed_view((far_format){FAR_F32, FAR_CONTIGUOUS, 1}, rows->heads, rows->queries);
    cl_mem scratch = NULL;
    FAR_TRY(far_submission_scratch(submission, rows->batches * view.batch_stride, &scratch, &view.offset));
    if (far_task_is_packed(task))
        view.batch_stride = 0;
    far_task_bind(task, slot, scratch, view);
    return FAR_OK;
}

far_status far_matrix_begin(far_submission *submission, far_task *task)
{
    if (!task->matrix.scores.buffer)
        return FAR_OK;
    far_task rows = writer_of(task);
    far_grid *grid = &rows.params.grid;
    if (far_task_is_ragged(task))
        grid->queries = task->batch.planning.q_tokens;
    if (far_task_is_packed(task))
        grid->batches = 1;

    /* The lse would not do: under a bias such as -1e9 on a whole row, it rounds l away. */
    if (task->matrix.kind == FAR_WEIGHTS) {
        task->params.writes_state = true;
        FAR_TRY(keep_for_each_row(submission, task, FAR_SLOT_M, grid));
        FAR_TRY(keep_for_each_row(submission, task, FAR_SLOT_L, grid));
    }

    /* The launch for the sequences without patterns comes first, and has cleared all rows. */
    return task->kind == FAR_SPARSE_PROMPTS ? FAR_OK
                                            : far_utility_run(submission, FAR_CLEAR_MATRIX, &rows, grid->queries, 0);
}

far_status far_matrix_write(far_submission *submission, const far_task *task)
{
    if (!task->matrix.scores.buffer)
        return FAR_OK;
    far_task writer = writer_of(task);
    if (far_matrix_has_all_pairs(task)) {
        far_task_see_all(&writer);
        if (!far_walk_splits(task->walk))
            writer.walk = FAR_WALK_BAND;
    }
    far_tiles used;
    return far_ladder_run(submission, FAR_LOOP_MATRIX, &writer, far_grid_run, &used);
}

#include "engine/sparse.h"

#include "engine/prelude.h"
#include "engine/sparse_scratch.h"
#include "engine/utility.h"
#include "engine/view.h"
#include "runtime/convert.h"
#include "runtime/tables.h"

typedef struct {
    far_submission *submission;
    const far_sparse_task *sparse;
    const far_task *given;
    far_task task; /* with the table of heads and the scratch */
    far_sparse_needs needs;
    far_sparse_layout layout;
} sparse_call;

static int count_heads(const far_sparse_task *sparse, far_head_class first, far_head_class last)
{
    return sparse->class_first[last + 1] - sparse->class_first[first];
}

static far_task for_heads(const sparse_call *call, far_head_class first, far_head_class last)
{
    far_task task = call->task;
    task.params.grid.first_listed = call->sparse->class_first[first];
    task.params.grid.listed_heads = count_heads(call->sparse, first, last);
    return task;
}

/* For a kernel that works within the scratch. Each buffer that is bound costs the driver time. */
static far_task for_lists(const sparse_call *call, far_head_class first, far_head_class last)
{
    far_task task = for_heads(call, first, last);
    for (int slot = 0; slot < FAR_VIEW_COUNT; slot++)
        task.buffers[slot] = NULL;
    return task;
}

/* An array of the scratch as a tensor, whose rows have `width` elements. */
static void bind_array(far_task *task, int slot, far_array array, far_type type, int64_t width)
{
    far_view view = far_packed_view((far_format){(short)type, FAR_CONTIGUOUS, (int)width}, 1, 1);
    view.offset = (int64_t)array.offset * FAR_ARRAY_UNIT;
    view.head_stride = (int64_t)array.stride * FAR_ARRAY_UNIT;
    view.batch_stride = view.head_stride * task->params.grid.heads;
    far_task_bind(task, slot, task->buffers[FAR_SLOT_SCRATCH], view);
}

/* Both loops over the last queries. The first has only their M to give, so K stands in for V, which saves reading V. */
static far_status estimate_lines(const sparse_call *call)
{
    far_task last = call->task;
    far_params *params = &last.params;
    const int skipped = (int)far_max(params->grid.queries - FAR_LAST_QUERIES, 0);
    if (far_task_is_ragged(&last))
        last.batch.planning.options |= FAR_LAST_QUERIES_ONLY;
    else
        params->views[FAR_SLOT_Q].offset += skipped * params->views[FAR_SLOT_Q].token_stride;
    params->grid.queries -= skipped;
    params->band = (far_band){.low = -params->grid.queries, .high = params->grid.keys - params->grid.queries};
    params->reads_state = params->writes_state = false;
    params->lse_unit = 1;
    params->scoring = (far_scoring){0};
    last.matrix = (far_matrix){0};
    last.prepares_pattern = true;
    far_task_unbind(&last, FAR_SLOT_O);
    far_task_bind(&last, FAR_SLOT_V, last.buffers[FAR_SLOT_K], params->views[FAR_SLOT_K]);
    far_task_bind(&last, FAR_SLOT_OUT, last.buffers[FAR_SLOT_SCRATCH], call->layout.discarded_out);
    far_task_bind(&last, FAR_SLOT_LSE, last.buffers[FAR_SLOT_SCRATCH], call->layout.totals);
    FAR_TRY(far_engine_attend(call->submission, &last));

    far_task summing = for_lists(call, FAR_TILED_LINE_HEADS, FAR_EXACT_LINE_HEADS);
    params->grid.first_listed = summing.params.grid.first_listed;
    params->grid.listed_heads = summing.params.grid.listed_heads;
    bind_array(&last, FAR_SLOT_OUT, params->of.sparse.column_sums, FAR_F32, 1);
    FAR_TRY(far_engine_weights(call->submission, &last, &summing.params.of.sparse.strip_rows));
    return far_utility_run(call->submission, FAR_SUM_DIAGONALS, &summing, params->grid.keys, 0);
}

static far_status choose_lines(const sparse_call *call)
{
    if (!count_heads(call->sparse, FAR_DILATED_HEADS, FAR_EXACT_LINE_HEADS))
        return FAR_OK;
    if (call->needs.line_estimate)
        FAR_TRY(estimate_lines(call));

    far_task task = for_heads(call, FAR_DILATED_HEADS, FAR_EXACT_LINE_HEADS);
    const far_sparse_scratch *arrays = &task.params.of.sparse;
    const far_sparse_task *sparse = call->sparse;
    far_task_bind(&task, FAR_SLOT_GIVEN, sparse->given_columns.buffer, sparse->given_columns.view);
    far_task_bind(&task, FAR_SLOT_GIVEN_OFFSETS, sparse->given_offsets.buffer, sparse->given_offsets.view);
    if (call->needs.line_lists) {
        bind_array(&task, FAR_SLOT_CHOSEN, arrays->columns, FAR_I32, arrays->max_columns);
        bind_array(&task, FAR_SLOT_CHOSEN_OFFSETS, arrays->offsets, FAR_I32, arrays->max_offsets);
    }
    return far_utility_run(call->submission, FAR_CHOOSE_LINES, &task, 2, 0);
}

static far_status plan_lines(const sparse_call *call)
{
    const far_sparse_scratch *arrays = &call->layout.arrays;
    if (call->needs.tiled_lines) {
        const far_task task = for_lists(call, FAR_DILATED_HEADS, FAR_TILED_LINE_HEADS);
        const far_task picking = for_heads(call, FAR_DILATED_HEADS, FAR_TILED_LINE_HEADS);
        const int64_t row_blocks = far_divide_up(task.params.grid.queries, FAR_SPARSE_TILE);
        FAR_TRY(far_utility_run(call->submission, FAR_TRACE_SPANS, &task, arrays->max_offsets + 1, 0));
        FAR_TRY(far_utility_run(call->submission, FAR_PLAN_BLOCKS, &task, row_blocks, 0));
        FAR_TRY(far_utility_run(call->submission, FAR_PICK_COLUMNS, &picking, arrays->max_columns, 0));
    }
    if (!call->needs.exact_lines)
        return FAR_OK;
    const far_task task = for_lists(call, FAR_EXACT_LINE_HEADS, FAR_EXACT_LINE_HEADS);
    return far_utility_run(call->submission, FAR_MARK_LINES, &task, far_bitmap_words(task.params.grid.keys), 0);
}

static far_status choose_blocks(const sparse_call *call)
{
    if (!count_heads(call->sparse, FAR_BLOCK_HEADS, FAR_BLOCK_HEADS))
        return FAR_OK;
    far_task task = for_heads(call, FAR_BLOCK_HEADS, FAR_BLOCK_HEADS);
    const far_grid *grid = &task.params.grid;
    const far_sparse_scratch *arrays = &task.params.of.sparse;
    if (call->needs.block_estimate)
        FAR_TRY(far_utility_run(call->submission, FAR_POOL_BLOCKS, &call->task,
                                far_divide_up(grid->keys, arrays->block_size), 0));

    far_task_bind(&task, FAR_SLOT_GIVEN, call->sparse->given_blocks.buffer, call->sparse->given_blocks.view);
    if (call->needs.block_lists) /* the extra entry is always padding, which ends the walk */
        bind_array(&task, FAR_SLOT_CHOSEN, arrays->blocks, FAR_I32, arrays->max_blocks + 1);
    const int64_t turns = far_divide_up(grid->queries, (int64_t)arrays->block_size * FAR_BLOCKS_TOGETHER);
    return far_utility_run(call->submission, FAR_CHOOSE_BLOCKS, &task, turns, call->layout.block_groups);
}

/* The sequences that take no patterns. */
static far_status attend_densely(const sparse_call *call)
{
    if (!far_task_is_ragged(call->given))
        return FAR_OK;
    far_task others = *call->given;
    others.params.grid.batches = others.batch.planning.sequences;
    return far_engine_attend(call->submission, &others);
}

/* At most. An offset brings one tile or none: see cl/select/spans.cl. */
static int64_t walked_keys(const sparse_call *call, far_walk walk, const far_head *head)
{
    const far_sparse_scratch *arrays = &call->layout.arrays;
    const int64_t keys = call->task.params.grid.keys, is_given = head->source == FAR_GIVEN;
    switch (walk) {
    case FAR_WALK_BAND_BY_HEAD:
        return far_min((int64_t)head->sinks + head->window + 2L * FAR_MAX_TILE_KEYS, keys);
    case FAR_WALK_VERTICAL_SLASH: {
        const int64_t reach = head->source == FAR_DILATED
                                  ? head->offsets
                                  : FAR_SPARSE_TILE * (int64_t)(is_given ? arrays->max_offsets : head->offsets);
        return arrays->max_columns + far_min(reach, keys) + 2L * FAR_SPARSE_TILE;
    }
    case FAR_WALK_BLOCK_SPARSE:
        return far_min(arrays->max_blocks, far_divide_up(keys, arrays->block_size)) * arrays->block_size;
    default:
        return keys;
    }
}

static void bound_walks(const sparse_call *call, far_task *task)
{
    const far_head *heads = call->sparse->heads, *listing = heads + task->params.grid.first_listed;
    for (int n = 0; n < task->params.grid.listed_heads; n++) {
        const far_head *head = &heads[listing[n].listed];
        task->walked_keys = far_max(task->walked_keys, walked_keys(call, task->walk, head));
        task->params.band.dense_rows = (int)far_max(task->params.band.dense_rows, head->dense_rows);
    }
}

static far_status attend(const sparse_call *call)
{
    FAR_TRY(attend_densely(call));
    FAR_TRY(choose_lines(call));
    FAR_TRY(plan_lines(call));
    FAR_TRY(choose_blocks(call));

    static const struct {
        far_walk walk;
        far_head_class first, last;
    } launches[] = {
        {FAR_WALK_BAND_BY_HEAD, FAR_BAND_HEADS, FAR_BAND_HEADS},
        {FAR_WALK_VERTICAL_SLASH, FAR_DILATED_HEADS, FAR_TILED_LINE_HEADS},
        {FAR_WALK_EXACT_LINES, FAR_EXACT_LINE_HEADS, FAR_EXACT_LINE_HEADS},
        {FAR_WALK_BLOCK_SPARSE, FAR_BLOCK_HEADS, FAR_BLOCK_HEADS},
    };
    for (size_t i = 0; i < FAR_COUNT(launches); i++) {
        if (!count_heads(call->sparse, launches[i].first, launches[i].last))
            continue;
        far_task task = for_heads(call, launches[i].first, launches[i].last);
        task.walk = launches[i].walk;
        bound_walks(call, &task);
        FAR_TRY(far_engine_attend(call->submission, &task));
    }
    return FAR_OK;
}

typedef far_status sparse_steps(const sparse_call *call);

static far_status perform(const sparse_call *call, sparse_steps *steps)
{
    FAR_TRY(far_prelude_run(call->submission, call->given, &call->task));
    return steps(call);
}

/* A rehearsal builds every kernel first, so that a refusal cannot come after some heads have been written. */
static far_status rehearse_and_run(const sparse_call *call, sparse_steps *steps)
{
    far_submission rehearsal = far_submission_rehearsal(call->submission);
    sparse_call rehearsed = *call;
    rehearsed.submission = &rehearsal;
    FAR_TRY(far_submission_claim_rehearsal(call->submission) ? perform(&rehearsed, steps) : FAR_OK);
    return perform(call, steps);
}

/* Ranges start at any key, picked columns must have the format of K, and each key is read many times. */
static bool copies_keys(const far_task *task)
{
    const far_view *views = task->params.views;
    return far_task_is_paged(task) || far_type_is_quantised((far_type)views[FAR_SLOT_K].format.type) ||
           far_type_is_quantised((far_type)views[FAR_SLOT_V].format.type);
}

static far_status run(far_submission *submission, const far_task *task, const far_sparse_task *sparse,
                      far_sparse_needs needs, sparse_steps *steps)
{
    sparse_call call = {submission, sparse, task, *task, needs};
    far_grid *grid = &call.task.params.grid;
    if (far_task_is_ragged(task)) {
        call.task.kind = FAR_SPARSE_PROMPTS;
        grid->keys = (int)far_min(grid->keys, far_max(task->batch.planning.k_tokens, 1));
        grid->queries = (int)far_min(far_min(grid->queries, task->batch.planning.q_tokens), grid->keys);
        if (!task->batch.planning.prefix_unit)
            grid->keys = grid->queries;
    }
    int64_t taken = 0;
    far_prelude_lay_out(submission->context, &call.task, copies_keys(task) && !far_task_is_empty(task), &taken);
    call.layout = far_sparse_lay_out(&call.task, sparse, needs, &submission->context->device, taken);
    call.task.params.of.sparse = call.layout.arrays;
    FAR_TRY(far_table_buffer(submission->context, sparse->heads, (size_t)grid->heads * sizeof(far_head),
                             &call.task.buffers[FAR_SLOT_TABLE]));
    cl_mem scratch = NULL;
    FAR_TRY(far_submission_hold_scratch(submission, call.layout.bytes, &scratch));
    far_prelude_bind(&call.task, scratch);
    far_task_bind(&call.task, FAR_SLOT_OTHER_K, scratch, call.layout.picked_k);
    far_task_bind(&call.task, FAR_SLOT_OTHER_Q_OR_V, scratch, call.layout.picked_v);
    return rehearse_and_run(&call, steps);
}

static bool estimates_lines(const far_sparse_task *sparse)
{
    return count_heads(sparse, FAR_TILED_LINE_HEADS, FAR_EXACT_LINE_HEADS) && !sparse->gives_lines;
}

static bool estimates_blocks(const far_sparse_task *sparse)
{
    return count_heads(sparse, FAR_BLOCK_HEADS, FAR_BLOCK_HEADS) && !sparse->gives_blocks;
}

far_status far_engine_attend_sparse(far_submission *submission, const far_task *task, const far_sparse_task *sparse)
{
    if (far_task_is_empty(task))
        return attend_densely(&(sparse_call){.submission = submission, .given = task});
    const far_sparse_needs needs = {.line_estimate = estimates_lines(sparse),
                                    .line_lists = count_heads(sparse, FAR_DILATED_HEADS, FAR_EXACT_LINE_HEADS),
                                    .tiled_lines = count_heads(sparse, FAR_DILATED_HEADS, FAR_TILED_LINE_HEADS),
                                    .exact_lines = count_heads(sparse, FAR_EXACT_LINE_HEADS, FAR_EXACT_LINE_HEADS),
                                    .block_estimate = estimates_blocks(sparse),
                                    .block_lists = count_heads(sparse, FAR_BLOCK_HEADS, FAR_BLOCK_HEADS)};
    return run(submission, task, sparse, needs, attend);
}

far_status far_engine_choose_lines(far_submission *submission, const far_task *task, const far_sparse_task *sparse)
{
    const far_grid *grid = &task->params.grid;
    if (!grid->batches || !grid->heads)
        return FAR_OK;
    const far_sparse_needs needs = {.line_estimate = estimates_lines(sparse) && grid->keys};
    FAR_REQUIRE(!needs.line_estimate || grid->queries, "q has no tokens, so there is nothing to estimate lines from");
    return run(submission, task, sparse, needs, choose_lines);
}

far_status far_engine_choose_blocks(far_submission *submission, const far_task *task, const far_sparse_task *sparse)
{
    if (far_task_is_empty(task))
        return FAR_OK;
    return run(submission, task, sparse, (far_sparse_needs){.block_estimate = estimates_blocks(sparse)}, choose_blocks);
}

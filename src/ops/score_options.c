/* Checking the options of scores.h, and the masks. */
#include "engine/view.h"
#include "ops/band.h"
#include "ops/request.h"
#include "runtime/tables.h"
#include "runtime/workspace.h"

#include <inttypes.h>
#include <math.h>

far_status far_alibi_slopes(int64_t heads, double max_bias, float *slopes)
{
    FAR_REQUIRE(heads >= 0 && heads <= FAR_MAX_ROWS, "heads is %" PRId64 "; it must be from 0 to %" PRId64, heads,
                FAR_MAX_ROWS);
    FAR_REQUIRE(max_bias > 0 && isfinite(max_bias), "max_bias is %g; it must be positive and finite", max_bias);
    FAR_REQUIRE(slopes || !heads, "slopes is NULL");

    /* Those of the next power of two. If there are fewer heads, the even ranks come first. */
    int64_t power = 1;
    while (power < heads)
        power *= 2;
    for (int64_t head = 0; head < heads; head++) {
        const int64_t rank = power == heads ? head + 1 : head < power / 2 ? 2 * head + 2 : 2 * head - power + 1;
        slopes[head] = (float)exp2(-max_bias * (double)rank / (double)power);
    }
    return FAR_OK;
}

static far_status add_by_head(far_request *request, const far_tensor *tensor, far_expected expected, far_by_head *list)
{
    far_binding binding;
    expected.access = FAR_READ;
    expected.type = FAR_F32;
    expected.broadcasts[FAR_BATCH] = expected.shape[FAR_BATCH] != 1;
    expected.shape[FAR_HEADS] = request->task.params.grid.heads;
    expected.shape[FAR_TOKENS] = expected.shape[FAR_DIM] = 1;
    FAR_TRY(far_request_check(request, tensor, &expected, &binding));
    const far_view *view = &binding.view;
    FAR_REQUIRE(far_max(view->batch_stride, view->head_stride) <= UINT32_MAX,
                "%s has strides %" PRId64 " and %" PRId64 "; they must be below 2^30", expected.name,
                tensor->strides[FAR_BATCH], tensor->strides[FAR_HEADS]);
    request->task.buffers[expected.slot] = binding.buffer;
    *list = (far_by_head){view->offset, (unsigned)view->batch_stride, (unsigned)view->head_stride};
    return FAR_OK;
}

static far_status add_usual_slopes(far_request *request, double max_bias)
{
    enum { MAX_HEADS = 1024 };
    float slopes[MAX_HEADS];
    const int heads = request->task.params.grid.heads;
    FAR_REQUIRE(heads <= MAX_HEADS, "q has %d heads; with more than %d, give alibi.slopes", heads, MAX_HEADS);
    FAR_TRY(far_alibi_slopes(heads, max_bias, slopes));
    request->task.params.scoring.slopes = (far_by_head){.head_stride = sizeof *slopes};
    return heads ? far_table_buffer(request->submission.context, slopes, (size_t)heads * sizeof *slopes,
                                    &request->task.buffers[FAR_SLOT_SLOPES])
                 : FAR_OK;
}

static far_status add_alibi(far_request *request, const far_attention *attention)
{
    const far_alibi *alibi = &attention->alibi;
    far_scoring *scoring = &request->task.params.scoring;
    const bool has_slopes = far_tensor_is_given(&alibi->slopes);
    if (!has_slopes && alibi->max_bias == 0) {
        FAR_REQUIRE(!alibi->scales_bias, "alibi.scales_bias is set without max_bias or slopes");
        return FAR_OK;
    }
    FAR_REQUIRE(!has_slopes || alibi->max_bias == 0, "alibi.max_bias and alibi.slopes are both given");
    FAR_REQUIRE(!alibi->scales_bias || far_tensor_is_given(&attention->bias),
                "alibi.scales_bias is set without a bias");
    scoring->options |= alibi->scales_bias ? FAR_SLOPED_BIAS : FAR_ALIBI;
    if (!has_slopes)
        return add_usual_slopes(request, alibi->max_bias);
    const far_expected expected = {FAR_SLOT_SLOPES, "alibi.slopes", .shape = {request->task.params.grid.batches},
                                   .shape_from = "q, as [batch, heads, 1, 1]"};
    return add_by_head(request, &alibi->slopes, expected, &scoring->slopes);
}

static far_status add_numbers(far_task *task, const far_attention *attention)
{
    far_scoring *scoring = &task->params.scoring;
    const double cap = attention->softcap, rate = attention->dropout.rate;
    FAR_REQUIRE(cap == 0 || (cap >= 1e-6 && cap <= 1e9), "softcap is %g; it must be from 1e-6 to 1e9, or 0 for none",
                cap);
    FAR_REQUIRE(rate >= 0 && rate < 1, "dropout.rate is %g; it must be at least 0 and below 1", rate);
    scoring->options |= (cap != 0 ? FAR_SOFTCAP : 0) | (rate != 0 ? FAR_DROPOUT : 0);
    scoring->softcap = (float)(cap * M_LOG2E);
    scoring->dropout_threshold = (unsigned)(rate * 0x1p32);
    scoring->seed = (int64_t)attention->dropout.seed;
    task->matrix.weight_scale = (float)(1 / (1 - rate));
    return FAR_OK;
}

/* A tensor with a column for each key: one column stands for all, and too few leave the other keys hidden. */
static far_status add_columns(far_request *request, const far_tensor *tensor, far_expected expected, int option,
                              far_binding *binding)
{
    if (!far_tensor_is_given(tensor))
        return FAR_OK;
    const int keys = request->task.params.grid.keys;
    const int64_t columns = tensor->shape[FAR_DIM];
    expected.access = FAR_READ;
    expected.shape[FAR_DIM] = columns >= 0 && columns < keys ? columns : keys;
    for (int axis = 0; axis < FAR_AXES; axis++)
        expected.broadcasts[axis] = expected.shape[axis] != 1;
    FAR_TRY(far_request_check(request, tensor, &expected, binding));
    request->task.params.scoring.options |= option;
    if (columns == 1)
        binding->view.format = (far_format){binding->view.format.type, FAR_STRIDED, keys};
    if (binding->buffer)
        return FAR_OK;

    /* Its nearest element may still be read. */
    binding->view = (far_view){.format = {binding->view.format.type}};
    return far_workspace_get(request->submission.context, &binding->buffer);
}

static far_status add_ids(far_request *request, const char *name, const far_tensor *ids, int64_t tokens,
                          far_binding *binding)
{
    const far_expected expected = {.name = name,
                                   .access = FAR_READ,
                                   .shape = {request->task.params.grid.batches, 1, tokens, 1},
                                   .shape_from = "[batch, 1, tokens, 1]",
                                   .type = FAR_I32,
                                   .broadcasts[FAR_BATCH] = true};
    request->task.params.scoring.options |= FAR_IDS;
    return far_request_check(request, ids, &expected, binding);
}

static far_status add_masks(far_request *request, const far_attention *a)
{
    far_task *task = &request->task;
    const far_grid *grid = &task->params.grid;
    far_binding bias = {0};
    far_expected expected = {.name = "bias",
                             .shape = {grid->batches, grid->heads, grid->queries},
                             .shape_from = "q and k, as [batch, heads, queries, keys]"};
    FAR_TRY(add_columns(request, &a->bias, expected, FAR_BIAS, &bias));
    far_task_bind(task, FAR_SLOT_BIAS, bias.buffer, bias.view);
    expected.name = "mask";
    expected.type = FAR_BOOL;
    FAR_TRY(add_columns(request, &a->mask, expected, FAR_MASK, &task->masks.mask));

    FAR_REQUIRE(!far_tensor_is_given(&a->prefix) || (a->causal && !a->sparse && !FAR_IS_SET(a->window)),
                "prefix is given, so causal must be set, and sparse and window left out");
    expected = (far_expected){
        .name = "prefix", .shape = {grid->batches, 1, 1}, .shape_from = "[batch, 1, 1, keys]", .type = FAR_BOOL};
    FAR_TRY(add_columns(request, &a->prefix, expected, FAR_PREFIX, &task->masks.prefix));

    if (!far_tensor_is_given(&a->q_sequence_ids) && !far_tensor_is_given(&a->k_sequence_ids))
        return FAR_OK;
    FAR_TRY(add_ids(request, "q_sequence_ids", &a->q_sequence_ids, grid->queries, &task->masks.q_ids));
    return add_ids(request, "k_sequence_ids", &a->k_sequence_ids, grid->keys, &task->masks.k_ids);
}

far_status far_request_add_score_options(far_request *request, const far_attention *attention)
{
    far_scoring *scoring = &request->task.params.scoring;
    FAR_TRY(add_numbers(&request->task, attention));
    FAR_TRY(add_alibi(request, attention));
    FAR_TRY(add_masks(request, attention));
    if (!far_tensor_is_given(&attention->sink_logits))
        return FAR_OK;
    scoring->options |= FAR_SINK_LOGITS;
    const far_expected expected = {FAR_SLOT_SINK_LOGITS, "sink_logits", .shape = {1},
                                   .shape_from = "q, as [1, heads, 1, 1]"};
    return add_by_head(request, &attention->sink_logits, expected, &scoring->sink_logits);
}

far_status far_request_add_matrix(far_request *request, const far_attention *attention)
{
    far_matrix *matrix = &request->task.matrix;
    FAR_REQUIRE((unsigned)attention->matrix_kind <= FAR_LOGITS, "matrix_kind is %d, which is no far_matrix_kind",
                (int)attention->matrix_kind);
    if (!far_tensor_is_given(&attention->matrix)) {
        FAR_REQUIRE(!attention->matrix_kind, "matrix_kind is set without a matrix");
        return FAR_OK;
    }
    const int64_t *rows = request->rows;
    const far_expected expected = {
        .name = "matrix",
        .access = FAR_WRITE,
        .shape = {rows[FAR_BATCH], rows[FAR_HEADS], rows[FAR_TOKENS], request->task.params.grid.keys},
        .shape_from = "q and k, as [batch, heads, queries, keys]"};
    matrix->kind = attention->matrix_kind;
    return far_request_check(request, &attention->matrix, &expected, &matrix->scores);
}

#include "ops/heads.h"
#include "ops/request.h"
#include "runtime/numbers.h"

#include <inttypes.h>

/* A list for each of `rows` rows of every head, of whatever length the caller chose. */
static far_status expect_list(const far_request *request, const char *name, const far_tensor *list, int64_t rows,
                              far_expected *expected)
{
    FAR_REQUIRE(list->shape[FAR_DIM] <= FAR_MAX_TOKENS, "%s has %" PRId64 " entries a list, and the limit is %" PRId64,
                name, list->shape[FAR_DIM], FAR_MAX_TOKENS);
    const far_grid *grid = &request->task.params.grid;
    *expected = (far_expected){.name = name,
                               .access = FAR_READ,
                               .shape = {grid->batches, grid->heads, rows, list->shape[FAR_DIM]},
                               .shape_from = "q, as [batch, heads, 1 or query blocks, count]",
                               .type = FAR_I32};
    return FAR_OK;
}

static far_status add_given_list(far_request *request, const char *name, const far_tensor *list, int64_t rows,
                                 far_binding *binding)
{
    far_expected expected;
    FAR_TRY(expect_list(request, name, list, rows, &expected));
    expected.broadcasts[FAR_BATCH] = expected.broadcasts[FAR_HEADS] = true;
    return far_request_check(request, list, &expected, binding);
}

static far_status add_chosen_list(far_request *request, int slot, const char *name, const far_tensor *list,
                                  int64_t rows, int needed)
{
    far_expected expected;
    FAR_REQUIRE(list, "%s is NULL", name);
    FAR_TRY(expect_list(request, name, list, rows, &expected));
    expected.slot = slot;
    expected.access = FAR_WRITE;
    FAR_TRY(far_request_add(request, list, &expected));
    FAR_REQUIRE(list->shape[FAR_DIM] >= needed, "%s has room for %" PRId64 " entries a list, and the patterns need %d",
                name, list->shape[FAR_DIM], needed);
    return FAR_OK;
}

static bool has_kind(const far_sparse *sparse, far_pattern_kind kind)
{
    for (int64_t i = 0; i < sparse->pattern_count; i++)
        if (sparse->patterns[i].kind == kind)
            return true;
    return false;
}

static far_status add_given_lines(far_request *request, const far_sparse *sparse, far_sparse_task *task)
{
    const far_lines *lines = &sparse->lines;
    const int keys = request->task.params.grid.keys, queries = request->task.params.grid.queries;
    const int64_t rows_end = far_task_is_ragged(&request->task)
                                 ? keys + FAR_SPARSE_TILE
                                 : keys - queries + far_round_up(queries, FAR_SPARSE_TILE);
    FAR_REQUIRE(has_kind(sparse, FAR_VERTICAL_SLASH), "lines are given, but no head is vertical-slash");
    FAR_TRY(add_given_list(request, "sparse.lines.columns", &lines->columns, 1, &task->given_columns));
    FAR_TRY(add_given_list(request, "sparse.lines.offsets", &lines->offsets, 1, &task->given_offsets));
    task->max_columns = (int)far_max(task->max_columns, far_min(lines->columns.shape[FAR_DIM], keys));
    task->max_offsets = (int)far_max(task->max_offsets, far_min(lines->offsets.shape[FAR_DIM], rows_end));
    return FAR_OK;
}

static far_status add_given_blocks(far_request *request, const far_sparse *sparse, far_sparse_task *task)
{
    const far_grid *grid = &request->task.params.grid;
    const bool is_list = far_tensor_is_given(&sparse->block_list);
    FAR_REQUIRE(!is_list || !far_tensor_is_given(&sparse->block_mask), "block_list and block_mask are both given");
    FAR_REQUIRE(has_kind(sparse, FAR_BLOCK_SPARSE), "%s is given, but no head is block-sparse",
                is_list ? "block_list" : "block_mask");

    const int64_t query_blocks = far_divide_up(grid->queries, task->block_size);
    if (is_list) {
        FAR_TRY(add_given_list(request, "sparse.block_list", &sparse->block_list, query_blocks, &task->given_blocks));
    } else {
        const far_expected expected = {
            .name = "sparse.block_mask",
            .access = FAR_READ,
            .shape = {grid->batches, grid->heads, query_blocks, far_divide_up(grid->keys, task->block_size)},
            .shape_from = "the blocks of q and k",
            .type = FAR_BOOL};
        FAR_TRY(far_request_check(request, &sparse->block_mask, &expected, &task->given_blocks));
    }
    task->max_blocks = task->given_blocks.view.format.width;
    return FAR_OK;
}

/* What a prefix must be a multiple of. */
static int prefix_unit(const far_sparse *sparse, const far_sparse_task *task)
{
    return has_kind(sparse, FAR_BLOCK_SPARSE) ? task->block_size : 1;
}

static far_status check_uniform(const far_grid *grid, const far_sparse *sparse, const far_sparse_task *task)
{
    FAR_REQUIRE(!sparse->after_prefix && !sparse->prompts, "%s is set without sequences",
                sparse->prompts ? "prompts" : "after_prefix");
    FAR_REQUIRE(grid->queries <= grid->keys, "q has %d tokens and k has %d; with sparse, q must have no more than k",
                grid->queries, grid->keys);
    FAR_REQUIRE((grid->keys - grid->queries) % prefix_unit(sparse, task) == 0,
                "k has %d tokens more than q; for block-sparse heads that must be a multiple of the block size, %d",
                grid->keys - grid->queries, task->block_size);
    return FAR_OK;
}

/* From here on, the grid's batch is the sequences that may take patterns. */
static far_status choose_prompts(far_task *request, const far_sparse *sparse, const far_sparse_task *task)
{
    far_planning *planning = &request->batch.planning;
    FAR_REQUIRE(sparse->prompts >= 0 && sparse->prompts <= planning->sequences,
                "prompts is %" PRId64 "; it must be from 0 to the %d sequences", sparse->prompts, planning->sequences);
    request->params.grid.batches = planning->sparse_prompts =
        sparse->prompts ? (int)sparse->prompts : planning->sequences;
    planning->prefix_unit = (short)(sparse->after_prefix ? prefix_unit(sparse, task) : 0);
    return FAR_OK;
}

static far_status describe(far_request *request, const far_attention *attention, far_sparse_task *task)
{
    const far_grid *grid = &request->task.params.grid;
    const far_sparse *sparse = attention->sparse;
    FAR_REQUIRE(sparse, "the attention has no sparse");

    task->given_columns = task->given_offsets = task->given_blocks = (far_binding){0};
    task->gives_lines = far_tensor_is_given(&sparse->lines.columns) || far_tensor_is_given(&sparse->lines.offsets);
    task->gives_blocks = far_tensor_is_given(&sparse->block_list) || far_tensor_is_given(&sparse->block_mask);
    FAR_TRY(far_heads_describe(sparse, grid, task));
    FAR_TRY(attention->sequences ? choose_prompts(&request->task, sparse, task) : check_uniform(grid, sparse, task));
    if (task->gives_lines)
        FAR_TRY(add_given_lines(request, sparse, task));
    if (task->gives_blocks)
        FAR_TRY(add_given_blocks(request, sparse, task));
    task->max_blocks = (int)far_min(task->max_blocks, far_divide_up(grid->keys, task->block_size));
    return FAR_OK;
}

far_status far_request_attend_sparse(far_request *request, const far_attention *attention)
{
    far_sparse_task task;
    FAR_TRY(describe(request, attention, &task));
    return far_engine_attend_sparse(&request->submission, &request->task, &task);
}

static far_status describe_choice(far_request *request, const far_attention *attention, far_sparse_task *task)
{
    FAR_REQUIRE(attention, "attention is NULL");
    FAR_REQUIRE(!attention->sequences, "sequences is set; lines and blocks are listed for uniform batches only");
    FAR_TRY(far_request_add_scoring(request, attention));
    return describe(request, attention, task);
}

static far_status estimate_lines(far_request *request, const far_attention *attention, const far_lines *lines)
{
    far_sparse_task task;
    FAR_TRY(describe_choice(request, attention, &task));
    FAR_REQUIRE(lines, "lines is NULL");
    FAR_TRY(add_chosen_list(request, FAR_SLOT_CHOSEN, "lines.columns", &lines->columns, 1, task.max_columns));
    FAR_TRY(add_chosen_list(request, FAR_SLOT_CHOSEN_OFFSETS, "lines.offsets", &lines->offsets, 1, task.max_offsets));
    return far_engine_choose_lines(&request->submission, &request->task, &task);
}

far_status far_estimate_lines(far_context *context, const far_attention *attention, const far_lines *lines,
                              const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return far_request_close(&request, estimate_lines(&request, attention, lines));
}

static far_status select_blocks(far_request *request, const far_attention *attention, const far_tensor *block_list)
{
    far_sparse_task task;
    FAR_TRY(describe_choice(request, attention, &task));
    const int64_t query_blocks = far_divide_up(request->task.params.grid.queries, task.block_size);
    FAR_TRY(add_chosen_list(request, FAR_SLOT_CHOSEN, "block_list", block_list, query_blocks, task.max_blocks));
    return far_engine_choose_blocks(&request->submission, &request->task, &task);
}

far_status far_select_blocks(far_context *context, const far_attention *attention, const far_tensor *block_list,
                             const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return far_request_close(&request, select_blocks(&request, attention, block_list));
}

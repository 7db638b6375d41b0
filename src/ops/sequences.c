/* Checking a far_sequences. What its lists hold is for cl/plan.cl to check. */
#include "engine/view.h"
#include "ops/band.h"
#include "ops/request.h"
#include "runtime/workspace.h"

#include <farattn/sequences.h>
#include <inttypes.h>

static far_status count_sequences(const far_attention *attention, int64_t *count)
{
    const far_tensor *q = &attention->q, *starts = &attention->sequences->q_starts;
    *count = q->shape[FAR_BATCH];
    if (far_tensor_is_given(starts)) {
        FAR_REQUIRE(*count == 1, "q has batch %" PRId64 " in its shape, which must be 1 with q_starts", *count);
        FAR_REQUIRE(starts->shape[FAR_BATCH] >= 1,
                    "q_starts has %" PRId64 " entries; it needs one more than there are sequences",
                    starts->shape[FAR_BATCH]);
        *count = starts->shape[FAR_BATCH] - 1;
    }
    FAR_REQUIRE(*count <= FAR_MAX_SEQUENCES && *count * q->shape[FAR_HEADS] <= FAR_MAX_ROWS / 2,
                "there are %" PRId64 " sequences of %" PRId64 " heads; the limits are %" PRId64
                " sequences, and %" PRId64 " heads in all",
                *count, q->shape[FAR_HEADS], FAR_MAX_SEQUENCES, FAR_MAX_ROWS / 2);
    return FAR_OK;
}

static far_status add_list(far_request *request, const char *name, const far_tensor *list, int64_t length,
                           int64_t entries, far_binding *binding)
{
    const far_expected expected = {.name = name,
                                   .access = FAR_READ,
                                   .shape = {length, 1, entries, 1},
                                   .shape_from = "the sequences",
                                   .type = FAR_I32};
    return far_tensor_is_given(list) ? far_request_check(request, list, &expected, binding) : FAR_OK;
}

static far_status add_lists(far_request *request, const far_attention *attention, int64_t count)
{
    const far_sequences *s = attention->sequences;
    far_batch *batch = &request->task.batch;
    const bool lacks_last_start = far_tensor_is_given(&s->k_lengths) && s->k_starts.shape[FAR_BATCH] == count;
    FAR_TRY(add_list(request, "q_starts", &s->q_starts, count + 1, 1, &batch->q_starts));
    FAR_TRY(add_list(request, "k_starts", &s->k_starts, count + !lacks_last_start, 1, &batch->k_starts));
    FAR_TRY(add_list(request, "k_lengths", &s->k_lengths, count, 1, &batch->k_lengths));
    FAR_REQUIRE(!far_tensor_is_given(&s->q_offsets) || !(FAR_IS_SET(attention->q_offset) || attention->sparse),
                "q_offsets is given, so %s must be left out", attention->sparse ? "sparse" : "q_offset");
    return add_list(request, "q_offsets", &s->q_offsets, count, 1, &batch->q_offsets);
}

/* See far_paging. */
static unsigned reciprocal_of(int64_t page_size)
{
    int64_t power = 1;
    while (power < page_size)
        power *= 2;
    return (unsigned)far_divide_up(power << 30, page_size);
}

static far_status add_pages(far_request *request, const far_attention *attention, int64_t count)
{
    const far_sequences *s = attention->sequences;
    const int64_t pages = attention->k.shape[FAR_BATCH], page_size = attention->k.shape[FAR_TOKENS];
    const int64_t entries = s->page_table.shape[FAR_TOKENS];
    FAR_REQUIRE(far_tensor_is_given(&s->k_lengths), "page_table is given without k_lengths");
    FAR_REQUIRE(!far_tensor_is_given(&s->k_starts), "page_table and k_starts are both given");
    FAR_REQUIRE(pages > 0 && page_size > 0, "k has %" PRId64 " pages of %" PRId64 " tokens; it needs at least 1 of 1",
                pages, page_size);

    far_binding table = {0};
    FAR_TRY(add_list(request, "page_table", &s->page_table, count, entries, &table));
    FAR_REQUIRE(table.view.token_stride <= UINT32_MAX,
                "page_table has stride %" PRId64 " along its entries; it must be below 2^30",
                s->page_table.strides[FAR_TOKENS]);
    far_task *task = &request->task;
    task->buffers[FAR_SLOT_PAGE_TABLE] = table.buffer;
    task->params.paging =
        (far_paging){(int)page_size, (int)pages, reciprocal_of(page_size), (unsigned)table.view.token_stride};
    task->batch.planning.table_offset = table.view.offset;
    task->batch.planning.table_stride = table.view.batch_stride;
    task->batch.planning.k_tokens = (int)far_min(far_min(entries, FAR_MAX_TOKENS) * page_size, FAR_MAX_TOKENS);
    return FAR_OK;
}

static far_status check_unpaged(const far_attention *attention, int64_t count)
{
    const int64_t batch = attention->k.shape[FAR_BATCH];
    const bool may_share = far_tensor_is_given(&attention->sequences->k_starts);
    FAR_REQUIRE(!attention->sequences->vllm_layout, "vllm_layout is set without page_table");
    FAR_REQUIRE(batch == count || (batch == 1 && may_share),
                "k has batch %" PRId64 " in its shape, which must be the %" PRId64 " sequences, or 1 with k_starts",
                batch, count);
    return FAR_OK;
}

static far_status take_bound(const char *name, int64_t given, int room, int *bound)
{
    FAR_REQUIRE(given >= 0 && given <= FAR_MAX_TOKENS, "%s is %" PRId64 "; it must be from 0 to %" PRId64, name, given,
                FAR_MAX_TOKENS);
    *bound = given ? (int)given : room;
    return FAR_OK;
}

far_status far_request_add_sequences(far_request *request, const far_attention *attention)
{
    const far_sequences *s = attention->sequences;
    far_task *task = &request->task;
    far_grid *grid = &task->params.grid;
    far_planning *planning = &task->batch.planning;
    int64_t count = 0;
    FAR_TRY(count_sequences(attention, &count));
    FAR_TRY(add_lists(request, attention, count));

    const int k_extent = (int)far_max(grid->keys, 1);
    *planning = (far_planning){.sequences = (int)count,
                               .q_tokens = grid->queries,
                               .k_tokens = grid->keys,
                               .options = FAR_IS_SET(attention->q_offset) ? 0 : FAR_LINES_UP,
                               .extents = {grid->queries, k_extent, k_extent}};
    FAR_TRY(far_tensor_is_given(&s->page_table) ? add_pages(request, attention, count)
                                                : check_unpaged(attention, count));
    FAR_TRY(take_bound("max_queries", s->max_queries, planning->q_tokens, &planning->max_queries));
    FAR_TRY(take_bound("max_keys", s->max_keys, planning->k_tokens, &planning->max_keys));
    grid->batches = (int)count;
    grid->queries = planning->max_queries;
    grid->keys = planning->max_keys;
    return far_workspace_for_faults(&request->submission, &task->buffers[FAR_SLOT_WORKSPACE]);
}

far_status far_request_add_storage(far_request *request, const far_attention *attention, int slot)
{
    far_task *task = &request->task;
    far_view *view = &task->params.views[slot];
    if (!attention->sequences)
        return FAR_OK;

    /* No key is read from an empty tensor, but a path may still want an address for it. */
    if (!task->buffers[slot]) {
        const far_format format = {view->format.type, FAR_ALIGNED, view->format.width};
        far_task_bind(task, slot, task->buffers[FAR_SLOT_WORKSPACE], (far_view){.format = format});
    }
    if (!attention->sequences->vllm_layout)
        return FAR_OK;
    const bool values = slot == FAR_SLOT_V;
    return far_vllm_view(values ? "v" : "k", values ? &attention->v : &attention->k, values, view);
}

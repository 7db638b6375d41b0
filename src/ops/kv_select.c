#include "engine/layout.h"
#include "engine/utility.h"
#include "ops/band.h"
#include "ops/request.h"

#include <farattn/kv.h>
#include <inttypes.h>

enum { DEFAULT_WINDOW = 32, DEFAULT_POOL_WIDTH = 5 }; /* SnapKV's */

static far_status set_options(far_keeping *keeping, const far_key_selection *selection, int capacity)
{
    const int64_t window = FAR_IS_SET(selection->window) ? selection->window.value : DEFAULT_WINDOW;
    const int64_t width = selection->pool_width ? selection->pool_width : DEFAULT_POOL_WIDTH;
    FAR_REQUIRE(window >= 0 && window < capacity,
                "window is %" PRId64 "; it must be at least 0, and below the capacity of kept, %d", window, capacity);
    FAR_REQUIRE(width % 2 == 1 && width <= FAR_MAX_POOL_WIDTH,
                "pool_width is %" PRId64 "; it must be odd, from 1 to %d", width, FAR_MAX_POOL_WIDTH);
    *keeping = (far_keeping){.window = (int)window, .pool_reach = (int)width / 2, .max_pool = selection->max_pool};
    return FAR_OK;
}

static far_status select_keys(far_request *request, const far_key_selection *selection)
{
    FAR_REQUIRE(selection, "selection is NULL");
    far_task *task = &request->task;
    far_grid *grid = &task->params.grid;
    FAR_TRY(far_request_rows(request, "scores", &selection->scores));
    FAR_TRY(far_request_add_rows(request, &selection->scores, 1,
                                 (far_expected){FAR_SLOT_SCORES, "scores", FAR_READ, .type = FAR_F32}));
    grid->keys = grid->queries;

    const int64_t *shape = selection->scores.shape;
    FAR_TRY(far_request_rows(request, "kept", &selection->kept));
    const far_expected kept = {
        FAR_SLOT_CHOSEN, "kept", FAR_WRITE, {shape[FAR_BATCH], shape[FAR_HEADS], grid->queries, 1}, "scores", FAR_I32};
    FAR_TRY(far_request_add(request, &selection->kept, &kept));
    far_keeping *keeping = &task->params.of.keeping;
    FAR_TRY(set_options(keeping, selection, grid->queries));
    if (!grid->batches || !grid->heads)
        return FAR_OK;

    int64_t bytes = 0;
    keeping->pooled = far_take_array(&bytes, (int64_t)grid->batches * grid->heads, grid->keys, sizeof(float));
    FAR_TRY(far_submission_hold_scratch(&request->submission, bytes, &task->buffers[FAR_SLOT_SCRATCH]));
    return far_utility_run(&request->submission, FAR_CHOOSE_KEYS, task, 1, 0);
}

far_status far_select_keys(far_context *context, const far_key_selection *selection, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return far_request_close(&request, select_keys(&request, selection));
}

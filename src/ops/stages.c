#include "engine/view.h"
#include "ops/request.h"

#include <farattn/stages.h>

far_status far_state_alloc(far_context *context, const int64_t shape[FAR_AXES], far_state *state)
{
    if (!shape || !state)
        return far_logged(context, FAR_FAIL(FAR_INVALID, "%s is NULL", shape ? "state" : "shape"));
    const int64_t rows[FAR_AXES] = {shape[FAR_BATCH], shape[FAR_HEADS], shape[FAR_TOKENS], 1};
    *state = (far_state){0};
    far_status status = far_tensor_alloc(context, FAR_F32, shape, &state->o);
    if (status == FAR_OK)
        status = far_tensor_alloc(context, FAR_F32, rows, &state->m);
    if (status == FAR_OK)
        status = far_tensor_alloc(context, FAR_F32, rows, &state->l);
    if (status != FAR_OK)
        far_state_free(state);
    return status;
}

void far_state_free(far_state *state)
{
    if (!state)
        return;
    far_tensor_free(&state->m);
    far_tensor_free(&state->l);
    far_tensor_free(&state->o);
    state->finished = state->torn = false;
}

typedef struct {
    const char *names[3];
    int slots[3];
} state_role;

static const state_role own = {{"state.m", "state.l", "state.o"}, {FAR_SLOT_M, FAR_SLOT_L, FAR_SLOT_O}};
static const state_role added = {{"other.m", "other.l", "other.o"},
                                 {FAR_SLOT_ADDED_M, FAR_SLOT_ADDED_L, FAR_SLOT_ADDED_O}};

/* A `width` of 0 leaves o out. */
static far_status add_state(far_request *request, const far_state *state, const state_role *role, int access,
                            int64_t width)
{
    const far_tensor *tensors[] = {&state->m, &state->l, &state->o};
    const int64_t widths[] = {1, 1, width};
    for (int i = 0; i < 3 && widths[i]; i++)
        FAR_TRY(far_request_add_rows(request, tensors[i], widths[i],
                                     (far_expected){role->slots[i], role->names[i], access, .type = FAR_F32}));
    if (role == &own) {
        request->task.params.reads_state = (bool)(access & FAR_READ);
        request->task.params.writes_state = (bool)(access & FAR_WRITE);
    }
    return FAR_OK;
}

/* For the calls without Q, where the state gives the shape. */
static far_status add_whole_state(far_request *request, const far_state *state, int access)
{
    FAR_TRY(far_request_rows(request, "state.o", &state->o));
    return add_state(request, state, &own, access, state->o.shape[FAR_DIM]);
}

static far_status check_whole(const far_state *state, const char *name)
{
    FAR_REQUIRE(state, "%s is NULL", name);
    FAR_REQUIRE(!state->torn, "a call on %s failed halfway; far_stages_begin() starts it again", name);
    return FAR_OK;
}

static far_status check_unfinished(const far_state *state, const char *name)
{
    FAR_TRY(check_whole(state, name));
    FAR_REQUIRE(!state->finished, "%s is finished; far_stages_begin() starts it again", name);
    return FAR_OK;
}

/* A state is finished or started again only by a call that enqueued all its work, and torn by one that enqueued some.
 */
static far_status close_and_mark(far_request *request, far_status status, far_state *state, bool finished)
{
    status = far_request_close(request, status);
    if (status == FAR_OK && !request->submission.call.prepare) {
        state->finished = finished;
        state->torn = false;
    } else if (!far_is_refusal(status) && far_submission_has_launched(&request->submission)) {
        state->torn = request->task.params.writes_state;
    }
    return status;
}

static far_status begin(far_request *request, const far_state *state)
{
    FAR_REQUIRE(state, "state is NULL");
    FAR_TRY(add_whole_state(request, state, FAR_WRITE));
    far_task_unbind(&request->task, FAR_SLOT_O); /* ignored where l = 0, and by far the largest */
    return far_engine_merge(&request->submission, &request->task);
}

far_status far_stages_begin(far_context *context, far_state *state, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return close_and_mark(&request, begin(&request, state), state, false);
}

static far_status check_no_matrix(const far_attention *stage)
{
    FAR_REQUIRE(!far_tensor_is_given(&stage->matrix) && !stage->matrix_kind,
                "the stage has matrix or matrix_kind set; only far_attend() writes one");
    return FAR_OK;
}

static far_status append(far_request *request, const far_state *state, const far_attention *stage)
{
    FAR_TRY(check_unfinished(state, "state"));
    FAR_REQUIRE(stage, "stage is NULL");
    FAR_TRY(check_no_matrix(stage));
    FAR_TRY(far_request_add_scoring(request, stage));
    FAR_TRY(far_request_add_values(request, stage));
    FAR_TRY(add_state(request, state, &own, FAR_READ | FAR_WRITE, stage->v.shape[FAR_DIM]));
    if (far_tensor_is_given(&stage->out))
        FAR_TRY(far_request_add_result(request, &stage->out, &stage->lse, stage->v.shape[FAR_DIM]));
    else
        FAR_REQUIRE(!far_tensor_is_given(&stage->lse), "lse is given without out; only the last stage has a result");
    return far_request_attend(request, stage);
}

far_status far_stages_append(far_context *context, far_state *state, const far_attention *stage, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return close_and_mark(&request, append(&request, state, stage), state, stage && far_tensor_is_given(&stage->out));
}

static far_status merge(far_request *request, const far_state *state, const far_state *other)
{
    FAR_TRY(check_unfinished(state, "state"));
    FAR_TRY(check_unfinished(other, "other"));
    FAR_TRY(add_whole_state(request, state, FAR_READ | FAR_WRITE));
    FAR_TRY(add_state(request, other, &added, FAR_READ, state->o.shape[FAR_DIM]));
    return far_engine_merge(&request->submission, &request->task);
}

far_status far_stages_merge(far_context *context, far_state *state, const far_state *other, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return close_and_mark(&request, merge(&request, state, other), state, false);
}

static far_status finish(far_request *request, const far_state *state, const far_tensor *out, const far_tensor *lse)
{
    FAR_TRY(check_unfinished(state, "state"));
    FAR_TRY(add_whole_state(request, state, FAR_READ));
    FAR_TRY(far_request_add_result(request, out, lse, state->o.shape[FAR_DIM]));
    return far_engine_merge(&request->submission, &request->task);
}

far_status far_stages_finish(far_context *context, far_state *state, const far_tensor *out, const far_tensor *lse,
                             const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return close_and_mark(&request, finish(&request, state, out, lse), state, true);
}

static far_status score(far_request *request, const far_state *state, const far_attention *stage,
                        const far_tensor *scores)
{
    FAR_TRY(check_whole(state, "state"));
    FAR_REQUIRE(stage, "stage is NULL");
    FAR_REQUIRE(!stage->sparse && !stage->rerope && !stage->sequences,
                "the stage has %s set, and such a stage has no key scores",
                stage->sparse   ? "sparse"
                : stage->rerope ? "rerope"
                                : "sequences");
    FAR_REQUIRE(stage->dropout.rate == 0, "the stage has dropout set, and such a stage has no key scores");
    FAR_TRY(check_no_matrix(stage));
    FAR_TRY(far_request_add_scoring(request, stage));
    request->task.params.scoring.options &= ~FAR_SINK_LOGITS; /* the state has them already */
    FAR_TRY(add_state(request, state, &own, FAR_READ, 0));
    const far_grid *grid = &request->task.params.grid;
    const far_expected expected = {FAR_SLOT_OUT, "scores",       FAR_WRITE, {grid->batches, grid->heads, grid->keys, 1},
                                   "q and k",    .type = FAR_F32};
    FAR_TRY(far_request_add(request, scores, &expected));
    return far_engine_key_scores(&request->submission, &request->task);
}

far_status far_stages_scores(far_context *context, const far_state *state, const far_attention *stage,
                             const far_tensor *scores, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return far_request_close(&request, score(&request, state, stage, scores));
}

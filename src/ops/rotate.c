#include "engine/view.h"
#include "ops/rope_options.h"

#include <string.h>

static bool is_same_view(far_tensor a, far_tensor b)
{
    return a.buffer == b.buffer && a.offset == b.offset && a.type == b.type &&
           !memcmp(a.shape, b.shape, sizeof a.shape) && far_tensor_fill_strides(&a) && far_tensor_fill_strides(&b) &&
           !memcmp(a.strides, b.strides, sizeof a.strides);
}

static far_status add_in_place(far_request *request, const far_tensor *x)
{
    far_task *task = &request->task;
    FAR_TRY(far_request_add_rows(request, x, x->shape[FAR_DIM], (far_expected){FAR_SLOT_Q, "x", FAR_READ | FAR_WRITE}));
    far_task_bind(task, FAR_SLOT_OUT, task->buffers[FAR_SLOT_Q], task->params.views[FAR_SLOT_Q]);
    return FAR_OK;
}

static far_status add_apart(far_request *request, const char *from_name, const far_tensor *from, const char *to_name,
                            const far_tensor *to, bool may_be_quantised)
{
    const far_expected source = {FAR_SLOT_Q, from_name, FAR_READ, .may_be_quantised = may_be_quantised};
    FAR_TRY(far_request_add_rows(request, from, from->shape[FAR_DIM], source));
    return far_request_add_rows(request, to, from->shape[FAR_DIM], (far_expected){FAR_SLOT_OUT, to_name, FAR_WRITE});
}

static far_status rotate(far_request *request, const far_rotation *rotation)
{
    FAR_REQUIRE(rotation, "rotation is NULL");
    const far_tensor *x = &rotation->x, *out = &rotation->out;
    FAR_TRY(far_request_rows(request, "x", x));
    const bool in_place = !far_tensor_is_given(out) || is_same_view(*x, *out);
    FAR_TRY(in_place ? add_in_place(request, x) : add_apart(request, "x", x, "out", out, false));

    far_turner turner;
    far_placing placing;
    FAR_TRY(far_request_add_rope(request, &rotation->rope, x->shape[FAR_DIM], &turner));
    const far_positions_role role = {"positions", "positions.ids", x->shape[FAR_TOKENS], turner.limit};
    FAR_TRY(far_request_add_positions(request, &rotation->positions, &role, &placing));
    return far_engine_rotate(&request->submission, &request->task, &turner, &placing,
                             &(far_stance){.rate = 1, .is_key = rotation->keys});
}

far_status far_rotate(far_context *context, const far_rotation *rotation, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return far_request_close(&request, rotate(&request, rotation));
}

/* A rotation of no elements. */
static far_status copy(far_request *request, const far_tensor *to, const far_tensor *from)
{
    FAR_TRY(far_request_rows(request, "from", from));
    FAR_TRY(add_apart(request, "from", from, "to", to, true));
    return far_engine_rotate(&request->submission, &request->task, &(far_turner){0}, &(far_placing){0},
                             &(far_stance){0});
}

far_status far_copy(far_context *context, const far_tensor *to, const far_tensor *from, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return far_request_close(&request, copy(&request, to, from));
}

#include "ops/rope_options.h"

static far_status rotate(far_request *request, const far_rotation *rotation)
{
    FAR_REQUIRE(rotation, "rotation is NULL");
    const far_tensor *x = &rotation->x;
    FAR_TRY(far_request_rows(request, "x", x));
    FAR_TRY(far_request_add_x_and_out(request, x, &rotation->out));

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
    const far_expected source = {FAR_SLOT_Q, "from", FAR_READ, .may_be_quantised = true};
    FAR_TRY(far_request_add_rows(request, from, from->shape[FAR_DIM], source));
    FAR_TRY(far_request_add_rows(request, to, from->shape[FAR_DIM], (far_expected){FAR_SLOT_OUT, "to", FAR_WRITE}));
    return far_engine_rotate(&request->submission, &request->task, &(far_turner){0}, &(far_placing){0},
                             &(far_stance){0});
}

far_status far_copy(far_context *context, const far_tensor *to, const far_tensor *from, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return far_request_close(&request, copy(&request, to, from));
}

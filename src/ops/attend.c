#include "ops/request.h"

far_status far_request_attend(far_request *request, const far_attention *attention)
{
    if (attention->sparse)
        return far_request_attend_sparse(request, attention);
    if (attention->rerope)
        return far_request_attend_rerope(request, attention);
    return far_engine_attend(&request->submission, &request->task);
}

static far_status attend(far_request *request, const far_attention *attention)
{
    FAR_REQUIRE(attention, "attention is NULL");
    FAR_TRY(far_request_add_scoring(request, attention));
    FAR_TRY(far_request_add_values(request, attention));
    FAR_TRY(far_request_add_result(request, &attention->out, &attention->lse, attention->v.shape[FAR_DIM]));
    FAR_TRY(far_request_add_matrix(request, attention));
    return far_request_attend(request, attention);
}

far_status far_attend(far_context *context, const far_attention *attention, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return far_request_close(&request, attend(&request, attention));
}

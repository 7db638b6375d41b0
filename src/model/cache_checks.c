#include "model/cache_checks.h"

#include "runtime/error.h"
#include "runtime/numbers.h"

#include <inttypes.h>

far_status far_check_bounds(const far_bounded *values, size_t count)
{
    for (const far_bounded *b = values; b < values + count; b++)
        FAR_REQUIRE(b->value >= b->least && b->value <= b->most,
                    "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, b->name, b->value, b->least,
                    b->most);
    return FAR_OK;
}

far_status far_check_cache_shape(far_cache_shape shape)
{
    const far_bounded sizes[] = {
        {"batch", shape.batch, 1, FAR_MAX_ROWS},
        {"heads", shape.heads, 1, FAR_MAX_ROWS / far_max(shape.batch, 1)},
        {"kv_heads", shape.kv_heads, 1, FAR_MAX_ROWS},
        {"dim", shape.dim, 1, FAR_MAX_DIM},
        {"v_dim", shape.v_dim, 1, FAR_MAX_DIM},
    };
    FAR_TRY(far_check_bounds(sizes, FAR_COUNT(sizes)));
    FAR_REQUIRE(shape.heads % shape.kv_heads == 0, "kv_heads is %" PRId64 ", but must divide the %" PRId64 " heads",
                shape.kv_heads, shape.heads);
    return FAR_OK;
}

far_status far_check_shape(const char *name, const far_tensor *tensor, const int64_t shape[FAR_AXES],
                           const char *tokens_from)
{
    static const char *const axes[FAR_AXES] = {"batch", "heads", "tokens", "dim"};
    const int64_t tokens = tensor->shape[FAR_TOKENS];
    FAR_REQUIRE(far_is_given(tensor), "%s is missing", name);
    FAR_REQUIRE(tokens >= 0 && tokens <= FAR_MAX_TOKENS, "%s has %" PRId64 " tokens, but a call takes 0 to %" PRId64,
                name, tokens, FAR_MAX_TOKENS);
    for (int axis = 0; axis < FAR_AXES; axis++)
        FAR_REQUIRE(tensor->shape[axis] == shape[axis], "%s has %s %" PRId64 ", but %s makes that %" PRId64, name,
                    axes[axis], tensor->shape[axis], axis == FAR_TOKENS ? tokens_from : "the cache", shape[axis]);
    return FAR_OK;
}

far_status far_check_overlap(far_context *context, const far_attention *step)
{
    const far_named_tensor tensors[] = {{"q", &step->q},           {"k", &step->k},
                                        {"v", &step->v},           {"out", &step->out, true},
                                        {"lse", &step->lse, true}, {"matrix", &step->matrix, true}};
    return far_tensors_apart(context, tensors, FAR_COUNT(tensors));
}

far_status far_retain_all(far_tensor *const *tensors, size_t count)
{
    cl_int code = CL_SUCCESS;
    for (size_t i = 0; i < count; i++) {
        if (tensors[i]->buffer && code == CL_SUCCESS)
            code = clRetainMemObject(tensors[i]->buffer);
        if (code != CL_SUCCESS)
            tensors[i]->buffer = NULL;
    }
    return far_opencl(code, "retain a buffer");
}

far_status far_explained(const char *action, far_status status)
{
    return status == FAR_OK ? FAR_OK : FAR_FAIL(status, "%s: %s", action, far_error_message());
}

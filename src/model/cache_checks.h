/* What the caches check for themselves, because the core sees their steps only in parts. */
#ifndef FAR_MODEL_CACHE_CHECKS_H
#define FAR_MODEL_CACHE_CHECKS_H

#include <farattn/attention.h>

static inline bool far_is_given(const far_tensor *tensor) { return tensor->type != FAR_NO_TYPE || tensor->buffer; }

/* far_tensor_slice(), for a tensor that may be absent. */
static inline far_tensor far_slice_given(far_tensor tensor, int axis, int64_t first, int64_t count)
{
    return far_is_given(&tensor) ? far_tensor_slice(tensor, axis, first, count) : tensor;
}

typedef struct far_bounded {
    const char *name;
    int64_t value, least, most;
} far_bounded;

far_status far_check_bounds(const far_bounded *values, size_t count);

typedef struct far_cache_shape {
    int64_t batch, heads, kv_heads, dim, v_dim;
} far_cache_shape;

far_status far_check_cache_shape(far_cache_shape shape);

/* The tensor must be given. Its tokens come from the tensor called `tokens_from`, and its other axes from the cache. */
far_status far_check_shape(const char *name, const far_tensor *tensor, const int64_t shape[FAR_AXES],
                           const char *tokens_from);

/* Whether the outputs overlap each other, q, k or v. */
far_status far_check_overlap(far_context *context, const far_attention *step);

/* Retains the tensors' buffers. After a failure the rest lose theirs, so that all may be freed alike. */
far_status far_retain_all(far_tensor *const *tensors, size_t count);

/* Puts `action` before a failure's message, in which the core calls a tensor by its name there, not by the caller's. */
far_status far_explained(const char *action, far_status status);

#endif

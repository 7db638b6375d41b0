/* Filling a KV cache that the caller owns. docs/serving.md has examples. The structs here need not outlive a call. */
#ifndef FARATTN_KV_H
#define FARATTN_KV_H

#include <farattn/tensor.h>

/* Stores keys and values in one launch, converting or quantising them. Rows of the cache's own type keep their bits. */
typedef struct far_kv_write {
    far_tensor k, v; /* [batch, kv_heads, tokens, dim]; leave out v and v_cache where V is a part of K */

    /* Without `slots`, of the same shape: a slice of the cache. With them, [pages, kv_heads, page_size, dim]. */
    far_tensor k_cache, v_cache;

    /* Optional, i32 [batch, 1, tokens, 1]: each token goes to token slot % page_size of page slot / page_size. A
     * negative slot is skipped. So is one past the cache, and the next far_finish() then returns FAR_INVALID. No two
     * tokens may have the same slot. */
    far_tensor slots;

    bool vllm_layout; /* with `slots`: see far_sequences */

    /* For an fp8 cache, which stores x / scale, saturating. Positive; default 1. */
    far_optional_real k_scale, v_scale;
} far_kv_write;

FAR_API far_status far_write_kv(far_context *context, const far_kv_write *write, const far_call *call);

#endif

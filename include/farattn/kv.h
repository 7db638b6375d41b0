/* Filling a KV cache that the caller owns. See docs/kv-formats.md. The structs here need not outlive a call. */
#ifndef FARATTN_KV_H
#define FARATTN_KV_H

#include <farattn/tensor.h>

#define FAR_MAX_POOL_WIDTH 1023

/* Stores keys and values in one launch, converting or quantising them. Rows of the cache's own type keep their bits. */
typedef struct far_kv_write {
    /* [batch, kv_heads, tokens, dim], of a float type or the cache's. Where V is a part of K, leave out v and v_cache.
     * No tensor may overlap a cache. */
    far_tensor k, v;

    /* Without `slots`, of the same shape: a slice of the cache. With them, [pages, kv_heads, page_size, dim]. */
    far_tensor k_cache, v_cache;

    /* Optional, i32 [batch, 1, tokens, 1]: each token goes to token slot % page_size of page slot / page_size. A
     * negative slot is skipped. So is one past the cache, and the next far_finish() then returns FAR_INVALID. No two
     * tokens may have the same slot. */
    far_tensor slots;

    bool vllm_layout; /* with `slots`: see far_sequences */

    /* For an fp8 cache, which stores x / scale, saturating. Positive; default 1. Not for rows that are fp8 already. */
    far_optional_real k_scale, v_scale;

    /* Optional, i32 [batch, heads, count, 1]: writes as if k and v had this batch, heads and count, and token t of head
     * h were token picks[b, h, t, 0] of their head h / (heads / kv_heads). An entry that is negative or past the tokens
     * is skipped as such a slot is. */
    far_tensor picks;
} far_kv_write;

FAR_API far_status far_write_kv(far_context *context, const far_kv_write *write, const far_call *call);

/* SnapKV's choice of the keys that each head keeps: the last `window`, and those before them whose pooled scores are
 * largest. Ties go to the lower index. */
typedef struct far_key_selection {
    far_tensor scores; /* f32 [batch, heads, keys, 1], as from far_stages_scores(); the window's are not read */

    /* i32 [batch, heads, capacity, 1], with a capacity above the window. Receives the kept positions, ascending, and -1
     * after them if there are fewer keys. It serves as `picks`. */
    far_tensor kept;

    far_optional_int window; /* default 32 */

    /* A key's pooled score is the average, or the maximum, of this many around it, without the window's. An average
     * counts the missing ones as zeros. Odd, up to FAR_MAX_POOL_WIDTH; default 5. */
    int64_t pool_width;
    bool max_pool;
} far_key_selection;

FAR_API far_status far_select_keys(far_context *context, const far_key_selection *selection, const far_call *call);

#endif

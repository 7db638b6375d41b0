/* A KV cache for one layer that manages its own memory: growing on the device, resident on the host, or compressed by
 * SnapKV. Part of libfarattn-model; docs/kv-cache.md has the costs.
 *
 *     far_kv_cache *cache;
 *     far_kv_cache_create(context, &(far_kv_cache_options){FAR_F16, 1, 32, 8, 128}, &cache);
 *     far_kv_cache_step(cache, &(far_attention){q, k, v, out, .causal = true}, NULL);
 *
 * A call that returns an error leaves the cache whole and usable. One thread at a time may use a cache. Its context
 * must outlive it. */
#ifndef FARATTN_KV_CACHE_H
#define FARATTN_KV_CACHE_H

#include <farattn/attention.h>

typedef struct far_kv_cache far_kv_cache;

/* SnapKV. If an empty cache's first step has `keep` tokens or more, each query head keeps only that many: the last
 * `window`, and those that the last `window` queries attend to most. The step's own result is not affected. */
typedef struct far_snap_options {
    int64_t keep;       /* more than `window`; 0 turns SnapKV off */
    int64_t window;     /* default 32; the step needs that many queries */
    int64_t pool_width; /* a key is scored with its neighbours, this many in all: odd, default 5 */
    bool max_pool;      /* by their maximum, not their mean */
} far_snap_options;

typedef struct far_kv_cache_options { /* NOLINT(clang-analyzer-optin.performance.Padding): grouped by meaning */
    far_type type;                    /* of the stored keys: a float or quantised type */
    int64_t batch, heads;
    int64_t kv_heads; /* default `heads` */
    int64_t dim;
    int64_t v_dim; /* default `dim` */

    far_type v_type;                    /* default `type` */
    bool v_in_k;                        /* V is the first v_dim columns of K, and steps leave out v */
    far_optional_real k_scale, v_scale; /* for fp8, as in far_kv_write; with v_in_k, k_scale serves both */

    int64_t reserve;  /* tokens to make room for at once; until they are stored, the cache does not grow */
    int64_t capacity; /* unless 0, a step that would leave more tokens stored is refused */

    /* No buffer of keys or values is larger than this, or than the device allows. */
    uint64_t max_buffer_bytes;

    /* Unless 0, the tokens stay on the host, and the cache holds at most this many bytes of the device's memory,
     * which it takes at once. The context's scratch is not counted. */
    uint64_t device_budget;

    far_snap_options snap; /* not with device_budget */
} far_kv_cache_options;

FAR_API far_status far_kv_cache_create(far_context *context, const far_kv_cache_options *options, far_kv_cache **cache);

/* Frees the cache and clears the handle, which may be NULL already. Work that is enqueued still completes. */
FAR_API void far_kv_cache_destroy(far_kv_cache **cache);

/* Appends the step's k and v, which are rotated already, and then does what far_attend() would with all the stored
 * tokens in their place. So a bias has a column for each of those, and q may have any number of tokens. Without q and
 * out, the step only stores. k and v have a float type or the cache's.
 *
 * Leave out `sequences`, `k_scale` and `v_scale`. With SnapKV, also leave out whatever goes by a key's index: all masks
 * but `causal`, the bias, ALiBi, dropout, q_offset, ReRoPE, and patterns after compression.
 *
 * Patterns, `matrix` and `batch_invariant` are FAR_UNSUPPORTED where one head's tokens outgrow a buffer or the budget,
 * except in a first step whose k and v have the cache's types. Dropout also needs all heads in one buffer and call. */
FAR_API far_status far_kv_cache_step(far_kv_cache *cache, const far_attention *step, const far_call *call);

/* Part of a step: its tensors and patterns are those of the KV heads from `first_kv_head` on, as many as k has, and of
 * their query heads. The parts come in order, with the same number of tokens, which count once the last is in. A
 * part that fails may be given again, and parts may be prepared in any order. alibi.max_bias gives
 * each head the slope that it has among all the cache's. */
FAR_API far_status far_kv_cache_step_heads(far_kv_cache *cache, int64_t first_kv_head, const far_attention *step,
                                           const far_call *call);

/* Forgets the tokens from `position` on, and any unfinished step, but keeps the memory. A compressed prompt can only be
 * forgotten whole. Neither call enqueues anything, and earlier steps still complete. */
FAR_API far_status far_kv_cache_truncate(far_kv_cache *cache, int64_t position);
FAR_API void far_kv_cache_reset(far_kv_cache *cache);

typedef struct far_kv_cache_info {
    int64_t position;     /* of the next token, for its rotation */
    int64_t tokens;       /* stored: `position`, less those that SnapKV dropped */
    int64_t stored_heads; /* `kv_heads`, or `heads` after compression */
    uint64_t device_bytes, host_bytes;

    /* After compression, i32 [batch, heads, keep, 1]: the positions of the first stored tokens, ascending. The cache
     * owns it, and it is valid until the cache is emptied. */
    far_tensor kept;
} far_kv_cache_info;

FAR_API far_kv_cache_info far_kv_cache_describe(const far_kv_cache *cache);

/* Copies stored tokens, from index `first`, into k and v: [batch, stored_heads, any count, dim or v_dim], of the
 * cache's types. `v` is NULL with v_in_k. */
FAR_API far_status far_kv_cache_read(far_kv_cache *cache, int64_t first, const far_tensor *k, const far_tensor *v,
                                     const far_call *call);

#endif

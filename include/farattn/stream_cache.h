/* StreamingLLM's cache for one layer: the first tokens of a stream and a ring of its latest, in constant memory. Part
 * of libfarattn-model; docs/stream-cache.md has the position rule and the costs.
 *
 *     far_stream_cache *cache;
 *     const far_stream_options options = {FAR_F16, 1, 32, 8, 128, .sinks = 4, .window = 1020};
 *     far_stream_cache_create(context, &options, &cache);
 *     far_stream_cache_step(cache, &(far_stream_step){q, k, v, out}, NULL);
 *
 * One thread at a time may use a cache. Its context must outlive it. */
#ifndef FARATTN_STREAM_CACHE_H
#define FARATTN_STREAM_CACHE_H

#include <farattn/rope.h>

typedef struct far_stream_cache far_stream_cache;

typedef struct far_stream_options {
    far_type type; /* of the stored keys and values, and of the rotated queries */
    int64_t batch, heads;
    int64_t kv_heads; /* default `heads` */
    int64_t dim;
    int64_t v_dim; /* default `dim` */

    int64_t sinks;  /* n_init: the first tokens, which stay */
    int64_t window; /* n_local: the latest tokens, counting the query's own; at least 1 */

    /* Without xPos or dynamic scaling. Tables have at least sinks + window rows, and the stream ends where they do; the
     * cache retains their buffers. */
    far_rope rope;
    far_optional_real scale; /* default 1 / sqrt(dim) */

    /* The most queries that are worked on at once; the cache holds working memory for that many. The default is
     * min(256 x the device's compute units, 36864) / (batch x heads), but at least 512. */
    int64_t piece;
} far_stream_options;

/* The stream's next tokens, of any number and float types. An output overlaps no other tensor. */
typedef struct far_stream_step {
    far_tensor q;   /* [batch, heads, tokens, dim], unrotated. Without q and out, the step only stores k and v. */
    far_tensor k;   /* [batch, kv_heads, tokens, dim], unrotated */
    far_tensor v;   /* [batch, kv_heads, tokens, v_dim] */
    far_tensor out; /* [batch, heads, tokens, v_dim] */
    far_tensor lse; /* optional, f32 [batch, heads, tokens, 1] */
} far_stream_step;

/* Makes all the buffers that the cache will ever hold. */
FAR_API far_status far_stream_cache_create(far_context *context, const far_stream_options *options,
                                           far_stream_cache **cache);

/* Frees the cache and clears the handle, which may be NULL already. Work that is enqueued still completes. */
FAR_API void far_stream_cache_destroy(far_stream_cache **cache);

/* Adds the tokens, and attends from each to the sinks and its own window. A step that is refused or only prepared
 * leaves the cache as it was. Should OpenCL fail once the step has begun to store tokens, the cache refuses further
 * steps until it is reset. */
FAR_API far_status far_stream_cache_step(far_stream_cache *cache, const far_stream_step *step, const far_call *call);

/* Starts a new stream. It enqueues nothing, and earlier steps still complete. */
FAR_API void far_stream_cache_reset(far_stream_cache *cache);

/* The tokens of the stream so far, which is the position of the next. */
FAR_API int64_t far_stream_cache_tokens(const far_stream_cache *cache);

#endif

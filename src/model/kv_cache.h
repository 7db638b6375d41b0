/* A step writes only past the stored tokens, or into new tiles, and counts only once all its work is enqueued. That is
 * why no failure can tear the cache. */
#ifndef FAR_MODEL_KV_CACHE_H
#define FAR_MODEL_KV_CACHE_H

#include "model/kv_transfer.h"

#include <farattn/stages.h>

enum { FAR_RAMP_TOKENS = 1024 };

struct far_kv_cache {
    far_context *context;
    far_kv_cache_options options; /* with the defaults and the device's limits filled in */
    int64_t group;                /* query heads for each KV head */

    far_kv_tiles tiles;
    far_kv_tiles larger;      /* what a step moves the tokens to; it outlasts the call only if that is prepared */
    far_kv_transfer transfer; /* with tiles on the host */
    far_state state;          /* for some queries of one stored head, where its keys come in stages */

    struct {
        double max_bias;
        far_tensor slopes;
    } alibi; /* of the latest step that left the slopes to the library */

    struct {
        far_tensor kept;
        far_tensor ramp; /* 0, 1, 2, ...: the picks that give every query head its KV head's new tokens */

        /* These last only as long as the compressing step. */
        far_state window_state;
        far_tensor scores;
    } snap;

    int64_t position;
    int64_t prompt; /* the length of the prompt that was compressed, or 0 */

    struct {
        int64_t kv_heads, tokens;
    } unfinished; /* what far_kv_cache_step_heads() has been given so far */
};

static inline int64_t far_kv_tokens(const far_kv_cache *cache)
{
    return cache->prompt ? cache->position - cache->prompt + cache->options.snap.keep : cache->position;
}

static inline int64_t far_kv_stored_heads(const far_kv_cache *cache)
{
    return cache->prompt ? cache->options.heads : cache->options.kv_heads;
}

/* far_kv_cache_step_heads() as a chain's next link, which checks and rehearses no more than the chain does. */
far_status far_kv_step_in_chain(far_kv_cache *cache, far_chain *chain, far_range kv_heads, const far_attention *step);

/* Makes `state`, unless it is there. */
far_status far_kv_need_state(far_kv_cache *cache);

/* Makes `alibi` that of `max_bias`. */
far_status far_kv_need_slopes(far_kv_cache *cache, double max_bias);

#endif

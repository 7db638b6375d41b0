/* Slots hold the sinks, and then a ring of `window` tokens. Keys are stored rotated to their position in the stream,
 * so none ever moves or turns again. */
#ifndef FAR_MODEL_STREAM_CACHE_H
#define FAR_MODEL_STREAM_CACHE_H

#include <farattn/stages.h>
#include <farattn/stream_cache.h>

struct far_stream_cache {
    far_context *context;
    far_stream_options options; /* with the defaults filled in */
    int64_t slots;
    far_tensor keys, values;

    /* For one piece: its queries as the window sees them and as the sinks do, and its softmax. */
    far_tensor window_q, sink_q;
    far_state state;

    int64_t tokens;
    bool torn; /* a step failed after it had begun to store its tokens */
};

/* Where every query stands for the sinks that have left its window. */
static inline far_positions far_position_for_sinks(const far_stream_cache *cache)
{
    return (far_positions){FAR_SET(cache->slots - 1), .constant = true};
}

#endif

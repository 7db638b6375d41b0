/* A step is cut into pieces that end where the ring does, so that each goes straight into consecutive slots. */
#include "model/cache_checks.h"
#include "model/call_chain.h"
#include "model/stream_cache.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

typedef struct piece {
    far_stream_cache *cache;
    far_chain *chain;
    far_stream_step step; /* its own tokens of the caller's tensors */
    int64_t position, slot, tokens;
} piece;

static far_tensor tokens_of(far_tensor tensor, int64_t first, int64_t count)
{
    return far_slice_given(tensor, FAR_TOKENS, first, count);
}

static far_status rotate(const piece *self, const char *action, const far_tensor *x, far_tensor out,
                         far_positions positions)
{
    const far_rotation rotation = {*x, out, self->cache->options.rope, positions};
    const far_call *call = far_chain_next(self->chain);
    return far_explained(action, far_chain_link(self->chain, far_rotate(self->cache->context, &rotation, call)));
}

static far_positions own_positions(const piece *self) { return (far_positions){FAR_SET(self->position)}; }

static far_status store(const piece *self)
{
    far_stream_cache *cache = self->cache;
    const far_tensor keys = tokens_of(cache->keys, self->slot, self->tokens);
    const far_tensor values = tokens_of(cache->values, self->slot, self->tokens);
    const far_status stored = rotate(self, "storing k", &self->step.k, keys, own_positions(self));
    cache->torn |= !self->chain->whole.prepare && !far_is_refusal(stored);
    FAR_TRY(stored);

    const far_call *call = far_chain_next(self->chain);
    return far_explained("storing v",
                         far_chain_link(self->chain, far_copy(cache->context, &values, &self->step.v, call)));
}

static bool has_distant_sinks(const piece *self)
{
    return self->cache->options.sinks && self->position + self->tokens > self->cache->options.window;
}

static far_tensor window_q(const piece *self) { return tokens_of(self->cache->window_q, 0, self->tokens); }
static far_tensor sink_q(const piece *self) { return tokens_of(self->cache->sink_q, 0, self->tokens); }

static far_status rotate_queries(const piece *self)
{
    if (has_distant_sinks(self))
        FAR_TRY(rotate(self, "rotating q", &self->step.q, sink_q(self), far_position_for_sinks(self->cache)));
    return rotate(self, "rotating q", &self->step.q, window_q(self), own_positions(self));
}

static far_attention over_slots(const piece *self, far_tensor q, int64_t first, int64_t end)
{
    const far_stream_cache *cache = self->cache;
    return (far_attention){q, tokens_of(cache->keys, first, end - first), tokens_of(cache->values, first, end - first),
                           .scale = cache->options.scale};
}

/* For a piece that evicts nothing which its own queries see. Either the slots are still in the stream's order, or a
 * lone query sees the whole ring, whose order is then of no account. Both times a slot's distance from the last tells
 * the window from the sinks that have left it, as ReRoPE tells near from far. */
static far_status attend_at_once(const piece *self)
{
    const far_stream_cache *cache = self->cache;
    FAR_TRY(store(self));

    far_attention attention = over_slots(self, window_q(self), 0, far_min(self->position + self->tokens, cache->slots));
    const far_rerope rerope = {cache->options.window, .distant_q = sink_q(self), .distant_k = attention.k};
    attention.out = self->step.out;
    attention.lse = self->step.lse;
    attention.window.value = cache->options.window;
    attention.sinks = cache->options.sinks;
    attention.rerope = has_distant_sinks(self) ? &rerope : NULL;
    return far_chain_link(self->chain, far_attend(cache->context, &attention, far_chain_next(self->chain)));
}

static far_status append(const piece *self, far_state *state, far_attention stage)
{
    const far_call *call = far_chain_next(self->chain);
    return far_chain_link(self->chain, far_stages_append(self->cache->context, state, &stage, call));
}

/* For several tokens in a full ring, where the first still see what the later ones evict. */
static far_status attend_in_stages(const piece *self)
{
    const far_stream_cache *cache = self->cache;
    const int64_t sinks = cache->options.sinks, window = cache->options.window;
    far_state state = {tokens_of(cache->state.m, 0, self->tokens), tokens_of(cache->state.l, 0, self->tokens),
                       tokens_of(cache->state.o, 0, self->tokens)};
    FAR_TRY(far_chain_link(self->chain, far_stages_begin(cache->context, &state, far_chain_next(self->chain))));
    if (sinks)
        FAR_TRY(append(self, &state, over_slots(self, sink_q(self), 0, sinks)));

    far_attention previous_lap = over_slots(self, window_q(self), self->slot, cache->slots);
    previous_lap.q_offset.value = previous_lap.window.value = window;
    FAR_TRY(append(self, &state, previous_lap));

    FAR_TRY(store(self));
    far_attention this_lap = over_slots(self, window_q(self), sinks, self->slot + self->tokens);
    this_lap.causal = true;
    this_lap.out = self->step.out;
    this_lap.lse = self->step.lse;
    return append(self, &state, this_lap);
}

static far_status take_piece(const piece *self)
{
    if (!far_is_given(&self->step.q))
        return store(self);
    FAR_TRY(rotate_queries(self));
    return self->position < self->cache->slots || self->tokens <= 1 ? attend_at_once(self) : attend_in_stages(self);
}

static piece cut_piece(far_stream_cache *cache, far_chain *chain, const far_stream_step *step, int64_t first)
{
    const far_stream_options *o = &cache->options;
    const int64_t left = step->k.shape[FAR_TOKENS] - first, position = cache->tokens + first;
    const int64_t slot = position < o->sinks ? position : o->sinks + (position - o->sinks) % o->window;
    const int64_t count = far_min(far_min(left, cache->slots - slot), far_is_given(&step->q) ? o->piece : left);
    const far_stream_step own = {tokens_of(step->q, first, count), tokens_of(step->k, first, count),
                                 tokens_of(step->v, first, count), tokens_of(step->out, first, count),
                                 tokens_of(step->lse, first, count)};
    return (piece){cache, chain, own, position, slot, count};
}

typedef struct job {
    far_stream_cache *cache;
    const far_stream_step *step;
} job;

/* A step without tokens is one empty piece, so that the core still checks its tensors. */
static far_status take_pieces(far_chain *chain, void *user)
{
    const job *self = user;
    int64_t first = 0;
    do {
        const piece next = cut_piece(self->cache, chain, self->step, first);
        FAR_TRY(take_piece(&next));
        first += next.tokens;
    } while (first < self->step->k.shape[FAR_TOKENS]);
    return FAR_OK;
}

static far_status check_shapes(const far_stream_cache *cache, const far_stream_step *step)
{
    const far_stream_options *o = &cache->options;
    const int64_t tokens = step->k.shape[FAR_TOKENS];
    FAR_TRY(far_check_shape("k", &step->k, (const int64_t[]){o->batch, o->kv_heads, tokens, o->dim}, "k"));
    FAR_TRY(far_check_shape("v", &step->v, (const int64_t[]){o->batch, o->kv_heads, tokens, o->v_dim}, "k"));
    if (!far_is_given(&step->q) && !far_is_given(&step->out) && !far_is_given(&step->lse))
        return FAR_OK;
    FAR_TRY(far_check_shape("q", &step->q, (const int64_t[]){o->batch, o->heads, tokens, o->dim}, "k"));
    FAR_TRY(far_check_shape("out", &step->out, (const int64_t[]){o->batch, o->heads, tokens, o->v_dim}, "k"));
    if (!far_is_given(&step->lse))
        return FAR_OK;
    return far_check_shape("lse", &step->lse, (const int64_t[]){o->batch, o->heads, tokens, 1}, "k");
}

far_status far_stream_cache_step(far_stream_cache *cache, const far_stream_step *step, const far_call *call)
{
    FAR_REQUIRE(cache && step, "cache and step must not be NULL");
    FAR_REQUIRE(!cache->torn, "an earlier step failed halfway; far_stream_cache_reset() starts the cache again");
    FAR_TRY(check_shapes(cache, step));
    FAR_TRY(far_check_overlap(cache->context, &(far_attention){step->q, step->k, step->v, step->out, step->lse}));
    FAR_TRY(far_chain_run(cache->context, take_pieces, &(job){cache, step}, call));
    if (!call || !call->prepare) {
        cache->tokens += step->k.shape[FAR_TOKENS];
        cache->torn = false;
    }
    return FAR_OK;
}

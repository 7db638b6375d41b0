/* A step is cut into pieces that end where the ring does, so that each goes straight into consecutive slots. */
#include "model/call_chain.h"
#include "model/stream_cache.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

#include <inttypes.h>

typedef struct piece {
    far_stream_cache *cache;
    far_chain *chain;
    far_stream_step step; /* its own tokens of the caller's tensors */
    int64_t position, slot, tokens;
    bool is_last;
} piece;

static bool is_given(const far_tensor *tensor) { return tensor->type != FAR_NO_TYPE || tensor->buffer; }

static far_tensor tokens_of(far_tensor tensor, int64_t first, int64_t count)
{
    return is_given(&tensor) ? far_tensor_slice(tensor, FAR_TOKENS, first, count) : tensor;
}

/* The core's message calls a tensor by its name there, not by the caller's. */
static far_status explained(const char *action, far_status status)
{
    return status == FAR_OK ? FAR_OK : FAR_FAIL(status, "%s: %s", action, far_error_message());
}

static far_status rotate(const piece *self, const char *action, const far_tensor *x, far_tensor out,
                         far_positions positions)
{
    const far_rotation rotation = {*x, out, self->cache->options.rope, positions};
    const far_call *call = far_chain_next(self->chain, false);
    return explained(action, far_chain_link(self->chain, far_rotate(self->cache->context, &rotation, call)));
}

static far_positions own_positions(const piece *self) { return (far_positions){FAR_SET(self->position)}; }

static far_status store(const piece *self)
{
    far_stream_cache *cache = self->cache;
    const far_tensor keys = tokens_of(cache->keys, self->slot, self->tokens);
    const far_tensor values = tokens_of(cache->values, self->slot, self->tokens);
    FAR_TRY(rotate(self, "storing k", &self->step.k, keys, own_positions(self)));
    cache->torn = !self->chain->whole.prepare;

    const far_call *call = far_chain_next(self->chain, self->is_last && !is_given(&self->step.q));
    return explained("storing v", far_chain_link(self->chain, far_copy(cache->context, &values, &self->step.v, call)));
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
    return far_chain_link(self->chain,
                          far_attend(cache->context, &attention, far_chain_next(self->chain, self->is_last)));
}

static far_status append(const piece *self, far_state *state, far_attention stage)
{
    const far_call *call = far_chain_next(self->chain, self->is_last && is_given(&stage.out));
    return far_chain_link(self->chain, far_stages_append(self->cache->context, state, &stage, call));
}

/* For several tokens in a full ring, where the first still see what the later ones evict. */
static far_status attend_in_stages(const piece *self)
{
    const far_stream_cache *cache = self->cache;
    const int64_t sinks = cache->options.sinks, window = cache->options.window;
    far_state state = {tokens_of(cache->state.m, 0, self->tokens), tokens_of(cache->state.l, 0, self->tokens),
                       tokens_of(cache->state.o, 0, self->tokens)};
    FAR_TRY(far_chain_link(self->chain, far_stages_begin(cache->context, &state, far_chain_next(self->chain, false))));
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
    if (!is_given(&self->step.q))
        return store(self);
    FAR_TRY(rotate_queries(self));
    return self->position < self->cache->slots || self->tokens <= 1 ? attend_at_once(self) : attend_in_stages(self);
}

static piece cut_piece(far_stream_cache *cache, far_chain *chain, const far_stream_step *step, int64_t first)
{
    const far_stream_options *o = &cache->options;
    const int64_t left = step->k.shape[FAR_TOKENS] - first, position = cache->tokens + first;
    const int64_t slot = position < o->sinks ? position : o->sinks + (position - o->sinks) % o->window;
    const int64_t count = far_min(far_min(left, cache->slots - slot), is_given(&step->q) ? o->piece : left);
    const far_stream_step own = {tokens_of(step->q, first, count), tokens_of(step->k, first, count),
                                 tokens_of(step->v, first, count), tokens_of(step->out, first, count),
                                 tokens_of(step->lse, first, count)};
    return (piece){cache, chain, own, position, slot, count, .is_last = count == left};
}

/* A step without tokens is one empty piece, which passes the caller's events on. */
static far_status take_pieces(far_stream_cache *cache, far_chain *chain, const far_stream_step *step)
{
    piece next = {0};
    for (int64_t first = 0; !next.is_last; first += next.tokens) {
        next = cut_piece(cache, chain, step, first);
        FAR_TRY(take_piece(&next));
    }
    return FAR_OK;
}

static far_status check_shape(const far_stream_cache *cache, const far_stream_step *step, const char *name,
                              const far_tensor *tensor, int64_t heads, int64_t dim)
{
    static const char *const axes[FAR_AXES] = {"batch", "heads", "tokens", "dim"};
    const int64_t expected[FAR_AXES] = {cache->options.batch, heads, step->k.shape[FAR_TOKENS], dim};
    FAR_REQUIRE(is_given(tensor), "%s is missing", name);
    for (int axis = 0; axis < FAR_AXES; axis++)
        FAR_REQUIRE(tensor->shape[axis] == expected[axis], "%s has %s %" PRId64 ", but %s makes that %" PRId64, name,
                    axes[axis], tensor->shape[axis], axis == FAR_TOKENS ? "k" : "the cache", expected[axis]);
    return FAR_OK;
}

static far_status check_shapes(const far_stream_cache *cache, const far_stream_step *step)
{
    const far_stream_options *o = &cache->options;
    const int64_t tokens = step->k.shape[FAR_TOKENS];
    FAR_REQUIRE(tokens >= 0 && tokens <= FAR_MAX_TOKENS, "k has %" PRId64 " tokens, but a step takes 0 to %" PRId64,
                tokens, FAR_MAX_TOKENS);
    FAR_TRY(check_shape(cache, step, "k", &step->k, o->kv_heads, o->dim));
    FAR_TRY(check_shape(cache, step, "v", &step->v, o->kv_heads, o->v_dim));
    if (!is_given(&step->q) && !is_given(&step->out) && !is_given(&step->lse))
        return FAR_OK;
    FAR_TRY(check_shape(cache, step, "q", &step->q, o->heads, o->dim));
    FAR_TRY(check_shape(cache, step, "out", &step->out, o->heads, o->v_dim));
    return is_given(&step->lse) ? check_shape(cache, step, "lse", &step->lse, o->heads, 1) : FAR_OK;
}

static cl_mem allocation_of(const far_tensor *tensor)
{
    cl_mem parent = NULL;
    if (tensor->buffer)
        clGetMemObjectInfo(tensor->buffer, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof(cl_mem), &parent, NULL);
    return parent ? parent : tensor->buffer;
}

static bool output_shares_memory(const far_stream_step *step)
{
    enum { OUTPUTS = 2 };
    cl_mem all[] = {allocation_of(&step->out), allocation_of(&step->lse), allocation_of(&step->q),
                    allocation_of(&step->k), allocation_of(&step->v)};
    for (size_t output = 0; output < OUTPUTS; output++)
        for (size_t other = output + 1; other < FAR_COUNT(all); other++)
            if (all[output] && all[output] == all[other])
                return true;
    return false;
}

/* No call of a piece holds both the caller's inputs and outputs, so the core is shown one that does. That call never
 * runs, so it does not matter whether a kernel would take it. */
static far_status check_overlap(const far_stream_cache *cache, const far_stream_step *step)
{
    if (!output_shares_memory(step))
        return FAR_OK;
    const far_attention whole = {step->q, step->k, step->v, step->out, step->lse, .window = FAR_SET(1)};
    const far_status status = far_attend(cache->context, &whole, &(far_call){.prepare = true});
    return status == FAR_UNSUPPORTED ? FAR_OK : status;
}

far_status far_stream_cache_step(far_stream_cache *cache, const far_stream_step *step, const far_call *call)
{
    FAR_REQUIRE(cache && step, "cache and step must not be NULL");
    FAR_REQUIRE(!cache->torn, "an earlier step failed halfway; far_stream_cache_reset() starts the cache again");
    FAR_TRY(check_shapes(cache, step));
    FAR_TRY(check_overlap(cache, step));

    /* Whatever the core refuses, it refuses in the rehearsal, before anything is written. */
    const far_call asked = call ? *call : (far_call){0};
    far_chain chain = {asked};
    chain.whole.prepare = true;
    chain.whole.done = asked.prepare ? asked.done : NULL;
    FAR_TRY(take_pieces(cache, &chain, step));

    if (!asked.prepare) {
        chain = (far_chain){asked};
        FAR_TRY(take_pieces(cache, &chain, step));
        cache->tokens += step->k.shape[FAR_TOKENS];
        cache->torn = false;
    }
    if (asked.report)
        *asked.report = chain.total;
    return FAR_OK;
}

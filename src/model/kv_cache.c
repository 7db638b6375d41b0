/* A KV cache's options, and the memory that it starts with. kv_step.c works on it. */
#include "model/kv_cache.h"

#include "model/cache_checks.h"
#include "model/kv_snap.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

#include <farattn/kv.h>
#include <inttypes.h>
#include <stdlib.h>

/* The softmax of 64K rows at dim 128. Attending from that many takes an H100 over four times as long as fetching their
 * keys from the host. */
enum { MAX_STATE_BYTES = 32 << 20 };

/* The state takes at most one part in this many of a budget, and the slots have the rest. */
enum { STATE_SHARE = 4 };

static far_kv_cache_options with_defaults(far_kv_cache_options options, const far_device_info *device)
{
    if (!options.kv_heads)
        options.kv_heads = options.heads;
    if (!options.v_dim)
        options.v_dim = options.dim;
    if (!options.v_type)
        options.v_type = options.type;
    if (!options.capacity)
        options.capacity = FAR_MAX_TOKENS;
    if (!options.max_buffer_bytes || options.max_buffer_bytes > device->max_buffer_bytes)
        options.max_buffer_bytes = device->max_buffer_bytes;
    if (options.device_budget > device->memory_bytes)
        options.device_budget = device->memory_bytes;
    return options;
}

static far_status check_type(const char *name, far_type type)
{
    FAR_REQUIRE(far_type_bytes(type, 1) && type != FAR_I32 && type != FAR_BOOL,
                "%s is %s (%d), but must be a float or quantised type", name, far_type_name(type), (int)type);
    return FAR_OK;
}

static far_status check_v_in_k(const far_kv_cache_options *o)
{
    FAR_REQUIRE(o->v_type == o->type, "v_type is %s, but with v_in_k it must be the type, %s", far_type_name(o->v_type),
                far_type_name(o->type));
    FAR_REQUIRE(o->v_dim <= o->dim, "v_dim is %" PRId64 ", but with v_in_k it must be at most the dim, %" PRId64,
                o->v_dim, o->dim);
    FAR_REQUIRE(!FAR_IS_SET(o->v_scale), "v_scale is %g, but with v_in_k, k_scale serves both", o->v_scale.value);
    return FAR_OK;
}

/* The core is the judge of blocks and scales. */
static far_status check_formats(far_context *context, far_kv_cache_options options)
{
    options.v_in_k = false;
    const far_kv_rows stored = far_kv_rows_shaped(&options, 1, 0);
    far_kv_write write = {
        stored.k, stored.v, stored.k, stored.v, .k_scale = options.k_scale, .v_scale = options.v_scale};
    write.k.type = write.v.type = FAR_F32;
    return far_write_kv(context, &write, &(far_call){.prepare = true});
}

static int64_t token_bytes(const far_kv_cache_options *options)
{
    const far_kv_rows token = far_kv_rows_shaped(options, 1, 1);
    return (int64_t)far_kv_rows_bytes(&token);
}

/* Of m, l and o, for one query of each head of a group. */
static int64_t query_bytes(const far_kv_cache_options *o)
{
    return o->batch * (o->heads / o->kv_heads) * (o->v_dim + 2) * (int64_t)sizeof(float);
}

/* What a budget leaves beside ALiBi's slopes. */
static int64_t free_budget(const far_kv_cache_options *o)
{
    return (int64_t)o->device_budget - o->heads * (int64_t)sizeof(float);
}

static far_status check_memory(const far_kv_cache_options *o)
{
    const int64_t lacking = 2 * token_bytes(o) + query_bytes(o) - free_budget(o);
    FAR_REQUIRE(far_kv_buffer_tokens(o) > 0,
                "max_buffer_bytes is %" PRIu64 ", but a buffer must hold one token of one head for the whole batch",
                o->max_buffer_bytes);
    FAR_REQUIRE(!o->device_budget || lacking <= 0,
                "device_budget is %" PRIu64 ", but must be at least %" PRId64 ", or 0 for a cache on the device",
                o->device_budget, (int64_t)o->device_budget + lacking);
    return FAR_OK;
}

static far_status check_options(far_context *context, const far_kv_cache_options *o)
{
    const far_bounded lengths[] = {
        {"capacity", o->capacity, 0, FAR_MAX_TOKENS},
        {"reserve", o->reserve, 0, o->capacity},
        {"snap.keep", o->snap.keep, 0, o->capacity},
    };
    FAR_TRY(check_type("type", o->type));
    FAR_TRY(check_type("v_type", o->v_type));
    FAR_TRY(far_check_cache_shape((far_cache_shape){o->batch, o->heads, o->kv_heads, o->dim, o->v_dim}));
    FAR_TRY(far_check_bounds(lengths, FAR_COUNT(lengths)));
    if (o->v_in_k)
        FAR_TRY(check_v_in_k(o));
    FAR_TRY(check_formats(context, *o));
    return check_memory(o);
}

static int64_t state_queries(const far_kv_cache_options *o)
{
    const int64_t budget = free_budget(o);
    int64_t bytes = far_min(MAX_STATE_BYTES, (int64_t)o->max_buffer_bytes);
    if (o->device_budget)
        bytes = far_min(bytes, far_min(budget / STATE_SHARE, budget - 2 * token_bytes(o)));
    return far_clamp(bytes / query_bytes(o), 1, o->capacity);
}

far_status far_kv_need_state(far_kv_cache *cache)
{
    const far_kv_cache_options *o = &cache->options;
    if (cache->state.o.buffer)
        return FAR_OK;
    return far_state_alloc(cache->context, (const int64_t[]){o->batch, cache->group, state_queries(o), o->v_dim},
                           &cache->state);
}

far_status far_kv_need_slopes(far_kv_cache *cache, double max_bias)
{
    const int64_t heads = cache->options.heads;
    if (max_bias == cache->alibi.max_bias)
        return FAR_OK;
    float *values = malloc((size_t)heads * sizeof *values);
    far_tensor slopes = {.type = FAR_F32, .shape = {1, heads, 1, 1}};
    far_status status = values ? far_alibi_slopes(heads, max_bias, values) : FAR_NO_HOST_MEMORY();
    if (status == FAR_OK)
        status = far_kv_constant(cache->context, values, &slopes);
    free(values);
    FAR_TRY(status);
    far_tensor_free(&cache->alibi.slopes);
    cache->alibi.slopes = slopes;
    cache->alibi.max_bias = max_bias;
    return FAR_OK;
}

/* These are never replaced: the old would linger beside the new until its work was done. */
static far_status spend_budget(far_kv_cache *self)
{
    const far_kv_cache_options *o = &self->options;
    const int64_t slot_bytes = (free_budget(o) - state_queries(o) * query_bytes(o)) / 2;
    const int64_t slot_tokens = far_min(slot_bytes / token_bytes(o), far_min(far_kv_buffer_tokens(o), o->capacity));
    FAR_TRY(far_kv_need_state(self));
    return far_kv_transfer_open(&self->transfer, self->context, o, slot_tokens);
}

static far_status set_up(far_kv_cache *self)
{
    const far_kv_cache_options *o = &self->options;
    FAR_TRY(far_kv_snap_open(self));
    if (o->device_budget)
        FAR_TRY(spend_budget(self));
    else if (!o->reserve)
        return FAR_OK;

    /* Compression is what SnapKV is for, so the room is for that. */
    self->tiles = far_kv_tiles_plan(o, o->snap.keep ? o->heads : o->kv_heads, o->reserve, o->reserve);
    if (o->reserve > self->tiles.tile_tokens)
        FAR_TRY(far_kv_need_state(self));
    return far_kv_tiles_extend(&self->tiles, self->context, o, o->reserve);
}

far_status far_kv_cache_create(far_context *context, const far_kv_cache_options *options, far_kv_cache **cache)
{
    FAR_REQUIRE(context && options && cache, "context, options and cache must not be NULL");
    *cache = NULL;
    far_device_info device;
    FAR_TRY(far_device_describe(far_context_device(context), &device));
    const far_kv_cache_options filled = with_defaults(*options, &device);
    FAR_TRY(check_options(context, &filled));

    far_kv_cache *self = malloc(sizeof *self);
    if (!self)
        return FAR_NO_HOST_MEMORY();
    *self = (far_kv_cache){context, filled, filled.heads / filled.kv_heads};
    const far_status status = set_up(self);
    if (status != FAR_OK)
        far_kv_cache_destroy(&self);
    *cache = self;
    return status;
}

void far_kv_cache_destroy(far_kv_cache **cache)
{
    far_kv_cache *self = cache ? *cache : NULL;
    if (!self)
        return;
    far_kv_snap_close(self);
    far_kv_transfer_close(&self->transfer);
    far_kv_tiles_free(&self->tiles);
    far_kv_tiles_free(&self->larger);
    far_state_free(&self->state);
    far_tensor_free(&self->alibi.slopes);
    free(self);
    *cache = NULL;
}

far_status far_kv_cache_truncate(far_kv_cache *cache, int64_t position)
{
    FAR_REQUIRE(cache, "cache must not be NULL");
    FAR_TRY(far_check_bounds(&(far_bounded){"position", position, 0, cache->position}, 1));
    FAR_REQUIRE(!position || position >= cache->prompt,
                "position is %" PRId64 ", but must be 0, or not within the compressed prompt of %" PRId64 " tokens",
                position, cache->prompt);
    cache->position = position;
    cache->prompt = position ? cache->prompt : 0;
    cache->unfinished.kv_heads = 0;
    return FAR_OK;
}

void far_kv_cache_reset(far_kv_cache *cache)
{
    if (cache)
        far_kv_cache_truncate(cache, 0);
}

static uint64_t state_bytes(const far_state *state)
{
    return far_packed_bytes(&state->m) + far_packed_bytes(&state->l) + far_packed_bytes(&state->o);
}

far_kv_cache_info far_kv_cache_describe(const far_kv_cache *cache)
{
    if (!cache)
        return (far_kv_cache_info){0};
    far_kv_cache_info info = {cache->position, far_kv_tokens(cache), far_kv_stored_heads(cache)};
    info.device_bytes = far_kv_tiles_bytes(&cache->larger) + 2 * far_kv_rows_bytes(&cache->transfer.slots[0]) +
                        state_bytes(&cache->state) + state_bytes(&cache->snap.window_state) +
                        far_packed_bytes(&cache->snap.kept) + far_packed_bytes(&cache->snap.ramp) +
                        far_packed_bytes(&cache->snap.scores) + far_packed_bytes(&cache->alibi.slopes);
    *(cache->tiles.place == FAR_ON_HOST ? &info.host_bytes : &info.device_bytes) += far_kv_tiles_bytes(&cache->tiles);
    if (cache->prompt)
        info.kept = cache->snap.kept;
    return info;
}

/* A streaming cache's options and memory. stream_step.c works on it. */
#include "model/stream_cache.h"

#include "model/cache_checks.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

#include <math.h>
#include <stdlib.h>

/* Fewer rows than this leave a GPU waiting for launches. More would gain still, but every layer's cache holds them.
 * The cap is for GPUs such as Intel's, which count hundreds of small compute units. */
enum { LEAST_DEFAULT_PIECE = 512, ROWS_A_COMPUTE_UNIT = 256, MOST_DEFAULT_ROWS = 36 << 10 };

static far_stream_options with_defaults(far_stream_options options, const far_device_info *device)
{
    const int64_t rows = far_min((int64_t)device->compute_units * ROWS_A_COMPUTE_UNIT, MOST_DEFAULT_ROWS);
    if (!options.kv_heads)
        options.kv_heads = options.heads;
    if (!options.v_dim)
        options.v_dim = options.dim;
    if (!options.piece)
        options.piece = far_max(rows / far_max(options.batch, 1) / far_max(options.heads, 1), LEAST_DEFAULT_PIECE);
    return options;
}

static far_status check_sizes(const far_stream_options *o)
{
    const far_bounded sizes[] = {
        {"sinks", o->sinks, 0, FAR_MAX_TOKENS / 2},
        {"window", o->window, 1, FAR_MAX_TOKENS / 2},
        {"piece", o->piece, 1, FAR_MAX_TOKENS},
    };
    FAR_TRY(far_check_cache_shape((far_cache_shape){o->batch, o->heads, o->kv_heads, o->dim, o->v_dim}));
    return far_check_bounds(sizes, FAR_COUNT(sizes));
}

static far_status check_options(const far_stream_options *o)
{
    FAR_REQUIRE(o->type == FAR_F32 || o->type == FAR_F16 || o->type == FAR_BF16,
                "type is %s, but must be f32, f16 or bf16", far_type_name(o->type));
    FAR_REQUIRE(isfinite(o->scale.value), "scale is %g, but must be finite", o->scale.value);
    FAR_REQUIRE(o->rope.xpos_base == 0, "rope has xPos, whose factors overflow in an endless stream");
    FAR_REQUIRE(o->rope.scaling != FAR_ROPE_DYNAMIC,
                "rope has dynamic scaling, which would turn the stored keys again as the stream grows");
    return check_sizes(o);
}

static far_status allocate(far_stream_cache *self)
{
    const far_stream_options *o = &self->options;
    const int64_t queries[] = {o->batch, o->heads, o->piece, o->dim};
    FAR_TRY(far_tensor_alloc(self->context, o->type, (const int64_t[]){o->batch, o->kv_heads, self->slots, o->dim},
                             &self->keys));
    FAR_TRY(far_tensor_alloc(self->context, o->type, (const int64_t[]){o->batch, o->kv_heads, self->slots, o->v_dim},
                             &self->values));
    FAR_TRY(far_tensor_alloc(self->context, o->type, queries, &self->window_q));
    if (o->sinks)
        FAR_TRY(far_tensor_alloc(self->context, o->type, queries, &self->sink_q));
    return far_state_alloc(self->context, (const int64_t[]){o->batch, o->heads, o->piece, o->v_dim}, &self->state);
}

/* The core is the judge of a far_rope. */
static far_status check_rope(const far_stream_cache *self)
{
    const far_rotation rotation = {self->window_q, .rope = self->options.rope,
                                   .positions = far_position_for_sinks(self)};
    return far_rotate(self->context, &rotation, &(far_call){.prepare = true});
}

static far_status set_up(far_stream_cache *self)
{
    far_tensor *const tables[] = {&self->options.rope.cos, &self->options.rope.sin};
    FAR_TRY(far_retain_all(tables, FAR_COUNT(tables)));
    FAR_TRY(allocate(self));
    return check_rope(self);
}

far_status far_stream_cache_create(far_context *context, const far_stream_options *options, far_stream_cache **cache)
{
    FAR_REQUIRE(context && options && cache, "context, options and cache must not be NULL");
    *cache = NULL;
    far_device_info device;
    FAR_TRY(far_device_describe(far_context_device(context), &device));
    far_stream_options filled = with_defaults(*options, &device);
    FAR_TRY(check_options(&filled));
    const int64_t slots = filled.sinks + filled.window;
    filled.piece = far_min(filled.piece, slots);

    far_stream_cache *self = malloc(sizeof *self);
    if (!self)
        return FAR_NO_HOST_MEMORY();
    *self = (far_stream_cache){context, filled, slots};
    const far_status status = set_up(self);
    if (status != FAR_OK)
        far_stream_cache_destroy(&self);
    *cache = self;
    return status;
}

void far_stream_cache_destroy(far_stream_cache **cache)
{
    far_stream_cache *self = cache ? *cache : NULL;
    if (!self)
        return;
    far_tensor_free(&self->options.rope.cos);
    far_tensor_free(&self->options.rope.sin);
    far_tensor_free(&self->keys);
    far_tensor_free(&self->values);
    far_tensor_free(&self->window_q);
    far_tensor_free(&self->sink_q);
    far_state_free(&self->state);
    free(self);
    *cache = NULL;
}

void far_stream_cache_reset(far_stream_cache *cache)
{
    if (!cache)
        return;
    cache->tokens = 0;
    cache->torn = false;
}

int64_t far_stream_cache_tokens(const far_stream_cache *cache) { return cache ? cache->tokens : 0; }

/* A step projects, normalises, rotates and attends, for all heads or for a KV head at a time, and then projects the
 * result. Q, K and V stay where their projections put them: the attention takes them as strided views. */
#include "model/kv_cache.h"
#include "model/kv_part.h"
#include "model/layer_checks.h"
#include "model/layer_product.h"
#include "model/stream_cache.h"
#include "runtime/error.h"

#include <farattn/kv.h>
#include <farattn/sequences.h>

typedef struct stepping {
    const far_layer *layer;
    const far_layer_step *step;
    far_chain *chain;

    int64_t kv_heads;        /* at a time */
    far_tensor qkv;          /* absent unless one product makes the next three */
    far_tensor q, k, v;      /* [batch, 1, tokens, width] of those heads */
    far_tensor attended;     /* likewise, of all heads */
    far_attention attention; /* of all heads, without q, and with k and v only if they are the caller's */
    int64_t keys;
    far_positions q_positions, k_positions;
} stepping;

static int64_t group_of(const far_layer *layer) { return layer->options.heads / layer->options.kv_heads; }

static far_tensor as_heads(far_tensor rows, int64_t dim)
{
    rows = far_with_strides(rows);
    rows.shape[FAR_HEADS] = rows.shape[FAR_DIM] / dim;
    rows.strides[FAR_HEADS] = dim;
    rows.shape[FAR_DIM] = dim;
    return rows;
}

static far_status project(const stepping *self, const far_tensor *x, far_parameters parameters, const far_tensor *y)
{
    const far_projection projection = {*x, parameters.weight, parameters.bias, *y, self->layer->options.clip_qkv};
    return far_explained(x == &self->step->x ? "projecting x" : "projecting kv_x",
                         far_project(self->layer, self->chain, &projection));
}

/* The outputs of the KV heads from `first` on, which fill `rows`. */
static far_parameters share_of(const stepping *self, const far_parameters *all, int64_t first, const far_tensor *rows)
{
    return far_some_outputs(all, far_outputs_of(all) / self->layer->options.kv_heads * first, rows->shape[FAR_DIM]);
}

static far_status project_inputs(const stepping *self, int64_t first)
{
    const far_layer_options *o = &self->layer->options;
    const far_tensor *x = &self->step->x, *kv_x = far_kv_input(self->step);
    if (far_is_given(&self->qkv))
        return project(self, x, o->qkv, &self->qkv);
    FAR_TRY(project(self, x, share_of(self, &o->q, first, &self->q), &self->q));
    FAR_TRY(project(self, kv_x, share_of(self, &o->k, first, &self->k), &self->k));
    return project(self, kv_x, share_of(self, &o->v, first, &self->v), &self->v);
}

static far_status normalise_and_rotate(const stepping *self, bool keys)
{
    const far_layer_options *o = &self->layer->options;
    const far_parameters *norm = keys ? &o->k_norm : &o->q_norm;
    const far_tensor rows = keys ? self->k : self->q, heads = as_heads(rows, self->layer->dim);
    far_chain *chain = self->chain;
    if (o->qk_ln || o->qk_gn) {
        const far_normalisation normalisation = {o->qk_ln ? rows : heads, .weight = norm->weight, .bias = norm->bias,
                                                 .norm = o->norm, .epsilon = o->epsilon};
        FAR_TRY(far_chain_link(chain, far_normalise(chain->context, &normalisation, far_chain_next(chain))));
    }
    if (!self->step->rope)
        return FAR_OK;
    const far_rotation rotation = {heads, .rope = *self->step->rope,
                                   .positions = keys ? self->k_positions : self->q_positions, .keys = keys};
    return far_explained(keys ? "rotating K" : "rotating Q",
                         far_chain_link(chain, far_rotate(chain->context, &rotation, far_chain_next(chain))));
}

static far_tensor last_of(far_tensor tensor, int axis, int64_t count)
{
    return tensor.shape[axis] > count ? far_tensor_slice(tensor, axis, tensor.shape[axis] - count, count) : tensor;
}

static far_status write_to_callers_cache(const stepping *self, const far_tensor *k, const far_tensor *v)
{
    const far_attention *a = &self->attention;
    far_kv_write write = {*k, *v, a->k, a->v, self->step->slots, .k_scale = a->k_scale, .v_scale = a->v_scale};
    far_chain *chain = self->chain;
    if (far_is_given(&write.slots)) {
        write.vllm_layout = a->sequences && a->sequences->vllm_layout;
    } else if (k->shape[FAR_TOKENS]) {
        write.k_cache = last_of(a->k, FAR_TOKENS, k->shape[FAR_TOKENS]);
        write.v_cache = last_of(a->v, FAR_TOKENS, k->shape[FAR_TOKENS]);
    } else {
        return FAR_OK;
    }
    return far_explained("writing to attention.k and attention.v",
                         far_chain_link(chain, far_write_kv(chain->context, &write, far_chain_next(chain))));
}

static far_status attend(const stepping *self, int64_t first, far_attention *a)
{
    const far_layer_step *step = self->step;
    const far_tensor k = as_heads(self->k, self->layer->dim), v = as_heads(self->v, self->layer->v_dim);
    far_chain *chain = self->chain;
    a->q = as_heads(self->q, self->layer->dim);
    if (far_is_given(&a->k)) {
        FAR_TRY(write_to_callers_cache(self, &k, &v));
    } else {
        a->k = k;
        a->v = v;
    }

    if (step->cache)
        return far_kv_step_in_chain(step->cache, chain, far_range_from(first, self->kv_heads), a);
    const far_call *call = far_chain_next(chain);
    if (step->stream)
        return far_chain_link(
            chain, far_stream_cache_step(step->stream, &(far_stream_step){a->q, k, v, a->out, a->lse}, call));
    return far_chain_link(chain, far_attend(chain->context, a, call));
}

static far_extent extent_of(const stepping *self, int64_t first, int64_t kv_heads)
{
    const int64_t group = group_of(self->layer);
    return (far_extent){{
        [FAR_CUT_HEADS] = far_range_from(first * group, kv_heads * group),
        [FAR_CUT_KV_HEADS] = far_range_from(first, kv_heads),
        [FAR_CUT_QUERIES] = {0, self->step->x.shape[FAR_TOKENS]},
        [FAR_CUT_KEYS] = {0, self->keys},
    }};
}

static far_status take_heads(const stepping *self, int64_t first)
{
    const far_extent all = extent_of(self, 0, self->layer->options.kv_heads);
    const far_extent own = extent_of(self, first, self->kv_heads);
    far_part part;
    FAR_TRY(far_part_of(&self->attention, &all, &own, &part));
    FAR_TRY(project_inputs(self, first));
    FAR_TRY(normalise_and_rotate(self, false));
    FAR_TRY(normalise_and_rotate(self, true));
    return attend(self, first, &part.call);
}

static far_status enqueue_zeros(const void *job, cl_event after, cl_event *done)
{
    const stepping *self = job;
    const cl_ushort zero = 0;
    return far_opencl(clEnqueueFillBuffer(far_context_queue(self->layer->context), self->attended.buffer, &zero,
                                          sizeof zero, 0, (size_t)far_packed_bytes(&self->attended), 1, &after, done),
                      "fill a buffer");
}

/* The attention leaves the rows of no sequence unwritten. */
static bool may_skip_rows(const stepping *self)
{
    const far_sequences *sequences = self->attention.sequences;
    return sequences && far_is_given(&sequences->q_starts) && far_tensor_elements(&self->attended);
}

static far_status take_step(far_chain *chain, void *job)
{
    stepping *self = job;
    const far_layer_options *o = &self->layer->options;
    self->chain = chain;
    if (may_skip_rows(self))
        FAR_TRY(far_chain_foreign(chain, enqueue_zeros, self));
    for (int64_t first = 0; first < o->kv_heads; first += self->kv_heads)
        FAR_TRY(take_heads(self, first));
    const far_projection last = {self->attended, o->out.weight, o->out.bias, self->step->y};
    return far_explained("projecting into y", far_project(self->layer, chain, &last));
}

static far_status lay_out_rows(stepping *self)
{
    const far_layer *layer = self->layer;
    const far_layer_options *o = &layer->options;
    const far_tensor *x = &self->step->x, *kv_x = far_kv_input(self->step);
    const int64_t k_width = self->kv_heads * layer->dim, q_width = group_of(layer) * k_width;
    const int64_t v_width = self->kv_heads * layer->v_dim;
    FAR_TRY(far_rows_in(layer->memory, FAR_ROOM_ATTENDED, layer->type, x, far_inputs_of(&o->out), &self->attended));
    if (far_is_fused(o) && kv_x == x && self->kv_heads == o->kv_heads) {
        FAR_TRY(far_rows_in(layer->memory, FAR_ROOM_Q, layer->type, x, far_outputs_of(&o->qkv), &self->qkv));
        self->q = far_tensor_slice(self->qkv, FAR_DIM, 0, q_width);
        self->k = far_tensor_slice(self->qkv, FAR_DIM, q_width, k_width);
        self->v = far_tensor_slice(self->qkv, FAR_DIM, q_width + k_width, v_width);
        return FAR_OK;
    }
    FAR_TRY(far_rows_in(layer->memory, FAR_ROOM_Q, layer->type, x, q_width, &self->q));
    FAR_TRY(far_rows_in(layer->memory, FAR_ROOM_K, layer->type, kv_x, k_width, &self->k));
    return far_rows_in(layer->memory, FAR_ROOM_V, layer->type, kv_x, v_width, &self->v);
}

static int64_t count_keys(const far_layer_step *step)
{
    if (far_is_given(&step->attention.k))
        return far_clamp(step->attention.k.shape[FAR_TOKENS], 0, FAR_MAX_TOKENS);
    return (step->cache ? far_kv_tokens(step->cache) : 0) + far_kv_input(step)->shape[FAR_TOKENS];
}

static far_positions or_from(far_positions positions, int64_t first)
{
    if (!far_are_placed(&positions))
        positions.first.value = first;
    return positions;
}

static void place_tokens(stepping *self)
{
    const far_layer_step *step = self->step;
    const far_optional_int q_offset = step->attention.q_offset;
    const int64_t added = far_kv_input(step)->shape[FAR_TOKENS];
    const int64_t first_key = step->cache ? step->cache->position : far_max(self->keys - added, 0);
    if (!far_is_given(&step->kv_x)) {
        self->q_positions = self->k_positions = or_from(step->positions, first_key);
        return;
    }
    const int64_t lined_up = FAR_IS_SET(q_offset) ? q_offset.value : first_key + added - step->x.shape[FAR_TOKENS];
    self->q_positions = or_from(step->positions, lined_up);
    self->k_positions = or_from(step->kv_positions, first_key);
}

/* An axis of length 1 broadcasts, even over nothing. */
static far_tensor cropped(far_tensor bias, int64_t queries, int64_t keys)
{
    return last_of(last_of(bias, FAR_TOKENS, far_max(queries, 1)), FAR_DIM, far_max(keys, 1));
}

static far_status plan_and_run(stepping *self, const far_call *call)
{
    const far_layer *layer = self->layer;
    const far_layer_step *step = self->step;
    /* qk_ln needs all heads of a token at once. The cache then streams its heads by itself. */
    const bool head_by_head = step->cache && step->cache->options.device_budget && !layer->options.qk_ln;
    self->kv_heads = head_by_head ? 1 : layer->options.kv_heads;
    self->keys = count_keys(step);
    place_tokens(self);
    FAR_TRY(far_explained("the working memory", lay_out_rows(self)));

    self->attention = step->attention;
    self->attention.out = as_heads(self->attended, layer->v_dim);
    if (!step->attention.sequences)
        self->attention.bias = cropped(step->attention.bias, step->x.shape[FAR_TOKENS], self->keys);
    return far_chain_run(layer->context, take_step, self, call);
}

far_status far_layer_forward(far_layer *layer, const far_layer_step *step, const far_call *call)
{
    FAR_REQUIRE(layer && step, "layer and step must not be NULL");
    FAR_TRY(far_layer_check_step(layer, step));
    const int64_t position = step->cache ? step->cache->position : far_stream_cache_tokens(step->stream);

    pthread_mutex_lock(&layer->memory->lock);
    const far_status status = plan_and_run(&(stepping){layer, step}, call);
    pthread_mutex_unlock(&layer->memory->lock);
    if (status != FAR_OK && step->cache)
        far_kv_cache_truncate(step->cache, position);
    if (status != FAR_OK && step->stream) /* a ring cannot give back what it has overwritten */
        step->stream->torn |= step->stream->tokens != position;
    return status;
}

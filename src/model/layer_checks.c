#include "model/layer_checks.h"

#include "model/kv_cache.h"
#include "model/score_options.h"
#include "model/stream_cache.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

#include <farattn/sequences.h>
#include <inttypes.h>

#define SHAPE_FORMAT "[%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "]"
#define SHAPE_VALUES(shape) (shape)[0], (shape)[1], (shape)[2], (shape)[3]

static bool has_any(const far_parameters *parameters)
{
    return far_is_given(&parameters->weight) || far_is_given(&parameters->bias);
}

static far_status check_shape(const char *name, const far_tensor *tensor, int64_t batch, int64_t rows, int64_t width)
{
    const int64_t *shape = tensor->shape, expected[FAR_AXES] = {batch, 1, rows, width};
    FAR_REQUIRE(far_is_given(tensor), "%s is missing", name);
    for (int axis = 0; axis < FAR_AXES; axis++)
        FAR_REQUIRE(shape[axis] == expected[axis], "%s has shape " SHAPE_FORMAT ", but must have " SHAPE_FORMAT, name,
                    SHAPE_VALUES(shape), SHAPE_VALUES(expected));
    return FAR_OK;
}

/* The core judges tensors and numbers in a norm of no rows, for which it builds nothing. */
static far_status ask_core(const far_layer *self, far_normalisation question, int64_t heads, int64_t width)
{
    question.x = (far_tensor){.type = FAR_F32, .shape = {1, heads, 0, width}};
    return far_normalise(self->context, &question, &(far_call){.prepare = true});
}

static far_status check_vector(const char *name, const far_tensor *vector, int64_t width)
{
    return far_is_given(vector) ? check_shape(name, vector, 1, 1, width) : FAR_OK;
}

static far_status check_projection(const far_layer *self, const far_parameters *projection)
{
    const int64_t outputs = far_outputs_of(projection), inputs = far_inputs_of(projection);
    const far_bounded sizes[] = {{"the number of outputs", outputs, 1, FAR_MAX_WIDTH},
                                 {"the number of inputs", inputs, 1, FAR_MAX_WIDTH}};
    FAR_TRY(check_shape("weight", &projection->weight, 1, outputs, inputs));
    FAR_TRY(far_check_bounds(sizes, FAR_COUNT(sizes)));
    FAR_REQUIRE(projection->weight.type == self->type, "weight has type %s, but all projections must have Q's, %s",
                far_type_name(projection->weight.type), far_type_name(self->type));
    FAR_TRY(check_vector("bias", &projection->bias, outputs));
    FAR_TRY(ask_core(self, (far_normalisation){.bias = projection->bias}, 1, outputs));

    far_tensor rows_as_heads = projection->weight;
    rows_as_heads.shape[FAR_HEADS] = outputs;
    rows_as_heads.shape[FAR_TOKENS] = 1;
    rows_as_heads.strides[FAR_HEADS] = rows_as_heads.strides[FAR_TOKENS];
    return ask_core(self, (far_normalisation){.weight = rows_as_heads}, outputs, inputs);
}

static far_status find_dim(const char *name, const far_parameters *projection, int64_t heads, int64_t *dim)
{
    const int64_t outputs = far_outputs_of(projection);
    *dim = outputs / heads;
    FAR_REQUIRE(outputs % heads == 0 && *dim <= FAR_MAX_DIM,
                "%s has %" PRId64 " outputs, but they must divide into its %" PRId64 " heads, of at most %d each", name,
                outputs, heads, FAR_MAX_DIM);
    return FAR_OK;
}

static far_status measure_fused(far_layer *self)
{
    const far_layer_options *o = &self->options;
    FAR_REQUIRE(!has_any(&o->q) && !has_any(&o->k) && !has_any(&o->v), "qkv is given, so q, k and v must be left out");
    self->type = o->qkv.weight.type;
    FAR_TRY(far_explained("qkv", check_projection(self, &o->qkv)));
    FAR_TRY(find_dim("qkv", &o->qkv, o->heads + 2 * o->kv_heads, &self->dim));
    self->v_dim = self->dim;
    return FAR_OK;
}

static far_status measure_separate(far_layer *self)
{
    const far_layer_options *o = &self->options;
    self->type = o->q.weight.type;
    FAR_REQUIRE(has_any(&o->q), "qkv and q are both missing");
    FAR_TRY(far_explained("q", check_projection(self, &o->q)));
    FAR_TRY(far_explained("k", check_projection(self, &o->k)));
    FAR_TRY(far_explained("v", check_projection(self, &o->v)));
    FAR_TRY(find_dim("q", &o->q, o->heads, &self->dim));
    FAR_TRY(find_dim("v", &o->v, o->kv_heads, &self->v_dim));
    return check_shape("k.weight", &o->k.weight, 1, o->kv_heads * self->dim, far_inputs_of(&o->v));
}

static far_status check_norm(const far_layer *self, const far_parameters *norm, int64_t heads)
{
    const int64_t width = self->options.qk_ln ? heads * self->dim : self->dim;
    FAR_TRY(check_vector("weight", &norm->weight, width));
    FAR_TRY(check_vector("bias", &norm->bias, width));
    return ask_core(self, (far_normalisation){.weight = norm->weight, .bias = norm->bias}, 1, width);
}

static far_status check_norms(const far_layer *self)
{
    const far_layer_options *o = &self->options;
    FAR_REQUIRE(!o->qk_ln || !o->qk_gn, "qk_ln and qk_gn are both set, but a layer has at most one norm");
    if (!o->qk_ln && !o->qk_gn) {
        FAR_REQUIRE(!o->norm && !FAR_IS_SET(o->epsilon) && !has_any(&o->q_norm) && !has_any(&o->k_norm),
                    "neither qk_ln nor qk_gn is set, so norm, epsilon, q_norm and k_norm must be left out");
        return FAR_OK;
    }
    FAR_REQUIRE(o->norm == FAR_LAYER_NORM || o->norm == FAR_RMS_NORM,
                "norm is %d, but must be FAR_LAYER_NORM or FAR_RMS_NORM", (int)o->norm);
    FAR_TRY(ask_core(self, (far_normalisation){.epsilon = o->epsilon}, 1, 1));
    FAR_TRY(far_explained("q_norm", check_norm(self, &o->q_norm, o->heads)));
    return far_explained("k_norm", check_norm(self, &o->k_norm, o->kv_heads));
}

far_status far_layer_measure(far_layer *layer)
{
    const far_layer_options *o = &layer->options;
    FAR_TRY(far_check_cache_shape((far_cache_shape){1, o->heads, o->kv_heads, 1, 1}));
    FAR_TRY(has_any(&o->qkv) ? measure_fused(layer) : measure_separate(layer));
    FAR_TRY(far_explained("out", check_projection(layer, &o->out)));
    FAR_TRY(check_shape("out.weight", &o->out.weight, 1, far_outputs_of(&o->out), o->heads * layer->v_dim));
    FAR_TRY(far_explained("clip_qkv", ask_core(layer, (far_normalisation){.clip = o->clip_qkv}, 1, 1)));
    return check_norms(layer);
}

static far_status check_input(const char *name, const far_tensor *input, int64_t batch, int64_t width)
{
    const int64_t tokens = input->shape[FAR_TOKENS];
    const far_bounded sizes[] = {{"the batch", batch, 0, FAR_MAX_ROWS},
                                 {"the number of tokens", tokens, 0, FAR_MAX_ROWS / far_max(batch, 2)}};
    FAR_TRY(check_shape(name, input, batch, tokens, width));
    return far_explained(name, far_check_bounds(sizes, FAR_COUNT(sizes)));
}

static far_status check_tensors(const far_layer *self, const far_layer_step *step)
{
    const far_layer_options *o = &self->options;
    const int64_t batch = step->x.shape[FAR_BATCH];
    FAR_TRY(check_input("x", &step->x, batch, far_inputs_of(&o->q)));
    if (far_is_given(&step->kv_x) || far_inputs_of(&o->k) != far_inputs_of(&o->q))
        FAR_TRY(check_input("kv_x", &step->kv_x, batch, far_inputs_of(&o->k)));
    FAR_REQUIRE(!far_is_given(&step->attention.q) && !far_is_given(&step->attention.out),
                "attention.q or attention.out is given, but the layer makes its own");
    return check_shape("y", &step->y, batch, step->x.shape[FAR_TOKENS], far_outputs_of(&o->out));
}

/* No call of the core sees these together. y is written last, so it alone may be an input. */
static far_status check_overlaps(const far_layer *self, const far_layer_step *step)
{
    const far_attention *a = &step->attention;
    const far_named_tensor lse = {"lse", &a->lse, true}, matrix = {"matrix", &a->matrix, true};
    const far_named_tensor with_inputs[] = {{"x", &step->x}, {"kv_x", &step->kv_x}, lse, matrix};
    const far_named_tensor with_y[] = {
        {"attention.k", &a->k}, {"attention.v", &a->v}, lse, matrix, {"y", &step->y, true}};
    FAR_TRY(far_tensors_apart(self->context, with_inputs, FAR_COUNT(with_inputs)));
    return far_tensors_apart(self->context, with_y, FAR_COUNT(with_y));
}

static far_status check_kv_cache(const far_layer *self, const far_kv_cache *cache)
{
    FAR_REQUIRE(cache->context == self->context, "cache was made on another context than the layer");
    FAR_REQUIRE(cache->options.kv_heads == self->options.kv_heads,
                "cache has kv_heads %" PRId64 ", but the layer has %" PRId64, cache->options.kv_heads,
                self->options.kv_heads);
    FAR_REQUIRE(!cache->unfinished.kv_heads, "cache is in an unfinished step, which far_kv_cache_truncate() abandons");
    return FAR_OK;
}

static far_status check_stream(const far_layer *self, const far_layer_step *step)
{
    const char *option = step->rope ? "rope" : far_first_option(&step->attention, FAR_ANY_OPTION);
    FAR_REQUIRE(step->stream->context == self->context, "stream was made on another context than the layer");
    FAR_REQUIRE(!option, "%s is set, but a stream has its own rotation, scale and mask, and no other options", option);
    return FAR_OK;
}

static far_status check_callers_cache(const far_layer_step *step)
{
    const far_attention *attention = &step->attention;
    const int64_t added = far_kv_input(step)->shape[FAR_TOKENS], room = attention->k.shape[FAR_TOKENS];
    FAR_REQUIRE(far_is_given(&attention->k) && far_is_given(&attention->v),
                "attention.k or attention.v is missing, but the caller's cache needs both");
    if (far_is_given(&step->slots) || !added)
        return FAR_OK;
    FAR_REQUIRE(!attention->sequences, "slots is missing, but with sequences the cache has no one end for new tokens");
    FAR_REQUIRE(room >= added, "attention.k has %" PRId64 " tokens, but they must include the %" PRId64 " new ones",
                room, added);
    return FAR_OK;
}

static far_status check_cache(const far_layer *self, const far_layer_step *step)
{
    const far_attention *attention = &step->attention;
    const bool is_callers = far_is_given(&attention->k) || far_is_given(&attention->v) || far_is_given(&step->slots) ||
                            (attention->sequences && far_is_given(&attention->sequences->page_table));
    FAR_REQUIRE(is_callers + (step->cache != NULL) + (step->stream != NULL) <= 1,
                "the step has several caches, but takes one: cache, stream, or attention.k and attention.v");
    if (step->cache)
        return check_kv_cache(self, step->cache);
    if (step->stream)
        return check_stream(self, step);
    return is_callers ? check_callers_cache(step) : FAR_OK;
}

static far_status check_positions(const char *name, const far_positions *positions, const far_tensor *input,
                                  const far_layer_step *step)
{
    const bool has_default = !step->attention.sequences && !far_is_given(&step->slots);
    FAR_REQUIRE((step->rope && far_is_given(input)) || (!far_are_placed(positions) && !positions->constant),
                "%s is set, but %s is not", name, step->rope ? "kv_x" : "rope");
    FAR_REQUIRE(!step->rope || !input->shape[FAR_TOKENS] || has_default || far_are_placed(positions),
                "%s is missing, but with slots or sequences it has no default", name);
    return FAR_OK;
}

far_status far_layer_check_step(const far_layer *layer, const far_layer_step *step)
{
    FAR_TRY(check_tensors(layer, step));
    FAR_TRY(check_cache(layer, step));
    FAR_TRY(check_overlaps(layer, step));
    FAR_REQUIRE(!step->rope || !step->attention.rerope, "rope and rerope are both set, but ReRoPE has its own rope");
    FAR_TRY(check_positions("positions", &step->positions, &step->x, step));
    FAR_TRY(check_positions("kv_positions", &step->kv_positions, &step->kv_x, step));
    FAR_REQUIRE(!far_are_placed(&step->kv_positions) || far_are_placed(&step->positions) || !step->x.shape[FAR_TOKENS],
                "positions is missing, but with kv_positions it has no default");
    if (step->attention.batch_invariant)
        return FAR_FAIL(FAR_UNSUPPORTED, "batch_invariant is set, but a projection's bits depend on its rows' number");
    return FAR_OK;
}

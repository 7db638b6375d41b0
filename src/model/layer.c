/* A layer's weights. layer_step.c uses them. */
#include "model/layer.h"

#include "model/gemm.h"
#include "model/layer_checks.h"
#include "model/layer_product.h"
#include "runtime/error.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PARAMETER_TENSORS = 14 };

typedef struct tensor_list {
    far_tensor *tensors[PARAMETER_TENSORS];
} tensor_list;

static tensor_list all_parameters(far_layer_options *o)
{
    return (tensor_list){{&o->qkv.weight, &o->qkv.bias, &o->q.weight, &o->q.bias, &o->k.weight, &o->k.bias,
                          &o->v.weight, &o->v.bias, &o->q_norm.weight, &o->q_norm.bias, &o->k_norm.weight,
                          &o->k_norm.bias, &o->out.weight, &o->out.bias}};
}

static far_status split_fused(far_layer *self)
{
    far_layer_options *o = &self->options;
    far_parameters *parts[] = {&o->q, &o->k, &o->v};
    int64_t first = 0;
    for (size_t i = 0; i < FAR_COUNT(parts); first += far_outputs_of(parts[i++])) {
        far_tensor *const own[] = {&parts[i]->weight, &parts[i]->bias};
        far_tensor_free(own[0]);
        far_tensor_free(own[1]);
        *parts[i] = far_some_outputs(&o->qkv, first, (i ? o->kv_heads : o->heads) * self->dim);
        FAR_TRY(far_retain_all(own, FAR_COUNT(own)));
    }
    return FAR_OK;
}

static far_status copy_weight(far_layer *self, far_type type, far_tensor *weight)
{
    far_tensor copy;
    FAR_TRY(far_tensor_alloc(self->context, type, weight->shape, &copy));
    const far_status status =
        far_normalise(self->context, &(far_normalisation){*weight, copy, .norm = FAR_NO_NORM}, NULL);
    far_tensor_free(weight);
    *weight = copy;
    return status;
}

static bool suits_clblast(const far_tensor *weight)
{
    const far_tensor view = far_with_strides(*weight);
    return view.type == FAR_F32 && view.strides[FAR_DIM] == 1 && view.strides[FAR_TOKENS] == view.shape[FAR_DIM] &&
           view.offset / sizeof(float) < FAR_GEMM_MAX_WEIGHTS;
}

static far_status adapt_weight(far_layer *self, far_tensor *weight)
{
    if (!self->on_tensor_cores && far_tensor_elements(weight) > FAR_GEMM_MAX_WEIGHTS)
        return FAR_FAIL(FAR_UNSUPPORTED, "a weight has %" PRId64 " elements, and CLBlast takes at most %" PRId64,
                        far_tensor_elements(weight), FAR_GEMM_MAX_WEIGHTS);
    if (self->on_tensor_cores ? far_suits_tensor_cores(self, weight) : suits_clblast(weight))
        return FAR_OK;
    FAR_TRY(copy_weight(self, far_product_type(self), weight));
    self->copied_bytes += far_packed_bytes(weight);
    return FAR_OK;
}

static far_status adapt_weights(far_layer *self)
{
    far_layer_options *o = &self->options;
    self->copied_bytes = 0;
    FAR_TRY(adapt_weight(self, &o->out.weight));
    if (far_is_fused(o)) {
        FAR_TRY(adapt_weight(self, &o->qkv.weight));
        return split_fused(self);
    }
    FAR_TRY(adapt_weight(self, &o->q.weight));
    FAR_TRY(adapt_weight(self, &o->k.weight));
    return adapt_weight(self, &o->v.weight);
}

static far_status try_product(far_layer *self, far_parameters projection)
{
    const far_tensor token = {.shape = {1, 1, 1, 1}};
    far_projection product = {.weight = projection.weight, .bias = projection.bias};
    FAR_TRY(far_rows_in(self->memory, FAR_ROOM_STAGED_X, self->type, &token, far_inputs_of(&projection), &product.x));
    FAR_TRY(far_rows_in(self->memory, FAR_ROOM_STAGED_Y, self->type, &token, far_outputs_of(&projection), &product.y));
    return far_linear(self->context, &product, &(far_call){.prepare = true});
}

/* If they take one head's projections, they take those of any number. */
static far_status try_tensor_cores(far_layer *self)
{
    const far_layer_options *o = &self->options;
    far_device_info device;
    FAR_TRY(far_device_describe(far_context_device(self->context), &device));
    if (self->type == FAR_F32 || !device.has_path[FAR_PATH_MMA])
        return FAR_UNSUPPORTED;
    self->on_tensor_cores = true;
    FAR_TRY(adapt_weights(self));
    FAR_TRY(try_product(self, far_some_outputs(&o->q, 0, self->dim)));
    FAR_TRY(try_product(self, far_some_outputs(&o->v, 0, self->v_dim)));
    return try_product(self, o->out);
}

static far_status choose_products(far_layer *self)
{
    const far_status status = try_tensor_cores(self);
    if (status != FAR_UNSUPPORTED)
        return status;
    self->on_tensor_cores = false;
    FAR_TRY(far_gemm_available());
    return adapt_weights(self);
}

static far_status set_up(far_layer *self)
{
    const tensor_list held = all_parameters(&self->options);
    FAR_TRY(far_retain_all(held.tensors, PARAMETER_TENSORS));
    FAR_TRY(far_layer_memory_join(self->context, &self->memory));
    pthread_mutex_lock(&self->memory->lock);
    const far_status status = choose_products(self);
    pthread_mutex_unlock(&self->memory->lock);
    return status;
}

far_status far_layer_create(far_context *context, const far_layer_options *options, far_layer **layer)
{
    FAR_REQUIRE(context && options && layer, "context, options and layer must not be NULL");
    *layer = NULL;
    far_layer measured = {context, .options = *options};
    if (!options->kv_heads)
        measured.options.kv_heads = options->heads;
    FAR_TRY(far_layer_measure(&measured));

    far_layer *self = malloc(sizeof *self);
    if (!self)
        return FAR_NO_HOST_MEMORY();
    *self = measured;
    const far_status status = set_up(self);
    if (status != FAR_OK)
        far_layer_destroy(&self);
    *layer = self;
    return status;
}

void far_layer_destroy(far_layer **layer)
{
    far_layer *self = layer ? *layer : NULL;
    if (!self)
        return;
    const tensor_list held = all_parameters(&self->options);
    for (int i = 0; i < PARAMETER_TENSORS; i++)
        far_tensor_free(held.tensors[i]);
    if (self->memory)
        far_layer_memory_leave(self->memory);
    free(self);
    *layer = NULL;
}

far_layer_info far_layer_describe(const far_layer *layer)
{
    if (!layer)
        return (far_layer_info){0};
    return (far_layer_info){layer->dim, layer->v_dim, layer->on_tensor_cores, layer->copied_bytes,
                            far_layer_memory_bytes(layer->memory)};
}

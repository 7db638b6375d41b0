#include "model.h"

#include <math.h>
#include <string.h>

enum { MOST_JUDGED_ROWS = 150 };

bool lacks_clblast(void) { return skip_unless(HAS_CLBLAST, "the build has no CLBlast"); }

START_TEST(every_layer) { lacks_clblast(); }
END_TEST

bool suite_lacks_clblast(Suite *suite)
{
    if (!HAS_CLBLAST)
        add_test(suite, every_layer);
    return !HAS_CLBLAST;
}

static test_array seeded(const test_model *self, const char *name, far_type type, const int64_t shape[FAR_AXES],
                         array_layout layout, float mean, float spread)
{
    const test_array array = array_create(name, type, shape, layout);
    fill_normal(&array, self->spec.attention.name);
    for (size_t i = 0; i < array_bytes(&array) / sizeof(float); i++)
        array.values[i] = mean + spread * array.values[i];
    array_write(&array);
    return array;
}

static const float *make_vector(const test_model *self, const char *name, int64_t width, float mean, far_tensor *tensor)
{
    const test_array vector = seeded(self, name, self->problem.spec.type, SHAPE(1, 1, 1, width), PADDED, mean, 0.25F);
    *tensor = vector.tensor;
    return vector.values;
}

/* Its outputs are unit normal if its inputs are. */
static reference_parameters make_projection(const test_model *self, const char *name, int64_t outputs, int64_t inputs,
                                            far_parameters *parameters)
{
    const test_array weight = seeded(self, name, self->problem.spec.type, SHAPE(1, 1, outputs, inputs),
                                     self->spec.weight_layout, 0, 1 / sqrtf((float)inputs));
    parameters->weight = weight.tensor;
    const float *bias =
        self->spec.biased ? make_vector(self, format("%s.bias", name), outputs, 0, &parameters->bias) : NULL;
    return (reference_parameters){weight.values, bias, outputs, inputs};
}

static reference_parameters some_outputs(reference_parameters all, int64_t first, int64_t count)
{
    return (reference_parameters){all.weight + first * all.inputs, all.bias ? all.bias + first : NULL, count,
                                  all.inputs};
}

static void make_projections(test_model *self)
{
    const test_case *s = &self->problem.spec;
    const int64_t width = self->spec.width, kv_width = self->kv_x.tensor.shape[FAR_DIM];
    const int64_t q = s->heads * s->dim, k = s->kv_heads * s->dim, v = s->kv_heads * s->v_dim;
    reference_layer *r = &self->reference;
    r->out = make_projection(self, "out", width, s->heads * s->v_dim, &self->options.out);
    if (self->spec.separate) {
        r->q = make_projection(self, "q", q, width, &self->options.q);
        r->k = make_projection(self, "k", k, kv_width, &self->options.k);
        r->v = make_projection(self, "v", v, kv_width, &self->options.v);
        return;
    }
    const reference_parameters fused = make_projection(self, "qkv", q + k + v, width, &self->options.qkv);
    r->q = some_outputs(fused, 0, q);
    r->k = some_outputs(fused, q, k);
    r->v = some_outputs(fused, q + k, v);
}

static reference_parameters make_norm(const test_model *self, const char *name, int64_t heads, far_parameters *norm)
{
    const int64_t width = self->problem.spec.dim * (self->options.qk_ln ? heads : 1);
    reference_parameters made = {0};
    if (self->spec.affine)
        made.weight = make_vector(self, name, width, 1, &norm->weight);
    if (self->spec.affine && self->spec.biased)
        made.bias = make_vector(self, format("%s.bias", name), width, 0, &norm->bias);
    return made;
}

static void make_tokens(test_model *self)
{
    const layer_case *c = &self->spec;
    const test_case *s = &self->problem.spec;
    const int64_t kv_width = c->kv_width ? c->kv_width : c->width;
    self->kv_x = seeded(self, "kv_x", c->x.type, SHAPE(s->batch, 1, s->keys, kv_width), c->x.layout, 0, 1);
    if (c->kv_width) {
        self->x = seeded(self, "x", c->x.type, SHAPE(s->batch, 1, s->queries, c->width), c->x.layout, 0, 1);
    } else {
        self->x = array_slice("x", &self->kv_x, FAR_TOKENS, s->keys - s->queries, s->queries);
        array_read(&self->x);
    }
    self->y = array_create("y", c->y.type, self->x.tensor.shape, c->y.layout);
    self->positions = positions_create("positions", c->positions, s->batch, s->keys, s->name);
}

test_model *model_describe(layer_case spec)
{
    test_model *self = test_memory(1, sizeof *self);
    self->problem = problem_create(spec.attention);
    const test_case *s = &self->problem.spec;
    OR_DEFAULT(spec.width, 72);
    OR_DEFAULT(spec.x.type, s->type);
    OR_DEFAULT(spec.y.type, s->type);
    self->spec = spec;
    self->options = spec.options;
    self->options.heads = s->heads;
    self->options.kv_heads = s->kv_heads;
    self->reference = (reference_layer){&self->options, s->dim};

    make_tokens(self);
    make_projections(self);
    self->reference.q_norm = make_norm(self, "q_norm", s->heads, &self->options.q_norm);
    self->reference.k_norm = make_norm(self, "k_norm", s->kv_heads, &self->options.k_norm);
    return self;
}

static void close_model(void *resource)
{
    test_model *self = resource;
    far_layer_destroy(&self->layer);
}

void model_open(test_model *self, far_context *context)
{
    expect_ok(far_layer_create(context, &self->options, &self->layer));
    defer(close_model, self);
}

test_model *model_create(layer_case spec, far_context *context)
{
    test_model *self = model_describe(spec);
    model_open(self, context);
    return self;
}

void model_add_cache(test_model *self, far_context *context, cache_kind kind)
{
    self->cache = cache_create(context, cache_options(&self->problem.spec, kind, (far_kv_cache_options){0}));
}

static void destroy_stream(void *resource)
{
    far_stream_cache *stream = resource;
    far_stream_cache_destroy(&stream);
}

far_stream_cache *model_stream(const test_model *self, far_context *context, int64_t window)
{
    const test_case *s = &self->problem.spec;
    const far_stream_options options = {
        s->type, s->batch, s->heads, s->kv_heads, s->dim, .window = window, .rope = self->spec.rope};
    far_stream_cache *stream = NULL;
    expect_ok(far_stream_cache_create(context, &options, &stream));
    defer(destroy_stream, stream);
    return stream;
}

static far_tensor tokens_of(far_tensor tensor, int64_t first, int64_t count)
{
    return tensor.type ? far_tensor_slice(tensor, FAR_TOKENS, first, count) : tensor;
}

/* The default is left to the layer. */
static far_positions positions_from(const test_model *self, int64_t first, int64_t count)
{
    far_positions positions = self->positions.call;
    positions.ids = tokens_of(positions.ids, first, count);
    if (REFERENCE_GIVEN(positions.first))
        positions.first.value += first;
    return positions;
}

far_layer_step whole_step(const test_model *self, int64_t stored)
{
    const int64_t queries = self->problem.spec.queries, keys = self->problem.spec.keys;
    far_layer_step step = {self->x.tensor, self->y.tensor, .attention = self->problem.call, .cache = self->cache};
    step.attention.q = step.attention.k = step.attention.v = step.attention.out = (far_tensor){0};
    step.rope = self->spec.rotates ? &self->spec.rope : NULL;
    step.positions = positions_from(self, keys - queries, queries);
    if (self->spec.kv_width || keys - stored != queries) {
        step.kv_x = tokens_of(self->kv_x.tensor, stored, keys - stored);
        step.kv_positions = positions_from(self, stored, keys - stored);
    }
    return step;
}

far_layer_step step_over(const test_model *self, int64_t first, int64_t count)
{
    far_layer_step step = whole_step(self, 0);
    step.x = tokens_of(step.x, first, count);
    step.y = tokens_of(step.y, first, count);
    step.attention.lse = tokens_of(step.attention.lse, first, count);
    step.positions = positions_from(self, first, count);
    return step;
}

static void spread_over_heads(const test_array *array, token_place place, const float *heads)
{
    const int64_t dim = array->tensor.shape[FAR_DIM];
    for (int64_t head = 0; head < array->tensor.shape[FAR_HEADS]; head++)
        memcpy(array_row(array, place.batch, head, place.token), heads + head * dim, (size_t)dim * sizeof *heads);
}

static int64_t position_at(const test_model *self, int64_t batch, int64_t key)
{
    return reference_position(&self->positions.call, ids_of(&self->positions, batch), key);
}

void project_keys(const test_model *self)
{
    const test_problem *p = &self->problem;
    const reference_rope rope = reference_rope_of(&self->spec.rope, p->spec.dim);
    float *heads = test_memory((size_t)(p->spec.kv_heads * FAR_MAX_DIM), sizeof *heads);
    for (token_place at = {0}; at.batch < p->spec.batch; at.batch++)
        for (at.token = 0; at.token < p->spec.keys; at.token++) {
            const float *x = array_row(&self->kv_x, at.batch, 0, at.token);
            reference_layer_key(&self->reference, x, self->spec.rotates ? &rope : NULL,
                                position_at(self, at.batch, at.token), heads);
            spread_over_heads(&p->k, at, heads);
            reference_layer_value(&self->reference, x, heads);
            spread_over_heads(&p->v, at, heads);
        }
}

static const bool *kept_keys(const test_model *self, token_place place, int64_t head, int64_t prompt)
{
    const far_tensor all = far_kv_cache_describe(self->cache).kept;
    const far_tensor own = far_tensor_slice(far_tensor_slice(all, FAR_BATCH, place.batch, 1), FAR_HEADS, head, 1);
    int32_t *kept = test_memory((size_t)own.shape[FAR_TOKENS], sizeof *kept);
    bool *seen = test_memory((size_t)self->problem.spec.keys, sizeof *seen);
    expect_ok(far_tensor_download(rig.contexts[FAR_PATH_AUTO], &own, FAR_I32, kept));
    for (int64_t i = 0; i < own.shape[FAR_TOKENS]; i++)
        seen[kept[i]] = true;
    for (int64_t key = prompt; key <= place.token; key++)
        seen[key] = true;
    return seen;
}

static reference_row attend_head(const test_model *self, token_place place, int64_t head, int64_t prompt)
{
    const test_problem *p = &self->problem;
    reference_stage stage = stage_of(p, place.batch, head, place.token);
    if (p->call.sparse)
        stage.seen = seen_keys(p, place.batch, head, place.token);
    if (prompt && place.token >= prompt)
        stage.seen = kept_keys(self, place, head, prompt);
    return reference_attend(&stage, 1, place.token);
}

void expect_layer_row(const test_model *self, token_place place, int64_t prompt, double bound)
{
    const test_problem *p = &self->problem;
    const test_case *s = &p->spec;
    const reference_rope rope = reference_rope_of(&self->spec.rope, s->dim);
    float *heads = test_memory((size_t)(s->heads * FAR_MAX_DIM), sizeof *heads);
    reference_layer_query(&self->reference, array_row(&self->x, place.batch, 0, place.token),
                          self->spec.rotates ? &rope : NULL,
                          position_at(self, place.batch, place.token + s->keys - s->queries), heads);
    spread_over_heads(&p->q, place, heads);

    double lse_error = 0;
    for (int64_t head = 0; head < s->heads; head++) {
        const reference_row row = attend_head(self, place, head, prompt);
        for (int64_t d = 0; d < s->v_dim; d++)
            heads[head * s->v_dim + d] = (float)row.out[d];
        const double lse = *array_row(&p->lse, place.batch, head, place.token);
        if (!s->without_lse && lse != row.lse)
            lse_error += pow(lse - row.lse, 2) / (double)s->heads;
    }
    const double error =
        reference_layer_error(&self->reference, heads, array_row(&self->y, place.batch, 0, place.token));
    if (!(error <= bound && sqrt(lse_error) <= bound))
        ck_abort_msg("%s: token %d of item %d errs by %g, and its lse by %g", s->name, (int)place.token,
                     (int)place.batch, error, sqrt(lse_error));
}

void judge_model(const test_model *self, int64_t prompt)
{
    const test_problem *p = &self->problem;
    const int64_t rows = array_rows(&self->y), samples = rows < MOST_JUDGED_ROWS ? rows : MOST_JUDGED_ROWS;
    far_attention narrowest = p->call;
    narrowest.out.type = self->spec.y.type;
    array_read(&self->y);
    array_read(&p->lse);
    for (size_t i = 0; i < array_bytes(&self->y) / sizeof(float); i++)
        if (isnan(self->y.values[i]))
            ck_abort_msg("%s: y is NaN or unwritten at %s", p->spec.name, array_place(&self->y, i));

    project_keys(self);
    for (int64_t sample = 0; sample < samples; sample++) {
        const int64_t row = sample ? sample * (rows - 1) / (samples - 1) : 0;
        expect_layer_row(self, (token_place){row / p->spec.queries, row % p->spec.queries}, prompt,
                         reference_bound(&narrowest));
    }
    expect_untouched(&self->kv_x);
}

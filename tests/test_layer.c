/* What a layer computes. tests/test_layer_calls.c has its memory, events and failures. */
#include "support/model.h"

#define CAUSAL .options.causal = true
#define GROUPS .heads = 6, .kv_heads = 3
#define LAST_QUERIES 40, 150, GROUPS

static void run_layer(const void *row, far_path path)
{
    test_model *self = model_describe(*(const layer_case *)row);
    if (!path_takes_attention(path, &self->problem.call))
        path = FAR_PATH_AUTO;
    model_open(self, rig.contexts[path]);

    const far_layer_step step = whole_step(self, 0);
    far_report report;
    expect_ok(far_layer_forward(self->layer, &step, &(far_call){.report = &report}));
    if (path != FAR_PATH_AUTO)
        expect_path(report, path, &self->problem);
    judge_model(self, 0);
}

static const layer_case layers[] = {
    {{"multi-head", 70, 70, CAUSAL, .heads = 3}, .width = 192},
    {{"multi-query, with biases", 70, 70, .batch = 2, .heads = 4, .kv_heads = 1}, .biased = true},
    {{"grouped, with a clip", 70, 70, CAUSAL, GROUPS}, {.clip_qkv = 0.75}, .biased = true},
    {{"separate weights", 70, 70, CAUSAL, GROUPS}, {.clip_qkv = 1.5}, .separate = true, .biased = true},
    {{"one token", 1, 1, GROUPS}, .biased = true},
    {{"one token of each item", 1, 1, .batch = 5}},
    {{"no tokens", 0, 0}},
    {{"no keys", 9, 0}, .kv_width = 72, .biased = true},
    {{"another input, fused", 30, 90, .batch = 2, GROUPS}, .kv_width = 72, .biased = true},
    {{"another input of another width", 90, 30}, .kv_width = 40, .separate = true},
    {{"a width that tensor cores refuse", 70, 70}, .width = 37, .biased = true},

    {{"qk_ln", 70, 70, GROUPS}, {.clip_qkv = 1, .qk_ln = true}, .biased = true, .affine = true},
    {{"qk_gn", 70, 70, .batch = 2, GROUPS}, {.qk_gn = true}, .biased = true, .affine = true},
    {{"qk_ln by RMS", 70, 70, GROUPS}, {.qk_ln = true, .norm = FAR_RMS_NORM}, .separate = true, .affine = true},
    {{"qk_gn by RMS, bare", 70, 70, GROUPS}, {.qk_gn = true, .norm = FAR_RMS_NORM, .epsilon = {0.5}}},

    {{"a norm, then rotation", 70, 70, CAUSAL, GROUPS}, {.qk_gn = true}, .affine = true, .rotates = true},
    {{"xpos", 70, 70, CAUSAL}, .rotates = true, .rope = {.xpos_base = 512, .xpos_center = 35}},
    {{"position ids", 70, 70, .batch = 2}, .rotates = true, .positions = {.ids = GAPPED, .per_batch = true}},
    {{"rotated queries line up with the last keys", LAST_QUERIES, CAUSAL}, .rotates = true},
    {{"positions of both inputs", LAST_QUERIES}, .rotates = true, .positions = {.ids = SHUFFLED}},

    {{"packed weights", 70, 70}, .weight_layout = PACKED, .x.layout = PACKED, .y.layout = PACKED},
    {{"transposed weights", 70, 70}, .weight_layout = TRANSPOSED, .separate = true},
    {{"an unaligned x", 70, 70, .batch = 2}, .biased = true, .x.layout = ODD_OFFSET},
    {{"a transposed y", 70, 70, .batch = 2}, .biased = true, .y.layout = TRANSPOSED},
    {{"f32 around f16", 70, 70}, .biased = true, .x.type = FAR_F32, .y.type = FAR_F32},
    {{"f32, with a narrow v", 70, 70, .type = FAR_F32, .v_dim = 32}, .separate = true, .weight_layout = PACKED},
    {{"bf16", 70, 70, CAUSAL, .type = FAR_BF16}, {.clip_qkv = 2}, .biased = true},

    /* The first is large enough for CLBlast's other GEMM. */
    {{"pieces of the tokens", 2100, 2100, {.window = FAR_SET(30)}, .heads = 18, .kv_heads = 1}, .width = 288},
    {{"pieces of the batch", 50, 50, .batch = 43, .heads = 1}, .x.layout = ODD_OFFSET},
};

PART_SUITE(layer)
{
    if (suite_lacks_clblast(suite))
        return;
    for (int i = 0; i < COUNT(layers); i++)
        add_row_within(suite, i ? FAST_PATHS : EVERY_PATH, layers[i].attention.name, run_layer, &layers[i]);
}

typedef struct cached_case {
    layer_case layer;
    cache_kind kind;
} cached_case;

static const int64_t cuts[] = {0, 100, 101, 102, 102, 150};

static void run_steps(const void *row, far_path path)
{
    const cached_case *c = row;
    test_model *self = model_create(c->layer, rig.contexts[path]);
    model_add_cache(self, rig.contexts[path], c->kind);
    for (int i = 1; i < COUNT(cuts); i++) {
        const far_layer_step step = step_over(self, cuts[i - 1], cuts[i] - cuts[i - 1]);
        expect_ok(far_layer_forward(self->layer, &step, NULL));
        ck_assert_int_eq(far_kv_cache_describe(self->cache).position, cuts[i]);
    }
    judge_model(self, c->kind.snap.keep ? cuts[1] : 0);
}

static const layer_case stepped[] = {
    {{"fused", 150, 150, CAUSAL, .batch = 2, GROUPS}, {.clip_qkv = 2}, .biased = true, .rotates = true},
    {{"separate", 150, 150, CAUSAL, GROUPS}, {.qk_gn = true}, .separate = true, .biased = true, .affine = true},
    {{"qk_ln", 150, 150, CAUSAL, GROUPS}, {.qk_ln = true}, .affine = true, .rotates = true},
};

/* A step without queries fills the cache, and the next brings the last keys. */
static void run_option(const void *row, far_path path)
{
    const cached_case *c = row;
    test_model *self = model_create(c->layer, rig.contexts[path]);
    const int64_t stored = c->kind.name ? self->problem.spec.keys - self->problem.spec.queries : 0;
    if (c->kind.name) {
        model_add_cache(self, rig.contexts[path], c->kind);
        const far_layer_step fill = {far_tensor_slice(self->x.tensor, FAR_TOKENS, 0, 0),
                                     far_tensor_slice(self->y.tensor, FAR_TOKENS, 0, 0),
                                     far_tensor_slice(self->kv_x.tensor, FAR_TOKENS, 0, stored), .cache = self->cache};
        expect_ok(far_layer_forward(self->layer, &fill, NULL));
    }
    const far_layer_step step = whole_step(self, stored);
    expect_ok(far_layer_forward(self->layer, &step, NULL));
    judge_model(self, 0);
}

static const test_case options[] = {
    {"a scale and a window", LAST_QUERIES, .options = {.scale = FAR_SET(0.05), .window_left = FAR_SET(20)}},
    {"a bias", LAST_QUERIES, CAUSAL, .bias = {FAR_F32, SOME_ROWS}},
    {"alibi and a softcap", LAST_QUERIES, .options = {.softcap = 3, .alibi = {8}, .causal = true}},
    {"rerope", LAST_QUERIES, CAUSAL, .rerope = {75}},
    {"patterns", LAST_QUERIES,
     .sparse = {{{FAR_DENSE}, {STREAMING(5, 70)}, {FAR_VERTICAL_SLASH}}, {SCATTERED, 20}, {SCATTERED, 3}}},
};

static void add_cached(Suite *suite, row_runner *run, layer_case layer, cache_kind kind)
{
    layer.attention.name = format("%s, %s", layer.attention.name, kind.name ? kind.name : "no cache");
    add_row_within(suite, FAST_PATHS, layer.attention.name, run,
                   test_copy(&(cached_case){layer, kind}, sizeof(cached_case)));
}

/* What lies before the bias that counts is NaN. */
START_TEST(an_oversized_bias_is_cropped)
{
    const layer_case spec = {{"cropped", LAST_QUERIES, .bias = {FAR_F32, .shared[FAR_TOKENS] = _i}}};
    const test_model *self = model_create(spec, rig.contexts[FAR_PATH_AUTO]);
    far_layer_step step = whole_step(self, 0);
    far_tensor *bias = &step.attention.bias;
    const int64_t more_rows = _i ? 0 : 3, more_columns = 8;
    bias->shape[FAR_TOKENS] += more_rows;
    bias->shape[FAR_DIM] += more_columns;
    bias->offset -= (uint64_t)(more_rows * bias->strides[FAR_TOKENS] + more_columns) * sizeof(float);
    expect_ok(far_layer_forward(self->layer, &step, NULL));
    judge_model(self, 0);
}
END_TEST

/* Without sinks, StreamingLLM's rule is a rotated window. */
START_TEST(a_stream_rotates_and_evicts)
{
    const layer_case spec = {
        {"stream", 150, 150, {.window = FAR_SET(60)}, GROUPS}, {.qk_gn = true}, .rotates = true, .rope.base = 500};
    const test_model *self = model_create(spec, rig.contexts[FAR_PATH_AUTO]);
    far_stream_cache *stream = model_stream(self, rig.contexts[FAR_PATH_AUTO], 60);
    for (int i = 1; i < COUNT(cuts); i++) {
        const far_layer_step own = step_over(self, cuts[i - 1], cuts[i] - cuts[i - 1]);
        const far_layer_step step = {own.x, own.y, .attention.lse = own.attention.lse, .stream = stream};
        expect_ok(far_layer_forward(self->layer, &step, NULL));
    }
    judge_model(self, 0);
}
END_TEST

START_TEST(the_callers_cache_grows_at_its_end)
{
    const test_model *self = model_create(stepped[0], rig.contexts[FAR_PATH_AUTO]);
    const test_array k = array_create("k", FAR_F16, SHAPE(2, 3, 150, 64), PADDED);
    const test_array v = array_create("v", FAR_F16, SHAPE(2, 3, 150, 64), TOKEN_MAJOR);
    for (int i = 1; i < COUNT(cuts); i++) {
        far_layer_step step = step_over(self, cuts[i - 1], cuts[i] - cuts[i - 1]);
        step.attention.k = far_tensor_slice(k.tensor, FAR_TOKENS, 0, cuts[i]);
        step.attention.v = far_tensor_slice(v.tensor, FAR_TOKENS, 0, cuts[i]);
        expect_ok(far_layer_forward(self->layer, &step, NULL));
    }
    judge_model(self, 0);
}
END_TEST

static far_tensor list_of_entries(const int64_t shape[FAR_AXES], const int32_t *entries)
{
    const test_array list = array_create("list", FAR_I32, shape, PADDED);
    memcpy(list.entries, entries, array_bytes(&list));
    array_write(&list);
    return list.tensor;
}

static far_tensor as_one_item(far_tensor packed)
{
    packed.shape[FAR_TOKENS] *= packed.shape[FAR_BATCH];
    packed.shape[FAR_BATCH] = 1;
    return packed;
}

/* The two items of a batch become packed sequences in shuffled pages, and the last rows belong to neither. */
START_TEST(packed_sequences_go_to_their_pages)
{
    enum { PAGE = 16, ENTRIES = 3, LONG = 40, SHORT = 37, ROWS = 2 * LONG };
    const layer_case spec = {{"pages", LONG, LONG, CAUSAL, .batch = 2, GROUPS, .without_lse = true},
                             .biased = true,
                             .x.layout = PACKED,
                             .y.layout = PACKED,
                             .rotates = true};
    const test_model *self = model_create(spec, rig.contexts[FAR_PATH_AUTO]);
    const int32_t table[2][ENTRIES] = {{4, 0, 5}, {2, 3, 1}};
    int32_t slots[ROWS], ids[ROWS];
    for (int32_t i = 0; i < ROWS; i++) {
        ids[i] = i % LONG;
        slots[i] = i < LONG + SHORT ? table[i / LONG][ids[i] / PAGE] * PAGE + ids[i] % PAGE : -1;
    }
    const far_sequences sequences = {
        .q_starts = list_of_entries(SHAPE(3, 1, 1, 1), (const int32_t[]){0, LONG, LONG + SHORT}),
        .k_lengths = list_of_entries(SHAPE(2, 1, 1, 1), (const int32_t[]){LONG, SHORT}),
        .page_table = list_of_entries(SHAPE(2, 1, ENTRIES, 1), (const int32_t *)table),
    };
    const far_layer_step step = {
        as_one_item(self->x.tensor),
        as_one_item(self->y.tensor),
        .attention = {.k = array_create("k", FAR_F16, SHAPE(6, 3, PAGE, 64), PADDED).tensor,
                      .v = array_create("v", FAR_F16, SHAPE(6, 3, PAGE, 64), PADDED).tensor,
                      .causal = true,
                      .sequences = &sequences},
        .slots = list_of_entries(SHAPE(1, 1, ROWS, 1), slots),
        .rope = &spec.rope,
        .positions.ids = list_of_entries(SHAPE(1, 1, ROWS, 1), ids),
    };
    const far_layer_step leaves_results_behind = whole_step(self, 0);
    expect_ok(far_layer_forward(self->layer, &leaves_results_behind, NULL));
    array_poison(&self->y);
    expect_ok(far_layer_forward(self->layer, &step, NULL));

    array_read(&self->y);
    project_keys(self);
    for (int64_t i = 0; i < LONG + SHORT; i++)
        expect_layer_row(self, (token_place){i / LONG, i % LONG}, 0, reference_bound(&self->problem.call));
    for (int64_t token = SHORT; token < LONG; token++)
        ck_assert_mem_eq(array_row(&self->y, 1, 0, token), self->reference.out.bias,
                         (size_t)self->spec.width * sizeof(float));
}
END_TEST

/* Were a scale lost on the way in or out, K or V would be wrong by a factor of 4, and not by e4m3's 2^-4. */
START_TEST(the_callers_cache_may_be_quantised)
{
    const test_model *self =
        model_create((layer_case){{"fp8", 70, 70, .without_lse = true}}, rig.contexts[FAR_PATH_AUTO]);
    far_layer_step step = whole_step(self, 0);
    step.attention.k = array_create("k", FAR_E4M3, SHAPE(1, 2, 70, 64), PADDED).tensor;
    step.attention.v = array_create("v", FAR_E4M3, SHAPE(1, 2, 70, 64), PADDED).tensor;
    step.attention.k_scale.value = 4;
    step.attention.v_scale.value = 0.25;
    expect_ok(far_layer_forward(self->layer, &step, NULL));
    array_read(&self->y);
    project_keys(self);
    for (int64_t token = 0; token < 70; token++)
        expect_layer_row(self, (token_place){0, token}, 0, 0.125);
}
END_TEST

PART_SUITE(layer_caches)
{
    if (suite_lacks_clblast(suite))
        return;
    for (int i = 0; i < COUNT(stepped); i++)
        for (int kind = 0; kind < CACHE_KINDS; kind++)
            add_cached(suite, run_steps, stepped[i], cache_kinds[kind]);
    for (int i = 0; i < COUNT(options); i++) {
        add_cached(suite, run_option, (layer_case){options[i]}, (cache_kind){0});
        add_cached(suite, run_option, (layer_case){options[i]}, cache_kinds[GROWING]);
        add_cached(suite, run_option, (layer_case){options[i]}, cache_kinds[ON_HOST]);
    }
    add_rows(suite, an_oversized_bias_is_cropped, 2);
    add_test(suite, a_stream_rotates_and_evicts);
    add_test(suite, the_callers_cache_grows_at_its_end);
    add_test(suite, packed_sequences_go_to_their_pages);
    add_test(suite, the_callers_cache_may_be_quantised);
}

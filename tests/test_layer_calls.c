/* A layer's memory, events and failures. */
#include "support/model.h"
#include "support/process.h"
#include "support/shim.h"

#include <math.h>
#include <stdlib.h>

static const layer_case usual = {
    {"usual", 70, 70, {.causal = true}, .heads = 6, .kv_heads = 3}, {.clip_qkv = 2}, .biased = true, .rotates = true};

static far_report forward(const test_model *self, int64_t first, int64_t count, far_call call)
{
    far_report report = {0};
    call.report = &report;
    const far_layer_step step = step_over(self, first, count);
    expect_ok(far_layer_forward(self->layer, &step, &call));
    return report;
}

START_TEST(a_prepared_step_only_enqueues)
{
    const test_model *self = model_create(usual, context_on(rig.queue, FAR_PATH_AUTO, NULL));
    const far_report plan = forward(self, 0, 70, (far_call){.prepare = true});
    forward(self, 0, 1, (far_call){.prepare = true});
    expect_untouched(&self->y);

    shim_reset();
    forward(self, 0, 1, (far_call){0});
    const far_report report = forward(self, 0, 70, (far_call){0});
    ck_assert(same_kernel(report, plan) && report.launches == plan.launches);
    ck_assert_int_eq(shim_count(SHIM_BUFFER) + shim_count(SHIM_BUILD), 0);
    ck_assert_int_eq(shim_count(SHIM_WAIT) + shim_count(SHIM_FINISH), 0);
    judge_model(self, 0);
}
END_TEST

/* Elsewhere each of CLBlast's products lies between two conversions, and the weights are widened. */
START_TEST(tensor_cores_add_one_launch_for_each_projection)
{
    layer_case spec = usual;
    spec.rotates = false;
    const test_model *self = model_create(spec, rig.contexts[_i]);
    const far_layer_info info = far_layer_describe(self->layer);
    const far_report alone = attend(rig.contexts[_i], &self->problem, (far_call){.prepare = true});
    const far_report report = forward(self, 0, 70, (far_call){.prepare = true});
    ck_assert(same_kernel(report, alone));
    ck_assert_int_eq(info.on_tensor_cores, _i >= FAR_PATH_MMA);
    ck_assert_int_eq(report.launches, alone.launches + (info.on_tensor_cores ? 2 : 4));
    ck_assert_uint_eq(info.copied_bytes, info.on_tensor_cores ? 0 : sizeof(float) * (12 + 6) * 64 * 72);
}
END_TEST

static uint64_t working_bytes(const test_model *self) { return far_layer_describe(self->layer).working_bytes; }

START_TEST(layers_share_their_memory_until_the_last_goes)
{
    far_context *context = context_on(rig.queue, FAR_PATH_AUTO, NULL);
    test_model *first = model_create(usual, context), *second = model_create(usual, context);
    const uint64_t at_first = working_bytes(second);
    forward(first, 0, 70, (far_call){0});
    const uint64_t bytes = working_bytes(second);
    ck_assert_uint_gt(bytes, at_first);
    far_layer_destroy(&first->layer);

    shim_reset();
    forward(second, 0, 70, (far_call){0});
    ck_assert_int_eq(shim_count(SHIM_BUFFER) + shim_count(SHIM_BUILD), 0);
    far_layer_destroy(&second->layer);
    judge_model(first, 0);
    judge_model(second, 0);
    ck_assert_uint_eq(working_bytes(model_create(usual, context)), at_first);
}
END_TEST

START_TEST(a_cache_on_the_host_takes_less_working_memory)
{
    uint64_t bytes[2];
    for (int on_host = 0; on_host < 2; on_host++) {
        test_model *self = model_create(usual, CONTEXT);
        model_add_cache(self, CONTEXT, cache_kinds[on_host ? ON_HOST : GROWING]);
        forward(self, 0, 70, (far_call){.prepare = true});
        bytes[on_host] = working_bytes(self);
        far_layer_destroy(&self->layer);
    }
    const uint64_t other_heads = sizeof(cl_half) * 70 * 8 * 64;
    ck_assert_uint_le(bytes[1] + other_heads, bytes[0]);
}
END_TEST

START_TEST(y_may_be_x)
{
    test_model *self = model_create(usual, CONTEXT);
    model_add_cache(self, CONTEXT, cache_kinds[ON_HOST]);
    memcpy(self->y.values, self->x.values, array_bytes(&self->y));
    array_write(&self->y);
    far_layer_step step = whole_step(self, 0);
    step.x = step.y;
    expect_ok(far_layer_forward(self->layer, &step, NULL));
    judge_model(self, 0);
}
END_TEST

/* CLBlast's products of a lone row read their output first. */
START_TEST(a_nan_does_not_outlive_its_step)
{
    layer_case spec = usual;
    spec.attention.queries = spec.attention.keys = 1;
    const test_model *self = model_create(spec, CONTEXT);
    array_poison(&self->kv_x);
    forward(self, 0, 1, (far_call){0});
    array_write(&self->kv_x);
    forward(self, 0, 1, (far_call){0});
    judge_model(self, 0);
}
END_TEST

/* x arrives only after the steps are made, and by way of another queue: a step that does not wait reads NaN. */
START_TEST(steps_keep_their_events)
{
    cl_command_queue queue = own_queue((queue_order)_i);
    if (!queue)
        return;
    far_context *context = context_on(queue, FAR_PATH_AUTO, NULL);
    test_model *self = model_create(usual, context);
    model_add_cache(self, context, cache_kinds[GROWING]);

    const int64_t cuts[] = {0, 0, 50, 51, 70};
    for (int i = 1; i < COUNT(cuts); i++) {
        cl_event gate = user_event(), done = NULL;
        array_poison(&self->kv_x);
        forward(self, cuts[i - 1], cuts[i] - cuts[i - 1], (far_call){&gate, 1, &done});
        release_event_later(done);
        expect_cl(clFlush(queue));
        array_write(&self->kv_x);
        ck_assert(is_pending(done));
        expect_cl(clSetUserEventStatus(gate, CL_COMPLETE));
        expect_cl(clWaitForEvents(1, &done));
    }
    judge_model(self, 0);
}
END_TEST

static cl_uint references_to(cl_context opencl)
{
    cl_uint count = 0;
    expect_cl(clGetContextInfo(opencl, CL_CONTEXT_REFERENCE_COUNT, sizeof count, &count, NULL));
    return count;
}

/* In f32, which always takes CLBlast. */
static far_layer *prepared_layer(far_context *context, far_tensor *memory)
{
    expect_ok(far_tensor_alloc(context, FAR_F32, SHAPE(1, 1, 64, 64), memory));
    const far_layer_options options = {1, .q = {*memory}, .k = {*memory}, .v = {*memory}, .out = {*memory}};
    far_layer *layer = NULL;
    expect_ok(far_layer_create(context, &options, &layer));
    expect_ok(far_layer_forward(layer, &(far_layer_step){*memory, *memory}, &(far_call){.prepare = true}));
    return layer;
}

/* A program that CLBlast kept would hold a reference. */
START_TEST(nothing_keeps_an_opencl_context_alive)
{
    for (int round = 0; round < 3; round++) {
        far_context *context = NULL;
        far_tensor memory;
        const far_context_options options = {.device = rig.device, .cache_folder = rig.kernel_cache};
        expect_ok(far_context_create(&options, &context));
        cl_context opencl = far_context_opencl(context);
        expect_cl(clRetainContext(opencl));
        far_layer *layer = prepared_layer(context, &memory);
        far_tensor_free(&memory);
        far_layer_destroy(&layer);
        far_context_destroy(&context);
        const cl_uint references = references_to(opencl);
        clReleaseContext(opencl);
        ck_assert_uint_eq(references, 1);
    }
}
END_TEST

START_TEST(a_layer_is_abandoned)
{
    const far_layer *volatile abandoned = prepared_layer(CONTEXT, &(far_tensor){0});
    exit(abandoned ? EXIT_SUCCESS : EXIT_FAILURE);
}
END_TEST

INNER_SUITE(abandoned_layer) { add_test(suite, a_layer_is_abandoned); }

START_TEST(a_process_may_exit_with_a_layer_alive)
{
    expect_success(finish_process(start_inner_suite(COMMAND("env"), "abandoned_layer")));
}
END_TEST

#define BAD_OPTIONS(cause, ...) \
    do { \
        far_layer_options o = self->options; \
        far_layer *layer = NULL; \
        __VA_ARGS__; \
        expect_invalid(far_layer_create(CONTEXT, &o, &layer), cause); \
        ck_assert_ptr_null(layer); \
    } while (0)

START_TEST(bad_options_are_refused)
{
    const test_model *self = model_describe(usual);
    const far_tensor row = far_tensor_slice(self->options.qkv.bias, FAR_DIM, 0, 64);
    BAD_OPTIONS("heads is 0", o.heads = 0);
    BAD_OPTIONS("must divide the 6 heads", o.kv_heads = 4);
    BAD_OPTIONS("divide into its 10 heads", o.kv_heads = 2);
    BAD_OPTIONS("qkv and q are both missing", o.qkv = (far_parameters){0});
    BAD_OPTIONS("must be left out", o.k = o.qkv);
    BAD_OPTIONS("out: weight is missing", o.out.weight = (far_tensor){0});
    BAD_OPTIONS("out: weight has type bf16", o.out.weight.type = FAR_BF16);
    BAD_OPTIONS("qkv: weight has type i32", o.qkv.weight.type = FAR_I32, o.qkv.weight.shape[FAR_TOKENS] = 12,
                o.qkv.bias = (far_tensor){0});
    BAD_OPTIONS("qkv: weight reaches past its buffer", o.qkv.weight.strides[FAR_TOKENS] *= 100);
    BAD_OPTIONS("qkv: bias has shape", o.qkv.bias = row);
    BAD_OPTIONS("out.weight has shape", o.out.weight.shape[FAR_DIM] = 64);
    BAD_OPTIONS("inputs is 0", o.qkv.weight.shape[FAR_DIM] = 0);
    BAD_OPTIONS("clip_qkv", o.clip_qkv = -1);
    BAD_OPTIONS("clip_qkv", o.clip_qkv = NAN);
    BAD_OPTIONS("qk_ln and qk_gn are both set", o.qk_ln = o.qk_gn = true);
    BAD_OPTIONS("neither qk_ln nor qk_gn", o.q_norm.weight = row);
    BAD_OPTIONS("neither qk_ln nor qk_gn", o.norm = FAR_RMS_NORM);
    BAD_OPTIONS("norm is 2", o.qk_gn = true, o.norm = FAR_NO_NORM);
    BAD_OPTIONS("epsilon", o.qk_gn = true, o.epsilon.value = -1);
    BAD_OPTIONS("k_norm: weight has shape", o.qk_ln = true, o.k_norm.weight = row);

    self = model_describe((layer_case){usual.attention, .separate = true});
    BAD_OPTIONS("v: weight is missing", o.v.weight = (far_tensor){0});
    BAD_OPTIONS("k.weight has shape", o.k = o.q);
    BAD_OPTIONS("k.weight has shape", o.v.weight.shape[FAR_DIM] = 64);
    expect_invalid(far_layer_create(CONTEXT, NULL, &(far_layer *){NULL}), "NULL");
}
END_TEST

static void expect_bad_step(const test_model *self, const far_layer_step *step, const far_call *call, far_status status,
                            const char *cause)
{
    const int64_t position = far_kv_cache_describe(self->cache).position;
    array_read(&self->y);
    array_read(&self->problem.lse);
    expect_refusal(far_layer_forward(self->layer, step, call), status, cause);
    expect_untouched(&self->y);
    expect_untouched(&self->problem.lse);
    ck_assert_int_eq(far_kv_cache_describe(self->cache).position, position);
}

#define REFUSED_STEP(status, cause, ...) \
    do { \
        far_layer_step s = good; \
        __VA_ARGS__; \
        expect_bad_step(self, &s, NULL, status, cause); \
    } while (0)
#define BAD_STEP(...) REFUSED_STEP(FAR_INVALID, __VA_ARGS__)

START_TEST(a_refused_step_leaves_the_cache_whole)
{
    test_model *self = model_create(usual, CONTEXT);
    model_add_cache(self, CONTEXT, cache_kinds[_i ? ON_HOST : GROWING]);
    forward(self, 0, 50, (far_call){0});
    const far_layer_step good = step_over(self, 50, 20);
    const far_tensor bias = array_create("bias", FAR_F32, SHAPE(1, 6, 20, 70), PADDED).tensor;

    BAD_STEP("x is missing", s.x = (far_tensor){0});
    BAD_STEP("x has shape", s.x.shape[FAR_DIM] = 64);
    BAD_STEP("x: the number of tokens is -1", s.x.shape[FAR_TOKENS] = -1);
    BAD_STEP("x has no buffer", s.x.buffer = NULL);
    BAD_STEP("kv_x has shape", s.kv_x = bias);
    BAD_STEP("y has shape", s.y.shape[FAR_TOKENS] = 19);
    BAD_STEP("y is written", s.y.strides[FAR_TOKENS] = 0);
    BAD_STEP("attention.q", s.attention.q = bias);
    BAD_STEP("several caches", s.attention.k = bias);
    BAD_STEP("bias", s.attention.bias = far_tensor_slice(bias, FAR_HEADS, 0, 2));
    BAD_STEP("bias", s.attention.bias = far_tensor_slice(bias, FAR_TOKENS, 0, 19));
    BAD_STEP("rope and rerope", s.attention.rerope = &(far_rerope){9});
    BAD_STEP("rotating Q", s.rope = &(far_rope){.width = 31});
    BAD_STEP("positions is set, but rope is not", s.rope = NULL, s.positions.first.value = 3);
    BAD_STEP("kv_positions is set, but kv_x is not", s.kv_positions.first.value = 3);
    BAD_STEP("with kv_positions it has no default", s.kv_x = s.x, s.kv_positions.first.value = 3);
    REFUSED_STEP(FAR_UNSUPPORTED, "batch_invariant", s.attention.batch_invariant = true);
    BAD_STEP("rate", s.cache = NULL, s.attention.dropout.rate = 1);
    if (_i)
        REFUSED_STEP(FAR_UNSUPPORTED, "dropout", s.attention.dropout.rate = 0.5);
    expect_bad_step(self, &good, &(far_call){.wait_count = 1}, FAR_INVALID, "wait");
    expect_bad_step(self, &good, &(far_call){.done = &(cl_event){NULL}, .prepare = true}, FAR_INVALID, "done");

    forward(self, 50, 20, (far_call){0});
    judge_model(self, 0);
}
END_TEST

START_TEST(caches_that_do_not_fit_are_refused)
{
    test_model *self = model_create(usual, CONTEXT);
    test_model *narrow = model_create((layer_case){{"narrow", .heads = 6, .kv_heads = 2}}, CONTEXT);
    test_model *foreign = model_create(usual, context_on(rig.queue, FAR_PATH_AUTO, NULL));
    model_add_cache(narrow, CONTEXT, cache_kinds[ON_HOST]);
    model_add_cache(foreign, context_on(rig.queue, FAR_PATH_AUTO, NULL), cache_kinds[GROWING]);
    const far_layer_step good = whole_step(self, 0);
    const far_attention *rows = &self->problem.call;
    const far_sequences sequences = {0};

    BAD_STEP("cache has kv_heads 2", s.cache = narrow->cache);
    BAD_STEP("another context", s.cache = foreign->cache);
    BAD_STEP("needs both", s.attention.k = rows->k);
    BAD_STEP("needs both", s.slots = rows->lse);
    BAD_STEP("the 70 new ones", s.attention.k = s.attention.v = far_tensor_slice(rows->k, FAR_TOKENS, 0, 69));
    BAD_STEP("writing to attention.k", s.attention.k = s.attention.v = rows->k);
    BAD_STEP("slots is missing", s.attention.k = rows->k, s.attention.v = rows->v, s.attention.sequences = &sequences);
    BAD_STEP("positions is missing", s.attention.sequences = &sequences);
    BAD_STEP("projecting into y", s.attention.k = rows->k, s.attention.v = rows->v, s.y.type = FAR_BOOL);
    expect_nothing_written(&self->problem);

    far_stream_cache *stream = model_stream(self, CONTEXT, 60);
    BAD_STEP("rope is set", s.stream = stream);
    BAD_STEP("softcap is set", s.stream = stream, s.rope = NULL, s.attention.softcap = 30);
    BAD_STEP("projecting into y", s.stream = stream, s.rope = NULL, s.y.type = FAR_BOOL);
    ck_assert_int_eq(far_stream_cache_tokens(stream), 0);
}
END_TEST

static far_tensor lying_on(far_tensor tensor, const far_tensor *other)
{
    return (far_tensor){other->buffer,
                        other->offset,
                        tensor.type,
                        {tensor.shape[0], tensor.shape[1], tensor.shape[2], tensor.shape[3]}};
}

/* No one call of the core sees any of these pairs. */
START_TEST(outputs_that_overlap_are_refused)
{
    const test_model *self = model_create(usual, CONTEXT);
    const far_layer_step good = whole_step(self, 0);
    const far_attention *rows = &self->problem.call;
    const far_tensor matrix = array_create("matrix", FAR_F32, SHAPE(1, 6, 70, 70), PADDED).tensor;

    BAD_STEP("y overlaps lse", s.attention.lse = lying_on(s.attention.lse, &s.y));
    BAD_STEP("y overlaps matrix", s.attention.matrix = matrix, s.y = lying_on(s.y, &matrix));
    BAD_STEP("y overlaps attention.k", s.attention.k = rows->k, s.attention.v = rows->v, s.y = lying_on(s.y, &rows->k));
    BAD_STEP("y overlaps attention.v", s.attention.k = rows->k, s.attention.v = rows->v, s.y = lying_on(s.y, &rows->v));
    BAD_STEP("lse overlaps x", s.attention.lse = lying_on(s.attention.lse, &s.x));
    expect_nothing_written(&self->problem);
}
END_TEST

SUITE("layer_calls")
{
    enum { CACHE_PLACES = 2 };
    if (suite_lacks_clblast(suite))
        return;
    add_test(suite, a_prepared_step_only_enqueues);
    add_on_paths(suite, tensor_cores_add_one_launch_for_each_projection);
    add_test(suite, layers_share_their_memory_until_the_last_goes);
    add_test(suite, a_cache_on_the_host_takes_less_working_memory);
    add_test(suite, y_may_be_x);
    add_test(suite, a_nan_does_not_outlive_its_step);
    add_rows(suite, steps_keep_their_events, QUEUE_ORDERS);
    add_test(suite, nothing_keeps_an_opencl_context_alive);
    add_test(suite, a_process_may_exit_with_a_layer_alive);
    add_test(suite, bad_options_are_refused);
    add_rows(suite, a_refused_step_leaves_the_cache_whole, CACHE_PLACES);
    add_test(suite, caches_that_do_not_fit_are_refused);
    add_test(suite, outputs_that_overlap_are_refused);
}

/* The managed KV caches' memory, events and failures, which are the same on every path. */
#include "support/conversation.h"
#include "support/shim.h"

#include <farattn/sequences.h>
#include <math.h>
#include <time.h>

static void expect_only_enqueues(void)
{
    ck_assert_int_eq(shim_count(SHIM_BUFFER) + shim_count(SHIM_BUILD), 0);
    ck_assert_int_eq(shim_count(SHIM_WAIT) + shim_count(SHIM_FINISH), 0);
}

START_TEST(a_warm_step_is_a_write_and_an_attention)
{
    const conversation self = usual_conversation(CONTEXT, cache_kinds[_i ? SNAPPED : GROWING], 130);
    feed(&self, 100, (far_call){0});
    feed(&self, 1, (far_call){0});
    far_attention plain = step_of(&self, 0, 1);
    plain.k = self.problem.call.k;
    plain.v = self.problem.call.v;
    far_report attention;
    expect_ok(far_attend(CONTEXT, &plain, &(far_call){.prepare = true, .report = &attention}));

    shim_reset();
    for (int i = 0; i < 29; i++)
        ck_assert_int_eq(feed(&self, 1, (far_call){0}).launches, 1 + attention.launches);
    ck_assert_int_eq(shim_count(SHIM_LAUNCH), 29 * (int64_t)(1 + attention.launches));
    ck_assert_int_eq(shim_count(SHIM_COPY) + shim_count(SHIM_MARKER) + shim_count(SHIM_FLUSH), 0);
    expect_only_enqueues();
    judge_conversation(&self, 100);
}
END_TEST

START_TEST(a_prepared_step_changes_nothing_and_then_only_enqueues)
{
    cache_kind kind = cache_kinds[_i % CACHE_KINDS];
    kind.part_heads = _i / CACHE_KINDS;
    const conversation self = usual_conversation(CONTEXT, kind, 300);
    const int64_t counts[] = {100, 199, 1};
    for (int i = 0; i < COUNT(counts); i++) {
        shim_reset();
        const far_report plan = feed(&self, counts[i], (far_call){.prepare = true});
        ck_assert_int_eq(shim_count(SHIM_LAUNCH) + shim_count(SHIM_COPY) + shim_count(SHIM_MARKER), 0);

        shim_reset();
        ck_assert(same_kernel(feed(&self, counts[i], (far_call){0}), plan));
        ck_assert(kind.part_heads || shim_count(SHIM_LAUNCH) == plan.launches);
        expect_only_enqueues();
    }
    judge_conversation(&self, 100);
}
END_TEST

/* Of one head, without queries. */
static conversation long_history(cache_kind kind, int64_t tokens, far_kv_cache_options options)
{
    return conversation_describe((test_case){"history", 0, tokens, .heads = 1}, kind, options);
}

START_TEST(growth_is_amortised)
{
    enum { TOKENS = 20000, STEP = 20, TOKEN_BYTES = 2 * 64 * 2 };
    conversation self = long_history(cache_kinds[GROWING], TOKENS, (far_kv_cache_options){0});
    conversation_open(&self, CONTEXT);
    store_only(&self, STEP);
    shim_reset();
    while (position_of(&self) < TOKENS)
        store_only(&self, STEP);
    ck_assert_uint_le(shim_allocated().device_bytes, UINT64_C(11) * TOKENS * TOKEN_BYTES);
    ck_assert_uint_le(far_kv_cache_describe(self.cache).device_bytes, UINT64_C(9) * TOKENS * TOKEN_BYTES / 8);
    judge_conversation(&self, 0);
}
END_TEST

START_TEST(reserved_room_is_all_that_is_taken)
{
    conversation self = long_history(cache_kinds[_i], 400, (far_kv_cache_options){.reserve = 400});
    conversation_open(&self, CONTEXT);
    const far_kv_cache_info before = far_kv_cache_describe(self.cache);
    shim_reset();
    while (position_of(&self) < 400)
        store_only(&self, 40);
    ck_assert_int_eq(shim_count(SHIM_BUFFER), 0);
    ck_assert_uint_eq(far_kv_cache_describe(self.cache).host_bytes, before.host_bytes);
}
END_TEST

/* Feeds the conversation to a new cache twice. The first time the context makes its kernels and scratch, so that all
 * that the shim then counts is the cache's. */
static void watch(conversation *self, void (*feed_all)(const conversation *))
{
    for (int round = 0; round < 2; round++) {
        shim_reset();
        conversation_open(self, CONTEXT);
        feed_all(self);
    }
}

static void feed_long_and_short_steps(const conversation *self)
{
    const int64_t counts[] = {200, 1, 248, 1};
    for (int i = 0; i < COUNT(counts); i++)
        feed(self, counts[i], (far_call){0});
}

START_TEST(memory_keeps_to_its_limits)
{
    const test_case inputs = {"limits", 450, 450, {.causal = true}, .heads = 6, .kv_heads = 3};
    conversation self = conversation_describe(inputs, cache_kinds[_i], (far_kv_cache_options){0});
    watch(&self, feed_long_and_short_steps);
    const shim_memory taken = shim_allocated();
    const far_kv_cache_info info = far_kv_cache_describe(self.cache);
    if (self.options.max_buffer_bytes)
        ck_assert_uint_le(taken.largest_buffer, self.options.max_buffer_bytes);
    if (self.options.device_budget) {
        ck_assert_uint_le(taken.device_bytes, self.options.device_budget);
        ck_assert_uint_eq(info.device_bytes, taken.device_bytes);
        ck_assert_uint_gt(info.host_bytes, self.options.device_budget);
    }
    judge_conversation(&self, 200);
}
END_TEST

static void store_and_decode(const conversation *self)
{
    store_only(self, self->problem.spec.keys - self->problem.spec.queries);
    const far_attention step = closing_step(self);
    expect_ok(far_kv_cache_step(self->cache, &step, NULL));
}

START_TEST(a_context_of_many_budgets_is_served)
{
    enum { TOKENS = 40000, QUERIES = 2, BUDGET = 1 << 20, TOKEN_BYTES = 2 * 2 * 64 * 2 };
    const test_case inputs = {"many budgets", QUERIES, TOKENS, {.causal = true}, .heads = 8, .kv_heads = 2};
    conversation self = conversation_describe(inputs, cache_kinds[GROWING], (far_kv_cache_options){0});
    self.options.device_budget = BUDGET;
    watch(&self, store_and_decode);
    ck_assert_uint_le(shim_allocated().device_bytes, BUDGET);
    ck_assert_uint_ge(far_kv_cache_describe(self.cache).host_bytes, (uint64_t)TOKENS * TOKEN_BYTES);
    judge(CONTEXT, &self.problem, inputs.name);
}
END_TEST

START_TEST(a_window_fetches_only_its_keys)
{
    const test_case inputs = {"window", 450, 450, {.window = FAR_SET(10), .sinks = 2}, .heads = 1};
    conversation self = conversation_describe(inputs, cache_kinds[ON_HOST_IN_PIECES], (far_kv_cache_options){0});
    conversation_open(&self, CONTEXT);
    feed(&self, 449, (far_call){0});
    shim_reset();
    feed(&self, 1, (far_call){0});
    ck_assert_int_eq(shim_count(SHIM_COPY), 6); /* K and V of the sinks, the window and the new token */
    judge_conversation(&self, 0);
}
END_TEST

/* Stops a queue behind the first attention that is launched on it. */
typedef struct stall {
    cl_command_queue queue;
    cl_event gate;
    bool armed;
} stall;

static void stall_after_attention(void *user, const far_launch *launch)
{
    stall *self = user;
    if (self->armed && strcmp(launch->kernel, "write_kv") != 0) {
        self->armed = false;
        clEnqueueBarrierWithWaitList(self->queue, 1, &self->gate, NULL);
    }
}

static bool ends_soon(cl_event event)
{
    for (int i = 0; i < 20000 && is_pending(event); i++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    return !is_pending(event);
}

/* The step brings no tokens, so its last copy is the second head's upload. */
START_TEST(the_next_head_arrives_while_this_one_is_busy)
{
    stall *busy = test_copy(&(stall){own_queue(IN_ORDER)}, sizeof *busy);
    far_context *context = fresh_context((far_context_options){busy->queue, .cache_folder = rig.kernel_cache,
                                                               .on_launch = stall_after_attention, .user = busy},
                                         NULL);
    conversation self = conversation_describe(prefill, cache_kinds[ON_HOST], (far_kv_cache_options){0});
    conversation_open(&self, context);
    store_only(&self, prefill.keys);
    const far_attention step = closing_step(&self);

    cl_event done = NULL, copied = NULL;
    *busy = (stall){busy->queue, user_event(), true};
    expect_ok(far_kv_cache_step(self.cache, &step, &(far_call){.done = &done}));
    release_event_later(done);
    expect_cl(clEnqueueMarkerWithWaitList(shim_copy_queue(), 0, NULL, &copied));
    release_event_later(copied);
    expect_cl(clFlush(shim_copy_queue()));
    ck_assert(ends_soon(copied));
    ck_assert(is_pending(done));
    expect_cl(clSetUserEventStatus(busy->gate, CL_COMPLETE));
    judge_conversation(&self, 0);
}
END_TEST

/* K arrives only after the step is made, and by way of another queue: a step that does not wait reads NaN. */
static void feed_behind_a_gate(const conversation *self, int64_t count)
{
    cl_event gate = user_event(), done = NULL;
    array_poison(&self->problem.k);
    feed(self, count, (far_call){&gate, 1, &done});
    release_event_later(done);
    expect_cl(clFlush(far_context_queue(self->context)));
    array_write(&self->problem.k);
    ck_assert(is_pending(done));
    expect_cl(clSetUserEventStatus(gate, CL_COMPLETE));
    expect_cl(clWaitForEvents(1, &done));
}

/* The last steps have no events, and only the cache keeps them in order. They are few, as PoCL slows down sharply with
 * many commands pending on an out-of-order queue. */
START_TEST(steps_keep_their_events_and_order)
{
    cl_command_queue queue = own_queue((queue_order)_i);
    if (!queue)
        return;
    far_context *context = context_on(queue, FAR_PATH_AUTO, NULL);
    for (int kind = 0; kind < CACHE_KINDS; kind++) {
        const conversation self = usual_conversation(context, cache_kinds[kind], 160);
        const int64_t gated[] = {0, 80, 1, 0, 70};
        for (int i = 0; i < COUNT(gated); i++)
            feed_behind_a_gate(&self, gated[i]);
        while (position_of(&self) < 153)
            feed(&self, 1, (far_call){0});
        feed_the_rest(&self);
        judge_conversation(&self, 80);
    }
}
END_TEST

START_TEST(work_outlives_its_cache)
{
    const test_case inputs = {"outlived", 200, 200, {.causal = true}};
    conversation self = conversation_describe(inputs, cache_kinds[_i], (far_kv_cache_options){0});
    expect_ok(far_kv_cache_create(CONTEXT, &self.options, &self.cache));
    feed(&self, 60, (far_call){0});
    cl_event gate = user_event();
    feed(&self, 140, (far_call){&gate, 1});
    far_kv_cache_destroy(&self.cache);
    ck_assert_ptr_null(self.cache);
    expect_cl(clSetUserEventStatus(gate, CL_COMPLETE));
    judge(CONTEXT, &self.problem, cache_kinds[_i].name);
}
END_TEST

/* A conversation in the same cache whose tokens are NaN. */
static conversation spoilt_twin(const conversation *self)
{
    conversation twin = *self;
    twin.problem = problem_create(self->problem.spec);
    array_poison(&twin.problem.k);
    array_poison(&twin.problem.v);
    return twin;
}

START_TEST(forgotten_tokens_leave_no_trace)
{
    const conversation self = usual_conversation(CONTEXT, cache_kinds[_i], 200), spoilt = spoilt_twin(&self);
    const int64_t prompts[] = {100, 20};
    for (int i = 0; i < COUNT(prompts); i++) {
        far_kv_cache_reset(self.cache);
        feed_the_rest(&spoilt);
        far_kv_cache_reset(self.cache);
        feed(&self, prompts[i], (far_call){0});
        feed(&self, 5, (far_call){0});
        feed_the_rest(&spoilt);
        expect_ok(far_kv_cache_truncate(self.cache, prompts[i] + 2));
        feed(&self, 1, (far_call){0});

        const far_attention abandoned = heads_of(&spoilt, step_of(&spoilt, 0, 30), 0, 1);
        expect_ok(far_kv_cache_step_heads(self.cache, 0, &abandoned, NULL));
        expect_ok(far_kv_cache_truncate(self.cache, position_of(&self)));
        feed_the_rest(&self);
        judge_conversation(&self, prompts[i]);
    }
}
END_TEST

#define SMALL FAR_F16, 1, 4, 2, 64

START_TEST(bad_options_are_refused)
{
    static const struct {
        const char *cause;
        far_kv_cache_options options;
    } rows[] = {
        {"type", {FAR_I32, 1, 4, 2, 64}},
        {"type", {FAR_NO_TYPE, 1, 4, 2, 64}},
        {"v_type", {SMALL, .v_type = FAR_BOOL}},
        {"batch", {FAR_F16, 0, 4, 2, 64}},
        {"heads", {FAR_F16, FAR_MAX_ROWS, 4, 2, 64}},
        {"divide", {FAR_F16, 1, 4, 3, 64}},
        {"dim", {FAR_F16, 1, 4, 2, FAR_MAX_DIM + 1}},
        {"dim 40", {FAR_Q8_0, 1, 4, 2, 40}},
        {"dim 16", {FAR_Q4_0, 1, 4, 2, 64, 16, .v_in_k = true}},
        {"v_dim", {SMALL, 128, .v_in_k = true}},
        {"v_type", {SMALL, .v_type = FAR_F32, .v_in_k = true}},
        {"v_scale", {FAR_E4M3, 1, 4, 2, 64, .v_in_k = true, .v_scale = FAR_SET(2)}},
        {"k_scale", {SMALL, .k_scale = FAR_SET(2)}},
        {"v_scale", {FAR_E5M2, 1, 4, 2, 64, .v_scale = FAR_SET(NAN)}},
        {"capacity", {SMALL, .capacity = -1}},
        {"reserve", {SMALL, .reserve = 11, .capacity = 10}},
        {"max_buffer_bytes", {SMALL, .max_buffer_bytes = 127}},
        {"device_budget", {SMALL, .device_budget = 1055}},
        {"device_budget", {SMALL, .device_budget = 1 << 20, .snap = {64}}},
        {"snap.keep", {SMALL, .snap = {-1}}},
        {"snap.keep", {SMALL, .capacity = 63, .snap = {64}}},
        {"snap.keep", {SMALL, .snap.window = 8}},
        {"snap.window is 32", {SMALL, .snap = {32}}},
        {"snap.window", {SMALL, .snap = {64, -1}}},
        {"pool_width", {SMALL, .snap = {64, .pool_width = 4}}},
    };
    far_kv_cache *cache = NULL;
    for (int i = 0; i < COUNT(rows); i++) {
        expect_invalid(far_kv_cache_create(CONTEXT, &rows[i].options, &cache), rows[i].cause);
        ck_assert_ptr_null(cache);
    }
    expect_invalid(far_kv_cache_create(CONTEXT, NULL, &cache), "NULL");
    expect_invalid(far_kv_cache_step(NULL, &(far_attention){0}, NULL), "NULL");
    expect_invalid(far_kv_cache_truncate(NULL, 0), "NULL");
}
END_TEST

START_TEST(the_least_memory_is_enough)
{
    const test_case inputs = {"least", 12, 12, {.causal = true}, .heads = 4, .kv_heads = 2};
    conversation self = conversation_describe(inputs, cache_kinds[GROWING], (far_kv_cache_options){0});
    self.options.max_buffer_bytes = _i ? 0 : 128;
    self.options.device_budget = _i ? 1056 : 0;
    conversation_open(&self, CONTEXT);
    feed(&self, 5, (far_call){0});
    feed_the_rest(&self);
    judge_conversation(&self, 0);
}
END_TEST

static void expect_no_effect(const conversation *self, far_kv_cache_info before)
{
    const far_kv_cache_info now = far_kv_cache_describe(self->cache);
    ck_assert_int_eq(shim_count(SHIM_LAUNCH) + shim_count(SHIM_COPY), 0);
    ck_assert(now.position == before.position && now.host_bytes == before.host_bytes);
}

static void expect_bad_step(const conversation *self, far_attention step, const far_call *call, const char *cause)
{
    const far_kv_cache_info before = far_kv_cache_describe(self->cache);
    shim_reset();
    expect_invalid(far_kv_cache_step(self->cache, &step, call), cause);
    expect_no_effect(self, before);
}

/* `s` with other options. */
#define SPOILT(...) ((far_attention){s.q, s.k, s.v, s.out, s.lse, __VA_ARGS__})

static void expect_bad_tensors(const conversation *self, far_attention s)
{
    far_tensor overrunning = s.k, integers = s.v, half_lse = s.lse, one_head = s.out;
    overrunning.shape[FAR_TOKENS] = FAR_MAX_TOKENS / 2;
    integers.type = FAR_I32;
    half_lse.type = FAR_F16;
    one_head.strides[FAR_HEADS] = 0;
    const far_tensor fewer_heads = far_tensor_slice(s.lse, FAR_HEADS, 0, 5);

    expect_bad_step(self, (far_attention){s.q, s.k, far_tensor_slice(s.v, FAR_TOKENS, 0, 9), s.out}, NULL,
                    "v has tokens 9");
    expect_bad_step(self, heads_of(self, s, 0, 1), NULL, "k has heads 1");
    expect_bad_step(self, (far_attention){s.k, s.k, s.v, s.out}, NULL, "q has heads 3");
    expect_bad_step(self, (far_attention){s.q, s.k, .out = s.out}, NULL, "v is missing");
    expect_bad_step(self, (far_attention){s.q, s.k, s.v}, NULL, "out is missing");
    expect_bad_step(self, (far_attention){.k = s.k, .v = s.v, .lse = s.lse}, NULL, "q is missing");
    expect_bad_step(self, (far_attention){s.q, overrunning, overrunning, s.out}, NULL, "k reaches past");
    expect_bad_step(self, (far_attention){s.q, s.k, integers, s.out}, NULL, "v has type i32");
    expect_bad_step(self, (far_attention){s.q, s.k, s.v, s.out, half_lse}, NULL, "lse");
    expect_bad_step(self, (far_attention){s.q, s.k, s.v, s.out, fewer_heads}, NULL, "lse");
    expect_bad_step(self, (far_attention){s.q, s.k, s.v, one_head}, NULL, "overlap");
    expect_bad_step(self, (far_attention){s.q, s.k, s.v, s.q}, NULL, "overlaps");
    expect_bad_step(self, (far_attention){s.q, far_tensor_slice(s.out, FAR_HEADS, 3, 3), s.v, s.out}, NULL, "overlaps");
}

START_TEST(a_refused_step_leaves_the_cache_whole)
{
    const conversation self = usual_conversation(CONTEXT, cache_kinds[_i], 300);
    feed(&self, 100, (far_call){0});
    const far_attention s = step_of(&self, 100, 200);
    const far_pattern patterns[5] = {{FAR_DENSE}};
    const far_tensor wide_bias = array_create("bias", FAR_F32, SHAPE(1, 1, 1, 301), PADDED).tensor;

    expect_bad_tensors(&self, s);
    expect_bad_step(&self, SPOILT(.bias = wide_bias), NULL, "bias");
    expect_bad_step(&self, SPOILT(.window = FAR_SET(-1)), NULL, "window");
    expect_bad_step(&self, SPOILT(.window_left = FAR_SET(INT64_MIN)), NULL, "window_left");
    expect_bad_step(&self, SPOILT(.alibi = {-1}), NULL, _i < LOSSLESS_KINDS ? "max_bias" : "alibi");
    expect_bad_step(&self, SPOILT(.sinks = 3), NULL, "sinks");
    expect_bad_step(&self, SPOILT(.scale = FAR_SET(NAN)), NULL, "scale");
    expect_bad_step(&self, SPOILT(.k_scale = FAR_SET(1)), NULL, "k_scale");
    expect_bad_step(&self, SPOILT(.sequences = &(far_sequences){.max_keys = 1}), NULL, "sequences");
    expect_bad_step(&self, SPOILT(.rerope = &(far_rerope){0}), NULL, "rerope");
    if (_i == GROWING || _i == HEADS_APART || _i == ON_HOST)
        expect_bad_step(&self, SPOILT(.sparse = &(far_sparse){patterns, COUNT(patterns)}), NULL, "pattern_count");
    expect_bad_step(&self, s, &(far_call){.wait_count = 1}, "wait");
    expect_bad_step(&self, s, &(far_call){.done = &(cl_event){NULL}, .prepare = true}, "done");
    expect_invalid(far_kv_cache_truncate(self.cache, 101), "position");
    expect_invalid(far_kv_cache_truncate(self.cache, -1), "position");
    feed_the_rest(&self);
    judge_conversation(&self, 100);
}
END_TEST

START_TEST(a_full_cache_refuses_more)
{
    const int64_t dropped = cache_kinds[_i].snap.keep ? 100 - cache_kinds[_i].snap.keep : 0;
    const test_case inputs = {"full", 150, 150, {.causal = true}};
    conversation self =
        conversation_describe(inputs, cache_kinds[_i], (far_kv_cache_options){.capacity = 150 - dropped});
    conversation_open(&self, CONTEXT);
    feed(&self, 100, (far_call){0});
    expect_bad_step(&self, step_of(&self, 0, 51), NULL, "full");
    feed_the_rest(&self);
    expect_bad_step(&self, step_of(&self, 0, 1), NULL, "capacity");
    judge_conversation(&self, 100);
}
END_TEST

START_TEST(snapkv_refuses_what_it_cannot_honour)
{
    const conversation self = usual_conversation(CONTEXT, cache_kinds[SNAPPED], 120);
    far_attention s = step_of(&self, 0, 100);
    const far_attention late = step_of(&self, 85, 15);
    expect_bad_step(&self, (far_attention){.k = s.k, .v = s.v}, NULL, "snap.window");
    expect_bad_step(&self, (far_attention){late.q, s.k, s.v, late.out}, NULL, "snap.window");
    expect_bad_step(&self, SPOILT(.alibi = {8}), NULL, "alibi");
    expect_bad_step(&self, SPOILT(.q_offset = FAR_SET(0)), NULL, "q_offset");

    const far_sparse dense = {&(far_pattern){FAR_DENSE}, 1};
    expect_ok(far_kv_cache_step(self.cache, &SPOILT(.sparse = &dense), NULL));
    s = step_of(&self, 100, 20);
    expect_bad_step(&self, SPOILT(.sparse = &dense), NULL, "sparse");
    expect_bad_step(&self, SPOILT(.window_right = FAR_SET(0)), NULL, "window_right");
    expect_invalid(far_kv_cache_truncate(self.cache, 99), "compressed");
    feed_the_rest(&self);
    judge_conversation(&self, 100);
}
END_TEST

START_TEST(parts_must_come_in_order)
{
    const conversation self = usual_conversation(CONTEXT, cache_kinds[GROWING], 60);
    const far_attention whole = step_of(&self, 0, 60);
    const far_attention first = heads_of(&self, whole, 0, 1), rest = heads_of(&self, whole, 1, 2);
    const far_attention shorter = heads_of(&self, step_of(&self, 0, 59), 1, 2), none = heads_of(&self, whole, 0, 0);
    expect_invalid(far_kv_cache_step_heads(self.cache, 1, &rest, NULL), "first_kv_head is 1");
    expect_invalid(far_kv_cache_step_heads(self.cache, -1, &first, NULL), "first_kv_head is -1");
    expect_invalid(far_kv_cache_step_heads(self.cache, 0, &none, NULL), "0 heads");
    expect_ok(far_kv_cache_step_heads(self.cache, 0, &first, NULL));
    expect_invalid(far_kv_cache_step(self.cache, &whole, NULL), "unfinished");
    expect_invalid(far_kv_cache_step_heads(self.cache, 1, &whole, NULL), "3 heads");
    expect_invalid(far_kv_cache_step_heads(self.cache, 1, &shorter, NULL), "59 tokens");
    expect_ok(far_kv_cache_step_heads(self.cache, 1, &rest, NULL));
    judge_conversation(&self, 0);
}
END_TEST

START_TEST(bad_reads_are_refused)
{
    const conversation self = usual_conversation(CONTEXT, cache_kinds[_i], 30);
    feed_the_rest(&self);
    const test_array k = array_create("k", FAR_F16, SHAPE(1, 3, 20, 64), PADDED);
    const test_array v = array_create("v", FAR_F16, SHAPE(1, 3, 20, 64), PADDED);
    far_tensor other_type = v.tensor, one_head = v.tensor;
    other_type.type = FAR_BF16;
    one_head.strides[FAR_HEADS] = 0;
    const far_tensor fewer = far_tensor_slice(v.tensor, FAR_TOKENS, 0, 19);

    expect_invalid(far_kv_cache_read(self.cache, 11, &k.tensor, &v.tensor, NULL), "first is 11");
    expect_invalid(far_kv_cache_read(self.cache, -1, &k.tensor, &v.tensor, NULL), "first is -1");
    expect_invalid(far_kv_cache_read(self.cache, 0, &k.tensor, NULL, NULL), "v is missing");
    expect_invalid(far_kv_cache_read(self.cache, 0, &k.tensor, &fewer, NULL), "v has tokens 19");
    expect_invalid(far_kv_cache_read(self.cache, 0, &k.tensor, &other_type, NULL), "v has type bf16");
    expect_invalid(far_kv_cache_read(self.cache, 0, &k.tensor, &one_head, NULL), "overlap");
    expect_invalid(far_kv_cache_read(self.cache, 0, &k.tensor, &k.tensor, NULL), "overlaps");
    expect_untouched(&k);
    expect_untouched(&v);
}
END_TEST

SUITE("kv_cache_calls")
{
    enum { BOTH_WAYS = 2 };
    add_rows(suite, a_warm_step_is_a_write_and_an_attention, BOTH_WAYS);
    add_rows(suite, a_prepared_step_changes_nothing_and_then_only_enqueues, BOTH_WAYS * CACHE_KINDS);
    add_test(suite, growth_is_amortised);
    add_rows(suite, reserved_room_is_all_that_is_taken, LOSSLESS_KINDS);
    add_rows(suite, memory_keeps_to_its_limits, LOSSLESS_KINDS);
    add_test(suite, a_context_of_many_budgets_is_served);
    add_test(suite, a_window_fetches_only_its_keys);
    add_test(suite, the_next_head_arrives_while_this_one_is_busy);
    add_rows(suite, steps_keep_their_events_and_order, QUEUE_ORDERS);
    add_rows(suite, work_outlives_its_cache, LOSSLESS_KINDS);
    add_rows(suite, forgotten_tokens_leave_no_trace, CACHE_KINDS);
    add_test(suite, bad_options_are_refused);
    add_rows(suite, the_least_memory_is_enough, BOTH_WAYS);
    add_rows(suite, a_refused_step_leaves_the_cache_whole, CACHE_KINDS);
    add_rows(suite, a_full_cache_refuses_more, CACHE_KINDS);
    add_test(suite, snapkv_refuses_what_it_cannot_honour);
    add_test(suite, parts_must_come_in_order);
    add_rows(suite, bad_reads_are_refused, LOSSLESS_KINDS);
}

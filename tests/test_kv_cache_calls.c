/* The managed KV caches' memory and events, which are the same on every path. */
#include "support/conversation.h"
#include "support/shim.h"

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
    add_rows(suite, the_least_memory_is_enough, BOTH_WAYS);
}

/* Memory stays flat over a long decode. The shim counts the references and blocks that the libraries hold, and glibc
 * the bytes of the whole process, where a driver keeps the objects that nobody released. */
#include "support/conversation.h"
#include "support/shim.h"

#include <farattn/stream_cache.h>
#include <malloc.h>
#include <stdlib.h>

enum {
    STEPS = 100000,
    WARM_STEPS = 2000,
    STEPS_IN_FLIGHT = 50,
    KEYS = 64,
    SLACK_BYTES =
        1 << 20, /* for the driver's pools; the smallest block that malloc has, once a step, is three times it */
};

typedef far_status stepper(void *subject, int64_t index, const far_call *call);

typedef struct holdings {
    int objects[SHIM_OBJECTS];
    int64_t heap_bytes;
} holdings;

static holdings holdings_now(void)
{
    holdings now = {0};
    for (shim_object kind = 0; kind < SHIM_OBJECTS; kind++)
        now.objects[kind] = shim_held(kind);
#if defined __GLIBC__ && __GLIBC_MINOR__ >= 33
    const struct mallinfo2 heap = mallinfo2();
    now.heap_bytes = (int64_t)(heap.uordblks + heap.hblkhd);
#endif
    return now;
}

/* Calls that ask for an event take another way through the library, so every other one does. */
static far_status take_step(stepper *step, void *subject, int64_t index)
{
    cl_event done = NULL;
    const far_status status = step(subject, index, &(far_call){.done = index % 2 ? &done : NULL});
    if (done)
        clReleaseEvent(done);
    return status == FAR_OK && (index + 1) % STEPS_IN_FLIGHT == 0 ? far_finish(CONTEXT) : status;
}

/* Check's own assertions write to a file even when they pass, which is too slow for every step. */
static holdings take_steps(stepper *step, void *subject, int64_t first, int64_t end)
{
    for (int64_t index = first; index < end; index++)
        if (take_step(step, subject, index) != FAR_OK)
            ck_abort_msg("step %d failed: %s", (int)index, far_error_message());
    return holdings_now();
}

static void expect_flat_memory(stepper *step, void *subject)
{
    const holdings warm = take_steps(step, subject, 0, WARM_STEPS);
    shim_reset();
    const holdings last = take_steps(step, subject, WARM_STEPS, STEPS);

    /* A host-resident cache keeps its latest copy's event only if that was still running when the step ended. */
    for (shim_object kind = 0; kind < SHIM_OBJECTS; kind++)
        ck_assert_msg(abs(last.objects[kind] - warm.objects[kind]) <= (kind == HELD_EVENTS),
                      "shim_object %d went from %d to %d", kind, warm.objects[kind], last.objects[kind]);
    ck_assert_int_eq(shim_count(SHIM_BUFFER) + shim_count(SHIM_BUILD), 0);
    if (!skip_unless(warm.heap_bytes, "the heap's size is known only to glibc's own allocator"))
        ck_assert_int_lt(last.heap_bytes - warm.heap_bytes, SLACK_BYTES);
}

/* Every length in turn, of which the last step has the whole. */
static far_status attend_to_a_prefix(void *subject, int64_t index, const far_call *call)
{
    far_attention step = *(const far_attention *)subject;
    const int64_t keys = KEYS - (STEPS - 1 - index) % KEYS;
    step.k = far_tensor_slice(step.k, FAR_TOKENS, 0, keys);
    step.v = far_tensor_slice(step.v, FAR_TOKENS, 0, keys);
    return far_attend(CONTEXT, &step, call);
}

START_TEST(the_core_call_holds_no_more)
{
    test_problem p = problem_create((test_case){"core", 1, KEYS, .heads = 1});
    expect_flat_memory(attend_to_a_prefix, &p.call);
    judge(CONTEXT, &p, "the last step");
}
END_TEST

/* The problem's keys come round again and again, and the last step's window holds them all. */
static far_attention with_next_key(far_attention step, int64_t index)
{
    step.k = far_tensor_slice(step.k, FAR_TOKENS, index % KEYS, 1);
    step.v = far_tensor_slice(step.v, FAR_TOKENS, index % KEYS, 1);
    return step;
}

static far_status step_cache(void *subject, int64_t index, const far_call *call)
{
    const conversation *self = subject;
    const far_attention step = with_next_key(self->problem.call, index);
    return far_kv_cache_step(self->cache, &step, call);
}

static const int kinds[] = {GROWING, ON_HOST};

START_TEST(a_cache_holds_no_more_than_it_reserved)
{
    const test_case inputs = {"cache", 1, KEYS, {.window = FAR_SET(KEYS)}, .heads = 1};
    conversation self = conversation_describe(inputs, cache_kinds[kinds[_i]], (far_kv_cache_options){.reserve = STEPS});
    conversation_open(&self, CONTEXT);
    expect_flat_memory(step_cache, &self);
    ck_assert_int_eq(position_of(&self), STEPS);
    judge(CONTEXT, &self.problem, "the last step");
}
END_TEST

typedef struct stream {
    far_stream_cache *cache;
    far_attention tokens;
} stream;

static far_status step_stream(void *subject, int64_t index, const far_call *call)
{
    const stream *self = subject;
    const far_attention a = with_next_key(self->tokens, index);
    return far_stream_cache_step(self->cache, &(far_stream_step){a.q, a.k, a.v, a.out}, call);
}

static void close_stream(void *self) { far_stream_cache_destroy(&((stream *)self)->cache); }

START_TEST(a_stream_holds_no_more)
{
    const test_problem p = problem_create((test_case){"stream", 1, KEYS, .heads = 1});
    stream *self = test_copy(&(stream){.tokens = p.call}, sizeof *self);
    const far_stream_options options = {FAR_F16, 1, 1, .dim = p.spec.dim, .sinks = 4, .window = KEYS};
    expect_ok(far_stream_cache_create(CONTEXT, &options, &self->cache));
    defer(close_stream, self);
    expect_flat_memory(step_stream, self);
    ck_assert_int_eq(far_stream_cache_tokens(self->cache), STEPS);
}
END_TEST

SUITE("memory")
{
    add_test(suite, the_core_call_holds_no_more);
    add_rows(suite, a_cache_holds_no_more_than_it_reserved, COUNT(kinds));
    add_test(suite, a_stream_holds_no_more);
}

/* What the managed KV caches refuse, and that they stay whole when they do. */
#include "support/conversation.h"
#include "support/shim.h"

#include <farattn/sequences.h>
#include <math.h>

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

SUITE("bad_caches")
{
    add_test(suite, bad_options_are_refused);
    add_rows(suite, a_refused_step_leaves_the_cache_whole, CACHE_KINDS);
    add_rows(suite, a_full_cache_refuses_more, CACHE_KINDS);
    add_test(suite, snapkv_refuses_what_it_cannot_honour);
    add_test(suite, parts_must_come_in_order);
    add_rows(suite, bad_reads_are_refused, LOSSLESS_KINDS);
}

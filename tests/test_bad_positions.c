/* Every bad argument of a rotation, a copy, ReRoPE or a bias gets an error that names it, and nothing is written. */
#include "support/harness.h"
#include "support/rotation.h"

#include <math.h>

enum { QUERIES = 20, KEYS = 50, WINDOW = 10 };

/* A valid rotation and a valid attention with the same rope, whose keys stand where the rotation's tokens do. */
typedef struct calls {
    test_rotation rotation;
    test_problem problem;
} calls;

static calls valid_calls(rerope_case rerope)
{
    rerope.window = WINDOW;
    return (calls){
        rotation_create((rotation_case){"valid", rerope.rope, rerope.k_positions, rerope.tables, .tokens = KEYS}),
        problem_create((test_case){"valid", QUERIES, KEYS, .batch = 2, .rerope = rerope, .bias = {FAR_F32}}),
    };
}

/* Copies of their arguments, for a test to spoil. `rope` and `positions` go into both calls. */
typedef struct arguments {
    far_rotation rotation;
    far_attention attention;
    far_rerope rerope;
    far_rope rope;
    far_positions positions;
} arguments;

static arguments arguments_of(const calls *c)
{
    const far_rerope *rerope = c->problem.call.rerope;
    return (arguments){c->rotation.call, c->problem.call, *rerope, rerope->rope, rerope->k_positions};
}

static void by_rotation(const calls *c, arguments a, const char *cause)
{
    a.rotation.rope = a.rope;
    a.rotation.positions = a.positions;
    expect_invalid(far_rotate(CONTEXT, &a.rotation, NULL), cause);
    expect_invalid(far_rotate(CONTEXT, &a.rotation, &(far_call){.prepare = true}), cause);
    expect_untouched(&c->rotation.x);
    expect_untouched(&c->rotation.out);
}

static void by_copy(const calls *c, arguments a, const char *cause)
{
    expect_invalid(far_copy(CONTEXT, &a.rotation.out, &a.rotation.x, NULL), cause);
    expect_untouched(&c->rotation.x);
    expect_untouched(&c->rotation.out);
}

static void by_attention(const calls *c, arguments a, const char *cause)
{
    a.rerope.rope = a.rope;
    a.rerope.k_positions = a.positions;
    a.attention.rerope = &a.rerope;
    expect_invalid_attention(&c->problem, &a.attention, cause);
}

static void by_both(const calls *c, arguments a, const char *cause)
{
    by_rotation(c, a, cause);
    by_attention(c, a, cause);
}

/* Applies the changes to `a`, the arguments of the calls `c`. */
#define SPOILT(check, cause, ...) \
    do { \
        arguments a = arguments_of(&c); \
        __VA_ARGS__; \
        check(&c, a, cause); \
    } while (0)

#define LINEAR .scaling = FAR_ROPE_LINEAR, .factor = 2
#define DYNAMIC .scaling = FAR_ROPE_DYNAMIC, .factor = 2, .trained_length = 32
#define LLAMA3 .scaling = FAR_ROPE_LLAMA3, .factor = 2, .trained_length = 32
#define YARN .scaling = FAR_ROPE_YARN, .factor = 2, .trained_length = 32

static const struct {
    const char *cause;
    far_rope rope;
} bad_ropes[] = {
    {"width", {.width = 7}},
    {"width", {.width = -2}},
    {"width", {.width = 66}},
    {"scaling", {.scaling = FAR_ROPE_YARN + 1}},
    {"base", {.base = -10000}},
    {"base", {.base = NAN}},
    {"base", {.base = INFINITY}},
    {"factor", {.scaling = FAR_ROPE_LINEAR}},
    {"factor", {.scaling = FAR_ROPE_LINEAR, .factor = -2}},
    {"factor", {.scaling = FAR_ROPE_LINEAR, .factor = NAN}},
    {"trained_length", {.scaling = FAR_ROPE_YARN, .factor = 2}},
    {"trained_length", {.scaling = FAR_ROPE_LLAMA3, .factor = 2, .trained_length = -1}},
    {"length", {DYNAMIC}},
    {"length", {DYNAMIC, .length = -1}},
    {"low_turns", {LLAMA3, .low_turns = -1}},
    {"high_turns", {LLAMA3, .low_turns = 4, .high_turns = 2}},
    {"high_turns", {YARN, .high_turns = NAN}},
    {"attention_factor", {YARN, .attention_factor = NAN}},
    {"xpos_base", {.xpos_base = NAN}},

    /* Fields that play no part. */
    {"factor", {.factor = 2}},
    {"trained_length", {LINEAR, .trained_length = 32}},
    {"length", {YARN, .length = 64}},
    {"low_turns", {LINEAR, .low_turns = 1}},
    {"high_turns", {DYNAMIC, .length = 64, .high_turns = 4}},
    {"attention_factor", {LLAMA3, .attention_factor = 1}},
    {"xpos_center", {.xpos_center = 5}},
};

START_TEST(bad_rope)
{
    const calls c = valid_calls((rerope_case){0});
    SPOILT(by_both, bad_ropes[_i].cause, a.rope = bad_ropes[_i].rope);
}
END_TEST

START_TEST(bad_tables)
{
    const calls c = valid_calls((rerope_case){.tables = {KEYS, .per_batch = true, .full_width = true}});
    SPOILT(by_both, "sin", a.rope.sin = (far_tensor){0});
    SPOILT(by_both, "cos", a.rope.cos = (far_tensor){0});
    SPOILT(by_both, "cos", a.rope.cos.type = FAR_I32);
    SPOILT(by_both, "cos", a.rope.cos.buffer = NULL);
    SPOILT(by_both, "sin", a.rope.sin.offset += 1 << 20);
    SPOILT(by_both, "sin", a.rope.sin.shape[FAR_TOKENS]--);
    SPOILT(by_both, "cos", a.rope.cos.shape[FAR_DIM] = a.rope.sin.shape[FAR_DIM] = 31);
    SPOILT(by_both, "cos", a.rope.cos.shape[FAR_HEADS] = a.rope.sin.shape[FAR_HEADS] = 2);
    SPOILT(by_both, "cos", a.rope.cos.shape[FAR_BATCH] = a.rope.sin.shape[FAR_BATCH] = 3);
    SPOILT(by_both, "cos", a.rope.interleaved = true);
    SPOILT(by_both, "base", a.rope.base = 10000);
    SPOILT(by_both, "scaling", a.rope.scaling = FAR_ROPE_LINEAR, a.rope.factor = 2);
    SPOILT(by_both, "xpos_base", a.rope.xpos_base = 512);
    SPOILT(by_attention, "leak", a.rerope.leak = 16);
}
END_TEST

START_TEST(positions_outside_the_tables)
{
    const calls c = valid_calls((rerope_case){.tables = {KEYS}});
    SPOILT(by_both, "tables", a.positions.first.value = 1);
    SPOILT(by_both, "tables", a.positions = (far_positions){{KEYS}, .constant = true});
    SPOILT(by_attention, "tables", a.rerope.q_positions.first.value = KEYS - QUERIES + 1);
    SPOILT(by_attention, "tables", a.attention.q_offset.value = KEYS - QUERIES + 1);
}
END_TEST

START_TEST(bad_first_positions)
{
    const calls c = valid_calls((rerope_case){0});
    SPOILT(by_both, "negative", a.positions.first.value = -1);
    SPOILT(by_both, "limit", a.positions.first.value = INT64_MAX);
    SPOILT(by_attention, "q_positions", a.rerope.q_positions.first.value = -1);
    SPOILT(by_attention, "q_positions", a.attention.q_offset.value = -1);
}
END_TEST

START_TEST(malformed_ids)
{
    const calls c = valid_calls((rerope_case){.k_positions = {.ids = GAPPED, .per_batch = true}});
    SPOILT(by_both, "ids", a.positions.ids.type = FAR_F32);
    SPOILT(by_both, "ids", a.positions.ids.offset += 1 << 20);
    for (int axis = 0; axis < FAR_AXES; axis++)
        SPOILT(by_both, "ids", a.positions.ids.shape[axis]++);
    SPOILT(by_both, "first", a.positions.first.set = true);
    SPOILT(by_both, "constant", a.positions.constant = true);
    SPOILT(by_attention, "q_positions", a.rerope.q_positions = a.positions);

    /* Some query lines up with no key, and so has no id to follow. */
    SPOILT(by_attention, "q_positions", a.attention.q_offset.value = -1);
    SPOILT(by_attention, "q_positions", a.attention.q_offset.value = KEYS - QUERIES + 1);
}
END_TEST

START_TEST(bad_tensors_to_rotate_or_copy)
{
    const calls c = valid_calls((rerope_case){0});
    const far_tensor *x = &c.rotation.x.tensor;
    SPOILT(by_rotation, "x", a.rotation.x = (far_tensor){0});
    SPOILT(by_rotation, "x", a.rotation.x.type = FAR_BOOL);
    SPOILT(by_rotation, "out", a.rotation.out.type = FAR_BOOL);
    SPOILT(by_rotation, "width", a.rotation.x.shape[FAR_DIM] = a.rotation.out.shape[FAR_DIM] = 63);
    SPOILT(by_rotation, "out", a.rotation.out = *x, a.rotation.out.offset += 16);
    SPOILT(by_rotation, "out", a.rotation.out = *x, a.rotation.out.type = FAR_BF16);
    SPOILT(by_rotation, "x", a.rotation.out = (far_tensor){0}, a.rotation.x.strides[FAR_HEADS] = 0);
    SPOILT(by_copy, "from", a.rotation.x.type = FAR_BOOL);
    SPOILT(by_copy, "576", a.rotation.x.shape[FAR_DIM] = a.rotation.out.shape[FAR_DIM] = FAR_MAX_DIM + 1);
    SPOILT(by_copy, "to", a.rotation.out = (far_tensor){0});
    SPOILT(by_copy, "to", a.rotation.out = *x, a.rotation.out.offset += 16);
    for (int axis = 0; axis < FAR_AXES; axis++) {
        SPOILT(by_rotation, "out", a.rotation.out.shape[axis]--);
        SPOILT(by_rotation, "out", a.rotation.out.strides[axis] = 0);
        SPOILT(by_copy, "to", a.rotation.out.shape[axis]--);
    }

    expect_invalid(far_rotate(NULL, &c.rotation.call, NULL), "context");
    expect_invalid(far_rotate(CONTEXT, NULL, NULL), "rotation");
    expect_invalid(far_copy(NULL, &c.rotation.out.tensor, x, NULL), "context");
    expect_invalid(far_copy(CONTEXT, NULL, x, NULL), "to");
    expect_invalid(far_copy(CONTEXT, &c.rotation.out.tensor, NULL, NULL), "from");
}
END_TEST

START_TEST(rerope_values_out_of_range)
{
    const calls c = valid_calls((rerope_case){0});
    SPOILT(by_attention, "window", a.rerope.window = 0);
    SPOILT(by_attention, "window", a.rerope.window = -1);
    SPOILT(by_attention, "leak", a.rerope.leak = -1);
    SPOILT(by_attention, "leak", a.rerope.leak = NAN);
    SPOILT(by_attention, "xpos_center", a.rope.xpos_base = 512, a.rope.xpos_center = 100000);
    SPOILT(by_attention, "log_n_length", a.rerope.log_n_length = 1);
    SPOILT(by_attention, "log_n_length", a.rerope.log_n_length = -1);
}
END_TEST

START_TEST(bad_prepared_pairs)
{
    const calls c = valid_calls((rerope_case){.prepared = true});
    SPOILT(by_attention, "distant_q", a.rerope.distant_q = (far_tensor){0});
    SPOILT(by_attention, "distant_k", a.rerope.distant_k = (far_tensor){0});
    SPOILT(by_attention, "distant_q", a.rerope.distant_q.type = FAR_BF16);
    SPOILT(by_attention, "distant_k", a.rerope.distant_k.type = FAR_BF16);
    SPOILT(by_attention, "distant_k", a.rerope.distant_k.offset += 1 << 20);
    SPOILT(by_attention, "distant_q", a.attention.out = a.rerope.distant_q);
    for (int axis = 0; axis < FAR_AXES; axis++) {
        SPOILT(by_attention, "distant_q", a.rerope.distant_q.shape[axis]--);
        SPOILT(by_attention, "distant_k", a.rerope.distant_k.shape[axis]--);
    }
    SPOILT(by_attention, "rope", a.rope.base = 10000);
    SPOILT(by_attention, "rope", a.rope.interleaved = true);
    SPOILT(by_attention, "leak", a.rerope.leak = 16);
    SPOILT(by_attention, "log_n_length", a.rerope.log_n_length = 4096);
}
END_TEST

START_TEST(bad_bias)
{
    const calls c = valid_calls((rerope_case){0});
    SPOILT(by_attention, "bias", a.attention.bias.type = FAR_I32);
    SPOILT(by_attention, "bias", a.attention.bias.buffer = NULL);
    SPOILT(by_attention, "bias", a.attention.bias.offset += 1 << 20);
    SPOILT(by_attention, "bias", a.attention.bias = a.attention.lse);
    for (int axis = 0; axis < FAR_AXES; axis++) {
        SPOILT(by_attention, "bias", a.attention.bias.shape[axis]++, a.attention.bias.strides[axis] = 0);
        SPOILT(by_attention, "bias", a.attention.bias.shape[axis] = axis == FAR_DIM ? -1 : 0);
    }
}
END_TEST

START_TEST(sparse_calls_take_no_rerope)
{
    const test_problem p =
        problem_create((test_case){"sparse", QUERIES, KEYS, .sparse = {{{STREAMING(4, 9)}}}, .rerope = {WINDOW}});
    expect_invalid_attention(&p, &p.call, "rerope");
}
END_TEST

SUITE("bad_positions")
{
    add_rows(suite, bad_rope, COUNT(bad_ropes));
    add_test(suite, bad_tables);
    add_test(suite, positions_outside_the_tables);
    add_test(suite, bad_first_positions);
    add_test(suite, malformed_ids);
    add_test(suite, bad_tensors_to_rotate_or_copy);
    add_test(suite, rerope_values_out_of_range);
    add_test(suite, bad_prepared_pairs);
    add_test(suite, bad_bias);
    add_test(suite, sparse_calls_take_no_rerope);
}

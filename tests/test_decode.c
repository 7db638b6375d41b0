/* Decode and short steps over sequences of one length. Up to 16 rows for each KV head they have kernels of their own.
 */
#include "support/harness.h"
#include "support/shim.h"

/* These have so many keys that they are split. */
static const test_case options[] = {
    {"full", .options = {.causal = false}},
    {"no lse", .options = {.causal = true}, .without_lse = true},
    {"a window", .options = {.window = FAR_SET(2500)}},
    {"a window within one split", .options = {.window = FAR_SET(3)}},
    {"sinks", .options = {.window = FAR_SET(1000), .sinks = 131}},
    {"left and right", .options = {.window_left = FAR_SET(1500), .window_right = FAR_SET(900), .q_offset = {2000}}},
    {"a complement", .options = {.window = FAR_SET(700), .complement = true}},
    {"queries before the first key", .options = {.causal = true, .q_offset = FAR_SET(-1)}},
    {"a bias that hides the first splits", .options = {.causal = true}, .bias = {FAR_F32, FIRST_HALF}},
    {"a bias that hides rows", .bias = {FAR_F32, SOME_ROWS}},
    {"a bias for each key", .bias = {FAR_F32, SOME_KEYS, .shared = {[FAR_TOKENS] = true}}},
    {"rising logits", .options = {.causal = true}, .values = RISING_LOGITS},
    {"falling logits", .options = {.causal = true}, .values = FALLING_LOGITS},
    {"batch-invariant", .options = {.causal = true, .batch_invariant = true}},
};

static void add_step(Suite *suite, test_case spec, int queries, int group, int keys)
{
    spec.name = format("%s, %d x %d in groups of %d", spec.name, queries, keys, group);
    spec.queries = queries;
    spec.keys = keys;
    spec.heads = (int64_t)group * OR_DEFAULT(spec.kv_heads, 2);
    add_case(suite, spec);
}

static void add_lengths(Suite *suite)
{
    static const int groups[] = {1, 3, 4, 8, 16, 32, 48}, queries[] = {1, 2, 4, 5, 8, 15, 16, 17};
    static const int keys[] = {1, 2, 15, 16, 17, 63, 64, 65, 255, 256, 257, 511, 513, 1023, 1024, 1025, 2047, 4097};
    const test_case causal = {"causal", .options = {.causal = true}};
    for (int i = 0; i < COUNT(groups); i++)
        for (int j = 0; j < COUNT(queries); j++)
            if (groups[i] * queries[j] <= 100)
                add_step(suite, causal, queries[j], groups[i], 130 + 7 * i + j);
    for (int i = 0; i < COUNT(keys); i++) {
        add_step(suite, causal, 1, 1, keys[i]);
        add_step(suite, causal, 3, 2, keys[i]);
    }
    add_step(suite, (test_case){"split", .options = {.causal = true}, .kv_heads = 1, .repeats = 3}, 1, 32, 3001);
    add_step(suite, (test_case){"split", .options = {.causal = true}, .kv_heads = 1, .repeats = 3}, 17, 1, 3001);
    add_step(suite, (test_case){"a short last pack", .options = {.causal = true}, .kv_heads = 2}, 1, 71, 200);
    add_step(suite, (test_case){"a short last pack, split", .options = {.causal = true}, .kv_heads = 1}, 1, 71, 3001);
    add_step(suite, (test_case){"a large batch", .batch = 150}, 1, 4, 70);
}

/* The fewer the rows, the more splits each gets. */
static void add_split_counts(Suite *suite)
{
    const test_case spec = {.dim = 128, .type = FAR_BF16, .reach = FAST_PATHS};
    static const int kv_heads[] = {1, 2, 8};
    for (int i = 0; i < COUNT(kv_heads); i++) {
        test_case split = spec;
        split.name = format("bf16 over %d KV heads", kv_heads[i]);
        split.kv_heads = kv_heads[i];
        add_step(suite, split, 1, 2, 4096);
    }
}

/* A part has at least 256 keys, and a device gets as many as keep its units busy. */
static const struct {
    cl_uint units;
    int64_t keys, parts;
} splits[] = {{1, 4096, 1}, {256, 4096, 16}, {256, 8192, 32}};

START_TEST(any_number_of_parts_gives_the_same_result)
{
    enum { HEADS = 16, DIM = 128 };
    if (skip_unless(rig.tests_path[FAR_PATH_CPU], "only on the cpu path do the units alone decide the parts"))
        return;
    shim_pretend((shim_fact){CL_DEVICE_MAX_COMPUTE_UNITS, &splits[_i].units, sizeof(cl_uint)});
    const test_case spec = {"parts", 1, splits[_i].keys, .heads = HEADS, .kv_heads = 8, .dim = DIM, .type = FAR_BF16};
    const far_report report = run_and_judge(context_on(rig.queue, FAR_PATH_CPU, NULL), spec);
    const int64_t stored_parts = (int64_t)(report.scratch_bytes / (sizeof(float) * HEADS * DIM));
    ck_assert_int_eq(report.launches, splits[_i].parts > 1 ? 2 : 1);
    if (splits[_i].parts == 1)
        return;
    ck_assert_int_ge(stored_parts, splits[_i].parts);
    ck_assert_int_le(stored_parts, splits[_i].parts * 5 / 4); /* each row also has its m and l */
}
END_TEST

SUITE("decode")
{
    add_rows(suite, any_number_of_parts_gives_the_same_result, COUNT(splits));
    add_lengths(suite);
    add_split_counts(suite);
    for (int i = 0; i < COUNT(options); i++) {
        test_case spec = options[i];
        spec.kv_heads = 1;
        add_step(suite, spec, 1, 4, 4200);
        add_step(suite, spec, 5, 3, 4200);
    }
}

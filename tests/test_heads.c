/* Layers whose heads differ in kind, and the two kinds that need no lists. */
#include "support/harness.h"

#define EVERY_KIND \
    {ESTIMATED(50, 102)}, {STREAMING(4, 100)}, {FAR_DENSE}, {SELECTED(3)}, {FAR_DILATED_2}, \
        {STREAMING(70, 1), .dense_rows = 100}, \
    { \
        ESTIMATED(30, 50) \
    }

static const test_case cases[] = {
    {"dense", 200, 333, .sparse = {.pattern_count = 1}},
    {"causal may be said", 200, 333, {.causal = true}, .sparse = {{{STREAMING(4, 100)}}}},
    {"every kind", 700, 700, .heads = 7, .sparse = {{EVERY_KIND}}, .repeats = 1},
    {"every kind on one KV head", 449, 449, .heads = 7, .kv_heads = 1, .sparse = {{EVERY_KIND}}},
    {"every kind in batches of groups", 130, 130 + 320, .batch = 3, .heads = 8, .kv_heads = 2,
     .sparse = {{EVERY_KIND}}},
    {"every kind, one query", 1, 1 + 64 * 200, .heads = 7, .kv_heads = 1, .sparse = {{EVERY_KIND}}},
    {"every kind, one token", 1, 1, .heads = 7, .sparse = {{EVERY_KIND}}},
    {"every kind, no tokens", 0, 0, .heads = 7, .sparse = {{EVERY_KIND}}},
    {"every kind, no lse", 200, 200, .heads = 7, .without_lse = true, .sparse = {{EVERY_KIND}}},
    {"every kind, a scale", 300, 300, {.scale = FAR_SET(0.05)}, .heads = 7, .sparse = {{EVERY_KIND}}},
    {"every kind, packed QKV", 300, 300, .heads = 8, .kv_heads = 2, .packed_qkv = true, .sparse = {{EVERY_KIND}}},
    {"the most heads", 9, 9 + 192, .heads = FAR_MAX_SPARSE_HEADS, .kv_heads = 8, .sparse = {{EVERY_KIND}}},
    {"given lines and blocks", 300, 300 + 128, .batch = 2, .heads = 6, .kv_heads = 3,
     .sparse = {{{FAR_BLOCK_SPARSE}, {FAR_DENSE}, {FAR_VERTICAL_SLASH}, {STREAMING(1, 30)}},
                .columns = {HOSTILE, 80},
                .offsets = {SCATTERED, 3},
                .blocks = {HOSTILE, 5}}},
    {"given lines, selected blocks", 400, 400,
     .sparse = {{{SELECTED(2)}, {FAR_VERTICAL_SLASH}}, .columns = {SCATTERED, 20}, .offsets = {SCATTERED, 3}}},
    {"estimated lines, a given mask", 400, 400,
     .sparse = {{{ESTIMATED(40, 50)}, {FAR_BLOCK_SPARSE}}, .blocks = {SCATTERED, 3}, .as_mask = true}},
    {"blocks of 32 beside other kinds", 300, 300 + 96, .heads = 4,
     .sparse = {{{ESTIMATED(40, 50)}, {SELECTED(3), .block_size = 32}, {FAR_DENSE}, {STREAMING(3, 50)}}}},
};

static const far_pattern streams[] = {
    {STREAMING(0, 1)},
    {STREAMING(4, 60)},
    {STREAMING(64, 64)},
    {STREAMING(130, 20)},
    {STREAMING(INT64_MAX, 10)},
    {STREAMING(3, INT64_MAX)},
    {STREAMING(4, 60), .dense_rows = 1},
    {STREAMING(4, 60), .dense_rows = 64},
    {STREAMING(4, 60), .dense_rows = 100},
    {STREAMING(4, 60), .dense_rows = INT64_MAX},
};

static const sparse_case covering_patterns[] = {
    {{{STREAMING(100, 400)}}},
    {{{ESTIMATED(30, 500)}}},
    {{{ESTIMATED(500, 50), .exact = true}}},
    {{{FAR_VERTICAL_SLASH}}, .columns = EMPTY_LIST, .offsets = {STEPPED, 8, 0, 64}},
    {{{SELECTED(8)}}},
    {{{FAR_DILATED_1}}},
};

/* The judge is told of no pattern, so this does not rest on the sparse reference. */
START_TEST(a_pattern_that_covers_everything_is_dense)
{
    for (int i = 0; i < COUNT(covering_patterns); i++) {
        test_problem p =
            problem_create((test_case){"covered", 500, 500, {.causal = true}, .sparse = covering_patterns[i]});
        expect_ok(far_attend(rig.contexts[_i], &p.call, NULL));
        p.call.sparse = NULL;
        expect_attention(format("pattern %d", i), &p, 1);
    }
}
END_TEST

START_TEST(patterns_have_names)
{
    static const char *const names[] = {"dense",        "streaming", "vertical-slash",
                                        "block-sparse", "dilated-1", "dilated-2"};
    for (int kind = 0; kind < COUNT(names); kind++)
        ck_assert_str_eq(far_pattern_name((far_pattern_kind)kind), names[kind]);
    ck_assert_ptr_nonnull(far_pattern_name((far_pattern_kind)99));
}
END_TEST

SUITE("heads")
{
    add_cases(suite, cases, COUNT(cases));
    for (int i = 0; i < COUNT(streams); i++) {
        add_case(suite, (test_case){format("stream %d", i), 449, 449, .heads = 1, .sparse = {{streams[i]}}});
        add_case(suite, (test_case){format("stream %d, chunk", i), 150, 683, .kv_heads = 1, .sparse = {{streams[i]}}});
    }
    add_on_paths(suite, a_pattern_that_covers_everything_is_dense);
    add_test(suite, patterns_have_names);
}

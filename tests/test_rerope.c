/* ReRoPE by both entries: unrotated Q and K, and pairs that the caller has prepared. */
#include "support/harness.h"
#include "support/masks.h"

#define CAUSAL \
    { \
        .causal = true \
    }
#define YARN .scaling = FAR_ROPE_YARN, .factor = 4, .trained_length = 256

/* These run by both entries. */
static const test_case lengths[] = {
    {"causal", 330, 330, CAUSAL, .rerope = {75}},
    {"full", 330, 330, .rerope = {75}},
    {"near tiles and far tiles", 900, 900, .heads = 1, .rerope = {400}},
    {"a chunk", 70, 700, CAUSAL, .rerope = {200}},
    {"groups", 150, 300, CAUSAL, .batch = 2, .heads = 6, .kv_heads = 2, .rerope = {100}},
    {"no lse", 150, 300, CAUSAL, .without_lse = true, .rerope = {100}},
    {"window 1", 150, 150, .rerope = {1}},
    {"a window as long as the keys", 150, 200, .rerope = {200}},
    {"a window one shorter", 150, 200, .rerope = {199}},
    {"a window beyond the keys", 150, 200, .rerope = {5000}},
    {"the largest window", 150, 200, .rerope = {INT64_MAX}},
    {"one key", 1, 1, .rerope = {4}},
    {"no keys", 5, 0, .rerope = {4, .q_positions = {FAR_SET(0)}}},
    {"no queries", 0, 5, .rerope = {4}},
    {"queries at the start", 70, 400, {.q_offset = FAR_SET(0)}, .rerope = {100}},
    {"queries in the middle", 70, 600, {.causal = true, .q_offset = FAR_SET(250)}, .rerope = {100}},
    {"queries past the keys", 70, 200, {.q_offset = FAR_SET(250)}, .rerope = {100}},
    {"more queries than keys", 300, 140, CAUSAL, .rerope = {50, .q_positions = {FAR_SET(0)}}},
    {"repeats", 200, 300, CAUSAL, .repeats = 2, .rerope = {75}},
};

static const test_case decoding[] = {
    {"decode", 1, 9000, CAUSAL, .heads = 8, .kv_heads = 2, .rerope = {512}},
    {"decode with window 1", 1, 5000, CAUSAL, .rerope = {1}},
    {"decode with a window over several splits", 1, 9000, CAUSAL, .heads = 1, .rerope = {6001}},
    {"decode inside the window", 1, 3000, CAUSAL, .rerope = {4096}},
    {"decode of few keys", 1, 90, CAUSAL, .rerope = {30}},
    {"decode of five tokens", 5, 5000, CAUSAL, .batch = 2, .heads = 4, .kv_heads = 1, .rerope = {300}},
    {"decode in the middle", 2, 6000, {.q_offset = FAR_SET(3000)}, .rerope = {700}},
    {"decode with sinks", 1, 6000, {.window = FAR_SET(2000), .sinks = 4}, .rerope = {300}},
    {"decode with ids", 1, 5000, CAUSAL, .batch = 2,
     .rerope = {300, .k_positions = {.ids = GAPPED, .per_batch = true}}},
    {"decode of a shuffled cache", 1, 5000, .rerope = {900, {{5000}}, {.ids = SHUFFLED}}},
};

/* Positions of the queries, then of the keys. */
static const test_case positions[] = {
    {"keys from an offset", 150, 300, CAUSAL, .rerope = {75, .k_positions = {{1000}}}},
    {"at 4 million", 150, 300, CAUSAL, .rerope = {75, .k_positions = {{4 << 20}}}},
    {"queries ahead of their indices", 150, 300, CAUSAL, .rerope = {75, {{1190}}, {{1000}}}},
    {"queries behind their indices", 150, 400, CAUSAL, .rerope = {75, {FAR_SET(0)}, {{30}}}},
    {"all keys long past", 150, 300, .rerope = {75, {{100000}}}},
    {"all keys far ahead", 150, 300, .rerope = {75, {FAR_SET(0)}, {{100000}}}},
    {"constant queries", 150, 400, .rerope = {75, {{200}, .constant = true}}},
    {"constant keys", 300, 150, .rerope = {75, {FAR_SET(0)}, {{140}, .constant = true}}},
    {"queries that follow constant keys", 70, 150, .rerope = {75, .k_positions = {{140}, .constant = true}}},
    {"consecutive ids", 300, 300, CAUSAL, .rerope = {75, {.ids = CONSECUTIVE}, {.ids = CONSECUTIVE}}},
    {"gapped ids", 200, 500, .rerope = {260, {{200}, .ids = GAPPED}, {.ids = GAPPED}}},
    {"shuffled ids", 300, 300, CAUSAL, .rerope = {75, {.ids = SHUFFLED}, {.ids = SHUFFLED}}},
    {"ids of queries alone", 150, 400, .rerope = {75, {{100}, .ids = SHUFFLED}}},
    {"ids of keys alone", 150, 400, .rerope = {75, {{100}}, {.ids = GAPPED}}},
    {"queries that follow ids", 150, 400, CAUSAL, .rerope = {75, .k_positions = {.ids = GAPPED}}},
    {"queries that follow ids from the middle",
     70,
     400,
     {.q_offset = FAR_SET(33)},
     .rerope = {75, .k_positions = {.ids = SHUFFLED, .layout = TRANSPOSED}}},
    {"ids per batch", 100, 300, CAUSAL, .batch = 3, .heads = 4, .kv_heads = 2,
     .rerope = {75, {{250}, .ids = GAPPED, .per_batch = true}, {.ids = GAPPED, .per_batch = true}}},
    {"ids per batch for keys alone", 100, 300, .batch = 2,
     .rerope = {75, {.ids = GAPPED}, {.ids = SHUFFLED, .per_batch = true}}},
    {"the largest ids", 70, 150,
     .rerope = {75, {{FAR_MAX_POSITION_ID - 70}, .ids = SHUFFLED}, {{FAR_MAX_POSITION_ID - 150}, .ids = SHUFFLED}}},
};

static const test_case rotations[] = {
    {"interleaved", 150, 300, .rerope = {75, .rope = {.interleaved = true}}},
    {"half the width", 150, 300, .rerope = {75, .rope = {.width = 32, .base = 500}}},
    {"linear", 150, 300, .rerope = {75, .rope = {.scaling = FAR_ROPE_LINEAR, .factor = 3}}},
    {"YaRN", 150, 300, .rerope = {75, .rope = {YARN}}},
    {"YaRN of half the width", 150, 300, .rerope = {75, .rope = {.width = 32, YARN}}},
    {"xPos", 150, 300, CAUSAL, .rerope = {75, .rope = {.xpos_base = 512, .xpos_center = 150}}},
    {"tables to their last row", 150, 300, .rerope = {75, .tables = {300}}},
    {"a window as long as the tables", 150, 300, .rerope = {300, .tables = {300}}},
    {"a window beyond the tables", 150, 300, .rerope = {100000, .tables = {300}}},
    {"f16 tables per batch", 70, 300, CAUSAL, .batch = 2,
     .rerope = {75, .k_positions = {.ids = SHUFFLED}, .tables = {300, FAR_F16, .per_batch = true, .full_width = true}}},
    {"decode with tables", 1, 5000, CAUSAL, .rerope = {300, .tables = {5000}}},
    {"leaky", 300, 400, CAUSAL, .rerope = {75, .leak = 16}},
    {"leaky and full", 300, 400, .rerope = {75, .k_positions = {{4 << 20}}, .leak = 2.5}},
    {"leaky with ids", 150, 300, .rerope = {75, .k_positions = {.ids = GAPPED}, .leak = 16}},
    {"leaky YaRN", 150, 300, CAUSAL, .rerope = {75, .rope = {YARN}, .leak = 4}},
    {"leaky xPos", 150, 300, CAUSAL, .rerope = {75, .rope = {.xpos_base = 512, .xpos_center = 150}, .leak = 4}},
    {"leaky decode", 1, 5000, CAUSAL, .rerope = {300, .leak = 16}},
    {"log-n", 300, 300, CAUSAL, .rerope = {75, .log_n_length = 100}},
    {"log-n of half the width", 150, 300, .rerope = {75, .rope = {.width = 32}, .log_n_length = 100}},
    {"log-n with tables", 150, 300, .rerope = {75, .tables = {300}, .log_n_length = 100}},
    {"leaky log-n with ids", 150, 300, .rerope = {75, {.ids = GAPPED}, .leak = 16, .log_n_length = 100}},
};

/* Each of these, and of the layouts, builds its own kernels. */
static const test_case types[] = {
    {"f32", .type = FAR_F32, .rerope = {.rope = {YARN}, .leak = 3, .log_n_length = 100}},
    {"f32 Q over f16 K", .q = {FAR_F32}, .out = {FAR_F32}},
    {"bf16 dim 128", .dim = 128, .type = FAR_BF16},
    {"dim 256", .dim = 256},
};

static const test_case layouts[] = {
    {"dims 20/7 at odd strides", .dim = 20, .v_dim = 7, .layout = ODD_STRIDES},
    {"token-major", .batch = 2, .layout = TOKEN_MAJOR},
    {"distant pairs in another layout", .batch = 2, .rerope = {.prepared = true, .distant_layout = TOKEN_MAJOR}},
    {"transposed distant pairs", .rerope = {.prepared = true, .distant_layout = TRANSPOSED}},
};

static void add_by_both_entries(Suite *suite, const test_case *table, int count)
{
    for (int i = 0; i < count; i++) {
        test_case spec = table[i];
        add_case(suite, spec);
        spec.name = format("%s, prepared", spec.name);
        spec.rerope.prepared = true;
        add_case(suite, spec);
    }
}

/* The reference has one formula for both, so this pins what it means by a leak. */
START_TEST(a_leak_of_one_is_plain_rope)
{
    test_problem p = problem_create((test_case){"leak 1", 150, 300, .rerope = {20, .leak = 1}});
    attend(rig.contexts[_i], &p, (far_call){0});
    p.call.rerope = &(far_rerope){.window = 300};
    judge(rig.contexts[_i], &p, "leak 1");
}
END_TEST

/* Splitting keys takes scratch as well, so plain attention is the yardstick. */
static int64_t added_scratch(far_context *context, int64_t keys)
{
    test_case spec = {"scratch", 1, keys, CAUSAL, .heads = 8, .kv_heads = 2};
    const uint64_t plain = plan_only(context, spec).scratch_bytes;
    spec.rerope.window = 512;
    return (int64_t)plan_only(context, spec).scratch_bytes - (int64_t)plain;
}

START_TEST(decode_scratch_does_not_grow_with_the_cache)
{
    ck_assert_int_le(added_scratch(rig.contexts[_i], 1 << 24), added_scratch(rig.contexts[_i], 1 << 20));
}
END_TEST

PART_SUITE(rerope)
{
    add_by_both_entries(suite, lengths, COUNT(lengths));
    for (int i = 0; i < mask_count; i++)
        add_case(suite, (test_case){masks[i].name, 200, 330, masks[i].options, .heads = 1,
                                    .rerope = {50, .q_positions = {{130}}, .prepared = i % 2}});
}

PART_SUITE(rerope_decode)
{
    add_by_both_entries(suite, decoding, COUNT(decoding));
    add_on_paths(suite, decode_scratch_does_not_grow_with_the_cache);
}

PART_SUITE(rerope_positions) { add_by_both_entries(suite, positions, COUNT(positions)); }

PART_SUITE(rerope_rotations)
{
    add_cases(suite, rotations, COUNT(rotations));
    add_on_paths(suite, a_leak_of_one_is_plain_rope);
}

static void add_variants(Suite *suite, const test_case *table, int count)
{
    for (int i = 0; i < count; i++) {
        test_case spec = table[i];
        spec.queries = 150;
        spec.keys = 400;
        spec.rerope.window = 75;
        add_case(suite, spec);
    }
}

PART_SUITE(rerope_types) { add_variants(suite, types, COUNT(types)); }
PART_SUITE(rerope_layouts) { add_variants(suite, layouts, COUNT(layouts)); }

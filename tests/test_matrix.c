/* The score matrix, of each kind. */
#include "support/batch_harness.h"
#include "support/scoring.h"

#define CAUSAL .causal = true
#define GROUPED .batch = 2, .heads = 4, .kv_heads = 2

static test_case with_matrix(test_case spec, far_matrix_kind kind)
{
    static const char *const names[] = {"weights", "scaled logits", "capped logits", "logits"};
    spec.name = format("%s: %s", spec.name, names[kind]);
    spec.options.matrix_kind = kind;
    OR_DEFAULT(spec.matrix.type, FAR_F32);
    return spec;
}

static void add_every_kind(Suite *suite, test_case spec)
{
    for (far_matrix_kind kind = FAR_WEIGHTS; kind <= FAR_LOGITS; kind++)
        add_case(suite, with_matrix(spec, kind));
}

static const test_case bands[] = {
    {"causal", 70, 150, {CAUSAL}, GROUPED, .repeats = 1},
    {"a stream", 70, 300, {.window = FAR_SET(50), .sinks = 5}, .heads = 1},
    {"rows without keys", 150, 70, {CAUSAL}, .heads = 1},
    {"keys that no row sees", 70, 300, {CAUSAL, .q_offset = FAR_SET(0)}, .heads = 1},
    {"split decode", 1, 4200, .kv_heads = 1},
    {"without lse", 20, 131, GROUPED, .without_lse = true},
    {"no keys", 20, 0},
};

static const test_case weights[] = {
    {"transposed", 70, 131, {CAUSAL}, .matrix.layout = TRANSPOSED},
    {"packed", 70, 131, {CAUSAL}, .batch = 2, .matrix.layout = PACKED},
    {"no queries", 0, 131},
    {"weights that underflow", 20, 450, .values = JUMPING_LOGITS},
    {"f16", 70, 131, {CAUSAL}, .matrix = {FAR_F16, ODD_OFFSET}, .reach = GPU_PATHS},
    {"bf16", 70, 131, {CAUSAL}, .type = FAR_BF16, .dim = 128, .matrix = {FAR_BF16}, .reach = GPU_PATHS},
    {"of fp8",
     70,
     131,
     {.k_scale = FAR_SET(0.013), .v_scale = FAR_SET(3.7)},
     .k.type = FAR_E4M3,
     .v.type = FAR_E4M3,
     .reach = GPU_PATHS},
};

static const test_case prefix = {
    "a prefix", 130, 130, {CAUSAL}, .batch = 2, .heads = 1, .prefix = {FAR_BOOL, LAST_KEYS}};

/* Models often hide keys by such a bias. It swamps the logits in f32, so rows full of it are even. */
START_TEST(weights_sum_to_one_under_a_huge_bias)
{
    enum { QUERIES = 70, KEYS = 150 };
    const test_case spec = {"huge bias", QUERIES, KEYS, .heads = 1, .bias = {FAR_F32, SOME_ROWS, .hiding = -1e12F}};
    const test_problem p = problem_create(with_matrix(spec, FAR_WEIGHTS));
    attend(rig.contexts[_i], &p, (far_call){0});
    array_read(&p.matrix);
    for (int query = 0; query < QUERIES; query++) {
        double sum = 0;
        for (int key = 0; key < KEYS; key++)
            sum += (double)p.matrix.values[query * KEYS + key];
        ck_assert_double_eq_tol(sum, 1, 2e-3);
    }
}
END_TEST

PART_SUITE(matrix)
{
    add_on_paths(suite, weights_sum_to_one_under_a_huge_bias);
    for (int i = 0; i < COUNT(bands); i++) {
        add_every_kind(suite, bands[i]);
        add_every_kind(suite, with_options_of(bands[i], &all_options));
    }
    add_every_kind(suite, prefix);
    for (int i = 0; i < COUNT(weights); i++)
        add_case(suite, with_matrix(weights[i], FAR_WEIGHTS));
}

/* On a CPU, the races suite has the matrix of a sparse pattern. */
static const test_case patterns[] = {
    {"ReRoPE", 70, 260, {CAUSAL, .q_offset = FAR_SET(60)}, .heads = 1, .rerope = {75}, .reach = FAST_PATHS},
    {"mixed heads", 130, 386, .heads = 4, .kv_heads = 2,
     .sparse = {{{ESTIMATED(40, 50), .forced_offsets = FAR_SET(1)}, {STREAMING(5, 70)}, {FAR_DENSE}, {SELECTED(2)}}},
     .reach = GPU_PATHS},
};

#define MIXED SEQUENCES({70, 70}, {1, 600}, {0, 9}, {20, 260}, {2, 0}), .bounded = true

static const batch_case batches[] = {
    {{"packed", .options = {CAUSAL}, .without_lse = true, .reach = FAST_PATHS}, MIXED, .stray_rows = 2},
    {{"padded", .options = {.window = FAR_SET(40)}, .reach = FAST_PATHS},
     SEQUENCES({70, 70}, {70, 200}, {70, 20}),
     .storage = RIGHT_PADDED,
     .queries_in_batch = true,
     .bounded = true},
    {{"streams in pages", .sparse = {{{STREAMING(3, 40)}}}, .reach = GPU_PATHS}, MIXED, PAGES_OF(16)},
    {{"ReRoPE in pages", .options = {CAUSAL}, .rerope = {75}, .reach = GPU_PATHS}, MIXED, PAGES_OF(16)},
};

/* One kind that follows the pattern, and one that has every pair. */
static bool runs_on_rare_hosts(far_matrix_kind kind)
{
    return options_are_free() || kind == FAR_WEIGHTS || kind == FAR_CAPPED_LOGITS;
}

PART_SUITE(matrix_patterns)
{
    for (int i = 0; i < COUNT(patterns); i++)
        for (far_matrix_kind kind = FAR_WEIGHTS; kind <= FAR_LOGITS; kind++)
            if (runs_on_rare_hosts(kind))
                add_case(suite, with_matrix(with_options_of(patterns[i], &all_options), kind));
}

PART_SUITE(matrix_batches)
{
    for (int i = 0; i < COUNT(batches); i++)
        for (far_matrix_kind kind = FAR_WEIGHTS; kind <= FAR_LOGITS; kind++) {
            batch_case spec = batches[i];
            spec.base = with_matrix(with_options_of(spec.base, &all_options), kind);
            if (runs_on_rare_hosts(kind))
                add_batch_case(suite, spec);
        }
}

/* The score options, alone and together, with each pattern and storage. tests/test_stages.c has them in stages. */
#include "support/batch_harness.h"
#include "support/scoring.h"

#include <float.h>
#include <math.h>

#define CAUSAL .causal = true
#define GROUPED .batch = 2, .heads = 4, .kv_heads = 2
#define PREFIX .prefix = {FAR_BOOL, LAST_KEYS}

static void add_hosts(Suite *suite, const test_case *hosts, int count, bool singly_too)
{
    for (int i = 0; i < count; i++) {
        add_case(suite, with_options_of(hosts[i], &all_options));
        for (int option = 0; singly_too && option < single_option_count; option++)
            add_case(suite, with_options_of(hosts[i], &single_options[option]));
    }
}

static const test_case prompts[] = {
    {"full", 70, 201, .repeats = 1},
    {"causal in groups", 130, 150, {CAUSAL}, .batch = 2, .heads = 3, .kv_heads = 1},
    {"a stream", 70, 400, {.window = FAR_SET(100), .sinks = 5}},
    {"rows before the keys", 150, 70, {.window_left = FAR_SET(20), .window_right = FAR_SET(9)}},
    {"few rows and split keys", 20, 2100, {CAUSAL}, .heads = 1},
    {"no keys", 20, 0},
};

static const test_case softcaps[] = {
    {"a cap far above the logits", 70, 130, {.softcap = 1e4}},
    {"the largest cap", 70, 130, {.softcap = 1e9}},
    {"the smallest cap", 70, 130, {.softcap = 1e-6}},
    {"Gemma's cap", 70, 300, {.softcap = 50}, .q.gain = 12},
    {"logits far beyond the cap", 70, 450, {.softcap = 30}, .values = JUMPING_LOGITS},
    {"logits far below the cap", 70, 130, {.softcap = 30}, .values = SUNKEN_LOGITS},
    {"logits that creep out of tanh's straight part", 70, 600, {.softcap = 20}, .values = CREEPING_LOGITS},
    {"logits of 1e30 under a cap", 70, 130, {.scale = FAR_SET(1e30), .softcap = 5}},
    {"a cap and a negative scale", 70, 130, {.scale = FAR_SET(-0.3), .softcap = 3}},
};

static const test_case alibis[] = {
    {"slopes of 6 heads", 70, 130, {.alibi = {8}}, .heads = 6, .kv_heads = 2},
    {"one head's slope", 70, 130, {.alibi = {8}}, .heads = 1},
    {"slopes for all of the batch", 70, 130, .batch = 2, .slopes = {FAR_F32, .shared = {true}, PACKED}},
    {"given slopes times a bias",
     70,
     130,
     {.alibi.scales_bias = true},
     GROUPED,
     .slopes = {FAR_F32},
     .bias = {FAR_F32, SOME_KEYS, FOR_ALL_HEADS}},
    {"near keys at a far position", 20, 20000, {.alibi = {16}, CAUSAL}, .heads = 4, .kv_heads = 1},
    {"queries far past the keys", 70, 130, {.alibi = {24}, .q_offset = FAR_SET(1 << 30)}, .heads = 1},
    {"queries far before the keys", 70, 130, {.alibi = {24}, .q_offset = FAR_SET(-(1 << 30))}, .heads = 1},

    /* In f16 these scores would move in steps of 4. The lse is too large for its absolute bound. */
    {"slope 0.84 at distance 8191",
     20,
     70,
     {.alibi = {0.25}, .q_offset = FAR_SET(8191)},
     .heads = 1,
     .without_lse = true},
};

static const test_case sinks_and_dropouts[] = {
    {"sink logits of -inf", 150, 70, {CAUSAL}, .heads = 3, .sink_logits = {FAR_F32, SOME_HEADS}},
    {"sink logits over sunken ones", 70, 130, .sink_logits = {FAR_F32, .layout = SPREAD}, .values = SUNKEN_LOGITS},
    {"sink logits under a towering one", 70, 130, .sink_logits = {FAR_F32}, .values = FALLING_LOGITS},
    {"whole rows dropped", 70, 70, {CAUSAL, .dropout = {0.97}}},
    {"a rate too small to drop any", 70, 130, {.dropout = {1e-12, 1}}},
};

START_TEST(slopes_follow_mpts_rule)
{
    static const int exponents[][8] = {{-8}, {-4, -8, -2}, {-2, -4, -6, -8, -1, -3}, {-1, -2, -3, -4, -5, -6, -7, -8}};
    static const int heads[] = {1, 3, 6, 8};
    float slopes[8];
    expect_ok(far_alibi_slopes(heads[_i], 8, slopes));
    for (int head = 0; head < heads[_i]; head++) {
        ck_assert_float_eq(slopes[head], ldexpf(1, exponents[_i][head]));
        ck_assert_double_eq(reference_slope(heads[_i], 8, head), slopes[head]);
    }
}
END_TEST

PART_SUITE(options)
{
    add_rows(suite, slopes_follow_mpts_rule, 4);
    add_hosts(suite, prompts, COUNT(prompts), true);
    add_cases(suite, softcaps, COUNT(softcaps));
    add_cases(suite, alibis, COUNT(alibis));
    add_cases(suite, sinks_and_dropouts, COUNT(sinks_and_dropouts));
}

static const test_case steps[] = {
    {"decode", 1, 4200, .heads = 4, .kv_heads = 1, .repeats = 1},
    {"a short step", 3, 130, {CAUSAL}, GROUPED},
};

static const test_case invariant_step = {
    "an invariant step", 2, 2100, {.window = FAR_SET(1500), .sinks = 3, .batch_invariant = true}, .reach = FAST_PATHS};

static const test_case special_steps[] = {
    {"a step inside its prefix", 4, 4200, {CAUSAL, .q_offset = FAR_SET(100)}, .heads = 1, PREFIX},
    {"ALiBi at distance 70000", 1, 70000, {.alibi = {16}}, .kv_heads = 1},
    {"a mask that hides whole splits", 1, 9000, .heads = 1, .mask = {FAR_BOOL, ALL_BUT_SPAN, .span = {4095, 4097}}},
    {"a mask that hides whole steps", 2, 4200, GROUPED, .mask = {FAR_BOOL, SOME_HEADS}},
};

PART_SUITE(option_steps)
{
    add_hosts(suite, steps, COUNT(steps), true);
    add_hosts(suite, &invariant_step, 1, options_are_free());
    add_cases(suite, special_steps, COUNT(special_steps));
}

/* Each of these runs as a mask, and as a bias of 0 and -inf. */
static const test_case hidings[] = {
    {"nothing hidden", 70, 130, .mask = {FAR_BOOL}},
    {"everything hidden", 70, 130, .mask = {FAR_BOOL, ALL_BUT_SPAN}},
    {"some keys hidden", 70, 130, .mask = {FAR_BOOL, SOME_KEYS}},
    {"rows hidden", 70, 130, .mask = {FAR_BOOL, SOME_ROWS}},
    {"heads hidden", 70, 130, .batch = 2, .heads = 3, .mask = {FAR_BOOL, SOME_HEADS}},
    {"heads hidden within groups", 70, 130, GROUPED, .mask = {FAR_BOOL, SOME_HEADS}},
    {"cells hidden", 257, 321, .mask = {FAR_BOOL, SOME_CELLS}},
    {"cells hidden from blocks that straddle them", 193, 257, .heads = 3, .kv_heads = 1,
     .mask = {FAR_BOOL, SOME_CELLS, FOR_ALL_HEADS}},
    {"cells hidden in three words", 65, 4200, .heads = 1, .mask = {FAR_BOOL, SOME_CELLS}},
    {"causality", 200, 263, .heads = 1, .mask = {FAR_BOOL, LATER_KEYS}},
    {"padding", 70, 300, .batch = 3, .mask = {FAR_BOOL, LAST_KEYS, KEYS_ALONE}},
    {"all that a window shows hidden", 70, 400, {.window = FAR_SET(40)}, .mask = {FAR_BOOL, SPAN, .span = {256, 384}}},
    {"one column short", 70, 129, .mask = {FAR_BOOL, .short_by = 1}},
    {"tiles short", 70, 300, .mask = {FAR_BOOL, SOME_KEYS, .short_by = 199}},
    {"words short", 20, 4200, .heads = 1, .mask = {FAR_BOOL, .short_by = 4200 - 2048}},
    {"two columns", 70, 130, .mask = {FAR_BOOL, .short_by = 128}},
    {"no columns", 70, 130, .mask = {FAR_BOOL, .short_by = 130}},
    {"packed", 70, 131, .mask = {FAR_BOOL, SOME_CELLS, .layout = PACKED}},
    {"transposed", 70, 131, .mask = {FAR_BOOL, SOME_KEYS, .layout = TRANSPOSED}},
    {"at an odd offset", 70, 136, .mask = {FAR_BOOL, SOME_KEYS, .layout = ODD_OFFSET}},
    {"aligned", 70, 136, .mask = {FAR_BOOL, SOME_KEYS}},
    {"a stride of zero", 70, 131, .mask = {FAR_BOOL, SOME_KEYS, .layout = SAME_TOKENS}},
};

static test_case as_bias(test_case spec)
{
    spec.name = format("%s, by a bias", spec.name);
    spec.bias = spec.mask;
    spec.bias.type = FAR_F32;
    spec.bias.is_plain = true;
    spec.mask = (bias_case){0};
    return spec;
}

static void add_hiding(Suite *suite, test_case spec)
{
    add_case(suite, spec);
    add_case(suite, as_bias(spec));
}

static void add_every_broadcast(Suite *suite)
{
    for (int axes = 0; axes < 1 << FAR_AXES; axes++) {
        test_case spec = {"broadcast", 66, 70, GROUPED, .mask = {FAR_BOOL, SOME_KEYS}};
        for (int axis = 0; axis < FAR_AXES; axis++) {
            spec.mask.shared[axis] = axes >> axis & 1;
            spec.name = format("%s %c", spec.name, spec.mask.shared[axis] ? '1' : "bhqk"[axis]);
        }
        add_case(suite, spec);
    }
}

/* The edges of a cell and of a word of cells, and a key to either side. */
static void add_spans(Suite *suite)
{
    for (int64_t off = -1; off <= 1; off++) {
        const bias_case spans[] = {
            {FAR_BOOL, ALL_BUT_SPAN, .span = {64 + off, 128 - off}},
            {FAR_BOOL, ALL_BUT_SPAN, .span = {2048 + off, 2049 + off}},
            {FAR_BOOL, SPAN, .span = {2 + off, 4096 + off}},
        };
        for (int i = 0; i < COUNT(spans); i++) {
            const char *name = format("keys %d to %d %s", (int)spans[i].span[0], (int)spans[i].span[1],
                                      spans[i].hidden == SPAN ? "hidden" : "alone");
            add_hiding(suite, (test_case){name, 20, 4200, .heads = 1, .mask = spans[i]});
        }
    }
}

static const test_case other_masks[] = {
    {"the lowest f32", 70, 130, .bias = {FAR_F32, SOME_ROWS, .hiding = -FLT_MAX}},
    {"the lowest bf16", 70, 130, .bias = {FAR_BF16, SOME_CELLS, .is_plain = true, .hiding = -0x1.fep127F}},
    {"a short f16 bias", 70, 300, .bias = {FAR_F16, SOME_CELLS, .short_by = 101}},
    {"cells that grow with the queries", 140000, 66, .heads = 1, .q.layout = SAME_TOKENS,
     .mask = {FAR_BOOL, SOME_CELLS}, .reach = FAST_PATHS},

    {"a prefix", 200, 200, {CAUSAL}, .batch = 3, .heads = 1, PREFIX},
    {"a prefix after a cache", 70, 400, {CAUSAL, .q_offset = FAR_SET(130)}, GROUPED, PREFIX},
    {"a prefix for rows before the keys", 200, 70, {CAUSAL}, .batch = 2, .prefix = {FAR_BOOL, SOME_KEYS, {true}}},
    {"a prefix in the third word",
     70,
     4200,
     {CAUSAL, .q_offset = FAR_SET(2000)},
     .heads = 1,
     .prefix = {FAR_BOOL, ALL_BUT_SPAN, .span = {4096, 4161}, .layout = SPREAD}},
    {"an empty prefix", 130, 130, {CAUSAL}, .prefix = {FAR_BOOL, ALL_BUT_SPAN}},
    {"a short prefix", 130, 130, {CAUSAL}, .prefix = {FAR_BOOL, .short_by = 30}},
    {"a prefix within windows",
     200,
     200,
     {CAUSAL, .window_left = FAR_SET(70), .window_right = FAR_SET(20), .sinks = 3},
     PREFIX},

    {"documents of whole cells", 256, 256, {CAUSAL}, .batch = 2, .heads = 1, .ids = {DOCUMENTS, 128}},
    {"documents of one token", 130, 130, .ids = {DOCUMENTS, 1}},
    {"documents in three words", 70, 4200, .batch = 2, .heads = 1, .ids = {DOCUMENTS, 2075, true}},
    {"extreme ids", 70, 130, GROUPED, .ids = {EXTREME_IDS, .layout = PACKED}},

    {"masks that differ along other axes",
     130,
     200,
     {CAUSAL},
     GROUPED,
     .bias = {FAR_F32, SOME_CELLS, {true, false, true}},
     .mask = {FAR_BOOL, LAST_KEYS, KEYS_ALONE},
     .prefix = {FAR_BOOL, LAST_KEYS, {true}},
     .ids = {DOCUMENTS, 140, true}},
};

/* The first `rows` queries see no key of `span`. */
typedef struct skip_case {
    test_case base;
    int64_t span[2], rows;
} skip_case;

#define HIDDEN(first, end) .mask = {FAR_BOOL, SPAN, .span = {first, end}}

static const skip_case skips[] = {
    {{"skips a span", 70, 900, HIDDEN(192, 768)}, {192, 768}, 70},
    {{"skips whole words", 70, 4500, .heads = 1, HIDDEN(64, 4416)}, {64, 4416}, 70},
    {{"skips in a step", 1, 9000, HIDDEN(1024, 8000)}, {1024, 8000}, 1},
    {{"skips by a bias", 70, 900, .bias = {FAR_F32, FIRST_HALF}}, {0, 448}, 70},
    {{"skips past a short mask", 70, 900, .mask = {FAR_BOOL, .short_by = 580}}, {320, 900}, 70},
    {{"skips by causality as a mask", 800, 800, .heads = 1, .mask = {FAR_BOOL, LATER_KEYS}}, {384, 800}, 256},
    {{"skips other documents", 800, 800, .heads = 1, .ids = {DOCUMENTS, 384}}, {384, 800}, 256},
    {{"skips past the prefix", 1600, 1600, {CAUSAL}, .heads = 1, PREFIX}, {1216, 1600}, 1024},
};

/* A tile that is multiplied turns its NaN into a NaN result, even where its weights are 0. */
static void run_skip_case(const void *row, far_path path)
{
    const skip_case *spec = row;
    const test_problem p = problem_create(spec->base);
    const int64_t tile = attend_and_judge(rig.contexts[path], &p).tile_keys;
    const int64_t first = (spec->span[0] + tile - 1) / tile * tile, end = spec->span[1] / tile * tile;
    ck_assert_int_lt(first, end);
    const test_array hidden = array_slice("v", &p.v, FAR_TOKENS, first, end - first);
    array_fill(&hidden, NAN);

    const test_array rows = array_slice("out", &p.out, FAR_TOKENS, 0, spec->rows);
    array_read(&rows);
    attend(rig.contexts[path], &p, (far_call){0});
    array_read(&p.out);
    expect_same_bits(&rows, "NaN in hidden tiles");
}

PART_SUITE(option_masks)
{
    for (int i = 0; i < COUNT(hidings); i++)
        add_hiding(suite, hidings[i]);
    add_every_broadcast(suite);
    add_spans(suite);
    add_cases(suite, other_masks, COUNT(other_masks));
    for (int i = 0; i < COUNT(skips); i++)
        add_row_on_paths(suite, skips[i].base.name, run_skip_case, &skips[i]);
}

#define GIVEN_LINES .columns = {SCATTERED, 90}, .offsets = {SCATTERED, 2}

/* On a CPU, the races suite takes the generic path through a sparse pattern. */
static const test_case patterns[] = {
    {"ReRoPE", 70, 260, {CAUSAL}, .heads = 1, .rerope = {75}},
    {"ReRoPE by ids", 70, 200, .rerope = {75, .k_positions = {.ids = SHUFFLED}, .prepared = true}},
    {"ReRoPE in decode", 1, 4200, .rerope = {300, .prepared = true}},
    {"lines", 130, 330, .batch = 2, .kv_heads = 1, .sparse = {{{FAR_VERTICAL_SLASH}}, GIVEN_LINES},
     .reach = FAST_PATHS},
    {"exact lines", 130, 330, .sparse = {{{FAR_VERTICAL_SLASH, .exact = true}}, GIVEN_LINES}, .reach = GPU_PATHS},
    {"mixed heads", 130, 386, .heads = 4, .kv_heads = 2,
     .sparse =
         {{{ESTIMATED(40, 50), .forced_offsets = FAR_SET(1)}, {STREAMING(5, 70)}, {FAR_DILATED_1}, {SELECTED(2)}}},
     .reach = GPU_PATHS},
    {"a stream for each head", 130, 200, .sparse = {{{STREAMING(5, 70)}, {STREAMING(0, 9), .dense_rows = 3}}},
     .reach = FAST_PATHS},
};

static const test_case prefixed_patterns[] = {
    {"ReRoPE with a prefix", 200, 200, {CAUSAL}, .heads = 1, .rerope = {40}, PREFIX},
};

static const skip_case pattern_skips[] = {
    {{"ReRoPE skips", 70, 900, .rerope = {200}, HIDDEN(192, 768)}, {192, 768}, 70},
    {{"blocks skip", 128, 896, .sparse = {{{FAR_BLOCK_SPARSE}}, .blocks = LIST(0, 5, 6, 12)}, HIDDEN(192, 768),
      .reach = GPU_PATHS},
     {192, 768},
     128},
};

PART_SUITE(option_patterns)
{
    add_hosts(suite, patterns, COUNT(patterns), options_are_free());
    add_cases(suite, prefixed_patterns, COUNT(prefixed_patterns));
    for (int i = 0; i < COUNT(pattern_skips); i++)
        add_row_within(suite, pattern_skips[i].base.reach, pattern_skips[i].base.name, run_skip_case,
                       &pattern_skips[i]);
}

#define MIXED SEQUENCES({130, 130}, {1, 2100}, {0, 9}, {20, 260}, {3, 76}, {2, 0}), .bounded = true
#define SERVED SEQUENCES({130, 130}, {20, 276}, {1, 300}), .after_prefix = true, .bounded = true

static const batch_case batches[] = {
    {{"packed", .options = {CAUSAL}, .kv_heads = 1, .reach = FAST_PATHS}, MIXED, .stray_rows = 2},
    {{"offsets", .options = {.window_right = FAR_SET(9)}, .reach = FAST_PATHS},
     SEQUENCES({70, 200, FAR_SET(0)}, {70, 130, {-30}}, {70, 99}),
     .storage = LEFT_PADDED,
     .queries_in_batch = true,
     .bounded = true},
    {{"pages", .options = {CAUSAL}, .reach = FAST_PATHS},
     SEQUENCES({70, 70}, {70, 260}),
     PAGES_OF(16),
     .queries_in_batch = true,
     .bounded = true},
    {{"steps in pages", .options = {CAUSAL}, .reach = GPU_PATHS}, MIXED, PAGES_OF(16)},
    {{"streams in pages", .sparse = {{{STREAMING(3, 40)}}}, .reach = GPU_PATHS}, SERVED, PAGES_OF(16)},
    {{"patterns in pages", .sparse = {{{ESTIMATED(40, 50)}, {SELECTED(2)}}}, .reach = GPU_PATHS}, SERVED, PAGES_OF(16)},
    {{"ReRoPE in pages", .options = {CAUSAL}, .rerope = {75}, .reach = GPU_PATHS}, MIXED, PAGES_OF(16)},
};

static const batch_case prefixed_batch = {
    {"prefixes", .options = {CAUSAL}, .prefix = {FAR_BOOL, SOME_KEYS}, .reach = FAST_PATHS},
    SEQUENCES({130, 130}, {20, 260}, {70, 130, {-30}}),
    .bounded = true,
};

static void add_batch_with(Suite *suite, batch_case host, const test_case *options)
{
    host.base = with_options_of(host.base, options);
    add_batch_case(suite, host);
}

PART_SUITE(option_batches)
{
    for (int i = 0; i < COUNT(batches); i++) {
        add_batch_with(suite, batches[i], &all_options);
        for (int option = 0; options_are_free() && option < single_option_count; option++)
            add_batch_with(suite, batches[i], &single_options[option]);
    }
    add_batch_case(suite, prefixed_batch);
}

#define FP8 .k_scale = FAR_SET(0.013), .v_scale = FAR_SET(3.7)

static const test_case types[] = {
    {"f32", 70, 201, .type = FAR_F32},
    {"dim 128", 70, 201, {CAUSAL}, .dim = 128},
    {"bf16, dim 128", 130, 300, {CAUSAL}, .dim = 128, .type = FAR_BF16, .reach = GPU_PATHS},
    {"dim 256", 130, 300, .dim = 256, .reach = GPU_PATHS},
    {"fp8", 70, 201, {FP8}, .k.type = FAR_E4M3, .v.type = FAR_E5M2, .reach = GPU_PATHS},
    {"fp8 in decode", 1, 2100, {FP8}, .k.type = FAR_E4M3, .v.type = FAR_E4M3, .reach = GPU_PATHS},
    {"q8_0 and q4_0 in decode", 1, 2100, GROUPED, .k.type = FAR_Q8_0, .v.type = FAR_Q4_0, .reach = GPU_PATHS},
    {"latent decode", 1, 1100, .heads = 16, .kv_heads = 1, .dim = 576, .v_dim = 512, .v_in_k = true, .type = FAR_BF16,
     .reach = GPU_PATHS},
};

/* The bound of f32 shows an error in tanh that the others hide. */
static const test_case exact_softcaps[] = {
    {"tanh's straight part", 70, 130, {.softcap = 50}, .type = FAR_F32},
    {"tanh's bend", 70, 130, {.softcap = 8}, .type = FAR_F32, .q.gain = 4},
};

PART_SUITE(option_types)
{
    add_hosts(suite, types, COUNT(types), options_are_free());
    add_cases(suite, exact_softcaps, COUNT(exact_softcaps));
}

/* One softmax over several stages, by every route from begin to finish, and the key scores of each stage. */
#include "support/harness.h"
#include "support/masks.h"
#include "support/scoring.h"

#include <math.h>

typedef enum route {
    FINISHED, /* begin, append each stage, finish */
    FUSED,    /* the last append finishes */
    RESUMED,  /* after the first stage the state is saved, and resumed in another context on another path */
    MERGED,   /* the first stage has a state of its own, which is merged into that of the rest */
    IMPORTED, /* the first stage is plain attention, whose out and lse become the state */
    ROUTES,
} route;

typedef struct staged_case {
    test_case base;
    int count;
    struct {
        int64_t keys;
        far_attention options;
        input_values values;
        sparse_case sparse;
        rerope_case rerope;
        bias_case bias, prefix;
        const test_case *scoring; /* a row with score options */
    } stages[MAX_STAGES];
    array_layout state_layout;
    route route;
} staged_case;

#define LOCAL(width) .window = FAR_SET(width)
#define DISTANT(width) .window = FAR_SET(width), .complement = true

/* These run by every route. */
static const staged_case staged_cases[] = {
    {{"one stage", 150}, 1, {{200, {.causal = true}}}},
    {{"window and complement", 150}, 2, {{300, {LOCAL(100)}}, {300, {DISTANT(100)}}}},
    {{"four stages", 70, .batch = 2, .heads = 6, .kv_heads = 2},
     4,
     {{129}, {64, {.causal = true}}, {1}, {257, {LOCAL(40), .sinks = 3, .scale = FAR_SET(0.2)}}}},
    {{"empty first stage", 70}, 2, {{0}, {90}}},
    {{"empty last stage", 70}, 2, {{90}, {0}}},
    {{"only empty stages", 70}, 2, {{0}, {50, {LOCAL(0)}}}},
    {{"rows that some stages miss", 300}, 2, {{100, {.causal = true}}, {90, {LOCAL(20), .q_offset = FAR_SET(-50)}}}},
    {{"no queries", 0}, 2, {{70}, {5}}},
    {{"decode", 1, .heads = 4, .kv_heads = 1}, 3, {{5000}, {3}, {4100, {LOCAL(3000)}}}},
    {{"a short step", 4, .heads = 4, .kv_heads = 1}, 2, {{2100, {DISTANT(9)}}, {2100, {LOCAL(9), .sinks = 2}}}},
    {{"sinks that many queries see", 1100, .heads = 1}, 1, {{1150, {LOCAL(50), .sinks = 3}}}},
    {{"invariant sinks", 300, .heads = 1}, 1, {{300, {LOCAL(20), .sinks = 3, .batch_invariant = true}}}},
    {{"many queries of few keys", 1100, .heads = 1}, 2, {{9}, {20, {LOCAL(5), .sinks = 30, .q_offset = FAR_SET(-7)}}}},
    {{"a later stage dominates", 70}, 2, {{100, .values = SUNKEN_LOGITS}, {100}}},
    {{"an earlier stage dominates", 70}, 2, {{100, .values = FALLING_LOGITS}, {100}}},
    {{"transposed state", 70, .batch = 2}, 2, {{100}, {100, {.causal = true}}}, TRANSPOSED},
    {{"packed state", 70, .batch = 2}, 2, {{100}, {100, {.causal = true}}}, PACKED},
    {{"odd state", 3, .batch = 2}, 2, {{2100}, {100, {.causal = true}}}, ODD_STRIDES},
    {{"f32", 130, .type = FAR_F32}, 2, {{200, {LOCAL(70)}}, {130, {DISTANT(70)}}}},
    {{"no lse", 70, .without_lse = true}, 2, {{100}, {100}}},
};

static const staged_case sparse_stages[] = {
    {{"given lines, then dense", 200},
     2,
     {{330, .sparse = {{{FAR_VERTICAL_SLASH}}, .columns = {SCATTERED, 20}, .offsets = {SCATTERED, 2}}}, {70}}},
    {{"dense, then mixed heads", 200, .heads = 4, .kv_heads = 2},
     2,
     {{70}, {392, .sparse = {{{ESTIMATED(40, 50)}, {FAR_DENSE}, {STREAMING(3, 40)}, {SELECTED(2)}}}}}},
    {{"rows that sparse stages miss", 200},
     2,
     {{200, .sparse = {{{FAR_BLOCK_SPARSE}}, .blocks = LIST(2)}},
      {200, .sparse = {{{FAR_VERTICAL_SLASH}}, .columns = LIST(100), .offsets = EMPTY_LIST}}}},
};

static const staged_case rerope_stages[] = {
    {{"ReRoPE over a cache and a chunk", 150},
     2,
     {{300, .rerope = {200, .q_positions = {{300}}}},
      {150, {.causal = true}, .rerope = {200, .k_positions = {{300}}}}}},
    {{"plain, then prepared pairs", 70}, 2, {{90}, {300, {.causal = true}, .rerope = {75, .prepared = true}}}},
    {{"ReRoPE in decode", 1, .heads = 4, .kv_heads = 1}, 2, {{5000, .rerope = {300}}, {3}}},
};

static const staged_case biased_stages[] = {
    {{"a matrix and a vector", 150, .batch = 2, .heads = 4, .kv_heads = 2},
     2,
     {{200, {.causal = true}, .bias = {FAR_F32, SOME_KEYS}}, {140, .bias = {FAR_F32, FIRST_HALF, {true, true, true}}}}},
    {{"rows hidden in one stage", 70}, 2, {{100, .bias = {FAR_F32, SOME_ROWS}}, {100}}},
    {{"rows hidden in all stages", 70}, 2, {{100, .bias = {FAR_F32, SOME_ROWS}}, {9, .bias = {FAR_F16, SOME_ROWS}}}},
    {{"a bias in decode", 1}, 2, {{5000, .bias = {FAR_F32, FIRST_HALF}}, {3}}},
};

static const test_case sink_logits = {"sink logits", .sink_logits = {FAR_F32}};
static const test_case scorable_options = {
    "all but dropout",       .options = {.softcap = 2}, .bias = {FAR_F32, SOME_KEYS}, .mask = {FAR_BOOL, SOME_CELLS},
    .ids = {DOCUMENTS, 100}, .slopes = {FAR_F32},
};

static const staged_case option_stages[] = {
    {{"options in both stages", 70, .batch = 2, .heads = 4, .kv_heads = 2},
     2,
     {{130, .scoring = &all_options},
      {150, {.causal = true, .q_offset = FAR_SET(20)}, .prefix = {FAR_BOOL, LAST_KEYS}, .scoring = &scorable_options}}},
    {{"options over sinks", 700, .batch = 2, .heads = 2, .kv_heads = 1},
     1,
     {{700, {LOCAL(50), .sinks = 70}, .scoring = &scorable_options}}},
    {{"sink logits in an empty stage", 70}, 2, {{0, .scoring = &sink_logits}, {30, {.causal = true}}}},
    {{"sink logits in the last stage", 70},
     2,
     {{30, {.causal = true}}, {20, {.causal = true}, .scoring = &sink_logits}}},
    {{"sink logits over split keys", 1}, 2, {{3}, {4200, .scoring = &sink_logits}}},
};

/* Each of these builds its own kernel for the scores. */
static const test_case score_dims[] = {
    {"dim 1", .dim = 1},
    {"dim 72", .dim = 72},
    {"dim 128", .dim = 128},
    {"dim 256", .dim = 256},
    {"bf16 192/128", .dim = 192, .v_dim = 128, .type = FAR_BF16},
    {"bf16 576/512", .dim = 576, .v_dim = 512, .type = FAR_BF16},
};

static const test_case score_layouts[] = {
    {"f32 Q", .q = {FAR_F32}, .out = {FAR_F32}},        {"f32 K", .k = {FAR_F32}},
    {"transposed K", .k.layout = TRANSPOSED},           {"one Q for all tokens", .q.layout = SAME_TOKENS},
    {"token-major", .layout = TOKEN_MAJOR, .batch = 2}, {"groups of 7", .heads = 14, .kv_heads = 2},
};

typedef struct run {
    const staged_case *spec;
    far_path path;
    const char *label;
    test_problem stages[MAX_STAGES];
} run;

static test_state begin(const run *r)
{
    test_state made = state_create(r->stages, r->spec->state_layout);
    expect_ok(far_stages_begin(rig.contexts[r->path], &made.state, NULL));
    return made;
}

/* A path that refuses the stage must leave the state fit for another path to take it. */
static void append(far_path path, far_state *state, const test_problem *stage, bool finishes)
{
    const far_attention call = finishes ? stage->call : without_outputs(stage->call);
    if (!path_takes_attention(path, &call)) {
        expect_refusal(far_stages_append(rig.contexts[path], state, &call, NULL), FAR_UNSUPPORTED, far_path_name(path));
        path = FAR_PATH_GENERIC;
    }
    far_report report = {0};
    expect_ok(far_stages_append(rig.contexts[path], state, &call, &(far_call){.report = &report}));
    expect_path(report, path, stage);
    ck_assert_int_eq(state->finished, finishes);
}

static void move_tensor(far_context *from, const far_tensor *source, far_context *to, const far_tensor *target)
{
    float *saved = test_memory((size_t)far_tensor_elements(source), sizeof *saved);
    expect_ok(far_tensor_download(from, source, FAR_F32, saved));
    expect_ok(far_tensor_upload(to, target, FAR_F32, saved));
}

static test_state resume_first_stage(const run *r)
{
    const far_path other_path = r->path == FAR_PATH_GENERIC ? FAR_PATH_AUTO : FAR_PATH_GENERIC;
    far_context *other = rig.contexts[other_path], *own = rig.contexts[r->path];
    const far_attention stage = without_outputs(r->stages[0].call);
    far_state saved;
    expect_ok(far_state_alloc(other, r->stages[0].call.out.shape, &saved));
    expect_ok(far_stages_begin(other, &saved, NULL));
    expect_ok(far_stages_append(other, &saved, &stage, NULL));

    const test_state resumed = state_create(r->stages, r->spec->state_layout);
    move_tensor(other, &saved.m, own, &resumed.state.m);
    move_tensor(other, &saved.l, own, &resumed.state.l);
    move_tensor(other, &saved.o, own, &resumed.state.o);
    far_state_free(&saved);
    return resumed;
}

static test_state import_first_stage(const run *r)
{
    test_problem plain = r->stages[0];
    const test_state imported = state_create(r->stages, r->spec->state_layout);
    plain.call.out = imported.state.o;
    plain.call.lse = imported.state.m;
    expect_ok(far_attend(rig.contexts[FAR_PATH_AUTO], &plain.call, NULL));

    array_read(&imported.m);
    for (int64_t row = 0; row < array_rows(&imported.m); row++) {
        imported.m.values[row] *= (float)M_LOG2E;
        imported.l.values[row] = isinf(imported.m.values[row]) ? 0 : 1;
    }
    array_write(&imported.m);
    array_write(&imported.l);
    return imported;
}

static void merge_first_stage(const run *r, far_state *state)
{
    test_state other = begin(r);
    append(r->path, &other.state, &r->stages[0], false);
    expect_state(r->label, r->stages, 1, &other);
    expect_ok(far_stages_merge(rig.contexts[r->path], state, &other.state, NULL));
    expect_state_untouched(&other);
}

static void score_stage(const run *r, const far_state *state, int index)
{
    const test_problem *stage = &r->stages[index];
    const test_array scores = scores_create(stage, r->spec->state_layout);
    far_report report = {0};
    const far_status status =
        far_stages_scores(rig.contexts[r->path], state, &stage->call, &scores.tensor, &(far_call){.report = &report});
    if (stage->call.sparse || stage->call.rerope || stage->call.dropout.rate != 0) {
        expect_invalid(status, stage->call.sparse ? "sparse" : stage->call.rerope ? "rerope" : "dropout");
        expect_untouched(&scores);
        return;
    }
    if (!path_takes_scores(r->path, &stage->call)) {
        expect_refusal(status, FAR_UNSUPPORTED, far_path_name(r->path));
        expect_untouched(&scores);
        return;
    }
    expect_ok(status);
    expect_path(report, r->path, stage);
    expect_scores(r->label, r->stages, r->spec->count, index, &scores);
}

static run create_run(const staged_case *spec, far_path path)
{
    run r = {spec, path, far_path_name(path)};
    for (int i = 0; i < spec->count; i++) {
        test_case stage = spec->base;
        stage.name = format("%s %d", stage.name, i);
        stage.keys = spec->stages[i].keys;
        stage.options = spec->stages[i].options;
        stage.values = spec->stages[i].values;
        stage.sparse = spec->stages[i].sparse;
        stage.rerope = spec->stages[i].rerope;
        stage.bias = spec->stages[i].bias;
        stage.prefix = spec->stages[i].prefix;
        if (spec->stages[i].scoring)
            stage = with_options_of(stage, spec->stages[i].scoring);
        r.stages[i] = problem_create(stage);
        choose_and_judge(rig.contexts[path], &r.stages[i]);
    }
    return r;
}

static void run_staged_case(const void *row, far_path path)
{
    const run r = create_run(row, path);
    const route way = r.spec->route;
    const int count = r.spec->count;
    const test_problem *last = &r.stages[count - 1];

    test_state s = way == RESUMED ? resume_first_stage(&r) : way == IMPORTED ? import_first_stage(&r) : begin(&r);
    for (int i = way == FINISHED || way == FUSED ? 0 : 1; i < count; i++)
        append(path, &s.state, &r.stages[i], way == FUSED && i == count - 1);
    if (way == MERGED)
        merge_first_stage(&r, &s.state);

    /* An imported m is no maximum. */
    if (way != FUSED && way != IMPORTED)
        expect_state(r.label, r.stages, count, &s);
    if (way == MERGED)
        score_stage(&r, &s.state, 0); /* before the finish, too */
    if (way != FUSED)
        expect_ok(far_stages_finish(rig.contexts[path], &s.state, &last->call.out,
                                    last->spec.without_lse ? NULL : &last->call.lse, NULL));
    ck_assert(s.state.finished);
    expect_attention(r.label, r.stages, count);
    for (int i = 0; i < count; i++)
        score_stage(&r, &s.state, i);
}

static void add_staged_case(Suite *suite, staged_case spec, route way, const char *name)
{
    spec.route = way;
    add_row_on_paths(suite, name, run_staged_case, test_copy(&spec, sizeof spec));
}

static void add_by_every_route(Suite *suite, const staged_case *table, int count)
{
    static const char *const route_names[ROUTES] = {"finished", "fused", "resumed", "merged", "imported"};
    for (int i = 0; i < count; i++)
        for (route way = FINISHED; way < ROUTES; way++)
            add_staged_case(suite, table[i], way, format("%s, %s", table[i].base.name, route_names[way]));
}

static void add_score_variants(Suite *suite, const test_case *table, int count)
{
    for (int i = 0; i < count; i++) {
        staged_case spec = {table[i], 2, {{20}, {150, {.causal = true}}}};
        spec.base.queries = 130;
        add_staged_case(suite, spec, FUSED, spec.base.name);
    }
}

PART_SUITE(score_dims) { add_score_variants(suite, score_dims, COUNT(score_dims)); }
PART_SUITE(score_layouts) { add_score_variants(suite, score_layouts, COUNT(score_layouts)); }
PART_SUITE(sparse_stages) { add_by_every_route(suite, sparse_stages, COUNT(sparse_stages)); }
PART_SUITE(rerope_stages) { add_by_every_route(suite, rerope_stages, COUNT(rerope_stages)); }

/* Such a bias swamps the logits in f32, but each query still hands out a weight of 1. */
START_TEST(scores_add_up_under_a_huge_bias)
{
    enum { QUERIES = 70, KEYS = 150 };
    const staged_case spec = {
        {"huge bias", QUERIES, .heads = 1}, 1, {{KEYS, .bias = {FAR_F32, SOME_ROWS, .hiding = -1e12F}}}};
    const run r = create_run(&spec, (far_path)_i);
    test_state s = begin(&r);
    append((far_path)_i, &s.state, &r.stages[0], false);
    const test_array scores = scores_create(&r.stages[0], PADDED);
    expect_ok(far_stages_scores(rig.contexts[_i], &s.state, &r.stages[0].call, &scores.tensor, NULL));
    array_read(&scores);
    double sum = 0;
    for (int key = 0; key < KEYS; key++)
        sum += (double)scores.values[key];
    ck_assert_double_eq_tol(sum / QUERIES, 1, 2e-3);
}
END_TEST

PART_SUITE(biased_stages)
{
    add_by_every_route(suite, biased_stages, COUNT(biased_stages));
    add_on_paths(suite, scores_add_up_under_a_huge_bias);
}

PART_SUITE(option_stages)
{
    add_by_every_route(suite, option_stages, COUNT(option_stages));
    for (int i = 0; options_are_free() && i < single_option_count; i++) {
        const staged_case spec = {
            {"key scores", 130, .heads = 4, .kv_heads = 2}, 1, {{200, .scoring = &single_options[i]}}};
        add_staged_case(suite, spec, FUSED, format("key scores under %s", single_options[i].name));
    }
    const staged_case wide = {{"key scores in two words of cells", 70, .heads = 1},
                              1,
                              {{2200,
                                {.causal = true, .q_offset = FAR_SET(1990)},
                                .prefix = {FAR_BOOL, SOME_CELLS},
                                .scoring = &scorable_options}}};
    add_staged_case(suite, wide, FUSED, wide.base.name);
}

PART_SUITE(stages)
{
    add_by_every_route(suite, staged_cases, COUNT(staged_cases));

    for (int i = 0; i < mask_count; i++) {
        const staged_case wide = {{masks[i].name, 200, .heads = 1}, 2, {{30}, {330, masks[i].options}}};
        const staged_case tall = {{masks[i].name, 330, .heads = 1}, 1, {{140, masks[i].options}}};
        add_staged_case(suite, wide, FUSED, format("%s, wide", masks[i].name));
        add_staged_case(suite, tall, FINISHED, format("%s, tall", masks[i].name));
    }

    const staged_case few_keys = {{"many queries score few keys", 9000, .heads = 1}, 1, {{10}}};
    const staged_case many_tiles = {
        {"thousands of score tiles", 9, .batch = 8, .heads = 40, .kv_heads = 10}, 1, {{390}}};
    add_staged_case(suite, few_keys, FUSED, few_keys.base.name);
    add_staged_case(suite, many_tiles, FUSED, many_tiles.base.name);
}

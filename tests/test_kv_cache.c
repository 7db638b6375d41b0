/* What the managed KV caches compute. test_kv_cache_calls.c and test_bad_caches.c have how they are called. */
#include "support/conversation.h"

#include <integers.h>
#include <math.h>

enum { MAX_CUTS = 6 };

#define CAUSAL \
    { \
        .causal = true \
    }
#define GROUPS .heads = 6, .kv_heads = 3

/* Steps of these lengths, over and over, must equal one long call. */
typedef struct conversation_case {
    test_case inputs; /* with `keys` alone */
    int64_t cuts[MAX_CUTS];
    far_kv_cache_options options;
    cache_kind kind;
} conversation_case;

static bool path_takes_cache(far_path path, const far_kv_cache_options *o)
{
    return path_takes_attention(path, &(far_attention){.k = {.type = o->type, .shape = {1, 1, 1, o->dim}},
                                                       .v = {.type = o->v_type, .shape = {1, 1, 1, o->v_dim}}});
}

static void run_conversation(const void *row, far_path path)
{
    conversation_case c = *(const conversation_case *)row;
    c.inputs.queries = c.inputs.keys;
    conversation self = conversation_describe(c.inputs, c.kind, c.options);
    const bool takes_scores = !self.options.snap.keep || path_takes_scores(path, &self.problem.call);
    conversation_open(&self,
                      rig.contexts[path_takes_cache(path, &self.options) && takes_scores ? path : FAR_PATH_AUTO]);
    for (int cut = 0; position_of(&self) < c.inputs.keys; cut = cut + 1 < MAX_CUTS && c.cuts[cut + 1] ? cut + 1 : 0)
        feed(&self, smaller(c.cuts[cut], c.inputs.keys - position_of(&self)), (far_call){0});
    judge_conversation(&self, c.cuts[0]);
}

static void add_conversation(Suite *suite, conversation_case c, cache_kind kind)
{
    c.kind = kind;
    c.inputs.name = format("%s, %s", c.inputs.name, kind.name);
    add_row_within(suite, c.inputs.reach, c.inputs.name, run_conversation, test_copy(&c, sizeof c));
}

static const conversation_case for_every_kind[] = {
    {{"prefill and decode", 0, 160, CAUSAL, GROUPS}, {150, 1, 1, 1, 1, 6}},
    {{"uneven steps", 0, 330, CAUSAL, .batch = 2, .heads = 4, .kv_heads = 2, .reach = FAST_PATHS},
     {60, 1, 9, 1, 150, 2}},
    {{"a short prompt", 0, 150, CAUSAL, GROUPS, .reach = FAST_PATHS}, {3, 1, 1, 70}},
    {{"a scale, and packed qkv",
      0,
      150,
      {.scale = FAR_SET(0.05), .causal = true},
      .packed_qkv = true,
      .reach = FAST_PATHS},
     {100, 1}},
    {{"room reserved", 0, 150, CAUSAL, GROUPS, .reach = FAST_PATHS}, {80, 1}, {.reserve = 100, .capacity = 150}},
};

static const conversation_case windowed = {
    {"a window with sinks", 0, 330, {.window = FAR_SET(40), .sinks = 5}, GROUPS, .reach = FAST_PATHS}, {60, 1, 1, 130}};

static const conversation_case snapped[] = {
    {{"a prompt of just the size", 0, 60, CAUSAL, GROUPS}, {50, 1}, .kind = {"snapped", .snap = {50, 16}}},
    {{"a prompt one too short", 0, 110, CAUSAL, GROUPS}, {49, 60}, .kind = {"snapped", .snap = {50, 16}}},
    {{"the maximum", 0, 205, CAUSAL}, {200, 1}, .kind = {"snapped", .snap = {70, 32, 13, true}}},
    {{"tiles that cut groups", 0, 130, CAUSAL, .heads = 9, .kv_heads = 3},
     {120, 1, 9},
     .kind = {"snapped", .buffer_tokens = 300, .snap = {50, 16}}},
    {{"a long step after the prompt", 0, 1160, CAUSAL, .heads = 2, .kv_heads = 1},
     {60, 1100},
     .kind = {"snapped", .snap = {50, 16}}},
};

PART_SUITE(kv_cache)
{
    for (int k = 0; k < CACHE_KINDS; k++) {
        cache_kind kind = cache_kinds[k];
        for (int i = 0; i < COUNT(for_every_kind); i++)
            add_conversation(suite, for_every_kind[i], kind);
        if (k < LOSSLESS_KINDS)
            add_conversation(suite, windowed, kind);
        for (kind.part_heads = 1; kind.part_heads <= 2; kind.part_heads++) {
            const conversation_case in_parts = {
                {format("in parts of %d", (int)kind.part_heads), 0, 250, CAUSAL, GROUPS, .reach = FAST_PATHS},
                {100, 1, 1, 100}};
            add_conversation(suite, in_parts, kind);
        }
    }
    for (int i = 0; i < COUNT(snapped); i++) {
        conversation_case c = snapped[i];
        c.inputs.reach = FAST_PATHS;
        add_conversation(suite, c, c.kind);
    }
}

/* On a CPU they keep to kernels that other suites build. */
static const conversation_case typed[] = {
    {{"f32 stored as f16", .k.type = FAR_F32, .v.type = FAR_F32}, .options = {FAR_F16}},
    {{"e4m3 and e5m2", .type = FAR_F32},
     .options = {FAR_E4M3, .v_type = FAR_E5M2, .k_scale = FAR_SET(0.125), .v_scale = FAR_SET(4)}},
    {{"q4_0 and q8_0", .type = FAR_F32}, .options = {FAR_Q4_0, .v_type = FAR_Q8_0}},
    {{"v in k", .v_in_k = true}},
    {{"v in scaled k", .v_in_k = true, .reach = GPU_PATHS}, .options = {FAR_E4M3, .k_scale = FAR_SET(0.25)}},
    {{"a narrow v in k", .v_dim = 32, .v_in_k = true, .reach = GPU_PATHS}},
};

PART_SUITE(kv_cache_types)
{
    for (int i = 0; i < COUNT(typed); i++)
        for (int kind = 0; kind < CACHE_KINDS; kind++) {
            conversation_case c = {typed[i].inputs, {100, 20, 30}, typed[i].options};
            c.inputs.keys = 150;
            c.inputs.batch = 2;
            c.inputs.kv_heads = 1;
            c.inputs.options.causal = true;
            OR_DEFAULT(c.inputs.reach, FAST_PATHS);
            /* Key scores would be one more kernel. */
            if (kind < LOSSLESS_KINDS || c.inputs.k.type != FAR_F32)
                add_conversation(suite, c, cache_kinds[kind]);
        }
}

/* Any call of far_attend(), as a step that brings the last of its keys. */
typedef struct call_case {
    test_case call;
    int64_t stored;
    int kind;
} call_case;

static bool has_whole_heads(int kind) { return kind != SPANNING && kind != ON_HOST_IN_PIECES; }

static void run_call(const void *row, far_path path)
{
    const call_case *c = row;
    conversation self = conversation_describe(c->call, cache_kinds[c->kind], (far_kv_cache_options){0});
    conversation_open(&self, rig.contexts[path]);
    store_only(&self, c->stored);

    const far_attention step = closing_step(&self);
    if ((step.sparse || step.batch_invariant) && c->stored && !has_whole_heads(c->kind)) {
        expect_refusal(far_kv_cache_step(self.cache, &step, NULL), FAR_UNSUPPORTED,
                       step.sparse ? "sparse" : "batch_invariant");
        expect_nothing_written(&self.problem);
        return;
    }
    expect_ok(far_kv_cache_step(self.cache, &step, NULL));
    judge_conversation(&self, 0);
}

#define ROPED(...) .rerope = {75, __VA_ARGS__}

static const call_case calls[] = {
    {{"no mask", 150, 300}, 100},
    {{"no new keys", 150, 300}, 300},
    {{"no keys at all", 150, 0}},
    {{"no queries", 0, 300}, 100},
    {{"more queries than keys", 300, 150, CAUSAL}, 100},
    {{"an offset that hides the new keys", 100, 300, {.q_offset = FAR_SET(-20), .causal = true}}, 150},
    {{"a huge offset", 100, 300, {.q_offset = FAR_SET(INT64_MAX - 100), .window = FAR_SET(9), .sinks = 80}}, 150},
    {{"both windows", 150, 300, {.window_left = FAR_SET(30), .window_right = FAR_SET(50), .sinks = 90}}, 100},
    {{"a complement", 150, 300, {.window = FAR_SET(100), .complement = true}}, 100},
    {{"batch invariance", 150, 300, {.causal = true, .batch_invariant = true}}, 100},
    {{"a bias", 150, 300, CAUSAL, .bias = {FAR_F32, SOME_KEYS}}, 100},
    {{"a bias for all heads and queries", 150, 300, .bias = {FAR_F32, .shared = {true, true, true}}}, 100},
    {{"rerope", 150, 300, CAUSAL, ROPED(.k_positions = {{7}})}, 100},
    {{"rerope with placed queries", 150, 300, CAUSAL, ROPED({FAR_SET(0)})}, 100},
    {{"rerope with ids", 150, 300, CAUSAL, ROPED({{200}, .ids = GAPPED}, {.ids = GAPPED})}, 100},
    {{"rerope with queries that follow ids", 150, 300, CAUSAL, ROPED(.k_positions = {.ids = GAPPED})}, 100},
    {{"prepared rerope", 150, 300, CAUSAL, ROPED(.prepared = true)}, 100},
    {{"patterns on a prompt", 300, 300, .sparse = {{{STREAMING(5, 70)}, {FAR_DENSE}, {STREAMING(0, 9)}}}}},
    {{"given lines for some heads", 172, 300,
      .sparse = {{{FAR_DENSE}, {STREAMING(5, 70)}, {FAR_VERTICAL_SLASH}}, {SCATTERED, 20}, {SCATTERED, 3}}},
     128},
    {{"given blocks for some heads", 172, 300,
      .sparse = {{{FAR_DENSE}, {FAR_DENSE}, {FAR_BLOCK_SPARSE}}, .blocks = {SCATTERED, 3}}},
     128},
};

enum { QUERIES = 150, KEYS = 300, HEADS = 6, STORED = 100 };

/* Whole numbers below `limit`, in runs. */
static far_tensor runs(const char *name, far_type type, const int64_t shape[FAR_AXES], int limit)
{
    const test_array array = array_create(name, type, shape, PADDED);
    for (int64_t i = 0; i < far_tensor_elements(&array.tensor); i++)
        array.entries[i] = (int32_t)(i / 7 % limit);
    array_write(&array);
    return array.tensor;
}

static far_tensor normal(const char *name, const int64_t shape[FAR_AXES])
{
    return normal_array(name, FAR_F32, shape, PADDED, "scores").tensor;
}

typedef enum score_case { BY_HEAD, BY_KEY, ENDING_EARLY, MATRIX, DROPOUT, SCORE_CASES } score_case;

/* The short masks end one key into a piece of a spanning cache, and of one on the host. */
static void add_score_options(far_attention *call, score_case which)
{
    call->causal = true;
    if (which == BY_HEAD) {
        call->alibi.max_bias = 8;
        call->softcap = 3;
        call->sink_logits = normal("sink_logits", SHAPE(1, HEADS, 1, 1));
    } else if (which == BY_KEY) {
        call->mask = runs("mask", FAR_BOOL, SHAPE(1, HEADS, QUERIES, KEYS), 5);
        call->prefix = runs("prefix", FAR_BOOL, SHAPE(1, 1, 1, KEYS), 2);
        call->q_sequence_ids = runs("query ids", FAR_I32, SHAPE(1, 1, QUERIES, 1), 3);
        call->k_sequence_ids = runs("key ids", FAR_I32, SHAPE(1, 1, KEYS, 1), 3);
    } else if (which == ENDING_EARLY) {
        call->bias = normal("bias", SHAPE(1, 1, QUERIES, 211));
        call->prefix = runs("prefix", FAR_BOOL, SHAPE(1, 1, 1, 197), 3);
    } else if (which == DROPOUT) {
        call->dropout = (far_dropout){0.5, 1};
    }
}

/* Reads the array again. Either result may be off by the bound, on values of about 1. */
static void expect_near_last_read(const test_array *output, double bound)
{
    const float *before = test_copy(output->values, array_bytes(output));
    array_read(output);
    for (size_t i = 0; i < array_bytes(output) / sizeof(float); i++)
        if (output->values[i] != before[i] && !(fabsf(output->values[i] - before[i]) <= 2 * bound))
            ck_abort_msg("%s is %g, not %g, at %s", output->name, output->values[i], before[i], array_place(output, i));
}

/* Other suites judge far_attend() on these options, so here it is the reference. */
static void run_score_case(const void *row, far_path path)
{
    const int kind = *(const int *)row / SCORE_CASES;
    const score_case which = (score_case)(*(const int *)row % SCORE_CASES);
    conversation self = conversation_describe((test_case){"scores", QUERIES, KEYS, .heads = HEADS, .kv_heads = 3},
                                              cache_kinds[kind], (far_kv_cache_options){0});
    const test_array matrix = array_create("matrix", FAR_F32, SHAPE(1, HEADS, QUERIES, KEYS), PADDED);
    const test_array *outputs[] = {&self.problem.out, &self.problem.lse, &matrix};
    const int output_count = which == MATRIX ? 3 : 2;
    add_score_options(&self.problem.call, which);
    if (which == MATRIX)
        self.problem.call.matrix = matrix.tensor;
    attend(rig.contexts[path], &self.problem, (far_call){0});
    for (int i = 0; i < output_count; i++) {
        array_read(outputs[i]);
        array_poison(outputs[i]);
    }

    conversation_open(&self, rig.contexts[path]);
    store_only(&self, STORED);
    const far_attention step = closing_step(&self);
    const far_status status = far_kv_cache_step(self.cache, &step, NULL);
    if ((which == MATRIX && !has_whole_heads(kind)) || (which == DROPOUT && kind != GROWING)) {
        expect_refusal(status, FAR_UNSUPPORTED, which == MATRIX ? "matrix" : "dropout");
        expect_nothing_written(&self.problem);
        return;
    }
    expect_ok(status);
    for (int i = 0; i < output_count; i++)
        expect_near_last_read(outputs[i], reference_bound(&step));
}

START_TEST(slopes_go_by_a_head_s_place_in_the_cache)
{
    const cache_kind in_parts = {"in parts", .part_heads = 1};
    conversation self = usual_conversation(rig.contexts[FAR_PATH_AUTO], in_parts, 100);
    for (int max_bias = 4; max_bias <= 8; max_bias += 4) {
        self.problem.call.alibi.max_bias = max_bias;
        attend(self.context, &self.problem, (far_call){0});
        array_read(&self.problem.out);
        array_poison(&self.problem.out);
        far_kv_cache_reset(self.cache);
        feed_the_rest(&self);
        expect_near_last_read(&self.problem.out, reference_bound(&self.problem.call));
    }
}
END_TEST

PART_SUITE(kv_cache_options)
{
    static const char *const names[SCORE_CASES] = {"options by head", "masks by key", "masks that end early",
                                                   "a matrix", "dropout"};
    for (int i = 0; i < LOSSLESS_KINDS * SCORE_CASES; i++)
        add_row_within(suite, FAST_PATHS, format("%s, %s", names[i % SCORE_CASES], cache_kinds[i / SCORE_CASES].name),
                       run_score_case, test_copy(&i, sizeof i));
    add_test(suite, slopes_go_by_a_head_s_place_in_the_cache);
    for (int i = 0; i < COUNT(calls); i++)
        for (int kind = 0; kind < LOSSLESS_KINDS; kind++) {
            call_case c = calls[i];
            c.kind = kind;
            c.call.heads = 4;
            c.call.kv_heads = 2;
            c.call.name = format("%s, %s", c.call.name, cache_kinds[kind].name);
            add_row_within(suite, FAST_PATHS, c.call.name, run_call, test_copy(&c, sizeof c));
        }
}

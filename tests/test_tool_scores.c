/* The farattn tool on masks and score options, whole layers and the unfused baseline. */
#include "reference.h"
#include "support/model.h"
#include "support/tool.h"

#include <float.h>
#include <math.h>

enum { QUERIES = 5, KEYS = 9, ROWS = BATCH * HEADS * QUERIES, PAIRS = QUERIES * KEYS };

static const int32_t lengths[BATCH] = {7, KEYS};

static bool is_shown(size_t index) { return index % 3 != 1 && index / KEYS != 2; }
static float bias_at(size_t index) { return is_shown(index) ? (float)(index % 7) / 4 : -INFINITY; }

/* `shown` is [batch, 1, queries, keys], and `added` and `wide` are [queries, keys]. The last hides
 * some keys with the lowest float64. */
static void save_masks(void)
{
    unsigned char shown[BATCH * PAIRS];
    float added[PAIRS];
    double wide[PAIRS];
    for (size_t i = 0; i < sizeof shown; i++)
        shown[i] = is_shown(i);
    for (size_t i = 0; i < PAIRS; i++) {
        added[i] = bias_at(i);
        wide[i] = isinf(added[i]) && i % 2 ? -DBL_MAX : (double)added[i];
    }
    save_inputs(plain, QUERIES, KEYS);
    write_npy("shown", 1, HEADER("'|b1'", "(2, 1, 5, 9)"), shown, sizeof shown);
    write_npy("added", 1, HEADER("'<f4'", "(5, 9)"), added, sizeof added);
    write_npy("wide", 1, HEADER("'<f8'", "(1, 5, 9)"), wide, sizeof wide);
    write_npy("lengths", 1, HEADER("'<i4'", "(2,)"), lengths, sizeof lengths);
}

static const struct score_case {
    const char *arguments;
    far_attention options;
    bool has_lengths;
} score_cases[] = {
    {"--mask shown", {.mask = {.type = FAR_BOOL, .shape[FAR_DIM] = KEYS}}},
    {"--mask added", {.bias = {.type = FAR_F32, .shape[FAR_DIM] = KEYS}}},
    {"--mask wide --causal", {.bias = {.type = FAR_F32, .shape[FAR_DIM] = KEYS}, .causal = true}},
    {"--mask shown --softcap 2 --alibi --kv-lengths lengths",
     {.softcap = 2, .alibi = {8}, .mask = {.type = FAR_BOOL, .shape[FAR_DIM] = KEYS}},
     true},
};

static reference_row expected_row(const struct score_case *c, size_t row)
{
    const size_t per_head = (size_t)KEYS * DIM, head = row / QUERIES, query = row % QUERIES;
    const size_t first = head / (HEADS / KV_HEADS) * per_head;
    const int64_t keys = c->has_lengths ? lengths[head / HEADS] : KEYS;
    int32_t mask[KEYS];
    float bias[KEYS];
    for (size_t key = 0; key < KEYS; key++) {
        mask[key] = is_shown(head / HEADS * PAIRS + query * KEYS + key);
        bias[key] = bias_at(query * KEYS + key);
    }

    far_attention call = c->options;
    call.q = (far_tensor){.type = FAR_F32, .shape = {1, HEADS, QUERIES, DIM}};
    call.k = call.v = (far_tensor){.type = FAR_F32, .shape = {1, KV_HEADS, keys, DIM}};
    const reference_stage stage = {
        &call, values_from('q', row * DIM, DIM), values_from('k', first, per_head), values_from('v', first, per_head),
        .options = {0, (int64_t)(head % HEADS), call.bias.type ? bias : NULL, call.mask.type ? mask : NULL}};
    return reference_attend(&stage, 1, (int64_t)query);
}

START_TEST(run_applies_masks_and_score_options)
{
    const far_attention in_f32 = {{.type = FAR_F32}, {.type = FAR_F32}, {.type = FAR_F32}, {.type = FAR_F32}};
    save_masks();
    const process ended = tool_on_device(format(RUN "--time %s", score_cases[_i].arguments));
    expect_success(ended);
    const float *out = load("out", "<f4", QUERIES, true);
    for (size_t row = 0; row < ROWS; row++) {
        const reference_row expected = expected_row(&score_cases[_i], row);
        ck_assert_double_le(reference_error(&expected, out + row * DIM), reference_bound(&in_f32));
    }

    double own_error = HUGE_VAL;
    json_t *object = json_loads(ended.output, 0, NULL);
    json_unpack(object, "{sf}", "error", &own_error);
    json_decref(object);
    ck_assert_double_le(own_error, reference_bound(&in_f32));
}
END_TEST

static const bad_command bad_commands[] = {
    {RUN "--mask lengths", "holds int32"},
    {RUN "--mask deep", "has 5 axes"},
    {RUN "--mask huge", "holds 1e+300, which is too large for f32"},
    {RUN "--mask k", "bias has heads 2"},
    {RUN "--mask missing", "missing"},
    {RUN "--mask shown --lse ./shown", "same file as the input shown"},
    {RUN "--softcap 0", "must be positive"},
    {RUN "--dropout 0.5", "dropout"},
    {"bench --dropout 1", "below 1"},
    {"bench causal-4k --alibi", "not both"},
    {"bench --unfused", "named workloads"},
    {"bench --unfused alibi-16k", "which alibi-16k is not"},
    {"bench --unfused decode-paged", "which decode-paged is not"},
    {"bench --unfused --rerope 9", "which custom is not"},
    {"bench --position-ids", "needs --rerope"},
    {"bench --position-ids --rerope 9 --ragged", "no --ragged"},
    {"bench --unfused --keys 1000000", "has larger ones"},
    {"bench --projections --dilated 1", "takes no option"},
    {"bench --projections --queries 1 --keys 9", "as many --queries"},
    {"bench layer-16k --ragged", "not one attention call"},
};

START_TEST(bad_score_commands_are_refused)
{
    save_masks();
    write_npy("deep", 1, HEADER("'|b1'", "(1, 1, 1, 1, 1)"), "\1", 1);
    write_npy("huge", 1, HEADER("'<f8'", "(1,)"), &(double){1e300}, sizeof(double));
    expect_error(bad_commands[_i].arguments, 2, bad_commands[_i].cause);
}
END_TEST

/* In these the command itself fails on a wrong result. */
START_TEST(bench_checks_the_score_options)
{
    save_masks();
    const json_t *object = bench_json("--batch 2 --heads 4 --queries 5 --keys 9 --dim 64 --dtype f32 --ragged "
                                      "--mask shown --softcap 2 --alibi --dropout 0.25 --sink-logits --seed 3");
    ck_assert_double_gt(json_figure(object, "error"), 0);
}
END_TEST

START_TEST(bench_checks_position_ids)
{
    enter_new_folder();
    const json_t *object = bench_json("--heads 2 --keys 300 --dim 64 --causal --rerope 50 --position-ids");
    ck_assert_double_gt(json_figure(object, "error"), 0);
}
END_TEST

START_TEST(bench_checks_a_whole_layer)
{
    if (lacks_clblast())
        return;
    enter_new_folder();
    const json_t *object = bench_json("--projections --batch 2 --heads 4 --kv-heads 2 --keys 100 --dim 64 --causal");
    const double flops = 2 * (100 * 2.0 * 256 * (512 + 256) + 4 * 5050 * 4.0 * 64);
    ck_assert_double_gt(json_figure(object, "error"), 0);
    ck_assert_double_eq_tol(json_figure(object, "tflops") * json_figure(object, "ms") * 1e9 / flops, 1, 2e-5);
}
END_TEST

START_TEST(bench_checks_the_unfused_baseline)
{
    static const char *const masks[] = {"--queries 120 --causal", "--queries 70 --streaming 3,20 --scale -0.1"};
    if (lacks_clblast())
        return;
    enter_new_folder();
    const json_t *object =
        bench_json(format("--unfused --batch 2 --heads 4 --kv-heads 2 --keys 100 --dim 64 %s", masks[_i]));
    ck_assert_double_gt(json_figure(object, "unfused_ms"), 0);
}
END_TEST

SUITE("tool_scores")
{
    add_rows(suite, run_applies_masks_and_score_options, COUNT(score_cases));
    add_rows(suite, bad_score_commands_are_refused, COUNT(bad_commands));
    add_test(suite, bench_checks_the_score_options);
    add_test(suite, bench_checks_position_ids);
    add_test(suite, bench_checks_a_whole_layer);
    add_rows(suite, bench_checks_the_unfused_baseline, 2);
}

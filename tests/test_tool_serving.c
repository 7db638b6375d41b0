/* The farattn tool on uneven batches, pages and quantised caches. */
#include "reference.h"
#include "support/tool.h"

#include <math.h>

enum { QUERIES = 5, KEYS = 9, ROWS = BATCH * HEADS * QUERIES };

static void save_lengths(int64_t first, int64_t second)
{
    const int64_t wide[BATCH] = {first, second};
    const int32_t narrow[BATCH] = {(int32_t)first, (int32_t)second};
    write_npy("wide", 1, HEADER("'<i8'", "(2,)"), wide, sizeof wide);
    write_npy("narrow", 1, HEADER("'<i4'", "(2,)"), narrow, sizeof narrow);
}

static const struct length_case {
    const char *arguments;
    int64_t lengths[BATCH];
    far_attention options;
} length_cases[] = {
    {"narrow", {0, 7}},
    {"wide --causal", {KEYS, 3}, {.causal = true}},
    {"wide --causal --q-offset 1", {4, 8}, {.causal = true, .q_offset = FAR_SET(1)}},
    {"narrow --streaming 1,2", {8, 6}, {.sinks = 1, .window = FAR_SET(2)}},
};

START_TEST(each_item_has_its_own_keys)
{
    const struct length_case *row = &length_cases[_i];
    save_inputs(plain, QUERIES, KEYS);
    save_lengths(row->lengths[0], row->lengths[1]);
    expect_success(tool_on_device(format(RUN "--lse lse --kv-lengths %s", row->arguments)));
    const float *out = load("out", "<f4", QUERIES, true), *lse = load("lse", "<f4", QUERIES, false);

    const size_t per_head = (size_t)KEYS * DIM;
    for (size_t i = 0; i < ROWS; i++) {
        const size_t head = i / QUERIES, first = head / (HEADS / KV_HEADS) * per_head;
        far_attention call = row->options;
        call.q = call.out = (far_tensor){.type = FAR_F32, .shape = {1, HEADS, QUERIES, DIM}};
        call.k = call.v = (far_tensor){.type = FAR_F32, .shape = {1, KV_HEADS, row->lengths[head / HEADS], DIM}};
        const reference_stage stage = {&call, values_from('q', i * DIM, DIM), values_from('k', first, per_head),
                                       values_from('v', first, per_head)};
        const reference_row expected = reference_attend(&stage, 1, (int64_t)(i % QUERIES));
        ck_assert_double_le(reference_error(&expected, out + i * DIM), reference_bound(&call));
        ck_assert(lse[i] == expected.lse || fabs(lse[i] - expected.lse) <= reference_bound(&call));
    }
}
END_TEST

START_TEST(report_and_picture_follow_the_lengths)
{
    save_inputs(plain, QUERIES, KEYS);
    save_lengths(QUERIES, 7);
    const process ended =
        tool_on_device(RUN "--kv-lengths wide --causal --window-left 0 --report --picture picture --picture-head 4");
    expect_success(ended);

    /* Each head attends 5 pairs, of 15 in the first item and of 25 in the second. */
    expect_contains(ended.output, "\n    0     3   0.3333");
    expect_contains(ended.output, "\n    1     0   0.2000");
    expect_contains(ended.output, "mean   0.2500");

    enum { SIZE_IN_PNG = 16 };
    ck_assert_mem_eq(read_file(path_of("picture"), NULL) + SIZE_IN_PNG, "\0\0\0\7\0\0\0\5", 8);
}
END_TEST

static const struct {
    const char *arguments, *cause;
    int64_t second_length;
} bad_commands[] = {
    {RUN "--kv-lengths narrow", "item 1 is -1, not from 0 to K's 9", -1},
    {RUN "--kv-lengths narrow", "item 1 is 10", KEYS + 1},
    {RUN "--kv-lengths wide", "item 1 is 4294967299", (INT64_C(1) << 32) + 3},
    {RUN "--kv-lengths q", "q: holds float32"},
    {RUN "--kv-lengths three", "has 3 lengths, but K's batch is 2"},
    {RUN "--kv-lengths square", "has 2 axes"},
    {RUN "--kv-lengths wide --lse ./wide", "same file as the input wide"},
    {RUN "--kv-lengths wide --picture picture --picture-head 4", "nothing to draw"},
    {RUN "--kv-lengths wide --dilated 1", "item 1 has 4 keys", QUERIES - 1},
    {RUN "--kv-lengths wide --block-sparse 2", "multiple of 64", QUERIES + 1},
    {"bench --kv-type int8", "e4m3, e5m2, q8_0, q4_0"},
    {"bench --kv-type q8_0 --dim 48", "multiples of 32"},
    {"bench --page-size 0", "at least 1"},
    {"bench --page-layout head", "needs --page-size"},
    {"bench decode-paged --page-layout row", "token, head, vllm"},
    {"bench decode-paged --page-layout vllm --kv-type q4_0", "cannot hold q4_0"},
    {"bench decode-latent --page-size 16 --page-layout vllm", "lies in K"},
    {"bench --v-in-k --dim 64 --v-dim 128", "at most --dim"},
    {"bench scores-16k --ragged", "not one attention call"},
    {"bench write-16k --batch-invariant", "not one attention call"},
};

START_TEST(bad_serving_commands_are_refused)
{
    const int32_t ones[] = {1, 1, 1, 1};
    save_inputs(plain, QUERIES, KEYS);
    save_lengths(QUERIES, bad_commands[_i].second_length);
    write_npy("three", 1, HEADER("'<i4'", "(3,)"), ones, sizeof(int32_t[3]));
    write_npy("square", 1, HEADER("'<i4'", "(2, 2)"), ones, sizeof ones);
    expect_error(bad_commands[_i].arguments, 2, bad_commands[_i].cause);
}
END_TEST

static double bytes_moved(const json_t *object)
{
    return json_figure(object, "gb_per_s") * json_figure(object, "ms") * 1e6;
}

/* The command itself fails on a wrong result. */
START_TEST(bench_counts_the_bytes_as_stored)
{
    enter_new_folder();
    const json_t *object = bench_json("--batch 3 --heads 4 --kv-heads 2 --queries 1 --keys 100 --dim 64 --v-in-k "
                                      "--kv-type q4_0 --page-size 7 --batch-invariant");
    ck_assert_double_gt(json_figure(object, "error"), 0);

    /* A key is two blocks of 18 bytes, and holds its value. */
    ck_assert_double_eq_tol(bytes_moved(object) / (3 * 2 * 100 * 2 * 18), 1, 2e-5);
}
END_TEST

START_TEST(bench_checks_each_prompt_of_a_ragged_batch)
{
    enter_new_folder();
    const char *prompts = "--batch 3 --heads 2 --keys 200 --dim 64 --dtype f32 --ragged --causal --window-left 9";
    const json_t *object = bench_json(prompts);
    ck_assert_double_gt(json_figure(object, "error"), 0);

    /* A window of 10 holds 0.098 of the pairs of 200 tokens, and 0.357 of those of 50. */
    ck_assert(json_figure(object, "share") > 0.1 && json_figure(object, "share") < 0.357);
}
END_TEST

START_TEST(a_decode_is_held_against_a_streaming_read)
{
    enter_new_folder();
    const json_t *object = bench_json("cpu-decode");
    ck_assert_double_eq_tol(bytes_moved(object) / (16384 * 8 * 2 * 128 * 2), 1, 2e-5);
    ck_assert(json_figure(object, "share") > 0 && json_figure(object, "share") != 1);
}
END_TEST

SUITE("tool_serving")
{
    add_rows(suite, each_item_has_its_own_keys, COUNT(length_cases));
    add_test(suite, report_and_picture_follow_the_lengths);
    add_rows(suite, bad_serving_commands_are_refused, COUNT(bad_commands));
    add_test(suite, bench_counts_the_bytes_as_stored);
    add_test(suite, bench_checks_each_prompt_of_a_ragged_batch);
    add_test(suite, a_decode_is_held_against_a_streaming_read);
}

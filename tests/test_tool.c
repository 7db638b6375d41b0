/* The farattn tool, but for its sparse patterns. */
#include "reference.h"
#include "support/tool.h"

#include <math.h>
#include <unistd.h>

enum { QUERIES = 5, KEYS = 9, ROWS = BATCH * HEADS * QUERIES };

static const far_rerope rerope = {.window = 3, .rope.base = 50},
                        leaky_rerope = {.window = 2, .leak = 4, .log_n_length = 3};

static const struct result_case {
    const char *arguments, *saved, *written;
    far_type computed;
    far_attention options;
} results[] = {
    {"--window-left -1 --window-right -1", "<f4", "<f4", FAR_F32},
    {"--causal --scale 0.05", "<f8", "<f8", FAR_F32, {.causal = true, .scale = FAR_SET(0.05)}},
    {"--causal --q-offset 0", "<f2", "<f2", FAR_F16, {.causal = true, .q_offset = FAR_SET(0)}},
    {"--causal --q-offset -2 --dtype f32", "<f8", "<f4", FAR_F32, {.causal = true, .q_offset = FAR_SET(-2)}},
    {"--window-left 0 --window-right 2 --dtype f16",
     "<f4",
     "<f2",
     FAR_F16,
     {.window_left = FAR_SET(0), .window_right = FAR_SET(2)}},
    {"--streaming 2,3 --dtype bf16", "<f2", "<f4", FAR_BF16, {.sinks = 2, .window = FAR_SET(3)}},
    {"--causal --rerope 3 --rope-base 50", "<f4", "<f4", FAR_F32, {.causal = true, .rerope = &rerope}},
    {"--rerope 2 --leak 4 --log-n 3", "<f4", "<f4", FAR_F32, {.rerope = &leaky_rerope}},
};

START_TEST(run_gives_the_reference_result)
{
    const struct result_case *row = &results[_i];
    save_inputs((npy_style){row->saved, false, 1}, QUERIES, KEYS);
    expect_success(tool_on_device(format(RUN "--lse lse %s", row->arguments)));
    const float *out = load("out", row->written, QUERIES, true), *lse = load("lse", "<f4", QUERIES, false);

    far_attention call = row->options;
    call.q = call.out = (far_tensor){.type = row->computed, .shape = {BATCH, HEADS, QUERIES, DIM}};
    call.k = call.v = (far_tensor){.type = row->computed, .shape = {BATCH, KV_HEADS, KEYS, DIM}};
    const size_t per_head = (size_t)KEYS * DIM;
    const reference_rope rope = reference_rope_of(call.rerope ? &call.rerope->rope : &(far_rope){0}, DIM);
    for (size_t i = 0; i < ROWS; i++) {
        const size_t head = i / QUERIES / (HEADS / KV_HEADS) * per_head;
        const reference_stage stage = {&call, values_from('q', i * DIM, DIM), values_from('k', head, per_head),
                                       values_from('v', head, per_head), .rerope = {&rope, (int64_t)(i % QUERIES)}};
        const reference_row expected = reference_attend(&stage, 1, (int64_t)(i % QUERIES));
        ck_assert_double_le(reference_error(&expected, out + i * DIM), reference_bound(&call));
        ck_assert(lse[i] == expected.lse || fabs(lse[i] - expected.lse) <= reference_bound(&call));
    }
}
END_TEST

START_TEST(every_npy_style_gives_the_same_bits)
{
    static const npy_style styles[] = {{"<f4", true, 1},  {">f4", false, 1}, {"<f4", false, 2}, {"<f4", false, 3},
                                       {"<f2", false, 1}, {">f2", true, 2},  {"<f8", false, 1}, {">f8", true, 3}};
    const float *expected = NULL;
    for (int i = -1; i < COUNT(styles); i++) {
        save_inputs(i < 0 ? plain : styles[i], QUERIES, KEYS);
        expect_success(tool_on_device(RUN "--dtype f32"));
        const float *got = load("out", "<f4", QUERIES, true);
        expected = i < 0 ? got : expected;
        ck_assert_mem_eq(got, expected, sizeof(float[ROWS][DIM]));
    }
}
END_TEST

START_TEST(axes_may_be_empty)
{
    const int queries = _i ? QUERIES : 0;
    save_inputs(plain, (size_t)queries, _i ? 0 : KEYS);
    expect_success(tool_on_device(RUN "--lse lse --time"));
    const float *out = load("out", "<f4", queries, true), *lse = load("lse", "<f4", queries, false);
    for (int i = 0; i < BATCH * HEADS * queries * DIM; i++)
        ck_assert(out[i] == 0 && lse[i / DIM] == -INFINITY);
}
END_TEST

static const struct damaged_file {
    const char *cause, *header;
    size_t bytes;
    int version; /* 0: `header` is the whole file */
} damaged_files[] = {
    {"truncated", "", 0, 0},
    {"not a .npy", "1.0,2.0,3.0\n", 12, 0},
    {"zip archive", "PK\3\4\24\0\0\0", 8, 0},
    {"ends in its header", "\x93NUMPY\1\0\x76\0{'descr'", 18, 0},
    {"claims 4294967295 bytes", "\x93NUMPY\2\0\xff\xff\xff\xff", 12, 0},
    {"version 4.0", HEADER("'<f4'", "(1, 1, 1, 1)"), 4, 4},
    {"take 8 bytes, but 7", HEADER("'<f4'", "(1, 1, 1, 2)"), 7, 1},
    {"take 8 bytes, but 12", HEADER("'<f4'", "(1, 1, 1, 2)"), 12, 1},
    {"take 4000000000000 bytes", HEADER("'<f4'", "(1000, 1000, 1000, 1000)"), 4, 1},
    {"too large", HEADER("'<f4'", "(0, 4294967296, 4294967296, 1)"), 0, 1},
    {"none negative", HEADER("'<f4'", "(1, -1, 1, -1)"), 4, 1},
    {"whole numbers", HEADER("'<f4'", "(1, 1 1, 1)"), 4, 1},
    {"more than 8 axes", HEADER("'<f4'", "(1, 1, 1, 1, 1, 1, 1, 1, 1)"), 4, 1},
    {"has 3 axes", HEADER("'<f4'", "(1, 1, 1)"), 4, 1},
    {"has 0 axes", HEADER("'<f4'", "()"), 4, 1},
    {"holds int32", HEADER("'>i4'", "(3,)"), 12, 1},
    {"holds int64", HEADER("'<i8'", "(1, 1, 1, 1)"), 8, 1},
    {"holds bool", HEADER("'|b1'", "(1, 1, 1, 1)"), 1, 1},
    {"'<c8'", HEADER("'<c8'", "(1, 1, 1, 1)"), 8, 1},
    {"'|O'", HEADER("'|O'", "(1, 1, 1, 1)"), 8, 1},
    {"records", HEADER("[('a', '<f4')]", "(1, 1, 1, 1)"), 4, 1},
    {"once each", "{'descr': '<f4', 'shape': (1, 1, 1, 1), }", 4, 1},
    {"at its end", HEADER("'<f4'", "(1, 1, 1, 1)") "junk", 4, 1},
};

START_TEST(damaged_files_are_refused)
{
    const struct damaged_file *row = &damaged_files[_i];
    save_inputs(plain, QUERIES, KEYS);
    if (row->version)
        write_npy("k", row->version, row->header, test_memory(row->bytes, 1), row->bytes);
    else
        write_file(path_of("k"), row->header, row->bytes);
    expect_contains(expect_error(RUN "--lse lse", 2, row->cause).errors, "farattn: k: ");
}
END_TEST

static const bad_command bad_commands[] = {
    {"", "usage"},
    {"walk", "unknown command 'walk'"},
    {"run --q q --k k --out out", "--v is missing"},
    {"run --q absent --k k --v v --out out", "absent: No such file"},
    {"run --q . --k k --v v --out out", "not a regular file"},
    {"run --q q --k k --v q --out out --lse lse", "invalid argument"},
    {"run --q huge --k k --v v --out out --dtype f16", "too large for f16"},
    {"run --q q --k k --v v --out ./v", "same file as the input v"},
    {"run --q q --k k --v v --out link-to-q", "same file as the input q"},
    {"run --q q --k k --v v --out new --lse ./new", "are the same file"},
    {RUN "--lse ./out", "are the same file"},
    {RUN "--lse absent/lse", "cannot write absent/lse"},
    {RUN "--lse .", "Is a directory"},
    {RUN "stray", "unexpected argument 'stray'"},
    {RUN "--casual", "--casual"},
    {RUN "--scale 1x", "'1x'"},
    {RUN "--scale nan", "finite"},
    {RUN "--scale 1 --scale 2", "twice"},
    {RUN "--q-offset 99999999999999999999", "whole number"},
    {RUN "--window-left -2", "at least -1"},
    {RUN "--streaming 4", "N_INIT,N_LOCAL"},
    {RUN "--streaming 4,8 --window-left 3", "both set the window"},
    {RUN "--causal --window-right 3", "--causal hides"},
    {RUN "--rerope 0", "at least 1"},
    {RUN "--rerope 4 --leak 0", "must be positive"},
    {RUN "--rerope 4 --log-n 1", "at least 2"},
    {RUN "--rope-base 500000", "need --rerope"},
    {RUN "--rerope 4 --block-sparse 2", "give one of them"},
    {"bench rerope-16k --rerope 512", "not both"},
    {RUN "--dtype f64", "f32, f16, bf16"},
    {RUN "--path fastest", "generic"},
    {RUN "--device 999", "no index"},
    {RUN "--device no-such-maker", "matches 0 devices"},
    {"bench causal-2k", "unknown workload 'causal-2k'"},
    {"bench causal-4k --heads 2", "not both"},
    {"bench generic-4k --path cpu", "rules out"},
    {"bench --keys 0", "at least 1"},
    {"bench --heads 3 --kv-heads 2 --keys 8", "invalid argument"},
};

START_TEST(bad_commands_are_refused)
{
    save_inputs(plain, QUERIES, KEYS);
    write_npy("huge", 1, HEADER("'<f4'", "(1, 1, 1, 1)"), &(float){65520}, sizeof(float));
    ck_assert_int_eq(symlink("q", path_of("link-to-q")), 0);
    expect_error(bad_commands[_i].arguments, 2, bad_commands[_i].cause);
}
END_TEST

START_TEST(failures_at_run_time_end_in_status_1)
{
    save_inputs(plain, QUERIES, KEYS);
    expect_error(RUN "--lse /dev/full", 1, "cannot write /dev/full");
    expect_error(RUN "--path hopper", 1, "hopper"); /* it takes no f32, on any device */
    /* Logits that float64 holds and f32 does not. */
    expect_error("bench --heads 1 --keys 64 --dim 64 --dtype f32 --scale 1e38", 1, "wrong result");
}
END_TEST

START_TEST(outputs_may_be_links_or_devices)
{
    save_inputs(plain, QUERIES, KEYS);
    write_file(path_of("target"), "", 0);
    ck_assert_int_eq(symlink("target", path_of("out")), 0);
    expect_success(tool_on_device(RUN "--lse /dev/null"));
    load("target", "<f4", QUERIES, true);
}
END_TEST

START_TEST(bench_reports_speed_per_attended_pair)
{
    enter_new_folder();
    json_t *object = bench_json("--heads 2 --queries 90 --keys 200 --dim 64 --streaming 4,150");
    const char *name = NULL, *device = NULL, *path = NULL;
    double ms = 0, error = 0, tflops = 0;
    ck_assert_int_eq(json_unpack(object, "{ss ss ss sf sf sf}", "workload", &name, "device", &device, "path", &path,
                                 "ms", &ms, "error", &error, "tflops", &tflops),
                     0);
    ck_assert_str_eq(device, rig.info.name);
    ck_assert_double_gt(error, 0);

    /* Queries at 110 to 153 see every key up to their own, and the other 46 see 154. */
    const double operations = 2 * (44 * (111 + 154) / 2.0 + 46 * 154) * 4 * 64;
    ck_assert_double_eq_tol(tflops * ms * 1e9 / operations, 1, 2e-5); /* both have six digits */
}
END_TEST

START_TEST(report_compares_rerope_with_itself)
{
    save_inputs(plain, QUERIES, KEYS);
    const process ended = tool_on_device(RUN "--causal --rerope 3 --report");
    expect_success(ended);
    expect_contains(ended.output, "1.0000   1.0000  causal, ReRoPE 3");
}
END_TEST

START_TEST(commands_explain_themselves)
{
    const char *const expected[][2] = {
        {"--help", "bench"},
        {"run --help", "\n  farattn run --q"},
        {"bench --help", "--streaming"},
        {"bench --list", "streaming-128k"},
        {"bench --batch 1000000 --keys 1000000", "needs 32768000"},
        {"devices", rig.info.name},
        {"demo", "All agree"},
    };
    enter_new_folder();
    for (int i = 0; i < COUNT(expected); i++) {
        const process ended = tool(format("%s 2>&1", expected[i][0]));
        expect_success(ended);
        expect_contains(ended.output, expected[i][1]);
    }
}
END_TEST

SUITE("tool")
{
    add_rows(suite, run_gives_the_reference_result, COUNT(results));
    add_test(suite, every_npy_style_gives_the_same_bits);
    add_rows(suite, axes_may_be_empty, 2);
    add_rows(suite, damaged_files_are_refused, COUNT(damaged_files));
    add_rows(suite, bad_commands_are_refused, COUNT(bad_commands));
    add_test(suite, failures_at_run_time_end_in_status_1);
    add_test(suite, outputs_may_be_links_or_devices);
    add_test(suite, bench_reports_speed_per_attended_pair);
    add_test(suite, report_compares_rerope_with_itself);
    add_test(suite, commands_explain_themselves);
}

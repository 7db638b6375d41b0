/* The sparse patterns of the farattn tool, with its report and pictures. */
#include "sparse.h"
#include "support/tool.h"

#include <math.h>
#include <png.h>
#include <stdlib.h>

enum { QUERIES = 236, KEYS = 300, QUERY_BLOCKS = 4, KEY_BLOCKS = 5, ALL_HEADS = BATCH * HEADS };
enum { GIVEN_LINES = 3, GIVEN_BLOCKS = 2, DRAWN_HEAD = 5 };

static const char pattern_file[] =
    "[{}, {\"0\": [\"vertical_and_slash\", 70, 210, 1], \"1\": [\"stream_llm\", 8, 100, 1],"
    " \"2\": [\"block_sparse\", 10, 1, 1]}]";

static int32_t columns[ALL_HEADS][GIVEN_LINES], offsets[ALL_HEADS][GIVEN_LINES];
static int32_t blocks[ALL_HEADS][QUERY_BLOCKS][GIVEN_BLOCKS];

/* Every head has lists of its own. Cut to 32 bits, the last of `wide_offsets` would be in range. */
static void save_files(void)
{
    int64_t wide_offsets[ALL_HEADS][GIVEN_LINES];
    bool mask[ALL_HEADS][QUERY_BLOCKS][KEY_BLOCKS] = {0};
    for (int head = 0; head < ALL_HEADS; head++) {
        memcpy(columns[head], (int32_t[]){100 + head, KEYS, head}, sizeof columns[head]);
        memcpy(offsets[head], (int32_t[]){20 * head, 0, -1}, sizeof offsets[head]);
        memcpy(wide_offsets[head], (int64_t[]){offsets[head][0], 0, (INT64_C(1) << 32) + 200}, sizeof *wide_offsets);
        for (int row = 0; row < QUERY_BLOCKS; row++) {
            memcpy(blocks[head][row], (int32_t[]){row + 1, head % (row + 1)}, sizeof blocks[head][row]);
            mask[head][row][row + 1] = mask[head][row][head % (row + 1)] = true;
        }
    }
    save_inputs(plain, QUERIES, KEYS);
    write_npy("columns", 1, HEADER("'<i4'", "(2, 4, 3)"), columns, sizeof columns);
    write_npy("offsets", 1, HEADER("'<i8'", "(2, 4, 3)"), wide_offsets, sizeof wide_offsets);
    write_npy("blocks", 1, HEADER("'<i4'", "(2, 4, 4, 2)"), blocks, sizeof blocks);
    write_npy("mask", 1, HEADER("'|b1'", "(2, 4, 4, 5)"), mask, sizeof mask);
    write_file(path_of("p.json"), pattern_file, strlen(pattern_file));
}

static const struct option_case {
    const char *arguments, *reported;
    int count;
    far_pattern patterns[HEADS];
} option_cases[] = {
    {"--streaming 4,50", "window 50, 4 sinks", 1, {{FAR_STREAMING, .sinks = 4, .window = 50}}},
    {"--causal --window-left 20", "causal, 20 left", 1, {{FAR_STREAMING, .window = 21}}},
    {"--streaming 4,50 --dense-rows 9",
     "streaming 4,50, 9 dense rows",
     1,
     {{FAR_STREAMING, .sinks = 4, .window = 50, .dense_rows = 9}}},
    {"--vertical-slash 40,101 --causal",
     "vertical-slash 40,101",
     1,
     {{FAR_VERTICAL_SLASH, .columns = 40, .offsets = 101}}},
    {"--vertical-slash 35,60 --forced-offsets 5 --exact-lines",
     "35,60, exact",
     1,
     {{FAR_VERTICAL_SLASH, .columns = 35, .offsets = 60, .forced_offsets = FAR_SET(5), .exact = true}}},
    {"--columns columns --offsets offsets", "vertical-slash", 1, {{FAR_VERTICAL_SLASH}}},
    {"--dilated 2", "dilated-2", 1, {{FAR_DILATED_2}}},
    {"--block-sparse 2", "block-sparse 2", 1, {{FAR_BLOCK_SPARSE, .blocks = 2}}},
    {"--block-sparse 3 --force-diagonal --block-size 32",
     "blocks of 32, forced diagonal",
     1,
     {{FAR_BLOCK_SPARSE, .blocks = 3, .force_diagonal = true, .block_size = 32}}},
    {"--blocks blocks", "block-sparse", 1, {{FAR_BLOCK_SPARSE}}},
    {"--blocks mask", "block-sparse", 1, {{FAR_BLOCK_SPARSE}}},
    {"--patterns p.json --layer 1 --budget-ratio 0.5",
     "streaming 4,50",
     HEADS,
     {{FAR_VERTICAL_SLASH, .columns = 35, .offsets = 105},
      {FAR_STREAMING, .sinks = 4, .window = 50},
      {FAR_BLOCK_SPARSE, .blocks = 100},
      {FAR_VERTICAL_SLASH, .columns = 500, .offsets = 3048}}},
    {"--patterns p.json --layer 1 --starting-layer 2", "dense", 1, {{FAR_DENSE}}},
};

static const far_attention causal = {.q = {.type = FAR_F32, .shape = {BATCH, HEADS, QUERIES, DIM}},
                                     .k = {.type = FAR_F32, .shape = {BATCH, KV_HEADS, KEYS, DIM}},
                                     .v = {.type = FAR_F32, .shape = {BATCH, KV_HEADS, KEYS, DIM}},
                                     .causal = true};

/* The stage holds all of the head's queries. */
static reference_stage inputs_of(size_t head)
{
    const size_t q_size = (size_t)QUERIES * DIM, k_size = (size_t)KEYS * DIM, kv_head = head / (HEADS / KV_HEADS);
    return (reference_stage){&causal, values_from('q', head * q_size, q_size),
                             values_from('k', kv_head * k_size, k_size), values_from('v', kv_head * k_size, k_size)};
}

static reference_list best_lines(const double *scores, int64_t budget)
{
    int32_t *chosen = test_memory(KEYS, sizeof *chosen);
    return (reference_list){chosen, reference_top(scores, KEYS, budget, chosen)};
}

static reference_list best_blocks(const reference_stage *inputs, const far_pattern *pattern)
{
    int32_t *chosen = test_memory((size_t)(QUERIES * pattern->blocks), sizeof *chosen);
    memset(chosen, -1, (size_t)(QUERIES * pattern->blocks) * sizeof *chosen);
    for (int64_t row = 0; row * reference_block_size(pattern) < QUERIES; row++) {
        double scores[KEYS];
        const int64_t count = reference_block_scores(inputs, pattern, row, scores, NULL);
        reference_top(scores, count, pattern->blocks, chosen + row * pattern->blocks);
    }
    return (reference_list){chosen, pattern->blocks};
}

/* A pattern without budgets has the lists of the files. */
static reference_head expected_head(const far_pattern *pattern, const reference_stage *inputs, size_t head)
{
    reference_head expected = {*pattern,
                               QUERIES,
                               KEYS,
                               {columns[head], GIVEN_LINES},
                               {offsets[head], GIVEN_LINES},
                               {blocks[head][0], GIVEN_BLOCKS}};
    if (pattern->columns) {
        double column_scores[KEYS], offset_scores[KEYS];
        ck_assert(reference_line_scores(inputs, pattern, column_scores, offset_scores));
        expected.columns = best_lines(column_scores, reference_line_budget(pattern, KEYS).columns);
        expected.offsets = best_lines(offset_scores, reference_line_budget(pattern, KEYS).offsets);
    }
    if (pattern->blocks)
        expected.blocks = best_blocks(inputs, pattern);
    return expected;
}

static const png_byte *load_picture(png_uint_32 height, png_uint_32 width)
{
    png_image image = {.version = PNG_IMAGE_VERSION};
    ck_assert(png_image_begin_read_from_file(&image, path_of("picture")));
    png_byte *pixels = test_memory(height, width);
    ck_assert(image.format == PNG_FORMAT_GRAY && image.height == height && image.width == width);
    ck_assert(png_image_finish_read(&image, NULL, pixels, 0, NULL));
    return pixels;
}

typedef struct head_cost {
    double share, recall;
} head_cost;

/* Checks a head's output, and its picture if given. */
static head_cost check_head(const far_pattern *pattern, size_t head, const float *out, const png_byte *pixels)
{
    const reference_stage inputs = inputs_of(head);
    const reference_head expected = expected_head(pattern, &inputs, head);
    const double triangle = QUERIES * (KEYS - (QUERIES - 1) / 2.0);
    head_cost cost = {0};
    for (int64_t query = 0; query < QUERIES; query++) {
        bool seen[KEYS];
        ck_assert(reference_seen_keys(&expected, query, seen));
        reference_stage stage = {&causal, inputs.query + query * DIM, inputs.keys, inputs.values};
        const double dense_lse = reference_attend(&stage, 1, query).lse;
        stage.seen = seen;
        const reference_row row = reference_attend(&stage, 1, query);
        ck_assert_double_le(reference_error(&row, out + query * DIM), reference_bound(&causal));

        cost.recall += exp(row.lse - dense_lse) / QUERIES;
        for (int64_t key = 0; key < KEYS; key++) {
            cost.share += seen[key] / triangle;
            if (pixels && pixels[query * KEYS + key] != (seen[key] ? 0 : 255))
                ck_abort_msg("the picture is wrong at query %d, key %d", (int)query, (int)key);
        }
    }
    return cost;
}

/* Requires the number that follows `*text` to be `expected`, to the report's four decimals, and steps past it. */
static void expect_figure(char **text, double expected)
{
    ck_assert_double_eq_tol(strtod(*text, text), expected, 6e-5);
}

static char *after(const char *report, const char *label)
{
    expect_contains(report, label);
    return strstr(report, label) + strlen(label);
}

START_TEST(result_report_and_picture_follow_the_pattern)
{
    const struct option_case *row = &option_cases[_i];
    save_files();
    const process ended =
        tool_on_device(format(RUN "--report --picture picture --picture-head %d %s", DRAWN_HEAD, row->arguments));
    expect_success(ended);
    expect_contains(ended.output, row->reported);
    const float *out = load("out", "<f4", QUERIES, true);
    const png_byte *pixels = load_picture(QUERIES, KEYS);

    head_cost mean = {0};
    double worst = 1;
    for (size_t head = 0; head < ALL_HEADS; head++) {
        const head_cost cost = check_head(&row->patterns[head % (size_t)row->count], head, out + head * QUERIES * DIM,
                                          head == DRAWN_HEAD ? pixels : NULL);
        char *figures = after(ended.output, format("\n%5zu%6zu", head / HEADS, head % HEADS));
        expect_figure(&figures, cost.share);
        expect_figure(&figures, cost.recall);
        mean = (head_cost){mean.share + cost.share / ALL_HEADS, mean.recall + cost.recall / ALL_HEADS};
        worst = fmin(worst, cost.recall);
    }
    char *figures = after(ended.output, "mean");
    expect_figure(&figures, mean.share);
    expect_figure(&figures, mean.recall);
    figures = after(figures, "worst");
    expect_figure(&figures, worst);
}
END_TEST

START_TEST(a_single_query_ignores_the_pattern_file)
{
    save_inputs(plain, 1, KEYS);
    write_file(path_of("p.json"), pattern_file, strlen(pattern_file));
    const process ended = tool_on_device(RUN "--patterns p.json --layer 1 --report");
    expect_success(ended);
    expect_contains(ended.output, "1   1.0000   1.0000  dense");
}
END_TEST

START_TEST(no_queries_need_no_lines)
{
    save_inputs(plain, 0, KEYS);
    const process ended = tool_on_device(RUN "--vertical-slash 40,60 --report --time");
    expect_success(ended);
    expect_contains(ended.output, "mean   1.0000   1.0000");
}
END_TEST

START_TEST(large_pictures_show_density)
{
    enum { SIDE = 1024, TOKENS = 2 * SIDE, HALF_FULL = 75 }; /* 255 (1 - sqrt(1/2)) */
    save_inputs(plain, TOKENS, TOKENS);
    expect_success(tool_on_device(RUN "--streaming 2,1 --picture picture"));
    const png_byte *pixels = load_picture(SIDE, SIDE);
    for (size_t y = 1; y < SIDE; y++) {
        png_byte expected[SIDE];
        memset(expected, 255, SIDE);
        expected[0] = 0;
        expected[y] = HALF_FULL;
        ck_assert_mem_eq(pixels + y * SIDE, expected, SIDE);
    }
}
END_TEST

static const bad_command bad_commands[] = {
    {RUN "--vertical-slash 40", "takes V,S"},
    {RUN "--vertical-slash 40,-1", "neither negative"},
    {RUN "--block-sparse 0", "at least 1"},
    {RUN "--block-sparse 2 --block-size 48", "48"},
    {RUN "--dilated 3", "one of 1, 2"},
    {RUN "--vertical-slash 40,60 --block-sparse 2", "--vertical-slash and --block-sparse both"},
    {RUN "--vertical-slash 40,60 --columns columns --offsets offsets", "--vertical-slash and --columns both"},
    {RUN "--blocks mask --block-sparse 2", "--block-sparse and --blocks both"},
    {RUN "--patterns p.json --layer 0 --streaming 4,8", "--patterns and --streaming both"},
    {RUN "--dilated 1 --window-left 3", "--dilated and --window-left both"},
    {RUN "--dilated 1 --window-right 3", "--dilated and --window-right both"},
    {RUN "--block-sparse 2 --q-offset 0", "--q-offset cannot"},
    {RUN "--columns columns", "--columns needs --offsets"},
    {RUN "--offsets offsets", "--offsets needs --columns"},
    {RUN "--columns columns --offsets offsets --forced-offsets 0", "needs --vertical-slash"},
    {RUN "--dilated 1 --exact-lines", "needs --vertical-slash or --columns"},
    {RUN "--blocks mask --force-diagonal", "needs --block-sparse"},
    {RUN "--block-size 32", "needs --block-sparse or --blocks"},
    {RUN "--dense-rows 5", "needs --streaming"},
    {RUN "--patterns p.json", "needs --layer"},
    {RUN "--layer 0", "--layer needs --patterns"},
    {RUN "--starting-layer 0", "--starting-layer needs --patterns"},
    {RUN "--vertical-slash 40,60 --budget-ratio 2", "--budget-ratio needs --patterns"},
    {RUN "--patterns p.json --layer -1", "at least 0"},
    {RUN "--patterns p.json --layer 2", "p.json"},
    {RUN "--patterns p.json --layer 1 --budget-ratio -1", "ratio"},
    {RUN "--patterns absent.json --layer 0", "absent.json"},
    {RUN "--patterns mask --layer 0", "mask"},
    {RUN "--columns q --offsets offsets", "q: holds float32"},
    {RUN "--columns mask --offsets offsets", "mask: holds bool"},
    {RUN "--columns columns --offsets blocks", "blocks: has 4 axes"},
    {RUN "--blocks columns", "columns: has 3 axes"},
    {RUN "--blocks mask --block-size 32", "block_mask"},
    {RUN "--columns columns --offsets offsets --lse ./offsets", "same file as the input offsets"},
    {RUN "--patterns p.json --layer 0 --picture p.json", "same file as the input p.json"},
    {RUN "--picture ./out", "are the same file"},
    {RUN "--picture-head 1", "needs --picture"},
    {RUN "--picture picture --picture-head 8", "has 8 heads"},
    {"run --q k --k k --v v --out out --blocks blocks", "blocks: its batch and heads are 2 and 4, but Q's are 2 and 2"},
    {"bench vs-local --block-sparse 2", "not both"},
    {"bench --heads 2 --keys 64 --patterns p.json --layer 1", "p.json"},
    {"bench --keys 64 --dim 40 --structured", "steps of 16"},
    {"bench --seed 1000001", "at most"},
};

START_TEST(bad_sparse_commands_are_refused)
{
    save_files();
    expect_error(bad_commands[_i].arguments, 2, bad_commands[_i].cause);
}
END_TEST

START_TEST(a_picture_that_cannot_be_made_keeps_the_earlier_output)
{
    save_inputs(plain, 0, KEYS);
    expect_error(RUN "--picture picture", 2, "nothing to draw");
    save_inputs(plain, QUERIES, KEYS);
    expect_error(RUN "--picture /dev/full", 1, "cannot write /dev/full");
}
END_TEST

START_TEST(bench_counts_the_given_pairs_and_times_each_launch)
{
    save_files();
    const json_t *object = bench_json("--batch 2 --heads 4 --queries 236 --keys 300 --dim 64 --blocks mask --launches");

    /* Each query sees one whole block, and its own block up to itself. */
    const double pairs = QUERIES * 64 + 3 * (64 * 65 / 2.0) + 44 * 45 / 2.0;
    ck_assert_double_eq_tol(json_figure(object, "share"), pairs / (QUERIES * (65 + KEYS) / 2.0), 1e-6);
    ck_assert_double_eq_tol(
        json_figure(object, "tflops") * json_figure(object, "ms") * 1e9 / (ALL_HEADS * pairs * 4 * DIM), 1, 2e-5);

    const json_t *launches = json_object_get(object, "launches");
    ck_assert_uint_ge(json_array_size(launches), 1);
    for (size_t i = 0; i < json_array_size(launches); i++) {
        const json_t *launch = json_array_get(launches, i);
        ck_assert_uint_gt(json_string_length(json_object_get(launch, "kernel")), 0);
        ck_assert_double_le(json_figure(launch, "ms"), json_figure(object, "ms"));
    }
}
END_TEST

START_TEST(structured_inputs_cluster_the_estimated_offsets)
{
    enter_new_folder();
    const char *shape = "--heads 2 --queries 64 --keys 16384 --dim 64 --vertical-slash 30,300";
    const json_t *normal = bench_json(shape), *structured = bench_json(format("%s --structured", shape));
    const json_t *reseeded = bench_json(format("%s --structured --seed 1", shape));
    ck_assert_double_lt(json_figure(structured, "share"), json_figure(normal, "share") / 2);
    ck_assert_double_ne(json_figure(structured, "share"), json_figure(reseeded, "share"));
    ck_assert_double_gt(json_figure(structured, "scratch_bytes"), 0);
}
END_TEST

SUITE("tool_sparse")
{
    add_rows(suite, result_report_and_picture_follow_the_pattern, COUNT(option_cases));
    add_test(suite, a_single_query_ignores_the_pattern_file);
    add_test(suite, no_queries_need_no_lines);
    add_test(suite, large_pictures_show_density);
    add_rows(suite, bad_sparse_commands_are_refused, COUNT(bad_commands));
    add_test(suite, a_picture_that_cannot_be_made_keeps_the_earlier_output);
    add_test(suite, bench_counts_the_given_pairs_and_times_each_launch);
    add_test(suite, structured_inputs_cluster_the_estimated_offsets);
}

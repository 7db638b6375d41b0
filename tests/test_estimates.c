/* Vertical-slash heads that estimate their lines. */
#include "support/harness.h"

/* Leaves nearly all offsets to the scores. */
#define FREELY(column_count, offset_count) ESTIMATED(column_count, offset_count), .forced_offsets = FAR_SET(1)

static const test_case cases[] = {
    {"typical", 2000, 2000, .sparse = {{{ESTIMATED(100, 110)}}}, .repeats = 1},
    {"a budget for each head", 700, 700, .batch = 2, .heads = 6, .kv_heads = 2,
     .sparse = {{{ESTIMATED(31, 101)}, {FREELY(300, 50)}, {ESTIMATED(64, 400)}, {FREELY(65, 128)}}}},
    {"budgets are raised", 600, 600, .sparse = {{{ESTIMATED(0, 0)}, {FREELY(29, 49)}}}},
    {"budgets are cut", 300, 300, .sparse = {{{ESTIMATED(301, 5000)}, {ESTIMATED(INT64_MAX, INT64_C(1) << 32)}}}},
    {"all but one", 300, 300, .sparse = {{{FREELY(299, 299)}}}},
    {"no forced offsets", 900, 900, .sparse = {{{ESTIMATED(40, 50), .forced_offsets = FAR_SET(0)}}}},
    {"30 forced offsets", 900, 900, .sparse = {{{ESTIMATED(40, 50), .forced_offsets = {30}}}}},
    {"more forced offsets than keys", 500, 500, .sparse = {{{ESTIMATED(40, 70), .forced_offsets = {INT64_MAX}}}}},
    {"ties go to the lower index", 1000, 1000, .values = RAMP, .sparse = {{{ESTIMATED(77, 133)}, {FREELY(500, 50)}}}},
    {"ties among many keys", 64, 20000, .values = FLAT, .heads = 1, .sparse = {{{ESTIMATED(3000, 5000)}}}},
    {"a scale of its own", 700, 700, {.scale = FAR_SET(0.4)}, .sparse = {{{FREELY(60, 60)}}}},
    {"a negative scale", 700, 700, {.scale = FAR_SET(-0.125)}, .sparse = {{{FREELY(60, 60)}}}},
    {"late keys weigh most", 900, 900, .values = CREEPING_LOGITS, .sparse = {{{FREELY(90, 70)}}}},
    {"most weights vanish", 900, 900, .values = JUMPING_LOGITS, .sparse = {{{FREELY(90, 200)}}}},
    {"all logits are far below zero", 900, 900, .values = SUNKEN_LOGITS, .sparse = {{{FREELY(90, 70)}}}},
    {"exact", 500, 500, .sparse = {{{FREELY(50, 60), .exact = true}}}},
    {"many keys", 100, 70001, .heads = 2, .kv_heads = 1, .sparse = {{{ESTIMATED(1000, 6096)}, {FREELY(3500, 100)}}}},
    {"many heads", 70, 300, .batch = 2, .heads = 35, .kv_heads = 5, .sparse = {{{FREELY(40, 50)}, {FREELY(90, 60)}}}},
};

/* The choice takes Q and K as they come, also on a context whose attention would refuse them. */
static const test_case operands[] = {
    {"f32, odd strides", .dim = 33, .type = FAR_F32, .layout = ODD_STRIDES},
    {"f32 Q, transposed bf16 K", .dim = 264, .q = {FAR_F32}, .k = {FAR_BF16, TRANSPOSED}},
};

static void choose_alone(const void *row, far_path path)
{
    test_case spec = *(const test_case *)row;
    spec.queries = 130;
    spec.keys = spec.queries + 448;
    spec.sparse = (sparse_case){{{FREELY(70, 80)}, {SELECTED(3)}}};
    const test_problem p = problem_create(spec);
    choose_and_judge(rig.contexts[path], &p);
    expect_nothing_written(&p);
}

START_TEST(a_repeat_chooses_the_same)
{
    const test_problem p = problem_create((test_case){"close scores", 64, 64 + 9984, .q.gain = 1e-3F,
                                                      .sparse = {{{FREELY(4000, 4000)}, {SELECTED(70)}}}});
    choose_and_judge(rig.contexts[_i], &p);
    for (int i = 0; i < 3; i++) {
        expect_ok(
            far_estimate_lines(rig.contexts[_i], &p.call, &(far_lines){p.columns.tensor, p.offsets.tensor}, NULL));
        expect_ok(far_select_blocks(rig.contexts[_i], &p.call, &p.blocks.tensor, NULL));
        expect_same_bits(&p.columns, "a repeat");
        expect_same_bits(&p.offsets, "a repeat");
        expect_same_bits(&p.blocks, "a repeat");
    }
}
END_TEST

START_TEST(lines_are_counted)
{
    static const struct {
        far_pattern pattern;
        int64_t keys;
        far_line_counts expected;
    } counts[] = {
        {{ESTIMATED(1000, 6096)}, 1 << 20, {1000, 6096}},
        {{ESTIMATED(1000, 6096)}, 2000, {1000, 2000}},
        {{ESTIMATED(1, 1)}, 2000, {30, 50}},
        {{ESTIMATED(1, 1)}, 40, {30, 40}},
        {{FAR_DILATED_1}, 1 << 20, {1024, 4096}},
        {{FAR_DILATED_1}, 101, {101, 51}},
        {{FAR_DILATED_2}, 1 << 20, {1024, 4096}},
        {{FAR_DILATED_2}, 2051, {1024, 2050}},
        {{STREAMING(4, 100)}, 2000, {0, 0}},
    };
    for (int i = 0; i < COUNT(counts); i++) {
        const far_line_counts got = far_count_lines(&counts[i].pattern, 1, counts[i].keys);
        ck_assert_int_eq(got.columns, counts[i].expected.columns);
        ck_assert_int_eq(got.offsets, counts[i].expected.offsets);
    }
    const far_pattern layer[] = {{ESTIMATED(500, 60)}, {FAR_DENSE}, {ESTIMATED(40, 700)}};
    const far_line_counts most = far_count_lines(layer, COUNT(layer), 2000);
    ck_assert(most.columns == 500 && most.offsets == 700);
}
END_TEST

SUITE("estimates")
{
    add_cases(suite, cases, COUNT(cases));

    static const int64_t lengths[][2] = {{0, 9},    {1, 1},    {29, 29},   {31, 31},   {63, 63},
                                         {64, 64},  {65, 65},  {129, 129}, {257, 257}, {1, 1025},
                                         {63, 700}, {64, 513}, {65, 1023}, {200, 777}};
    for (int i = 0; i < COUNT(lengths); i++)
        add_case(suite, (test_case){format("%d of %d", (int)lengths[i][0], (int)lengths[i][1]), lengths[i][0],
                                    lengths[i][1], .sparse = {{{FREELY(40, 50)}}}});

    for (array_layout layout = PACKED; layout < SAME_BATCH; layout++)
        add_case(suite,
                 (test_case){format("lists of layout %d", layout), 70, 300, .batch = 2,
                             .sparse = {{{FREELY(40, 50)}}, .columns.layout = layout, .offsets.layout = layout}});

    for (int i = 0; i < COUNT(operands); i++)
        add_row_on_paths(suite, operands[i].name, choose_alone, &operands[i]);
    add_on_paths(suite, a_repeat_chooses_the_same);
    add_test(suite, lines_are_counted);
}

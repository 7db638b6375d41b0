/* Results in closed form, for inputs on which other attention libraries have failed. They hold the reference to
 * account as much as the kernels. */
#include "support/batch_harness.h"

#include <math.h>

/* On a ramp, a query that sees `keys` keys has the mean of their j + 1 as its output, and ln(keys) as its lse. */
typedef struct answer {
    double out, keys;
} answer;

typedef struct known_case {
    test_case spec;
    answer last_rows[5]; /* or all of them, if there are fewer queries */
} known_case;

/* clang-format off */
#define EMPTY {0, 0}
/* clang-format on */

static const known_case known_cases[] = {
    {{"rows before the first key are empty", 5, 2, {.causal = true}}, {EMPTY, EMPTY, EMPTY, {1, 1}, {1.5, 2}}},
    {{"causal aligns at the bottom right", 2, 5, {.causal = true}}, {{2.5, 4}, {3, 5}}},
    {{"offset 0 aligns at the top left", 2, 5, {.causal = true, .q_offset = FAR_SET(0)}}, {{1, 1}, {1.5, 2}}},
    {{"equal lengths do not imply causal", 4, 4}, {{2.5, 4}, {2.5, 4}, {2.5, 4}, {2.5, 4}}},
    {{"no keys", 4, 0}, {EMPTY, EMPTY, EMPTY, EMPTY}},
    {{"no keys, causal", 4, 0, {.causal = true}}, {EMPTY, EMPTY, EMPTY, EMPTY}},
    {{"a window counts the query's own key", 8, 8, {.window = FAR_SET(4)}},
     {{2.5, 4}, {3.5, 4}, {4.5, 4}, {5.5, 4}, {6.5, 4}}},
    {{"a left window does not", 1, 8, {.window_left = FAR_SET(4)}}, {{6, 5}}},
    {{"nor does a right window", 1, 8, {.window_right = FAR_SET(2), .q_offset = FAR_SET(0)}}, {{2, 3}}},
    {{"a complement starts where the window ends", 2, 8, {.window = FAR_SET(4), .complement = true}},
     {{2, 3}, {2.5, 4}}},
    {{"a sink inside the window counts once", 3, 5, {.window = FAR_SET(2), .sinks = 2}}, {{2, 3}, {2.5, 4}, {3, 4}}},
    {{"sums outgrow f16", 1, 65536, .values = FLAT, .v.gain = 2}, {{2, 65536}}},
    {{"sums outgrow f16 in prefill", 130, 65536, .values = FLAT, .heads = 1},
     {{1, 65536}, {1, 65536}, {1, 65536}, {1, 65536}, {1, 65536}}},
};

/* The outputs above are exact in f16, so only the lse is rounded. */
static void expect_answer(const test_problem *p, int64_t query, answer expected)
{
    array_read(&p->out);
    array_read(&p->lse);
    for (int64_t head = 0; head < p->spec.heads; head++) {
        for (int64_t d = 0; d < p->spec.v_dim; d++)
            ck_assert_double_eq(array_row(&p->out, 0, head, query)[d], expected.out);
        const double lse = *array_row(&p->lse, 0, head, query);
        if (expected.keys == 0)
            ck_assert_double_eq(lse, -INFINITY);
        else
            ck_assert_double_eq_tol(lse, log(expected.keys), 2e-5);
    }
}

static void run_known_case(const void *row, far_path path)
{
    const known_case *known = row;
    test_case spec = known->spec;
    spec.values = spec.values ? spec.values : RAMP;
    const test_problem p = problem_create(spec);
    attend_and_judge(rig.contexts[path], &p);

    const int64_t given = spec.queries < COUNT(known->last_rows) ? spec.queries : COUNT(known->last_rows);
    for (int64_t i = 0; i < given; i++)
        expect_answer(&p, spec.queries - given + i, known->last_rows[i]);
}

/* Each answer holds for a run of queries. */
typedef struct known_pattern {
    test_case spec;
    struct known_rows {
        int64_t first, last;
        answer expected;
    } rows[2];
} known_pattern;

#define GIVEN_LINES .patterns = {{FAR_VERTICAL_SLASH}}
#define GIVEN_BLOCKS .patterns = {{FAR_BLOCK_SPARSE}}

static const known_pattern known_patterns[] = {
    {{"every block sees only the first", 512, 512, .sparse = {GIVEN_BLOCKS, .blocks = LIST(0)}},
     {{63, 511, {32.5, 64}}, {1, 1, {1.5, 2}}}},
    {{"blocks after a query's own stay unseen", 192, 192, .sparse = {GIVEN_BLOCKS, .blocks = LIST(1), .as_mask = true}},
     {{0, 63, EMPTY}, {127, 191, {96.5, 64}}}},
    {{"no offset reaches the first block", 128, 128, .batch = 2,
      .sparse = {GIVEN_LINES, .columns = EMPTY_LIST, .offsets = LIST(100)}},
     {{0, 63, EMPTY}, {64, 127, {32.5, 64}}}},
    {{"no lines", 128, 128, .batch = 2, .sparse = {GIVEN_LINES, .columns = EMPTY_LIST, .offsets = EMPTY_LIST}},
     {{0, 63, EMPTY}, {64, 127, EMPTY}}},
    {{"a column starts at its own query", 128, 128,
      .sparse = {GIVEN_LINES, .columns = LIST(70), .offsets = EMPTY_LIST}},
     {{0, 69, EMPTY}, {70, 127, {71, 1}}}},
};

static void run_known_pattern(const void *row, far_path path)
{
    const known_pattern *known = row;
    test_case spec = known->spec;
    spec.values = RAMP;
    const test_problem p = problem_create(spec);
    attend_and_judge(rig.contexts[path], &p);
    for (const struct known_rows *rows = known->rows; rows < known->rows + COUNT(known->rows); rows++) {
        expect_answer(&p, rows->first, rows->expected);
        expect_answer(&p, rows->last, rows->expected);
    }
}

START_TEST(a_block_that_lists_nothing_is_empty)
{
    const test_problem p = problem_create(
        (test_case){"ramp", 128, 128, .heads = 1, .values = RAMP, .sparse = {GIVEN_BLOCKS, .blocks = LIST(0)}});
    p.blocks.entries[0] = -1;
    array_write(&p.blocks);
    attend_and_judge(rig.contexts[_i], &p);
    expect_answer(&p, 63, (answer)EMPTY);
    expect_answer(&p, 64, (answer){32.5, 64});
}
END_TEST

START_TEST(a_cache_may_be_unwritten_past_the_last_query)
{
    const test_problem p = problem_create((test_case){
        "ramp", 1, 128, {.causal = true, .q_offset = FAR_SET(9)}, .heads = 1, .kv_heads = 1, .values = RAMP});
    for (int64_t key = 10; key < 128; key++)
        *array_row(&p.v, 0, 0, key) = NAN;
    array_write(&p.v);
    expect_ok(far_attend(rig.contexts[_i], &p.call, NULL));
    expect_answer(&p, 0, (answer){5.5, 10});
}
END_TEST

/* All blocks tie, so the first 100 of 101 are kept. */
START_TEST(a_hundred_blocks_are_kept_by_default)
{
    test_problem p = problem_create((test_case){"flat", 64, 6464, .heads = 1, .values = FLAT});
    p.call.sparse = &(far_sparse){&(far_pattern){FAR_BLOCK_SPARSE}, 1};
    expect_ok(far_attend(rig.contexts[_i], &p.call, NULL));
    expect_answer(&p, 63, (answer){1, 6400});
}
END_TEST

/* The lse counts a row's keys. The last rows of blocks 3 and 7 see 1 + 64 + 74 and 2 + 128 + 64 + 74 of them. */
START_TEST(offsets_widen_to_whole_tiles)
{
    const test_problem p = problem_create(
        (test_case){"vector", 600, 600, .heads = 1, .values = FLAT,
                    .sparse = {GIVEN_LINES, .columns = LIST(3, 150, 300, 400), .offsets = LIST(0, 10, 100, 290, 300)}});
    attend_and_judge(rig.contexts[_i], &p);
    expect_answer(&p, 255, (answer){1, 139});
    expect_answer(&p, 511, (answer){1, 268});
}
END_TEST

/* One query gives key 30 a raw score of 80, and two give key 31 a raw score of 4. One column is free to choose. */
START_TEST(the_estimate_scales_its_logits)
{
    test_problem p =
        problem_create((test_case){"scaled", 3, 36, .heads = 1, .values = FLAT, .sparse = {{{ESTIMATED(31, 50)}}}});
    array_row(&p.q, 0, 0, 0)[0] = 80;
    array_row(&p.q, 0, 0, 1)[1] = array_row(&p.q, 0, 0, 2)[1] = 4;
    array_row(&p.k, 0, 0, 30)[0] = array_row(&p.k, 0, 0, 31)[1] = 1;
    array_write(&p.q);
    array_write(&p.k);
    choose_and_judge(rig.contexts[_i], &p);
    ck_assert_int_eq(p.columns.entries[30], 30);

    p.call.scale.value = 1;
    choose_and_judge(rig.contexts[_i], &p);
    ck_assert_int_eq(p.columns.entries[30], 31);
}
END_TEST

static far_state begun_state(far_context *context, const test_problem *p)
{
    far_state state = state_create(p, PADDED).state;
    expect_ok(far_stages_begin(context, &state, NULL));
    return state;
}

static void expect_finish(far_context *context, far_state *state, const test_problem *p, answer expected)
{
    array_poison(&p->out);
    expect_ok(far_stages_finish(context, state, &p->call.out, &p->call.lse, NULL));
    expect_answer(p, 0, expected);
}

START_TEST(empty_states_merge_without_nan)
{
    far_context *context = rig.contexts[_i];
    const test_problem ramp = problem_create((test_case){"ramp", 1, 4, .values = RAMP});
    const far_attention stage = without_outputs(ramp.call);
    const far_state empty = begun_state(context, &ramp);

    far_state state = begun_state(context, &ramp);
    expect_ok(far_stages_merge(context, &state, &empty, NULL));
    expect_finish(context, &state, &ramp, (answer)EMPTY);

    expect_ok(far_stages_begin(context, &state, NULL));
    expect_ok(far_stages_merge(context, &state, &empty, NULL));
    expect_ok(far_stages_append(context, &state, &stage, NULL));
    expect_ok(far_stages_merge(context, &state, &empty, NULL));
    expect_finish(context, &state, &ramp, (answer){2.5, 4});
}
END_TEST

START_TEST(a_stage_without_keys_changes_nothing)
{
    far_context *context = rig.contexts[_i];
    const test_problem ramp = problem_create((test_case){"ramp", 1, 4, .values = RAMP});
    const far_attention full = without_outputs(ramp.call);
    const far_attention keyless = without_outputs(problem_create((test_case){"keyless", 1, 0}).call);
    const far_attention *const orders[][2] = {{&keyless, &keyless}, {&keyless, &full}, {&full, &keyless}};
    for (int i = 0; i < COUNT(orders); i++) {
        far_state state = begun_state(context, &ramp);
        expect_ok(far_stages_append(context, &state, orders[i][0], NULL));
        expect_ok(far_stages_append(context, &state, orders[i][1], NULL));
        expect_finish(context, &state, &ramp, i == 0 ? (answer)EMPTY : (answer){2.5, 4});
    }
}
END_TEST

START_TEST(a_key_in_two_stages_counts_twice)
{
    far_context *context = rig.contexts[_i];
    const test_problem ramp = problem_create((test_case){"ramp", 1, 4, .values = RAMP});
    far_attention stage = without_outputs(ramp.call);
    far_state state = begun_state(context, &ramp);
    expect_ok(far_stages_append(context, &state, &stage, NULL));
    stage.window = (far_optional_int)FAR_SET(2);
    stage.q_offset = (far_optional_int)FAR_SET(0);
    expect_ok(far_stages_append(context, &state, &stage, NULL));
    stage.q_offset.value = 3;
    stage.window.value = 3;
    expect_ok(far_stages_append(context, &state, &stage, NULL));
    expect_finish(context, &state, &ramp, (answer){(1 + 2 + 3 + 4 + 1 + 2 + 3 + 4) / 8.0, 8});
}
END_TEST

/* Only three rows of the buffer are ever touched, so it costs address space and little memory. */
START_TEST(keys_lie_past_four_gigabytes)
{
    const int64_t stride = INT64_C(1) << 30;
    test_problem p = problem_create((test_case){"far apart", 1, 3, .heads = 1, .values = RAMP});
    const size_t bytes = (size_t)(2 * stride + p.spec.v_dim) * far_type_size(FAR_F16);
    if (skip_unless(bytes <= rig.info.max_buffer_bytes, "the device has no buffers of over 4 GiB"))
        return;
    cl_mem buffer = buffer_create(rig.opencl, CL_MEM_READ_WRITE, bytes);

    p.call.v = (far_tensor){buffer, 0, FAR_F16, {1, 1, 3, p.spec.v_dim}, {0, 0, stride, 1}};
    for (int key = 0; key < 3; key++) {
        const far_tensor row = far_tensor_slice(p.call.v, FAR_TOKENS, key, 1);
        expect_ok(far_tensor_upload(rig.contexts[_i], &row, FAR_F32, array_row(&p.v, 0, 0, key)));
    }
    attend_and_judge(rig.contexts[_i], &p);
    expect_answer(&p, 0, (answer){2, 3});
}
END_TEST

/* The answers are those of each sequence's last query. */
typedef struct known_batch {
    batch_case spec;
    answer answers[3];
} known_batch;

static const known_batch known_batches[] = {
    {{{"padding is NaN", .values = FLAT, .v.gain = 0.5F},
      SEQUENCES({1, 1}, {1, 3}),
      .storage = RIGHT_PADDED,
      .queries_in_batch = true},
     {{0.5, 1}, {0.5, 3}}},
    {{{"the last page ends in NaN", .values = RAMP}, SEQUENCES({1, 17}), PAGES_OF(16)}, {{9, 17}}},
    {{{"the last page ends in 0", .values = RAMP}, SEQUENCES({1, 17}), PAGES_OF(16), .unused = FAR_SET(0)}, {{9, 17}}},
    {{{"the last page ends in 65504", .values = RAMP}, SEQUENCES({1, 17}), PAGES_OF(16), .unused = {65504}}, {{9, 17}}},
    {{{"an empty sequence among decodes", .heads = 9, .kv_heads = 3, .values = RAMP},
      SEQUENCES({1, 3}, {0, 0}, {1, 5}),
      .bounded = true},
     {{2, 3}, EMPTY, {3, 5}}},
    {{{"each sequence aligns at its own bottom right", .options = {.window = FAR_SET(2)}, .values = RAMP},
      SEQUENCES({2, 5}, {3, 8}, {2, 4, FAR_SET(0)})},
     {{4.5, 2}, {7.5, 2}, {1.5, 2}}},
};

static void run_known_batch(const void *row, far_path path)
{
    const known_batch *known = row;
    const test_batch b = batch_create(known->spec);
    attend_and_judge_batch(rig.contexts[path], &b);
    for (int s = 0; s < b.count; s++)
        if (b.sequences[s].own.spec.queries > 0)
            expect_answer(&b.sequences[s].own, b.sequences[s].own.spec.queries - 1, known->answers[s]);
}

/* Of this pool too, only one page is touched. */
START_TEST(a_page_lies_past_four_gigabytes)
{
    const int64_t page = 7768, stride = 276480, size = 16;
    test_batch b =
        batch_create((batch_case){{"far page", .heads = 1, .values = RAMP}, SEQUENCES({1, 4}), PAGES_OF(size)});
    const test_problem *own = &b.sequences->own;
    const int64_t dim = own->spec.dim;
    const size_t bytes = far_type_bytes(FAR_F16, (page + 1) * stride);
    if (skip_unless(bytes <= rig.info.max_buffer_bytes, "the device has no buffers of over 4 GiB"))
        return;
    cl_mem buffer = buffer_create(rig.opencl, CL_MEM_READ_WRITE, bytes);
    const far_tensor pool = {buffer, 0, FAR_F16, {page + 1, 2, size, dim}, {stride, size * dim, dim, 1}};

    far_tensor *halves[] = {&b.whole.call.k, &b.whole.call.v};
    for (int i = 0; i < COUNT(halves); i++) {
        *halves[i] = far_tensor_slice(pool, FAR_HEADS, i, 1);
        const far_tensor used = far_tensor_slice(far_tensor_slice(*halves[i], FAR_BATCH, page, 1), FAR_TOKENS, 0, 4);
        expect_ok(far_tensor_upload(rig.contexts[_i], &used, FAR_F32, i == 0 ? own->k.values : own->v.values));
    }
    *page_of(&b, 0, 0) = (int32_t)page;
    array_write(&b.page_table);
    attend_and_judge_batch(rig.contexts[_i], &b);
    expect_answer(own, 0, (answer){2.5, 4});
}
END_TEST

SUITE("answers")
{
    for (int i = 0; i < COUNT(known_cases); i++)
        add_row_on_paths(suite, known_cases[i].spec.name, run_known_case, &known_cases[i]);
    for (int i = 0; i < COUNT(known_patterns); i++)
        add_row_on_paths(suite, known_patterns[i].spec.name, run_known_pattern, &known_patterns[i]);
    for (int i = 0; i < COUNT(known_batches); i++)
        add_row_on_paths(suite, known_batches[i].spec.base.name, run_known_batch, &known_batches[i]);
    add_on_paths(suite, a_block_that_lists_nothing_is_empty);
    add_on_paths(suite, a_cache_may_be_unwritten_past_the_last_query);
    add_on_paths(suite, a_hundred_blocks_are_kept_by_default);
    add_on_paths(suite, offsets_widen_to_whole_tiles);
    add_on_paths(suite, the_estimate_scales_its_logits);
    add_on_paths(suite, empty_states_merge_without_nan);
    add_on_paths(suite, a_stage_without_keys_changes_nothing);
    add_on_paths(suite, a_key_in_two_stages_counts_twice);
    add_on_paths(suite, keys_lie_past_four_gigabytes);
    add_on_paths(suite, a_page_lies_past_four_gigabytes);
}

/* far_select_keys() against SnapKV's definition. Scores are whole numbers, so that sums are exact and ties are real. */
#include "support/harness.h"
#include "support/random.h"
#include "support/shim.h"
#include "support/trials.h"

#include <math.h>

enum { BATCH = 2, HEADS = 3, DEFAULT_WINDOW = 32 };

typedef struct selection_case {
    const char *name;
    int64_t keys, capacity;
    far_key_selection options;
    int levels, lowest; /* of the scores; 10000 from 0 if left out */
    array_layout layout;
} selection_case;

typedef struct test_selection {
    test_array scores, kept;
    far_key_selection call;
} test_selection;

static int64_t window_of(const far_key_selection *call)
{
    return call->window.set ? call->window.value : DEFAULT_WINDOW;
}

/* The window's scores are the largest of all, and must count for nothing. */
static test_selection selection_create(selection_case c)
{
    test_selection s = {array_create("scores", FAR_F32, SHAPE(BATCH, HEADS, c.keys, 1), c.layout),
                        array_create("kept", FAR_I32, SHAPE(BATCH, HEADS, c.capacity, 1), c.layout), c.options};
    uint64_t seed = seed_from(c.name, "scores");
    for (int64_t i = 0; i < array_rows(&s.scores); i++) {
        const int score = c.lowest + (int)(next_random(&seed) % (c.levels ? (unsigned)c.levels : 10000));
        s.scores.values[i] = i % c.keys < c.keys - window_of(&s.call) ? (float)score : INFINITY;
    }
    array_write(&s.scores);
    s.call.scores = s.scores.tensor;
    s.call.kept = s.kept.tensor;
    return s;
}

static void expect_kept(const test_selection *s)
{
    const int64_t keys = s->call.scores.shape[FAR_TOKENS], capacity = s->call.kept.shape[FAR_TOKENS];
    const int64_t window = window_of(&s->call), candidates = keys > window ? keys - window : 0;
    double *pooled = test_memory((size_t)keys, sizeof *pooled);
    int32_t *expected = test_memory((size_t)capacity, sizeof *expected);
    array_read(&s->kept);
    for (int64_t head = 0; head < (int64_t)BATCH * HEADS; head++) {
        for (int64_t key = 0; key < candidates; key++)
            pooled[key] = reference_pooled_score(&s->call, s->scores.values + head * keys, candidates, key);
        int64_t key = candidates;
        for (int64_t i = reference_top(pooled, candidates, capacity - window, expected); i < capacity; i++)
            expected[i] = key < keys ? (int32_t)key++ : -1;
        ck_assert_msg(memcmp(s->kept.entries + head * capacity, expected, (size_t)capacity * sizeof *expected) == 0,
                      "head %d keeps other keys", (int)head);
    }
    expect_untouched(&s->scores);
}

static const selection_case cases[] = {
    {"defaults", 700, 100},
    {"wide pools", 1500, 300, {.window = FAR_SET(64), .pool_width = 13}, .layout = TOKEN_MAJOR},
    {"the maximum", 700, 100, {.pool_width = 7, .max_pool = true}, .layout = PACKED},
    {"the maximum of negative scores", 90, 40, {.max_pool = true}, .lowest = -20000},
    {"an average of negative scores", 90, 40, .lowest = -20000},
    {"no pooling and no window", 300, 20, {.window = FAR_SET(0), .pool_width = 1}},
    {"a pool wider than the keys", 60, 40, {.pool_width = FAR_MAX_POOL_WIDTH}},
    {"many ties", 700, 200, .levels = 2},
    {"all tied", 300, 50, {.pool_width = 1}, .levels = 1},
    {"one to choose", 300, DEFAULT_WINDOW + 1},
    {"one to drop", 101, 100},
    {"as many keys as places", 100, 100},
    {"fewer keys than places", 70, 100},
    {"fewer keys than the window", 9, 100},
    {"no keys", 0, 40},
};

START_TEST(table_row)
{
    const test_selection s = selection_create(cases[_i]);
    expect_ok(far_select_keys(CONTEXT, &s.call, NULL));
    expect_kept(&s);
}
END_TEST

/* Key 1 has the largest score, but the pools around key 5 have the largest sums: 9, 6 and 6 against 5. */
START_TEST(a_case_worked_by_hand)
{
    static const float scores[] = {0, 5, 0, 0, 3, 3, 3, 0, 100, 100};
    static const int32_t by_average[] = {4, 5, 6, 8, 9}, by_maximum[] = {0, 1, 2, 8, 9};
    const test_selection s = selection_create((selection_case){
        "by hand", COUNT(scores), COUNT(by_average), {.window = FAR_SET(2), .pool_width = 3, .max_pool = _i}});
    memcpy(s.scores.values, scores, sizeof scores);
    array_write(&s.scores);
    expect_ok(far_select_keys(CONTEXT, &s.call, NULL));
    array_read(&s.kept);
    ck_assert_mem_eq(s.kept.entries, _i ? by_maximum : by_average, sizeof by_average);
}
END_TEST

START_TEST(scores_that_are_not_finite_still_give_distinct_keys)
{
    static const float spoilt[] = {NAN, -NAN, INFINITY, -INFINITY};
    const test_selection s = selection_create(cases[0]);
    for (int64_t i = 0; i < array_rows(&s.scores); i += 7)
        s.scores.values[i] = spoilt[i % COUNT(spoilt)];
    array_write(&s.scores);
    expect_ok(far_select_keys(CONTEXT, &s.call, NULL));
    array_read(&s.kept);
    for (int64_t i = 0; i < array_rows(&s.kept); i++) {
        ck_assert_int_gt(s.kept.entries[i], i % cases[0].capacity ? s.kept.entries[i - 1] : -1);
        ck_assert_int_lt(s.kept.entries[i], cases[0].keys);
    }
}
END_TEST

START_TEST(empty_and_prepared_calls_write_nothing)
{
    const test_selection s = selection_create(cases[0]);
    expect_ok(far_select_keys(CONTEXT, &s.call, &(far_call){.prepare = true}));
    for (int axis = FAR_BATCH; axis <= FAR_HEADS; axis++) {
        const far_key_selection empty = {far_tensor_slice(s.call.scores, axis, 0, 0),
                                         far_tensor_slice(s.call.kept, axis, 0, 0)};
        expect_ok(far_select_keys(CONTEXT, &empty, NULL));
    }
    expect_untouched(&s.kept);
}
END_TEST

START_TEST(every_fault_is_survived)
{
    const test_selection s = selection_create(cases[0]);
    FOR_EACH_FAULT (IN_ORDER) {
        array_poison(&s.kept);
        while (FAILS(far_select_keys(trial.context, &s.call, trial.call)))
            if (trial.was_refused)
                expect_untouched(&s.kept);
        if (IS_NEW_RESULT(&s.kept))
            expect_kept(&s);
    }
}
END_TEST

START_TEST(a_prepared_call_only_launches_and_takes_the_callers_scratch)
{
    far_context *context = fresh_context((far_context_options){0}, NULL);
    const test_selection s = selection_create(cases[0]);
    far_report report;
    expect_ok(far_select_keys(context, &s.call, &(far_call){.prepare = true, .report = &report}));
    cl_mem enough = buffer_create(rig.opencl, CL_MEM_READ_WRITE, report.scratch_bytes);
    cl_mem too_little = buffer_create(rig.opencl, CL_MEM_READ_WRITE, report.scratch_bytes / 2);
    expect_invalid(far_select_keys(context, &s.call, &(far_call){.scratch = too_little}), "scratch");
    for (int own = 0; own <= 1; own++) {
        array_poison(&s.kept);
        shim_reset();
        expect_ok(far_select_keys(context, &s.call, &(far_call){.scratch = own ? enough : NULL}));
        for (int call = 0; call < SHIM_COSTLY_CALLS; call++)
            ck_assert_int_eq(shim_count((shim_call)call), call == SHIM_LAUNCH);
        expect_kept(&s);
    }
}
END_TEST

#define REFUSE(change, cause) \
    do { \
        far_key_selection call = s.call; \
        change; \
        expect_invalid(far_select_keys(CONTEXT, &call, NULL), cause); \
    } while (0)

START_TEST(bad_arguments_are_refused)
{
    const test_selection s = selection_create(cases[0]);
    expect_invalid(far_select_keys(NULL, &s.call, NULL), "context");
    expect_invalid(far_select_keys(CONTEXT, NULL, NULL), "selection");
    REFUSE(call.scores = (far_tensor){0}, "scores");
    REFUSE(call.scores.type = FAR_F16, "scores");
    REFUSE(call.scores.shape[FAR_DIM] = 2, "scores");
    REFUSE(call.kept = (far_tensor){0}, "kept");
    REFUSE(call.kept.type = FAR_F32, "kept");
    REFUSE(call.kept.shape[FAR_BATCH]--, "kept");
    REFUSE(call.kept.shape[FAR_HEADS]--, "kept");
    REFUSE(call.kept.shape[FAR_DIM] = 2, "kept");
    REFUSE(call.kept.buffer = call.scores.buffer, "overlaps");
    REFUSE(call.kept.shape[FAR_TOKENS] = DEFAULT_WINDOW, "window");
    REFUSE(call.window.value = -1, "window");
    REFUSE(call.window.value = INT64_C(1) << 32, "window");
    REFUSE(call.pool_width = 4, "pool_width");
    REFUSE(call.pool_width = -1, "pool_width");
    REFUSE(call.pool_width = FAR_MAX_POOL_WIDTH + 2, "pool_width");
    expect_untouched(&s.kept);
}
END_TEST

INNER_SUITE(selection_race_free) { add_test(suite, table_row); }

SUITE("kv_select")
{
    for (int i = 0; i < COUNT(cases); i++)
        tcase_add_loop_test(add_named_case(suite, cases[i].name), table_row, i, i + 1);
    add_rows(suite, a_case_worked_by_hand, 2);
    add_test(suite, scores_that_are_not_finite_still_give_distinct_keys);
    add_test(suite, empty_and_prepared_calls_write_nothing);
    add_test(suite, every_fault_is_survived);
    add_test(suite, a_prepared_call_only_launches_and_takes_the_callers_scratch);
    add_test(suite, bad_arguments_are_refused);
}

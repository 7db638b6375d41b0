/* The generic path under Oclgrind, which finds the missing barriers and stray accesses that PoCL hides. It exits with 0
 * whatever it finds, so its output decides. */
#include "support/batch_harness.h"
#include "support/process.h"
#include "support/rotation.h"
#include "support/scoring.h"

/* Oclgrind interprets, so these are just large enough to reuse local memory for a second tile. */
static const test_case cases[] = {
    {"causal", 70, 140, {.causal = true}, .heads = 1, .dim = 16},
    {"stream in groups", 20, 200, {.window = FAR_SET(40), .sinks = 3}, .heads = 3, .kv_heads = 1, .dim = 16},
    {"decode", 1, 2100, .heads = 1, .dim = 16},
    {"dims in chunks", 3, 70, .heads = 1, .dim = 200, .v_dim = 150, .type = FAR_F32, .layout = ODD_STRIDES},
};

START_TEST(attention) { run_and_judge(rig.contexts[FAR_PATH_GENERIC], cases[_i]); }
END_TEST

START_TEST(stages_and_scores)
{
    far_context *context = rig.contexts[FAR_PATH_GENERIC];
    const test_problem p = problem_create(cases[0]);
    const far_attention stage = without_outputs(p.call);
    const test_array scores = scores_create(&p, PADDED);
    far_state state = state_create(&p, PADDED).state, other = state_create(&p, PADDED).state;
    expect_ok(far_stages_begin(context, &state, NULL));
    expect_ok(far_stages_begin(context, &other, NULL));
    expect_ok(far_stages_append(context, &other, &stage, NULL));
    expect_ok(far_stages_merge(context, &state, &other, NULL));
    expect_ok(far_stages_finish(context, &state, &p.call.out, &p.call.lse, NULL));
    expect_ok(far_stages_scores(context, &state, &stage, &scores.tensor, NULL));
    expect_attention("generic", &p, 1);
    expect_scores("generic", &p, 1, 0, &scores);
}
END_TEST

START_TEST(items_pause)
{
    const far_context_options options = {.path = FAR_PATH_GENERIC, .max_launch_ms = 1e-9};
    ck_assert_int_gt(run_and_judge(fresh_context(options, NULL), cases[1]).launches, 1);
}
END_TEST

INNER_SUITE(race_free)
{
    add_test(suite, items_pause);
    add_rows(suite, attention, COUNT(cases));
    add_test(suite, stages_and_scores);
}

/* Lists lie among sensible entries, so the hostile ones show whether an entry itself leads out of bounds. */
static const test_case sparse_cases[] = {
    {"estimate", 66, 200, .heads = 1, .dim = 16, .sparse = {{{ESTIMATED(100, 50), .forced_offsets = FAR_SET(1)}}}},
    {"selection", 70, 70 + 192, .heads = 1, .dim = 16, .sparse = {{{SELECTED(2), .force_diagonal = true}}}},
    {"hostile lines", 66, 330, .heads = 1, .dim = 16,
     .sparse = {{{FAR_VERTICAL_SLASH}}, .columns = {HOSTILE, 400}, .offsets = {HOSTILE, 4}}},
    {"senseless lines", 10, 70, .kv_heads = 1, .dim = 16,
     .sparse = {{{FAR_VERTICAL_SLASH}, {FAR_VERTICAL_SLASH, .exact = true}},
                .columns = LIST(INT32_MAX, 70, 69, INT32_MIN, -1, 1 << 20, 5000),
                .offsets = LIST(INT32_MAX, 69, INT32_MIN, -1, 1 << 20, -5000)}},
    {"no offset below 64", 128, 128, .heads = 1, .dim = 16,
     .sparse = {{{FAR_VERTICAL_SLASH}}, .columns = EMPTY_LIST, .offsets = LIST(100)}},
    {"no lines", 10, 10, .batch = 2, .dim = 16,
     .sparse = {{{FAR_VERTICAL_SLASH}}, .columns = EMPTY_LIST, .offsets = EMPTY_LIST}},
    {"hostile blocks", 40, 40 + 96, .heads = 1, .dim = 16,
     .sparse = {{{FAR_BLOCK_SPARSE, .block_size = 32}}, .blocks = {HOSTILE, 20}}},
    {"a mask among other kinds", 10, 10 + 128, .heads = 3, .kv_heads = 1, .dim = 16,
     .sparse = {{{FAR_BLOCK_SPARSE}, {STREAMING(2, 9), .dense_rows = 3}, {FAR_DILATED_1}},
                .blocks = LIST(0, 2),
                .as_mask = true}},
};

START_TEST(sparse_attention) { run_and_judge(rig.contexts[FAR_PATH_GENERIC], sparse_cases[_i]); }
END_TEST

INNER_SUITE(sparse_race_free) { add_rows(suite, sparse_attention, COUNT(sparse_cases)); }

static const test_case rerope_cases[] = {
    {"near, crossing and far tiles", 20, 200, {.causal = true}, .heads = 1, .dim = 16, .rerope = {90}},
    {"prepared, with ids and a bias", 5, 140, .kv_heads = 1, .dim = 16,
     .rerope = {30, .k_positions = {.ids = SHUFFLED}, .prepared = true}, .bias = {FAR_F16, SOME_KEYS}},
    {"split decode", 1, 2100, .heads = 1, .dim = 16, .rerope = {100, .tables = {2100}}},
    {"leaky, dims in chunks", 3, 70, .heads = 1, .dim = 200, .type = FAR_F32, .rerope = {9, .leak = 4}},
};

START_TEST(rerope_attention) { run_and_judge(rig.contexts[FAR_PATH_GENERIC], rerope_cases[_i]); }
END_TEST

static const rotation_case rotations[] = {
    {"in place", .tokens = 5, .placement = IN_PLACE},
    {"ragged", {.width = 6, .interleaved = true}, {.ids = SHUFFLED}, {5}, .tokens = 5, .dim = 7, .placement = IN_PLACE},
};

START_TEST(rotation)
{
    const test_rotation r = rotation_create(rotations[_i]);
    rotate_and_judge(&r);
}
END_TEST

INNER_SUITE(positions_race_free)
{
    add_rows(suite, rerope_attention, COUNT(rerope_cases));
    add_rows(suite, rotation, COUNT(rotations));
}

static const batch_case batches[] = {
    {{"quantised pages", .kv_heads = 1, .dim = 32, .k.type = FAR_Q4_0, .v.type = FAR_E4M3},
     SEQUENCES({1, 520}, {2, 5}),
     PAGES_OF(3),
     .bounded = true},
    {{"patterns", .kv_heads = 1, .dim = 16, .sparse = {{{ESTIMATED(40, 50)}, {SELECTED(1)}}}},
     SEQUENCES({5, 69}, {1, 20}),
     PAGES_OF(16),
     .bounded = true,
     .after_prefix = true},
};

START_TEST(batch)
{
    const test_batch b = batch_create(batches[_i]);
    attend_and_judge_batch(rig.contexts[FAR_PATH_GENERIC], &b);
}
END_TEST

INNER_SUITE(batches_race_free) { add_rows(suite, batch, COUNT(batches)); }

/* Oclgrind passes for a GPU, so these run the summary of the masks in a whole work-group, which PoCL does not. */
static const test_case option_hosts[] = {
    {"two rows of cells",
     66,
     70,
     {.causal = true},
     .heads = 1,
     .dim = 16,
     .prefix = {FAR_BOOL, LAST_KEYS},
     .matrix = {FAR_F16}},
    {"two words of cells", 1, 2100, .kv_heads = 1, .dim = 16},
    {"columns", 5, 140, .heads = 1, .dim = 16,
     .sparse = {{{FAR_VERTICAL_SLASH}}, .columns = {HOSTILE, 9}, .offsets = EMPTY_LIST}, .matrix = {FAR_F32}},
};

START_TEST(options) { run_and_judge(rig.contexts[FAR_PATH_GENERIC], with_options_of(option_hosts[_i], &all_options)); }
END_TEST

static const test_case short_masks[] = {
    {"short", 3, 140, .heads = 1, .dim = 16, .bias = {FAR_F16, .short_by = 3}, .mask = {FAR_BOOL, .short_by = 71}},
    {"empty", 3, 20, .heads = 1, .dim = 16, .bias = {FAR_F16, .short_by = 20}, .mask = {FAR_BOOL, .short_by = 20}},
};

START_TEST(short_mask) { run_and_judge(rig.contexts[FAR_PATH_GENERIC], short_masks[_i]); }
END_TEST

INNER_SUITE(options_race_free)
{
    add_rows(suite, options, COUNT(option_hosts));
    add_rows(suite, short_mask, COUNT(short_masks));
}

START_TEST(two_work_items_write_one_place)
{
    const char *source = "kernel void race(global float *place) { *place = get_global_id(0); }";
    const test_array place = array_create("place", FAR_F32, SHAPE(1, 1, 1, 1), PACKED);
    cl_program program = clCreateProgramWithSource(rig.opencl, 1, &source, NULL, NULL);
    expect_cl(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "race", NULL);
    expect_cl(clSetKernelArg(kernel, 0, sizeof(cl_mem), &place.tensor.buffer));
    expect_cl(clEnqueueNDRangeKernel(rig.queue, kernel, 1, NULL, &(size_t){2}, &(size_t){2}, 0, NULL, NULL));
    expect_cl(clFinish(rig.queue));
    clReleaseKernel(kernel);
    clReleaseProgram(program);
}
END_TEST

INNER_SUITE(planted_race) { add_test(suite, two_work_items_write_one_place); }

static const char *findings(const char *suite, const char *work_group)
{
    const process finished = finish_process(start_inner_suite(
        OCLGRIND("--data-races", "--max-wgsize", work_group, "env", "FARATTN_TEST_PATHS=generic"), suite));
    expect_success(finished);
    expect_contains(finished.output, "Oclgrind");
    return finished.errors;
}

static const char *const work_groups[] = {"1024", "64"};

static void expect_no_findings(const char *suite, const char *work_group)
{
    if (lacks_program("oclgrind"))
        return;
    const char *found = findings(suite, work_group);
    ck_assert_msg(*found == '\0', "%.3000s", found);
}

START_TEST(generic_has_no_races) { expect_no_findings("race_free", work_groups[_i]); }
END_TEST

START_TEST(sparse_calls_have_no_races) { expect_no_findings("sparse_race_free", work_groups[_i]); }
END_TEST

START_TEST(positions_have_no_races) { expect_no_findings("positions_race_free", work_groups[_i]); }
END_TEST

START_TEST(bad_ids_lead_nowhere) { expect_no_findings("bad_ids", work_groups[0]); }
END_TEST

/* Oclgrind passes for a GPU, so these also run the form of the write that PoCL does not. */
START_TEST(cache_writes_have_no_races) { expect_no_findings(_i ? "selection_race_free" : "kv_write", work_groups[1]); }
END_TEST

START_TEST(norms_have_no_races) { expect_no_findings("norms_race_free", work_groups[0]); }
END_TEST

START_TEST(batches_have_no_races) { expect_no_findings("batches_race_free", work_groups[1]); }
END_TEST

START_TEST(options_have_no_races) { expect_no_findings("options_race_free", work_groups[0]); }
END_TEST

START_TEST(bad_lists_lead_nowhere) { expect_no_findings("wild_lists", work_groups[1]); }
END_TEST

START_TEST(a_planted_race_is_found)
{
    if (!lacks_program("oclgrind"))
        expect_contains(findings("planted_race", work_groups[0]), "data race");
}
END_TEST

SUITE("races")
{
    add_rows(suite, generic_has_no_races, COUNT(work_groups));
    add_rows(suite, sparse_calls_have_no_races, COUNT(work_groups));
    add_rows(suite, positions_have_no_races, COUNT(work_groups));
    add_test(suite, bad_ids_lead_nowhere);
    add_rows(suite, cache_writes_have_no_races, 2);
    add_test(suite, norms_have_no_races);
    add_test(suite, batches_have_no_races);
    add_test(suite, options_have_no_races);
    add_test(suite, bad_lists_lead_nowhere);
    add_test(suite, a_planted_race_is_found);
}

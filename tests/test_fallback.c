/* The fallback ladder, under errors that the shim injects. test_faults.c fails every call in turn, and test_limits.c
 * provokes the ladder for real. */
#include "support/batch_harness.h"
#include "support/scoring.h"
#include "support/shim.h"

/* Without a disk cache, so that a refused build is not taken for a stale entry. */
static far_context *uncached_context(journal *notes) { return fresh_context((far_context_options){0}, notes); }

/* With the kernels of the first rung built, so that a fault meets the call's own launches. */
static far_context *prepared_context(const test_problem *p, journal *notes)
{
    far_context *context = fresh_context((far_context_options){.cache_folder = rig.kernel_cache}, notes);
    expect_ok(far_attend(context, &p->call, &(far_call){.prepare = true}));
    shim_reset();
    return context;
}

static far_report first_rung(const test_problem *p) { return attend_and_judge(rig.contexts[FAR_PATH_AUTO], p); }

static const shim_fault refusals[] = {
    {SHIM_BUILD, CL_OUT_OF_HOST_MEMORY, .times = 1},
    {SHIM_BUILD, CL_BUILD_PROGRAM_FAILURE, .times = 1},
    {SHIM_BUILD, CL_INVALID_BINARY, .times = 1},
    {SHIM_BUILD, -9999, .times = 1}, /* NVIDIA's, for too much local memory */
    {SHIM_BUILD, CL_OUT_OF_RESOURCES, .times = 2},
    {SHIM_LAUNCH, CL_OUT_OF_RESOURCES, .times = 1},
    {SHIM_LAUNCH, CL_INVALID_WORK_GROUP_SIZE, .times = 1},
    {SHIM_LAUNCH, CL_INVALID_WORK_ITEM_SIZE, .times = 1},
    {SHIM_LAUNCH, CL_OUT_OF_RESOURCES, .times = 2},
};

START_TEST(a_refusal_steps_down_and_is_remembered)
{
    const shim_fault fault = refusals[_i];
    const test_problem p = problem_create((test_case){"ramp", 150, 4, .values = RAMP});
    const far_report usual = first_rung(&p);
    journal notes = {0};
    far_context *context = fault.call == SHIM_BUILD ? uncached_context(&notes) : prepared_context(&p, &notes);

    shim_inject(fault);
    const far_report fallen = attend_and_judge(context, &p);
    ck_assert(!same_kernel(fallen, usual));
    ck_assert_float_eq(p.out.values[0], 2.5F);
    ck_assert_int_ge(notes.messages[FAR_LOG_WARNING], fault.times);
    ck_assert_int_ge(notes.messages[FAR_LOG_DEBUG], fault.call == SHIM_BUILD ? fault.times : 0);
    ck_assert_int_eq(notes.messages[FAR_LOG_ERROR], 0);

    shim_reset();
    notes = (journal){0};
    ck_assert(same_kernel(attend_and_judge(context, &p), fallen));
    ck_assert_int_eq(shim_count(SHIM_BUILD), 0);
    ck_assert_int_eq(shim_count(SHIM_LAUNCH), fallen.launches);
    ck_assert_int_eq(notes.messages[FAR_LOG_WARNING], 0);
}
END_TEST

static const test_case ladder_cases[] = {
    {"stream", 300, 333, {.window = FAR_SET(100), .sinks = 5}, .heads = 6, .kv_heads = 2},
    {"decode", 2, 9000, {.causal = true}, .heads = 4, .kv_heads = 1},
    {"the same bits every time", 512, 512, .heads = 1, .repeats = 100},
};

/* A missing barrier shows only now and then, at some sizes of work-group, and never on a CPU. */
static void run_and_repeat(far_context *context, far_path path, test_case spec)
{
    const test_problem p = problem_create(spec);
    ck_assert_int_eq(attend_and_judge(context, &p).path, path);
    for (int i = 0; i < spec.repeats && reaches(GPU_PATHS, path); i++)
        expect_same_result(context, &p, p.call, "a repeat");
}

/* Refuses one rung after another, until the path has none left. */
static void descend_the_ladder(far_path path, test_case probe_spec, const test_case *cases, int count)
{
    far_context *context = fresh_context((far_context_options){.path = path, .cache_folder = rig.kernel_cache}, NULL);
    const test_problem probe = problem_create(probe_spec);
    far_status status = FAR_OK;
    int last_launch = 0;
    for (int rung = 0; status == FAR_OK; rung++) {
        ck_assert_int_lt(rung, 20);
        for (int i = 0; i < count; i++)
            run_and_repeat(context, path, cases[i]);
        last_launch = attend_and_judge(context, &probe).launches - 1;
        shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, .times = 1, .after = last_launch});
        status = far_attend(context, &probe.call, NULL);
    }
    expect_refusal(status, last_launch ? FAR_DEVICE_ERROR : FAR_UNSUPPORTED, "CL_OUT_OF_RESOURCES");
}

START_TEST(every_rung_gives_the_same_result)
{
    test_case unsplit = prefill; /* so few keys that its one launch is attention, on any device */
    unsplit.keys = 16;
    descend_the_ladder((far_path)_i, unsplit, ladder_cases, COUNT(ladder_cases));
}
END_TEST

/* The cpu path's first rung may hold an instruction that the others lack. */
START_TEST(bf16_survives_a_refused_build)
{
    test_case spec = prefill;
    spec.type = FAR_BF16;
    const test_problem p = problem_create(spec);
    const far_report usual = first_rung(&p);
    far_context *context = uncached_context(NULL);
    shim_inject((shim_fault){SHIM_BUILD, CL_BUILD_PROGRAM_FAILURE, .times = 1});
    ck_assert_int_eq(attend_and_judge(context, &p).path, usual.path);

    shim_reset();
    attend_and_judge(context, &p);
    ck_assert_int_eq(shim_count(SHIM_BUILD), 0);
}
END_TEST

START_TEST(when_every_build_is_refused_nothing_is_written)
{
    const test_problem p = problem_create(prefill);
    journal notes = {0};
    shim_inject((shim_fault){SHIM_BUILD, CL_BUILD_PROGRAM_FAILURE, EVERY_TIME});
    expect_refusal(far_attend(uncached_context(&notes), &p.call, NULL), FAR_UNSUPPORTED, "CL_BUILD_PROGRAM_FAILURE");
    ck_assert_int_gt(notes.messages[FAR_LOG_WARNING], 1);
    ck_assert_str_eq(notes.latest[FAR_LOG_DEBUG], SHIM_BUILD_LOG);
    expect_nothing_written(&p);
}
END_TEST

static const shim_call allocating_calls[] = {SHIM_BUFFER, SHIM_LAUNCH};

/* Smaller tiles are no cure, and the failure says nothing against the kernel. */
START_TEST(a_lack_of_memory_is_reported_and_forgotten)
{
    if (lacks_splitting())
        return;
    const test_problem small = problem_create((test_case){"small", 9, 9}), p = problem_create(split_decode);
    far_context *context = prepared_context(&small, NULL);
    shim_inject((shim_fault){allocating_calls[_i], CL_MEM_OBJECT_ALLOCATION_FAILURE, .times = 1});
    expect_refusal(far_attend(context, &p.call, NULL), FAR_OUT_OF_MEMORY, "CL_MEM_OBJECT_ALLOCATION_FAILURE");
    expect_nothing_written(&p);
    ck_assert(same_kernel(attend_and_judge(context, &p), first_rung(&p)));
}
END_TEST

START_TEST(a_failure_during_execution_is_not_retried)
{
    const test_problem p = problem_create(prefill);
    far_context *context = prepared_context(&p, NULL);
    expect_ok(far_attend(context, &p.call, NULL));
    shim_reset();
    shim_inject((shim_fault){SHIM_FINISH, CL_INVALID_COMMAND_QUEUE, .times = 1}); /* NVIDIA's, after a fault */
    expect_refusal(far_finish(context), FAR_DEVICE_ERROR, "CL_INVALID_COMMAND_QUEUE");
    ck_assert_int_eq(shim_count(SHIM_LAUNCH), 0);
    expect_ok(far_finish(context));
}
END_TEST

static void append_without_merge(far_context *context, far_state *state, const far_attention *stage)
{
    enum { SIZES_OF_MERGE = 3 };
    far_report plan = {0};
    expect_ok(far_stages_begin(context, state, NULL));
    expect_ok(far_stages_append(context, state, stage, &(far_call){.prepare = true, .report = &plan}));
    shim_reset();
    shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, SIZES_OF_MERGE, .after = plan.launches - 1});
    expect_refusal(far_stages_append(context, state, stage, NULL), FAR_DEVICE_ERROR, "CL_OUT_OF_RESOURCES");
    ck_assert_int_eq(shim_count(SHIM_LAUNCH), plan.launches - 1 + SIZES_OF_MERGE);
}

/* The short sequence is in the state before the parts of the long one are merged, so no other rung may add it again. */
START_TEST(a_batch_whose_merge_is_refused_is_not_added_twice)
{
    if (lacks_splitting())
        return;
    const test_batch b = batch_create(
        (batch_case){{"merge", .heads = 1}, SEQUENCES({17, 20}, {17, 9000}), PAGES_OF(16), .queries_in_batch = true});
    far_context *context = context_on(rig.queue, FAR_PATH_AUTO, NULL);
    far_state state = state_create(&b.whole, PADDED).state;
    append_without_merge(context, &state, &b.whole.call);
    expect_invalid(far_stages_append(context, &state, &b.whole.call, NULL), "halfway");

    blank_outputs(&b);
    expect_ok(far_stages_begin(context, &state, NULL));
    expect_ok(far_stages_append(context, &state, &b.whole.call, NULL));
    judge_batch(FAR_PATH_AUTO, &b, 1, "begun again");
}
END_TEST

PART_SUITE(fallback)
{
    add_rows(suite, a_refusal_steps_down_and_is_remembered, COUNT(refusals));
    add_on_paths(suite, every_rung_gives_the_same_result);
    add_test(suite, bf16_survives_a_refused_build);
    add_test(suite, when_every_build_is_refused_nothing_is_written);
    add_rows(suite, a_lack_of_memory_is_reported_and_forgotten, COUNT(allocating_calls));
    add_test(suite, a_batch_whose_merge_is_refused_is_not_added_twice);
    add_test(suite, a_failure_during_execution_is_not_retried);
}

static const test_case sparse_ladder_cases[] = {
    {"lines", 200, 533, .kv_heads = 1,
     .sparse = {{{FAR_VERTICAL_SLASH}, {FAR_VERTICAL_SLASH, .exact = true}},
                .columns = {HOSTILE, 300},
                .offsets = {SCATTERED, 3}}},
    {"a ramp's first block", 512, 512, .heads = 1, .values = RAMP, .sparse = {{{FAR_BLOCK_SPARSE}}, .blocks = LIST(0)}},
    {"blocks of 32", 200, 200 + 96, .sparse = {{{FAR_BLOCK_SPARSE, .block_size = 32}}, .blocks = {HOSTILE, 8}}},
};

START_TEST(every_rung_attends_to_the_same_pairs)
{
    descend_the_ladder((far_path)_i, mixed_heads, sparse_ladder_cases, COUNT(sparse_ladder_cases));
}
END_TEST

PART_SUITE(sparse_rungs) { add_on_paths(suite, every_rung_attends_to_the_same_pairs); }

/* One weight dropped otherwise than by the reference fails its row. */
START_TEST(every_rung_drops_and_hides_the_same_pairs)
{
    const test_case unsplit = {"unsplit", 70, 16}, wide = {"wide", 70, 200, .heads = 3, .kv_heads = 1};
    const test_case spec = with_options_of(wide, &all_options);
    descend_the_ladder((far_path)_i, with_options_of(unsplit, &all_options), &spec, 1);
}
END_TEST

/* The masks' summary lies in the pool, which has no room for the parts of two rungs. */
START_TEST(masks_outlast_a_step_down)
{
    if (lacks_splitting())
        return;
    const test_problem p = problem_create((test_case){"split", 1, 4200, .heads = 1, .mask = {FAR_BOOL, SOME_KEYS}});
    far_context *context = prepared_context(&p, NULL);
    shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, .times = 1, .after = 1});
    ck_assert(!same_kernel(attend_and_judge(context, &p), first_rung(&p)));
}
END_TEST

PART_SUITE(option_rungs)
{
    add_on_paths(suite, every_rung_drops_and_hides_the_same_pairs);
    add_test(suite, masks_outlast_a_step_down);
}

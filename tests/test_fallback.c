/* The fallback ladder, under errors that the shim injects. test_limits.c provokes it for real. */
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
    const test_problem p = problem_create(prefill);
    const far_report usual = first_rung(&p);
    journal notes = {0};
    far_context *context = fault.call == SHIM_BUILD ? uncached_context(&notes) : prepared_context(&p, &notes);

    shim_inject(fault);
    const far_report fallen = attend_and_judge(context, &p);
    ck_assert(!same_kernel(fallen, usual));
    ck_assert_int_ge(notes.messages[FAR_LOG_WARNING], fault.times);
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
};

/* Refuses one rung after another, until the path has none left. */
static void descend_the_ladder(far_path path, test_case probe_spec, const test_case *cases, int count)
{
    far_context *context = fresh_context((far_context_options){.path = path, .cache_folder = rig.kernel_cache}, NULL);
    const test_problem probe = problem_create(probe_spec);
    far_status status = FAR_OK;
    for (int rung = 0; status == FAR_OK; rung++) {
        ck_assert_int_lt(rung, 20);
        for (int i = 0; i < count; i++)
            ck_assert_int_eq(run_and_judge(context, cases[i]).path, path);
        const int last_launch = attend_and_judge(context, &probe).launches - 1;
        shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, .times = 1, .after = last_launch});
        status = far_attend(context, &probe.call, NULL);
    }
    expect_refusal(status, FAR_UNSUPPORTED, "CL_OUT_OF_RESOURCES");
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
    expect_nothing_written(&p);
}
END_TEST

START_TEST(when_every_launch_is_refused_nothing_is_written)
{
    const test_problem p = problem_create(prefill);
    far_context *context = prepared_context(&p, NULL);
    cl_event done = NULL;
    shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, EVERY_TIME});
    expect_refusal(far_attend(context, &p.call, &(far_call){.done = &done}), FAR_UNSUPPORTED, "CL_OUT_OF_RESOURCES");
    ck_assert_ptr_null(done);
    expect_nothing_written(&p);
}
END_TEST

/* Whichever launch the refusals start at, they said more about the moment than about the kernels. */
static void expect_recovery(test_case spec)
{
    const test_problem p = problem_create(spec);
    const int launches = first_rung(&p).launches;
    far_context *context = prepared_context(&p, NULL);
    for (int launch = launches - 1; launch >= 0; launch--) {
        shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, EVERY_TIME, .after = launch});
        expect_refusal(far_attend(context, &p.call, NULL), FAR_UNSUPPORTED, "CL_OUT_OF_RESOURCES");
        shim_reset();
        attend_and_judge(context, &p);
    }
}

START_TEST(a_call_succeeds_after_one_whose_every_launch_was_refused)
{
    expect_recovery(prefill);
    expect_recovery(split_decode);
}
END_TEST

START_TEST(a_finish_succeeds_after_one_whose_every_launch_was_refused)
{
    const test_problem p = problem_create(prefill);
    const far_attention stage = without_outputs(p.call);
    far_context *context = prepared_context(&p, NULL);
    far_state state = state_create(&p, PADDED).state;
    expect_ok(far_stages_begin(context, &state, NULL));
    expect_ok(far_stages_append(context, &state, &stage, NULL));

    shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, EVERY_TIME});
    expect_status(far_stages_finish(context, &state, &p.call.out, &p.call.lse, NULL), FAR_UNSUPPORTED);
    shim_reset();
    expect_ok(far_stages_finish(context, &state, &p.call.out, &p.call.lse, NULL));
    expect_attention("second finish", &p, 1);
}
END_TEST

/* Whichever launch of an append is refused, its keys must count once, or if the append fails, not at all. */
START_TEST(a_refused_launch_leaves_the_state_whole)
{
    const test_problem stages[] = {problem_create((test_case){"first", 1, 20000, .heads = 1}),
                                   problem_create(split_decode)};
    const far_attention first = without_outputs(stages[0].call), second = without_outputs(stages[1].call);
    for (int launch = 0; launch < first_rung(&stages[1]).launches; launch++) {
        test_state s = state_create(stages, PADDED);
        far_context *context = prepared_context(&stages[1], NULL);
        expect_ok(far_stages_begin(context, &s.state, NULL));
        expect_ok(far_stages_append(context, &s.state, &first, NULL));

        shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, .times = 1, .after = launch});
        const far_status status = far_stages_append(context, &s.state, &second, NULL);
        ck_assert(status == FAR_OK || launch > 0);
        expect_state(format("launch %d refused", launch), stages, status == FAR_OK ? 2 : 1, &s);
    }
}
END_TEST

START_TEST(key_scores_step_down_too)
{
    const test_problem p = problem_create(prefill);
    const test_array scores = scores_create(&p, PADDED);
    far_context *context = prepared_context(&p, NULL);
    far_state state = state_create(&p, PADDED).state;
    far_report usual = {0}, fallen = {0};
    expect_ok(far_stages_begin(context, &state, NULL));
    expect_ok(far_stages_append(context, &state, &p.call, NULL));
    expect_ok(
        far_stages_scores(context, &state, &p.call, &scores.tensor, &(far_call){.prepare = true, .report = &usual}));

    shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, .times = 1, .after = usual.launches - 1});
    expect_ok(far_stages_scores(context, &state, &p.call, &scores.tensor, &(far_call){.report = &fallen}));
    ck_assert(!same_kernel(fallen, usual));
    expect_scores("fallen", &p, 1, 0, &scores);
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

PART_SUITE(fallback)
{
    add_rows(suite, a_refusal_steps_down_and_is_remembered, COUNT(refusals));
    add_on_paths(suite, every_rung_gives_the_same_result);
    add_test(suite, bf16_survives_a_refused_build);
    add_test(suite, when_every_build_is_refused_nothing_is_written);
    add_test(suite, when_every_launch_is_refused_nothing_is_written);
    add_test(suite, a_call_succeeds_after_one_whose_every_launch_was_refused);
    add_test(suite, a_finish_succeeds_after_one_whose_every_launch_was_refused);
    add_test(suite, a_refused_launch_leaves_the_state_whole);
    add_test(suite, key_scores_step_down_too);
    add_rows(suite, a_lack_of_memory_is_reported_and_forgotten, COUNT(allocating_calls));
    add_test(suite, a_failure_during_execution_is_not_retried);
}

static const test_case sparse_ladder_cases[] = {
    {"lines", 200, 533, .kv_heads = 1,
     .sparse = {{{FAR_VERTICAL_SLASH}, {FAR_VERTICAL_SLASH, .exact = true}},
                .columns = {HOSTILE, 300},
                .offsets = {SCATTERED, 3}}},
    {"blocks of 32", 200, 200 + 96, .sparse = {{{FAR_BLOCK_SPARSE, .block_size = 32}}, .blocks = {HOSTILE, 8}}},
};

START_TEST(every_rung_attends_to_the_same_pairs)
{
    descend_the_ladder((far_path)_i, mixed_heads, sparse_ladder_cases, COUNT(sparse_ladder_cases));
}
END_TEST

/* The stage adds to a state, so a launch that ran twice would show. */
START_TEST(a_sparse_call_steps_down_at_any_launch)
{
    test_case earlier = mixed_heads;
    earlier.name = "earlier";
    earlier.sparse = (sparse_case){0};
    const test_problem stages[] = {problem_create(earlier), problem_create(mixed_heads)};
    const far_attention first = without_outputs(stages[0].call);
    const int launches = first_rung(&stages[1]).launches;
    for (int launch = 0; launch < launches; launch++) {
        journal *notes = test_memory(1, sizeof *notes);
        far_context *context = prepared_context(&stages[1], notes);
        far_state state = state_create(stages, PADDED).state;
        expect_ok(far_stages_begin(rig.contexts[FAR_PATH_AUTO], &state, NULL));
        expect_ok(far_stages_append(rig.contexts[FAR_PATH_AUTO], &state, &first, NULL));
        array_poison(&stages[1].out);

        shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, .times = 1, .after = launch});
        expect_ok(far_stages_append(context, &state, &stages[1].call, NULL));
        ck_assert_int_gt(notes->messages[FAR_LOG_WARNING], 0);
        choose_and_judge(context, &stages[1]);
        expect_attention(format("launch %d refused", launch), stages, COUNT(stages));
    }
}
END_TEST

START_TEST(a_sparse_call_steps_down_at_its_first_or_last_build)
{
    const test_problem p = problem_create(mixed_heads);
    attend(fresh_context((far_context_options){.cache_folder = rig.kernel_cache}, NULL), &p,
           (far_call){.prepare = true});
    const int earlier_builds = _i == 0 ? 0 : shim_count(SHIM_BUILD) - 1;
    journal *notes = test_memory(1, sizeof *notes);
    far_context *context = uncached_context(notes);
    shim_inject((shim_fault){SHIM_BUILD, CL_BUILD_PROGRAM_FAILURE, .times = 1, .after = earlier_builds});
    attend_and_judge(context, &p);
    ck_assert_int_gt(notes->messages[FAR_LOG_WARNING], 0);
}
END_TEST

START_TEST(a_sparse_call_succeeds_after_one_whose_every_launch_was_refused) { expect_recovery(sparse_ladder_cases[1]); }
END_TEST

PART_SUITE(sparse_builds) { add_rows(suite, a_sparse_call_steps_down_at_its_first_or_last_build, 2); }
PART_SUITE(sparse_rungs) { add_on_paths(suite, every_rung_attends_to_the_same_pairs); }

PART_SUITE(sparse_fallback)
{
    add_test(suite, a_sparse_call_steps_down_at_any_launch);
    add_test(suite, a_sparse_call_succeeds_after_one_whose_every_launch_was_refused);
}

/* The batch adds to a state, so a launch that ran twice would show. */
START_TEST(a_batch_steps_down_at_any_launch)
{
    batch_case earlier = served_batch;
    earlier.base.name = "earlier";
    const test_batch stages[] = {batch_create(earlier), batch_create(served_batch)};
    const far_attention first = without_outputs(stages[0].whole.call);
    const test_problem *last = &stages[1].whole;
    far_context *usual = rig.contexts[FAR_PATH_AUTO];
    const int launches = attend(usual, last, (far_call){.prepare = true}).launches;
    for (int launch = 0; launch < launches; launch++) {
        journal *notes = test_memory(1, sizeof *notes);
        far_context *context = prepared_context(last, notes);
        far_state state = state_create(last, PADDED).state;
        expect_ok(far_stages_begin(usual, &state, NULL));
        expect_ok(far_stages_append(usual, &state, &first, NULL));
        blank_outputs(&stages[1]);

        shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, .times = 1, .after = launch});
        expect_ok(far_stages_append(context, &state, &last->call, NULL));
        ck_assert_int_gt(notes->messages[FAR_LOG_WARNING], 0);
        expect_ok(far_finish(context));
        judge_batch(FAR_PATH_AUTO, stages, COUNT(stages), format("launch %d refused", launch));
    }
}
END_TEST

START_TEST(a_batch_succeeds_after_one_whose_every_launch_was_refused)
{
    const test_batch b = batch_create(served_batch);
    far_context *context = prepared_context(&b.whole, NULL);
    shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, EVERY_TIME});
    expect_refusal(far_attend(context, &b.whole.call, NULL), FAR_UNSUPPORTED, "CL_OUT_OF_RESOURCES");
    expect_nothing_written(&b.whole);
    shim_reset();
    attend_and_judge_batch(context, &b);
}
END_TEST

PART_SUITE(batch_fallback)
{
    add_test(suite, a_batch_steps_down_at_any_launch);
    add_test(suite, a_batch_succeeds_after_one_whose_every_launch_was_refused);
}

static test_case with_options_and_matrix(test_case spec)
{
    spec.matrix.type = FAR_F32;
    return with_options_of(spec, &all_options);
}

/* One weight dropped otherwise than by the reference fails its row. */
START_TEST(every_rung_drops_and_hides_the_same_pairs)
{
    const test_case unsplit = {"unsplit", 70, 16}, wide = {"wide", 70, 200, .heads = 3, .kv_heads = 1};
    const test_case spec = with_options_of(wide, &all_options);
    descend_the_ladder((far_path)_i, with_options_of(unsplit, &all_options), &spec, 1);
}
END_TEST

START_TEST(a_call_with_options_steps_down)
{
    const test_problem p = problem_create(with_options_and_matrix(prefill));
    const int launches = first_rung(&p).launches;

    /* Each refusal costs a build, so a CPU has only the last, of the matrix. */
    for (int launch = reaches(GPU_PATHS, FAR_PATH_AUTO) ? 0 : launches - 1; launch < launches; launch++) {
        journal *notes = test_memory(1, sizeof *notes);
        far_context *context = prepared_context(&p, notes);
        shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, .times = 1, .after = launch});
        attend_and_judge(context, &p);
        ck_assert_int_gt(notes->messages[FAR_LOG_WARNING], 0);
    }
}
END_TEST

START_TEST(a_lack_of_scratch_leaves_the_matrix_unwritten)
{
    const test_problem small = problem_create((test_case){"small", 9, 9});
    const test_problem p = problem_create(with_options_and_matrix(prefill));
    far_context *context = prepared_context(&small, NULL);
    shim_inject((shim_fault){SHIM_BUFFER, CL_MEM_OBJECT_ALLOCATION_FAILURE, EVERY_TIME});
    expect_status(far_attend(context, &p.call, NULL), FAR_OUT_OF_MEMORY);
    shim_reset();
    expect_nothing_written(&p);
    attend_and_judge(context, &p);
}
END_TEST

PART_SUITE(option_fallback)
{
    add_on_paths(suite, every_rung_drops_and_hides_the_same_pairs);
    add_test(suite, a_call_with_options_steps_down);
    add_test(suite, a_lack_of_scratch_leaves_the_matrix_unwritten);
}

/* What a call sets up, and when: preparing, scratch, builds and launches. */
#include "support/batch_harness.h"
#include "support/rotation.h"
#include "support/scoring.h"
#include "support/shim.h"

#include <math.h>

static void expect_no_setup_since_reset(void)
{
    ck_assert_int_eq(shim_count(SHIM_BUILD), 0);
    ck_assert_int_eq(shim_count(SHIM_BUFFER), 0);
}

/* This and run_in_own_scratch() leave a result to be judged. */
static void run_prepared(int path, const test_problem *p)
{
    journal *notes = test_memory(1, sizeof *notes);
    far_context *context = context_on(rig.queue, path, notes);
    const far_report plan = attend(context, p, (far_call){.prepare = true});
    ck_assert_int_eq(notes->launches, 0);
    expect_nothing_written(p);

    shim_reset();
    const far_report report = attend(context, p, (far_call){0});
    expect_no_setup_since_reset();
    ck_assert_int_eq(shim_count(SHIM_WAIT) + shim_count(SHIM_FINISH), 0);
    ck_assert(same_kernel(report, plan));
    ck_assert_int_eq(report.launches, plan.launches);
    ck_assert_int_eq(notes->launches, plan.launches);
    ck_assert_uint_eq(report.scratch_bytes, plan.scratch_bytes);
    expect_ok(far_finish(context));
}

static void expect_preparation_to_last(int path, test_case spec)
{
    const test_problem p = problem_create(spec);
    run_prepared(path, &p);
    judge(rig.contexts[path], &p, spec.name);
}

START_TEST(a_prepared_call_only_enqueues)
{
    expect_preparation_to_last(_i, prefill);
    expect_preparation_to_last(_i, split_decode);
}
END_TEST

static void run_stage_calls(far_context *context, far_state *state, const far_state *other, const test_problem *p,
                            const test_array *scores, const far_call *call)
{
    const far_attention stage = without_outputs(p->call);
    expect_ok(far_stages_begin(context, state, call));
    expect_ok(far_stages_append(context, state, &stage, call));
    expect_ok(far_stages_merge(context, state, other, call));
    expect_ok(far_stages_finish(context, state, &p->call.out, &p->call.lse, call));
    expect_ok(far_stages_scores(context, state, &stage, &scores->tensor, call));
}

START_TEST(prepared_stage_calls_change_no_state)
{
    far_context *context = context_on(rig.queue, _i, NULL);
    const test_problem p = problem_create(prefill);
    const test_array scores = scores_create(&p, PADDED);
    test_state s = state_create(&p, PADDED), empty = state_create(&p, PADDED);
    expect_ok(far_stages_begin(rig.contexts[_i], &empty.state, NULL));

    run_stage_calls(context, &s.state, &empty.state, &p, &scores, &(far_call){.prepare = true});
    ck_assert(!s.state.finished);
    expect_state_untouched(&s);
    expect_nothing_written(&p);
    expect_untouched(&scores);

    shim_reset();
    run_stage_calls(context, &s.state, &empty.state, &p, &scores, NULL);
    expect_no_setup_since_reset();
    expect_attention("prepared", &p, 1);
    expect_scores("prepared", &p, 1, 0, &scores);
}
END_TEST

START_TEST(new_lengths_and_options_build_nothing)
{
    const test_case warm_up[] = {prefill, split_decode};
    const test_case others[] = {
        {"longer", 777, 1234},
        {"shorter", 3, 5, {.scale = FAR_SET(0.3)}},
        {"grouped stream", 300, 300, {.window = FAR_SET(50), .sinks = 4}, .batch = 2, .heads = 6, .kv_heads = 2},
        {"the next token", 1, 30001, .heads = 1},
    };
    far_context *context = context_on(rig.queue, _i, NULL);
    for (int i = 0; i < COUNT(warm_up); i++)
        run_and_judge(context, warm_up[i]);
    shim_reset();
    for (int i = 0; i < COUNT(others); i++)
        run_and_judge(context, others[i]);
    ck_assert_int_eq(shim_count(SHIM_BUILD), 0);
}
END_TEST

static cl_mem buffer_of(uint64_t bytes) { return buffer_create(rig.opencl, CL_MEM_READ_WRITE, bytes); }

static void run_in_own_scratch(int path, const test_problem *p)
{
    const uint64_t bytes = attend(rig.contexts[path], p, (far_call){.prepare = true}).scratch_bytes;
    ck_assert_uint_gt(bytes, 0);

    /* A context that has run other work, and so has no pool yet but all else. */
    far_context *context = context_on(rig.queue, path, NULL);
    ck_assert_uint_eq(run_and_judge(context, (test_case){"small", 9, 9}).scratch_bytes, 0);
    expect_invalid(far_attend(context, &p->call, &(far_call){.scratch = buffer_of(bytes - 1)}), "scratch");
    expect_nothing_written(p);

    cl_mem scratch = buffer_of(bytes);
    const unsigned char nan_byte = 0xff;
    expect_cl(clEnqueueFillBuffer(rig.queue, scratch, &nan_byte, 1, 0, bytes, 0, NULL, NULL));
    shim_reset();
    attend(context, p, (far_call){.scratch = scratch});
    ck_assert_int_eq(shim_count(SHIM_BUFFER), 0);
    expect_ok(far_finish(context));
}

static void expect_own_scratch_to_serve(int path, test_case spec)
{
    const test_problem p = problem_create(spec);
    run_in_own_scratch(path, &p);
    judge(rig.contexts[path], &p, "caller's scratch");
}

START_TEST(the_callers_scratch_replaces_the_pool)
{
    if (!lacks_splitting())
        expect_own_scratch_to_serve(_i, split_decode);
}
END_TEST

START_TEST(callbacks_see_builds_launches_and_errors)
{
    journal notes = {0};
    far_context *context = context_on(rig.queue, _i, &notes);
    test_problem p = problem_create(split_decode);
    const far_report report = attend_and_judge(context, &p);
    ck_assert_int_eq(notes.launches, report.launches);
    ck_assert_int_gt(notes.messages[FAR_LOG_INFO], 0);
    ck_assert_int_eq(notes.messages[FAR_LOG_ERROR], 0);

    p.call.sinks = -1;
    expect_status(far_attend(context, &p.call, NULL), FAR_INVALID);
    ck_assert_int_eq(notes.messages[FAR_LOG_ERROR], 1);
    ck_assert_str_eq(notes.latest[FAR_LOG_ERROR], far_error_message());
}
END_TEST

START_TEST(streaming_is_one_launch)
{
    const test_case stream = {"stream", 1000, 1000, {.window = FAR_SET(200), .sinks = 4}, .heads = 32, .kv_heads = 4};
    ck_assert_int_eq(run_and_judge(rig.contexts[_i], stream).launches, 1);
}
END_TEST

START_TEST(a_warm_launch_sets_only_the_buffers_that_it_has)
{
    enum { ARGUMENTS = 7 }; /* q, k, v, out, lse, the workspace and the struct */
    const test_problem p = problem_create((test_case){"small", 9, 9});
    attend(CONTEXT, &p, (far_call){0});
    shim_reset();
    ck_assert_int_eq(attend_and_judge(CONTEXT, &p).launches, 1);
    ck_assert_int_eq(shim_count(SHIM_ARGUMENT), ARGUMENTS);
}
END_TEST

/* Both may move at every step of a conversation. */
START_TEST(a_length_or_centre_that_changes_no_angle_uploads_no_table)
{
    const far_rope rope = {
        .scaling = FAR_ROPE_DYNAMIC, .factor = 2, .trained_length = 100, .length = 40, .xpos_base = 512};
    test_rotation r = rotation_create((rotation_case){"moving", rope});
    expect_ok(far_rotate(CONTEXT, &r.call, NULL));
    shim_reset();
    r.call.rope.length++;
    r.call.rope.xpos_center++;
    expect_ok(far_rotate(CONTEXT, &r.call, NULL));
    expect_no_setup_since_reset();
    expect_ok(far_finish(CONTEXT));
}
END_TEST

PART_SUITE(calls)
{
    add_on_paths(suite, a_prepared_call_only_enqueues);
    add_on_paths(suite, prepared_stage_calls_change_no_state);
    add_on_paths(suite, new_lengths_and_options_build_nothing);
    add_on_paths(suite, the_callers_scratch_replaces_the_pool);
    add_on_paths(suite, callbacks_see_builds_launches_and_errors);
    add_on_paths(suite, streaming_is_one_launch);
    add_test(suite, a_warm_launch_sets_only_the_buffers_that_it_has);
    add_test(suite, a_length_or_centre_that_changes_no_angle_uploads_no_table);
}

START_TEST(a_prepared_sparse_call_only_enqueues) { expect_preparation_to_last(_i, mixed_heads); }
END_TEST

START_TEST(a_sparse_call_takes_the_callers_scratch) { expect_own_scratch_to_serve(_i, mixed_heads); }
END_TEST

static void choose(far_context *context, const test_problem *p, const far_call *call)
{
    expect_ok(far_estimate_lines(context, &p->call, &(far_lines){p->columns.tensor, p->offsets.tensor}, call));
    expect_ok(far_select_blocks(context, &p->call, &p->blocks.tensor, call));
}

START_TEST(a_prepared_choice_only_enqueues)
{
    far_context *context = context_on(rig.queue, _i, NULL);
    const test_problem p = problem_create(mixed_heads);
    choose(context, &p, &(far_call){.prepare = true});
    expect_nothing_written(&p);

    shim_reset();
    choose(context, &p, NULL);
    expect_no_setup_since_reset();
    ck_assert_int_eq(shim_count(SHIM_WAIT) + shim_count(SHIM_FINISH), 0);
    ck_assert_int_gt(shim_count(SHIM_LAUNCH), 0);
}
END_TEST

START_TEST(launches_do_not_grow_with_the_heads)
{
    test_case many = mixed_heads;
    many.heads = 64;
    ck_assert_int_le(run_and_judge(rig.contexts[_i], many).launches,
                     run_and_judge(rig.contexts[_i], mixed_heads).launches);
}
END_TEST

START_TEST(new_lengths_and_budgets_build_nothing)
{
    far_context *context = context_on(rig.queue, _i, NULL);
    run_and_judge(context, mixed_heads);
    shim_reset();
    run_and_judge(context, (test_case){"other", 777, 777, .batch = 2, .heads = 3, .kv_heads = 1,
                                       .sparse = {{{ESTIMATED(200, 300)}, {SELECTED(5)}, {FAR_DILATED_1}}}});
    ck_assert_int_eq(shim_count(SHIM_BUILD), 0);
}
END_TEST

/* An index of each block's offsets, or a score for each pair of blocks, would outgrow these bounds. */
/* Without the room for paused items, which follows from the device's size and not from the call's. */
static uint64_t uncut_scratch_bytes(far_path path, test_case spec)
{
    const far_context_options options = {.path = path, .cache_folder = rig.kernel_cache, .max_launch_ms = INFINITY};
    return plan_only(fresh_context(options, NULL), spec).scratch_bytes;
}

START_TEST(scratch_grows_linearly_with_the_tokens)
{
    static const far_pattern patterns[] = {{ESTIMATED(1000, 6096)}, {SELECTED(100)}, {FAR_DILATED_1}};
    const int64_t tokens = 1 << 20, q_bytes = tokens * 64 * 2;
    for (int i = 0; i < COUNT(patterns); i++) {
        const test_case longer = {"longer", tokens, tokens, .heads = 1, .sparse = {{patterns[i]}}};
        test_case shorter = longer;
        shorter.queries = shorter.keys = tokens / 8;
        const uint64_t bytes = uncut_scratch_bytes((far_path)_i, longer);
        ck_assert_uint_le(bytes, 9 * uncut_scratch_bytes((far_path)_i, shorter));
        ck_assert_uint_lt(bytes, (uint64_t)q_bytes);
    }
}
END_TEST

PART_SUITE(sparse_calls)
{
    add_on_paths(suite, a_prepared_sparse_call_only_enqueues);
    add_on_paths(suite, a_sparse_call_takes_the_callers_scratch);
    add_on_paths(suite, a_prepared_choice_only_enqueues);
    add_on_paths(suite, launches_do_not_grow_with_the_heads);
    add_on_paths(suite, new_lengths_and_budgets_build_nothing);
    add_on_paths(suite, scratch_grows_linearly_with_the_tokens);
}

static void run_batches(int path, void (*run)(int path, const test_problem *p))
{
    const batch_case specs[] = {served_batch, sparse_served_batch()};
    for (int i = 0; i < COUNT(specs); i++) {
        if (!reaches(specs[i].base.reach, (far_path)path))
            continue;
        const test_batch b = batch_create(specs[i]);
        blank_outputs(&b);
        run(path, &b.whole);
        judge_batch((far_path)path, &b, 1, format("batch %d", i));
    }
}

START_TEST(a_prepared_batch_only_enqueues) { run_batches(_i, run_prepared); }
END_TEST

START_TEST(a_batch_takes_the_callers_scratch) { run_batches(_i, run_in_own_scratch); }
END_TEST

START_TEST(new_batches_and_page_sizes_build_nothing)
{
    static const batch_case others[] = {
        {{"decodes", .heads = 8, .kv_heads = 1}, SEQUENCES({1, 70}, {1, 3000}), PAGES_OF(64), .bounded = true},
        {{"prompts", .options = {.window = FAR_SET(30)}}, SEQUENCES({90, 90}, {40, 41, {7}}), PAGES_OF(8)},
    };
    far_context *context = context_on(rig.queue, _i, NULL);
    const test_batch warm_up = batch_create(served_batch);
    attend_and_judge_batch(context, &warm_up);
    shim_reset();
    for (int i = 0; i < COUNT(others); i++) {
        const test_batch b = batch_create(others[i]);
        attend_and_judge_batch(context, &b);
    }
    ck_assert_int_eq(shim_count(SHIM_BUILD), 0);
}
END_TEST

/* Invariant steps have a plan, and invariant prompts no parts, so neither kind builds all that the other needs. */
START_TEST(preparing_one_invariant_length_builds_for_all)
{
    const test_case lengths[] = {{"a prompt", 70, 70, {.batch_invariant = true}},
                                 {"a step", 1, 2000, {.batch_invariant = true}}};
    for (int i = 0; i < COUNT(lengths); i++) {
        far_context *context = context_on(rig.queue, _i, NULL);
        const test_problem prepared = problem_create(lengths[i]);
        attend(context, &prepared, (far_call){.prepare = true});
        shim_reset();
        run_and_judge(context, lengths[1 - i]);
        ck_assert_int_eq(shim_count(SHIM_BUILD), 0);
    }
}
END_TEST

/* The copies of K that these calls make must not outgrow the tensors, whatever the bounds allow. */
static void loosen_bounds(const void *row, far_path path)
{
    (void)row;
    batch_case with_rerope = served_batch;
    with_rerope.base.rerope.window = 75;
    const batch_case specs[] = {with_rerope, sparse_served_batch()};
    for (int i = 0; i < COUNT(specs); i++) {
        const test_batch b = batch_create(specs[i]);
        uint64_t bytes[2];
        for (int looser = 0; looser <= 1; looser++) {
            b.lists->max_queries = b.lists->max_keys = 1 << (20 + looser);
            bytes[looser] = attend(rig.contexts[path], &b.whole, (far_call){.prepare = true}).scratch_bytes;
        }
        ck_assert_uint_eq(bytes[1], bytes[0]);
    }
}

PART_SUITE(batch_calls)
{
    add_on_paths(suite, preparing_one_invariant_length_builds_for_all);
    add_row_across_paths(suite, FAST_PATHS, "loose bounds take no more scratch", loosen_bounds, NULL);
    add_on_paths(suite, a_prepared_batch_only_enqueues);
    add_on_paths(suite, a_batch_takes_the_callers_scratch);
    add_on_paths(suite, new_batches_and_page_sizes_build_nothing);
}

START_TEST(a_prepared_call_with_options_only_enqueues)
{
    expect_preparation_to_last(_i, with_every_pass(prefill));
    expect_preparation_to_last(_i, with_every_pass(split_decode));
    expect_preparation_to_last(_i, (test_case){"the usual slopes", 70, 130, {.alibi = {8}}});
}
END_TEST

START_TEST(options_take_the_callers_scratch)
{
    expect_own_scratch_to_serve(_i, with_every_pass(prefill));
    expect_own_scratch_to_serve(_i, with_every_pass(split_decode));

    const test_case lines = {"lines", 130, 330, .sparse = {{{ESTIMATED(40, 50)}}}};
    if (reaches(FAST_PATHS, (far_path)_i))
        expect_own_scratch_to_serve(_i, with_options_of(lines, &all_options));
}
END_TEST

/* A bit for each pair would be 128 GiB. */
START_TEST(a_prefix_and_ids_build_no_matrix)
{
    const int64_t tokens = 1 << 20;
    const far_tensor ids = array_create("ids", FAR_I32, SHAPE(1, 1, tokens, 1), PACKED).tensor;
    test_case spec = {
        "long", tokens, tokens, {.causal = true, .q_sequence_ids = ids, .k_sequence_ids = ids}, .heads = 1};
    spec.options.prefix = array_create("prefix", FAR_BOOL, SHAPE(1, 1, 1, tokens), PACKED).tensor;
    const uint64_t bytes = uncut_scratch_bytes((far_path)_i, spec);
    ck_assert_uint_gt(bytes, 0);
    ck_assert_uint_lt(bytes, 32 * (uint64_t)tokens);
}
END_TEST

PART_SUITE(option_calls)
{
    add_on_paths(suite, a_prepared_call_with_options_only_enqueues);
    add_on_paths(suite, options_take_the_callers_scratch);
    add_on_paths(suite, a_prefix_and_ids_build_no_matrix);
}

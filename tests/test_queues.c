/* When a call's work runs: wait lists, events, and queues of either order. */
#include "support/batch_harness.h"
#include "support/scoring.h"

static void await(cl_event event)
{
    release_event_later(event);
    expect_cl(clWaitForEvents(1, &event));
}

/* Q arrives only after the call is made, and by way of another queue: a call that does not wait reads NaN. */
static void expect_call_to_wait(cl_command_queue queue, int path, test_case spec)
{
    far_context *context = context_on(queue, path, NULL);
    const test_problem p = problem_create(spec);
    expect_ok(far_attend(context, &p.call, &(far_call){.prepare = true}));
    array_poison(&p.q);

    cl_event gates[] = {user_event(), user_event()}, done = NULL;
    expect_ok(far_attend(context, &p.call, &(far_call){.wait = gates, .wait_count = COUNT(gates), .done = &done}));
    expect_cl(clFlush(queue));
    expect_cl(clSetUserEventStatus(gates[0], CL_COMPLETE));
    expect_untouched(&p.out);
    array_write(&p.q);
    ck_assert(is_pending(done));

    expect_cl(clSetUserEventStatus(gates[1], CL_COMPLETE));
    await(done);
    judge(context, &p, spec.name);
}

static void expect_calls_to_wait(cl_command_queue queue, int path)
{
    expect_call_to_wait(queue, path, prefill);
    expect_call_to_wait(queue, path, split_decode);
    expect_call_to_wait(queue, path, mixed_heads);
    expect_call_to_wait(queue, path, (test_case){"nothing to do", 0, 5});
}

START_TEST(work_waits_for_the_wait_list) { expect_calls_to_wait(own_queue(IN_ORDER), _i); }
END_TEST

/* Only the first call waits for anything, so the rest overtake it unless the library orders them. */
static void expect_stages_in_order(cl_command_queue queue, int path)
{
    far_context *context = context_on(queue, path, NULL);
    test_problem stages[] = {problem_create(split_decode), problem_create((test_case){"later", 1, 9000, .heads = 1})};
    far_state state = state_create(stages, PADDED).state;
    cl_event gate = user_event(), done = NULL;

    expect_ok(far_stages_begin(context, &state, &(far_call){.wait = &gate, .wait_count = 1}));
    for (int i = 0; i < COUNT(stages); i++) {
        const far_attention stage = without_outputs(stages[i].call);
        expect_ok(far_stages_append(context, &state, &stage, NULL));
    }
    expect_ok(far_stages_finish(context, &state, &stages[1].call.out, &stages[1].call.lse, &(far_call){.done = &done}));
    expect_cl(clFlush(queue));
    expect_untouched(&stages[1].out);
    expect_cl(clSetUserEventStatus(gate, CL_COMPLETE));
    await(done);
    expect_attention("stages", stages, COUNT(stages));
}

START_TEST(an_out_of_order_queue_keeps_the_order_of_calls)
{
    cl_command_queue queue = own_queue(OUT_OF_ORDER);
    if (!queue)
        return;
    expect_calls_to_wait(queue, _i);
    expect_call_to_wait(queue, _i, with_every_pass(prefill));
    expect_stages_in_order(queue, _i);
}
END_TEST

START_TEST(an_aborted_wait_is_reported_and_holds_up_no_later_call)
{
    if (skip_unless(is_pocl(&rig.info), "only PoCL is known to go on after a command has failed"))
        return;
    far_context *context = context_on(own_queue(OUT_OF_ORDER), _i, NULL);
    const test_problem p = problem_create(prefill);
    cl_event gate = user_event();
    expect_ok(far_attend(context, &p.call, &(far_call){.wait = &gate, .wait_count = 1}));
    expect_cl(clSetUserEventStatus(gate, -1));
    expect_refusal(far_finish(context), FAR_DEVICE_ERROR, "failed");
    attend_and_judge(context, &p);
}
END_TEST

/* Nothing runs until all the calls are made and their patterns wiped. */
START_TEST(patterns_need_not_outlive_the_call)
{
    far_context *context = context_on(own_queue(IN_ORDER), _i, NULL);
    test_case other = mixed_heads;
    other.sparse = (sparse_case){{{STREAMING(1, 9)}, {ESTIMATED(90, 50)}}};
    const test_problem problems[] = {problem_create(mixed_heads), problem_create(other)};
    for (int i = 0; i < COUNT(problems); i++)
        attend(context, &problems[i], (far_call){.prepare = true});

    cl_event gate = user_event();
    for (int i = 0; i < COUNT(problems); i++) {
        const size_t bytes = (size_t)mixed_heads.heads * sizeof(far_pattern);
        far_pattern *fleeting = test_copy(problems[i].call.sparse->patterns, bytes);
        far_attention call = problems[i].call;
        call.sparse = &(far_sparse){fleeting, mixed_heads.heads};
        expect_ok(far_attend(context, &call, &(far_call){.wait = &gate, .wait_count = 1}));
        memset(fleeting, 0, bytes);
    }
    expect_cl(clSetUserEventStatus(gate, CL_COMPLETE));
    for (int i = 0; i < COUNT(problems); i++)
        judge(context, &problems[i], format("call %d", i));
}
END_TEST

/* The lists arrive only after the call is made, and its struct is wiped by then. */
START_TEST(lists_are_read_on_the_device)
{
    cl_command_queue queue = own_queue(OUT_OF_ORDER);
    if (!queue)
        return;
    far_context *context = context_on(queue, _i, NULL);
    const test_batch b = batch_create(served_batch);
    const test_array *lists[] = {&b.q_starts, &b.k_lengths, &b.page_table};
    attend(context, &b.whole, (far_call){.prepare = true});
    blank_outputs(&b);
    for (int i = 0; i < COUNT(lists); i++)
        array_poison(lists[i]);

    cl_event gate = user_event();
    attend(context, &b.whole, (far_call){.wait = &gate, .wait_count = 1});
    *b.lists = (far_sequences){0};
    for (int i = 0; i < COUNT(lists); i++)
        array_write(lists[i]);
    expect_cl(clSetUserEventStatus(gate, CL_COMPLETE));
    expect_ok(far_finish(context));
    judge_batch((far_path)_i, &b, 1, "late lists");
}
END_TEST

SUITE("queues")
{
    add_on_paths(suite, work_waits_for_the_wait_list);
    add_on_paths(suite, an_out_of_order_queue_keeps_the_order_of_calls);
    add_on_paths(suite, an_aborted_wait_is_reported_and_holds_up_no_later_call);
    add_on_paths(suite, patterns_need_not_outlive_the_call);
    add_on_paths(suite, lists_are_read_on_the_device);
}

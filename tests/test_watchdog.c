/* Long work is cut into launches. A tiny budget makes small calls long, and must change no bit. */
#include "support/batch_harness.h"
#include "support/model.h"
#include "support/scoring.h"
#include "support/shim.h"
#include "support/writing.h"

#include <math.h>

static const double tiny_ms = 1e-9;

/* The launches of one kernel. */
typedef struct tally {
    const char *kernel;
    int launches;
} tally;

static void count_launch(void *user, const far_launch *launch)
{
    tally *count = user;
    count->launches += strcmp(launch->kernel, count->kernel) == 0;
}

static far_context *budgeted(far_path path, double ms, tally *count)
{
    const far_context_options options = {.path = path,
                                         .cache_folder = rig.kernel_cache,
                                         .on_launch = count ? count_launch : NULL,
                                         .user = count,
                                         .max_launch_ms = ms};
    return fresh_context(options, NULL);
}

/* With 4 heads of 200 rows, so many batch items make more work items than any path puts in one launch. */
static int64_t crowd(void) { return rig.info.compute_units * 9 / 16 + 1; }

static void expect_same_outputs(const test_problem *p)
{
    expect_same_bits(&p->out, "with the budget");
    expect_same_bits(&p->lse, "with the budget");
    if (p->matrix.name)
        expect_same_bits(&p->matrix, "with the budget");
}

typedef struct cut_case {
    test_case spec;
    const char *kernel; /* that must be launched several times */
} cut_case;

static void run_cut_case(const void *row, far_path path)
{
    const cut_case *c = row;
    test_case spec = c->spec;
    spec.batch = crowd() * (spec.batch ? spec.batch : 1);
    OR_DEFAULT(spec.heads, 4);
    const test_problem p = problem_create(spec);
    tally count = {c->kernel};
    far_context *context = budgeted(path, tiny_ms, &count);
    const far_report plan = attend(context, &p, (far_call){.prepare = true});

    shim_reset();
    const far_report cut = attend(context, &p, (far_call){0});
    ck_assert_int_gt(count.launches, 1);
    ck_assert_int_eq(cut.launches, plan.launches);
    ck_assert_int_eq(shim_count(SHIM_LAUNCH), cut.launches);
    ck_assert_int_eq(shim_count(SHIM_FLUSH), cut.launches);
    ck_assert_int_eq(shim_count(SHIM_BUFFER) + shim_count(SHIM_WAIT) + shim_count(SHIM_FINISH), 0);
    judge(rig.contexts[path], &p, label_of(cut));

    ck_assert_int_lt(attend(rig.contexts[path], &p, (far_call){0}).launches, cut.launches);
    expect_same_outputs(&p);
}

static void add_cut_cases(Suite *suite, const cut_case *table, int count)
{
    for (int i = 0; i < count; i++)
        add_row_within(suite, table[i].spec.reach, table[i].spec.name, run_cut_case, &table[i]);
}

#define CAUSAL .causal = true

static const cut_case bands[] = {
    {{"causal", 200, 333, {CAUSAL}}, "attend"},
    {{"rows without keys", 200, 130, {CAUSAL}, .kv_heads = 1}, "attend"},
    {{"a stream", 200, 700, {.window = FAR_SET(150), .sinks = 5}}, "attend"},
    {{"a rising maximum", 200, 333, .values = RISING_LOGITS}, "attend"},
    {{"steps", 1, 300, .batch = 8}, "attend"},
    {{"hidden cells", 200, 333, .mask = {FAR_BOOL, SOME_CELLS}, .reach = FAST_PATHS}, "summarise_masks"},
    {{"a matrix", 200, 200, {CAUSAL}, .matrix = {FAR_F32}}, "score_matrix"},
};

/* The stage adds to a state, so an item that ended twice would show. */
START_TEST(stages_and_key_scores_are_cut)
{
    const test_problem stages[] = {
        problem_create((test_case){"first", 200, 70, .batch = crowd(), .heads = 4}),
        problem_create((test_case){"second", 200, 270, {.window = FAR_SET(60), .sinks = 3}, crowd(), 4})};
    const test_problem *last = &stages[1];
    const far_attention first = without_outputs(stages[0].call);
    const test_array scores = scores_create(last, PADDED);
    tally count = {"key_scores"};
    far_context *context = budgeted((far_path)_i, tiny_ms, &count);
    far_state state = state_create(last, PADDED).state;
    expect_ok(far_stages_begin(context, &state, NULL));
    expect_ok(far_stages_append(context, &state, &first, NULL));
    expect_ok(far_stages_append(context, &state, &last->call, NULL));
    expect_ok(far_stages_scores(context, &state, &last->call, &scores.tensor, NULL));
    ck_assert_int_gt(count.launches, 1);
    expect_attention("cut", stages, COUNT(stages));
    expect_scores("cut", stages, COUNT(stages), 1, &scores);

    expect_ok(far_stages_scores(rig.contexts[_i], &state, &last->call, &scores.tensor, NULL));
    expect_same_bits(&scores, "with the budget");
}
END_TEST

/* A driver lost its device near this length. */
START_TEST(a_long_context_runs_in_bounded_launches)
{
    const test_problem p = problem_create((test_case){"long", 1024, 65536, .heads = 1, .values = FLAT});
    const bool has_whole_items = _i >= FAR_PATH_MMA; /* which its keys are split for, into a single wave */
    tally count = {"attend"};
    far_context *context = budgeted((far_path)_i, rig.info.type == CL_DEVICE_TYPE_CPU ? 50 : 0.05, &count);
    attend(context, &p, (far_call){0});
    expect_ok(far_finish(context));
    ck_assert_int_ge(count.launches, has_whole_items ? 1 : 4);
    array_read(&p.out);
    for (size_t i = 0; i < array_bytes(&p.out) / sizeof(float); i++)
        if (p.out.values[i] != 1)
            ck_abort_msg("out is %g at %s", p.out.values[i], array_place(&p.out, i));
}
END_TEST

/* An H100 would take seconds. */
static const test_case very_long = {"very long", 1 << 16, 1 << 26, .heads = 4};

START_TEST(the_default_cuts_only_long_calls)
{
    const far_report cut = plan_only(rig.contexts[_i], very_long);
    ck_assert_int_gt(cut.launches, 1);
    ck_assert_uint_le(cut.scratch_bytes, (uint64_t)rig.info.compute_units << 22);

    const test_problem p = problem_create((test_case){"short", 150, 200, {CAUSAL}});
    shim_reset();
    ck_assert_int_eq(attend(rig.contexts[_i], &p, (far_call){0}).launches, 1);
    ck_assert_int_eq(shim_count(SHIM_FLUSH), 0);
}
END_TEST

START_TEST(an_infinite_budget_cuts_nothing)
{
    ck_assert_int_eq(plan_only(budgeted((far_path)_i, INFINITY, NULL), very_long).launches, 1);
}
END_TEST

static const double bad_budgets[] = {-1, -INFINITY, NAN};

START_TEST(a_bad_budget_is_refused)
{
    far_context *context = NULL;
    const far_context_options options = {.queue = rig.queue, .max_launch_ms = bad_budgets[_i]};
    expect_invalid(far_context_create(&options, &context), "max_launch_ms");
    ck_assert_ptr_null(context);
}
END_TEST

static test_problem crowded_prefill(void)
{
    return problem_create((test_case){"crowded", 200, 200, {CAUSAL}, .batch = crowd(), .heads = 4});
}

/* Each comes after the first launch. */
static const shim_fault late_faults[] = {
    {SHIM_LAUNCH, CL_OUT_OF_RESOURCES, .times = 1, .after = 1},
    {SHIM_LAUNCH, CL_INVALID_WORK_GROUP_SIZE, .times = 1, .after = 1},
    {SHIM_FLUSH, CL_OUT_OF_RESOURCES, .times = 1, .after = 1},
};

START_TEST(begun_work_is_never_retried)
{
    const test_problem p = crowded_prefill();
    far_context *context = budgeted((far_path)_i, tiny_ms, NULL);
    const far_report usual = attend(context, &p, (far_call){.prepare = true});
    for (int i = 0; i < COUNT(late_faults); i++) {
        cl_event done = NULL;
        shim_reset();
        shim_inject(late_faults[i]);
        expect_status(far_attend(context, &p.call, &(far_call){.done = &done}), FAR_DEVICE_ERROR);
        ck_assert_ptr_null(done);
        ck_assert_int_eq(shim_count(SHIM_LAUNCH), 2);
        ck_assert_int_eq(shim_count(SHIM_BUILD), 0);
        ck_assert(same_kernel(attend_and_judge(context, &p), usual));
    }
}
END_TEST

START_TEST(a_failed_launch_is_reported_and_not_retried)
{
    const test_problem p = crowded_prefill();
    far_context *context = budgeted((far_path)_i, tiny_ms, NULL);
    attend(context, &p, (far_call){0});

    shim_reset();
    shim_fail_events(CL_OUT_OF_RESOURCES);
    expect_refusal(far_finish(context), FAR_DEVICE_ERROR, "failed");
    ck_assert_int_eq(shim_count(SHIM_LAUNCH) + shim_count(SHIM_BUILD), 0);
    shim_reset();
    attend_and_judge(context, &p);
}
END_TEST

/* PoCL aborts if an event fails that nobody holds. */
static void hold_event(void *user, const far_launch *launch)
{
    (void)user;
    expect_cl(clRetainEvent(launch->event));
    release_event_later(launch->event);
}

START_TEST(a_failure_reaches_the_end_of_a_long_call)
{
    if (skip_unless(is_pocl(&rig.info), "only PoCL is known to go on after a command has failed"))
        return;
    const test_problem p = crowded_prefill();
    const far_context_options options = {
        .queue = own_queue(IN_ORDER), .path = (far_path)_i, .on_launch = hold_event, .max_launch_ms = tiny_ms};
    far_context *context = fresh_context(options, NULL);
    cl_event gate = user_event();
    attend(context, &p, (far_call){.wait = &gate, .wait_count = 1});
    expect_cl(clSetUserEventStatus(gate, CL_OUT_OF_RESOURCES));
    expect_refusal(far_finish(context), FAR_DEVICE_ERROR, "failed");
    expect_nothing_written(&p);
}
END_TEST

PART_SUITE(watchdog)
{
    add_cut_cases(suite, bands, COUNT(bands));
    add_on_paths(suite, stages_and_key_scores_are_cut);
    add_on_paths(suite, a_long_context_runs_in_bounded_launches);
    add_on_paths(suite, the_default_cuts_only_long_calls);
    add_on_paths(suite, an_infinite_budget_cuts_nothing);
    add_rows(suite, a_bad_budget_is_refused, COUNT(bad_budgets));
    add_on_paths(suite, begun_work_is_never_retried);
    add_on_paths(suite, a_failed_launch_is_reported_and_not_retried);
    add_on_paths(suite, a_failure_reaches_the_end_of_a_long_call);
}

static const cut_case patterns[] = {
    {{"estimated lines", 200, 456, .sparse = {{{ESTIMATED(40, 55), .forced_offsets = FAR_SET(53)}}}}, "line_sums"},
    {{"given lines", 200, 456, .sparse = {{{FAR_VERTICAL_SLASH}}, {SCATTERED, 70}, {SCATTERED, 3}}}, "attend"},
    {{"exact lines", 200, 456, .sparse = {{{FAR_VERTICAL_SLASH, .exact = true}}, {SCATTERED, 70}, {SCATTERED, 9}}},
     "attend"},
    {{"selected blocks", 200, 456, .sparse = {{{SELECTED(3)}}}}, "choose_blocks"},
    {{"blocks of 32", 200, 456, .sparse = {{{SELECTED(5), .block_size = 32}}}}, "attend"},
    {{"streaming heads", 200, 456, .sparse = {{{STREAMING(5, 70), .dense_rows = 9}, {STREAMING(0, 9)}}}}, "attend"},
    {{"ReRoPE", 200, 456, {CAUSAL}, .rerope = {75}}, "attend"},
    {{"ReRoPE by ids", 200, 333, .rerope = {75, .k_positions = {.ids = GAPPED}}}, "attend"},
};

PART_SUITE(watchdog_patterns) { add_cut_cases(suite, patterns, COUNT(patterns)); }

static void run_cut_batch(const void *row, far_path path)
{
    batch_case spec = *(const batch_case *)row;
    spec.rounds = (int)crowd();
    const test_batch b = batch_create(spec);
    tally count = {"attend"};
    const far_report cut = attend_and_judge_batch(budgeted(path, tiny_ms, &count), &b);
    ck_assert_int_gt(count.launches, 2);
    ck_assert_int_lt(attend(rig.contexts[path], &b.whole, (far_call){0}).launches, cut.launches);
    expect_same_outputs(&b.whole);
}

/* Where an item pauses, and in which launch it runs, depend on its neighbours. */
START_TEST(a_budget_keeps_a_batch_invariant)
{
    batch_case alone = served_batch, crowded = served_batch;
    alone.base.options.batch_invariant = crowded.base.options.batch_invariant = true;
    crowded.rounds = (int)crowd();
    const test_batch few = batch_create(alone), many = batch_create(crowded);
    attend_and_judge_batch(rig.contexts[_i], &few);
    attend_and_judge_batch(budgeted((far_path)_i, tiny_ms, NULL), &many);
    for (int i = 0; i < few.count; i++)
        expect_same_sequence(&few.sequences[i], &many.sequences[i], "a budget");
}
END_TEST

typedef far_status operation(far_context *context, const test_array *x, const far_call *call);

static far_status rotate(far_context *context, const test_array *x, const far_call *call)
{
    return far_rotate(context, &(far_rotation){x->tensor}, call);
}

static far_status normalise(far_context *context, const test_array *x, const far_call *call)
{
    return far_normalise(context, &(far_normalisation){x->tensor, .epsilon = FAR_SET(1)}, call);
}

static operation *const in_place[] = {rotate, normalise};

/* A row that was taken twice, or never, would show. */
START_TEST(work_in_place_is_cut)
{
    const int64_t *shape = SHAPE(crowd(), 3, 150, 64);
    const test_array whole = normal_array("x", FAR_F16, shape, PADDED, "in place");
    const test_array cut = normal_array("x", FAR_F16, shape, PADDED, "in place");
    far_report report = {0};
    expect_ok(in_place[_i](rig.contexts[FAR_PATH_AUTO], &whole, NULL));
    expect_ok(in_place[_i](budgeted(FAR_PATH_AUTO, tiny_ms, NULL), &cut, &(far_call){.report = &report}));
    ck_assert_int_gt(report.launches, 1);
    array_read(&whole);
    array_read(&cut);
    ck_assert(memcmp(whole.values, cut.values, array_bytes(&cut)) == 0);
}
END_TEST

START_TEST(a_write_is_cut)
{
    const test_write w = write_create((write_case){"cut", HALVES, .page_size = 16, .batch = crowd(), .tokens = 150});
    far_report report = {0};
    expect_ok(far_write_kv(budgeted(FAR_PATH_AUTO, tiny_ms, NULL), &w.call, &(far_call){.report = &report}));
    ck_assert_int_gt(report.launches, 1);
    expect_stored(&w);
}
END_TEST

/* A report leaves out CLBlast's launches, but their flushes show. */
START_TEST(a_layer_cuts_its_products)
{
    if (lacks_clblast())
        return;
    const far_path path = rig.info.has_path[FAR_PATH_CPU] ? FAR_PATH_CPU : FAR_PATH_GENERIC;
    far_context *context = budgeted(path, tiny_ms, NULL);
    const test_model *self = model_create((layer_case){{"cut", 300, 300, {CAUSAL}}}, context);
    const far_layer_step step = whole_step(self, 0);
    far_report report = {0};
    expect_ok(far_layer_forward(self->layer, &step, &(far_call){.prepare = true}));
    shim_reset();
    expect_ok(far_layer_forward(self->layer, &step, &(far_call){.report = &report}));
    ck_assert_int_ge(shim_count(SHIM_FLUSH) - report.launches, 6); /* two projections, each in three pieces */
    expect_ok(far_finish(context));
    judge_model(self, 0);
}
END_TEST

static void run_cut_projection(const void *row, far_path path)
{
    (void)row;
    const int64_t tokens = 128 * (int64_t)rig.info.compute_units + 70;
    const test_array x = normal_array("x", FAR_F16, SHAPE(1, 1, tokens, 72), PADDED, "cut");
    const test_array weight = normal_array("weight", FAR_F16, SHAPE(1, 1, 264, 72), PADDED, "cut");
    const test_array y = array_create("y", FAR_F16, SHAPE(1, 1, tokens, 264), PADDED);
    const far_projection projection = {x.tensor, weight.tensor, .y = y.tensor};
    far_report report = {0};
    expect_ok(far_linear(budgeted(path, tiny_ms, NULL), &projection, &(far_call){.report = &report}));
    ck_assert_int_gt(report.launches, 1);
    array_read(&y);
    expect_ok(far_linear(rig.contexts[path], &projection, NULL));
    expect_same_bits(&y, "with the budget");
}

PART_SUITE(watchdog_batches)
{
    const batch_case sparse = sparse_served_batch();
    add_row_on_paths(suite, "a served batch", run_cut_batch, &served_batch);
    add_row_within(suite, FAST_PATHS, "a sparse batch", run_cut_batch, test_copy(&sparse, sizeof sparse));
    add_on_paths(suite, a_budget_keeps_a_batch_invariant);
    add_rows(suite, work_in_place_is_cut, COUNT(in_place));
    add_test(suite, a_write_is_cut);
    add_test(suite, a_layer_cuts_its_products);
    add_row_within(suite, TENSOR_CORE_PATHS, "a projection", run_cut_projection, NULL);
}

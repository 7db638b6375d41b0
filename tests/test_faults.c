/* Each operation of the core, with each of its OpenCL calls and allocations failing in turn. Norms, projections and
 * the choice of keys have their scenes beside their references, in their own suites. */
#include "support/batch_harness.h"
#include "support/rotation.h"
#include "support/scoring.h"
#include "support/trials.h"
#include "support/writing.h"

START_TEST(devices_are_found)
{
    size_t usual_count = 0;
    cl_device_id usual_best = NULL;
    expect_ok(far_device_list(NULL, 0, &usual_count));
    expect_ok(far_device_best(CL_DEVICE_TYPE_ALL, &usual_best));
    FOR_EACH_FAULT (IN_ORDER) {
        size_t count = 0;
        cl_device_id best = NULL;
        far_device_info info;
        PERSIST(far_device_list(NULL, 0, &count));
        PERSIST(far_device_best(CL_DEVICE_TYPE_ALL, &best));
        PERSIST(far_device_describe(rig.device, &info));
        ck_assert(count == usual_count && best == usual_best);
        ck_assert_str_eq(info.name, rig.info.name);
        ck_assert_mem_eq(info.has_path, rig.info.has_path, sizeof info.has_path);
    }
}
END_TEST

enum { APPS_QUEUE, OWN_QUEUE, QUEUE_OWNERS };

START_TEST(contexts_are_made)
{
    if (_i == OWN_QUEUE &&
        skip_unless(settings.thorough || rig.info.type == CL_DEVICE_TYPE_CPU, "a GPU is slow to make OpenCL contexts"))
        return;
    const far_context_options options = {_i == APPS_QUEUE ? rig.queue : NULL, rig.device, .cache_folder = "unused"};
    FOR_EACH_FAULT (IN_ORDER) {
        far_context *context = NULL;
        while (FAILS(far_context_create(&options, &context)))
            ck_assert_ptr_null(context);
        expect_ok(far_finish(context));
        far_context_destroy(&context);
    }
}
END_TEST

static void free_tensor(void *tensor) { far_tensor_free(tensor); }

/* In its own type a packed tensor is copied, and in another it is mapped. */
START_TEST(tensors_travel)
{
    enum { ROWS = 5, DIM = 64 };
    const test_array source = normal_array("source", FAR_F16, SHAPE(1, 1, ROWS, DIM), PADDED, "travel");
    FOR_EACH_FAULT ((queue_order)_i) {
        far_tensor *copy = test_memory(1, sizeof *copy);
        cl_half halves[ROWS * DIM] = {0};
        float floats[ROWS * DIM] = {0};
        while (FAILS(far_tensor_alloc(trial.context, FAR_F16, source.tensor.shape, copy)))
            ck_assert_ptr_null(copy->buffer);
        defer(free_tensor, copy);
        PERSIST(far_copy(trial.context, copy, &source.tensor, trial.call));
        PERSIST(far_tensor_download(trial.context, copy, FAR_F16, halves));
        expect_ok(far_tensor_upload(trial.context, copy, FAR_F32, floats));
        PERSIST(far_tensor_upload(trial.context, copy, FAR_F16, halves));
        PERSIST(far_tensor_download(trial.context, copy, FAR_F32, floats));
        memset(halves, 0, sizeof halves);
        expect_ok(far_tensor_upload(trial.context, copy, FAR_F16, halves));
        PERSIST(far_tensor_upload(trial.context, copy, FAR_F32, floats));
        expect_ok(far_tensor_download(trial.context, copy, FAR_F32, floats));
        ck_assert(memcmp((const void *)floats, (const void *)source.values, sizeof floats) == 0);
    }
}
END_TEST

static const rotation_case rotations[] = {
    {"apart, by ids", .positions = {.ids = SHUFFLED}},
    {"in place", .placement = IN_PLACE},
};

/* A failure that is no refusal leaves the output undefined, and in place that is x. */
START_TEST(rows_are_rotated)
{
    const test_rotation r = rotation_create(rotations[_i]);
    FOR_EACH_FAULT (_i ? IN_ORDER : OUT_OF_ORDER) {
        array_poison(&r.out);
        array_write(&r.x);
        while (FAILS(far_rotate(trial.context, &r.call, trial.call)))
            (trial.was_refused ? expect_untouched : array_send)(&r.out);
        if (!IS_NEW_RESULT(&r.out))
            continue;
        array_read(&r.out);
        for (int64_t row = 0; row < array_rows(&r.out); row++)
            expect_rotated_row(&r, row);
    }
}
END_TEST

/* A failure of far_finish() must not make it forget what it had to report, so here silence is the error. */
static far_status finish_with_complaint(void)
{
    const far_status status = far_finish(trial.context);
    return status == FAR_INVALID ? FAR_OK : status == FAR_OK ? FAR_INVALID : status;
}

START_TEST(a_complaint_is_delivered)
{
    const test_rotation r = rotation_create(rotations[0]);
    r.positions.ids.entries[0] = -1;
    array_write(&r.positions.ids);
    FOR_EACH_FAULT ((queue_order)_i) {
        expect_ok(far_rotate(trial.context, &r.call, NULL));
        PERSIST(finish_with_complaint());
        expect_ok(far_finish(trial.context));
    }
}
END_TEST

START_TEST(keys_are_written)
{
    FOR_EACH_FAULT (IN_ORDER) {
        const test_write w = write_create((write_case){"pages", BLOCKS, .page_size = 16, .heads = 1, .tokens = 3});
        while (FAILS(far_write_kv(trial.context, &w.call, trial.call)))
            if (trial.was_refused)
                expect_nothing_stored(&w);
        expect_stored(&w);
    }
}
END_TEST

/* The first context stores a kernel, and the second loads it. */
START_TEST(kernels_go_through_the_disk)
{
    const test_problem p = problem_create((test_case){"disk", 1, 0});
    FOR_EACH_FAULT (IN_ORDER) {
        const far_context_options options = {.cache_folder = temporary_folder()};
        for (int i = 0; i < 2; i++) {
            far_context *context = fresh_context(options, NULL);
            poison_outputs(&p);
            PERSIST(far_attend(context, &p.call, NULL));
            if (IS_NEW_RESULT(&p.out, &p.lse))
                judge(context, &p, "disk");
        }
    }
}
END_TEST

PART_SUITE(faults)
{
    add_test(suite, devices_are_found);
    add_rows(suite, contexts_are_made, QUEUE_OWNERS);
    add_rows(suite, tensors_travel, QUEUE_ORDERS);
    add_rows(suite, rows_are_rotated, COUNT(rotations));
    add_rows(suite, a_complaint_is_delivered, QUEUE_ORDERS);
    add_test(suite, keys_are_written);
    add_test(suite, kernels_go_through_the_disk);
}

/* Attention. */

typedef enum way_in {
    ATTEND,
    APPEND,   /* as a softmax's only stage, where a launch that ran twice would show in the lse */
    PREPARED, /* and then with the caller's scratch */
} way_in;

typedef struct scene {
    batch_case spec; /* without sequences, its base alone */
    way_in way_in;
    queue_order order;
    double max_launch_ms;
} scene;

static void attend_through_faults(const far_attention *call, const far_call *how, const test_problem *p)
{
    while (FAILS(far_attend(trial.context, call, how)))
        if (trial.was_refused)
            expect_nothing_written(p);
}

static void prepare_and_attend(const test_problem *p)
{
    far_report report = {0};
    attend_through_faults(&p->call, &(far_call){.prepare = true, .report = &report}, p);
    cl_mem scratch = buffer_create(rig.opencl, CL_MEM_READ_WRITE, 2 * report.scratch_bytes + (1 << 20));
    attend_through_faults(&p->call, &(far_call){.scratch = scratch}, p);
}

/* Returns true if the state says that a failure has spoilt it, and then begins it again. */
static bool restarts_if_torn(far_state *state, const test_problem *p)
{
    ck_assert(!state->finished && !(state->torn && trial.was_refused));
    if (!state->torn)
        return false;
    expect_invalid(far_stages_append(trial.context, state, &p->call, NULL), "halfway");
    expect_invalid(far_stages_finish(trial.context, state, &p->call.out, NULL, NULL), "halfway");
    expect_ok(far_stages_begin(trial.context, state, NULL));
    return true;
}

static void append_through_faults(far_state state, const test_problem *p)
{
    expect_ok(far_stages_begin(trial.context, &state, NULL));
    while (FAILS(far_stages_append(trial.context, &state, &p->call, trial.call))) {
        if (trial.was_refused)
            expect_nothing_written(p);
        restarts_if_torn(&state, p);
    }
}

static far_context *hurried_context(double max_launch_ms)
{
    return fresh_context((far_context_options){far_context_queue(trial.context), .cache_folder = rig.kernel_cache,
                                               .max_launch_ms = max_launch_ms},
                         NULL);
}

static void play_scene(const void *row, far_path path)
{
    (void)path;
    const scene *self = row;
    const test_batch b =
        self->spec.listed ? batch_create(self->spec) : (test_batch){.whole = problem_create(self->spec.base)};
    const test_problem *p = &b.whole;
    const far_state state = state_create(p, PADDED).state;
    FOR_EACH_FAULT (self->order) {
        if (self->max_launch_ms != 0)
            trial.context = hurried_context(self->max_launch_ms);
        if (b.count)
            blank_outputs(&b);
        else
            poison_outputs(p);
        if (self->way_in == APPEND)
            append_through_faults(state, p);
        else if (self->way_in == PREPARED)
            prepare_and_attend(p);
        else
            attend_through_faults(&p->call, trial.call, p);
        if (!IS_NEW_RESULT(&p->out, &p->lse, &p->matrix))
            continue;
        if (b.count)
            judge_batch(FAR_PATH_AUTO, &b, 1, p->spec.name);
        else
            judge(trial.context, p, p->spec.name);
    }
}

#define CAUSAL .options = {.causal = true}
#define SERVED SEQUENCES({70, 70}, {0, 0}, {3, 20}, {1, 1100}), PAGES_OF(16)

static const scene dense_scenes[] = {
    {{{"a prompt", 70, 100, CAUSAL}}, ATTEND, OUT_OF_ORDER},
    {{{"no queries", 0, 100}}, ATTEND, OUT_OF_ORDER},
    {{{"a prompt in many launches", 70, 150, .heads = 1}}, APPEND, IN_ORDER, 1e-9},
    {{{"split keys", 1, 4200, .heads = 1}}, APPEND},
    {{{"split keys, prepared", 1, 4200, .heads = 1}}, PREPARED},
    {{{"prompts and steps in pages", CAUSAL, .heads = 2, .kv_heads = 1}, SERVED}, APPEND, OUT_OF_ORDER},
    {{{"ReRoPE by ids", 70, 100, .rerope = {30, {{40}, .ids = GAPPED}, {.ids = GAPPED}}}}, APPEND},
    {{{"ReRoPE in pages", CAUSAL, .heads = 1, .rerope = {30}}, SEQUENCES({1, 90}, {1, 1100}), PAGES_OF(16)}, APPEND},
};

static void add_scene(Suite *suite, scene row)
{
    add_automatic_row(suite, row.spec.base.name, play_scene, test_copy(&row, sizeof row));
}

/* Preparing also builds the kernels of other lengths, and says nothing if that fails. */
START_TEST(a_prepared_step_is_no_harm_to_a_prompt)
{
    const test_problem step = problem_create((test_case){"step", 1, 20}),
                       prompt = problem_create((test_case){"prompt", 70, 20});
    FOR_EACH_FAULT (IN_ORDER) {
        poison_outputs(&prompt);
        PERSIST(far_attend(trial.context, &step.call, &(far_call){.prepare = true}));
        attend(trial.context, &prompt, (far_call){0});
        if (IS_NEW_RESULT(&prompt.out, &prompt.lse))
            judge(trial.context, &prompt, "prompt");
    }
}
END_TEST

static void free_state(void *state) { far_state_free(state); }

static bool merge_tears(far_state *state, const far_state *other, const test_problem *p)
{
    while (FAILS(far_stages_merge(trial.context, state, other, trial.call)))
        if (restarts_if_torn(state, p))
            return true;
    return false;
}

/* Two states of one stage each, which are merged. */
START_TEST(stages_are_merged_and_scored)
{
    const test_problem stages[] = {problem_create((test_case){"first", 70, 40}),
                                   problem_create((test_case){"second", 70, 30})};
    const far_attention first = without_outputs(stages[0].call), second = without_outputs(stages[1].call);
    const test_problem *last = &stages[1];
    const test_array scores = scores_create(last, PADDED);
    far_state other = state_create(last, PADDED).state;
    expect_ok(far_stages_begin(rig.contexts[FAR_PATH_AUTO], &other, NULL));
    expect_ok(far_stages_append(rig.contexts[FAR_PATH_AUTO], &other, &first, NULL));
    expect_ok(far_finish(rig.contexts[FAR_PATH_AUTO]));
    FOR_EACH_FAULT (OUT_OF_ORDER) {
        far_state *state = test_memory(1, sizeof *state);
        while (FAILS(far_state_alloc(trial.context, last->call.out.shape, state)))
            ck_assert(!state->m.buffer && !state->l.buffer && !state->o.buffer);
        defer(free_state, state);
        poison_outputs(last);
        array_poison(&scores);

        PERSIST(far_stages_begin(trial.context, state, trial.call));
        do
            expect_ok(far_stages_append(trial.context, state, &second, NULL));
        while (merge_tears(state, &other, last));
        while (FAILS(far_stages_finish(trial.context, state, &last->call.out, &last->call.lse, trial.call)))
            ck_assert(!state->finished && !state->torn);
        PERSIST(far_stages_scores(trial.context, state, &second, &scores.tensor, trial.call));
        if (!IS_NEW_RESULT(&last->out, &last->lse, &scores))
            continue;
        expect_attention("merged", stages, COUNT(stages));
        expect_scores("merged", stages, COUNT(stages), 1, &scores);
    }
}
END_TEST

PART_SUITE(dense_faults)
{
    for (int i = 0; i < COUNT(dense_scenes); i++)
        add_scene(suite, dense_scenes[i]);
    test_case scored = with_options_of((test_case){"a matrix", 70, 100, CAUSAL}, &all_options);
    scored.matrix.type = FAR_F32;
    add_scene(suite, (scene){{scored}});
    add_test(suite, a_prepared_step_is_no_harm_to_a_prompt);
    add_test(suite, stages_are_merged_and_scored);
}

static const test_case every_pattern = {
    "every pattern",
    70,
    134,
    .heads = 4,
    .kv_heads = 1,
    .sparse = {
        {{ESTIMATED(32, 52), .forced_offsets = FAR_SET(50)}, {STREAMING(5, 20)}, {FAR_DILATED_1}, {SELECTED(2)}}}};

static const scene sparse_scenes[] = {
    {{{"given exact lines", 70, 134, .heads = 1,
       .sparse = {{{FAR_VERTICAL_SLASH, .exact = true}}, .columns = {SCATTERED, 9}, .offsets = {SCATTERED, 3}}}}},
    {{{"streaming prompts in pages", CAUSAL, .heads = 1, .sparse = {{{STREAMING(5, 20)}}}},
      SEQUENCES({70, 70}, {1, 90}),
      PAGES_OF(16)},
     APPEND},
};

/* Judging chooses the lists again, on the rungs that the faults have left. */
START_TEST(lines_and_blocks_are_chosen)
{
    const test_problem p = problem_create(every_pattern);
    const test_array *lists[] = {&p.columns, &p.offsets, &p.blocks};
    const far_attention call = without_outputs(p.call);
    FOR_EACH_FAULT (IN_ORDER) {
        for (int i = 0; i < COUNT(lists); i++)
            array_poison(lists[i]);
        PERSIST(far_estimate_lines(trial.context, &call, &(far_lines){p.columns.tensor, p.offsets.tensor}, NULL));
        PERSIST(far_select_blocks(trial.context, &call, &p.blocks.tensor, NULL));
        if (!IS_NEW_RESULT(lists[0], lists[1], lists[2]))
            continue;
        choose_and_judge(trial.context, &p);
        ck_assert(!IS_NEW_RESULT(lists[0], lists[1], lists[2]));
    }
}
END_TEST

PART_SUITE(sparse_faults)
{
    add_scene(suite, (scene){{every_pattern}, APPEND});
    for (int i = 0; i < COUNT(sparse_scenes); i++)
        add_scene(suite, sparse_scenes[i]);
    add_test(suite, lines_and_blocks_are_chosen);
}

/* far_linear() against float64, on each tensor-core path and by the library's own choice. */
#include "support/elements.h"
#include "support/harness.h"
#include "support/shim.h"
#include "support/trials.h"

#include <math.h>

/* Of the terms' magnitudes. Tensor cores truncate each sum to f32. */
static const double summing_bound = 2e-6;

typedef struct linear_case {
    const char *name;
    int64_t tokens, inputs, outputs;
    int64_t batch;
    far_type type, bias_type;
    double clip;
    array_layout layout, y_layout, bias_layout;
} linear_case;

typedef struct test_projection {
    test_array x, weight, bias, y;
    far_projection call;
} test_projection;

static test_projection projection_create(linear_case c)
{
    OR_DEFAULT(c.batch, 1);
    OR_DEFAULT(c.type, FAR_F16);
    const array_layout weight_layout = c.layout >= SAME_BATCH ? PADDED : c.layout;
    test_projection p = {normal_array("x", c.type, SHAPE(c.batch, 1, c.tokens, c.inputs), c.layout, c.name),
                         normal_array("weight", c.type, SHAPE(1, 1, c.outputs, c.inputs), weight_layout, c.name),
                         .y = array_create("y", c.type, SHAPE(c.batch, 1, c.tokens, c.outputs), c.y_layout)};
    if (c.bias_type)
        p.bias = normal_array("bias", c.bias_type, SHAPE(1, 1, 1, c.outputs), c.bias_layout, c.name);
    p.call = (far_projection){p.x.tensor, p.weight.tensor, p.bias.tensor, p.y.tensor, c.clip};
    return p;
}

static void expect_projection(const char *label, const test_projection *p)
{
    const int64_t inputs = p->call.x.shape[FAR_DIM], outputs = p->call.y.shape[FAR_DIM];
    array_read(&p->y);
    for (int64_t i = 0; i < array_rows(&p->y) * outputs; i++) {
        const float *x = p->x.values + i / outputs * inputs, *weight = p->weight.values + i % outputs * inputs;
        double sum = p->bias.name ? p->bias.values[i % outputs] : 0, magnitude = fabs(sum);
        for (int64_t d = 0; d < inputs; d++) {
            const double term = (double)x[d] * weight[d];
            sum += term;
            magnitude += fabs(term);
        }
        expect_element(label, &p->y, i, clipped(sum, p->call.clip), summing_bound * magnitude);
    }
    expect_untouched(&p->x);
    expect_untouched(&p->weight);
}

static far_report project_and_judge(far_context *context, const test_projection *p)
{
    far_report report;
    array_poison(&p->y);
    expect_ok(far_linear(context, &p->call, &(far_call){.report = &report}));
    expect_ok(far_finish(context));
    ck_assert_int_eq(report.launches, 1);
    expect_projection(label_of(report), p);
    return report;
}

static bool has_last_tiles(far_report report) { return report.tile_rows == 64 && report.tile_keys == 64; }

/* The large ones have more tiles than an H100 has multiprocessors, and more stages than a ring. */
static const linear_case cases[] = {
    {"the least", 1, 8, 8},
    {"one token", 1, 4096, 1032, .bias_type = FAR_F16},
    {"16 tokens", 16, 1352, 40, .type = FAR_BF16, .bias_type = FAR_F32, .clip = 30},
    {"17 tokens", 17, 136, 72, .bias_type = FAR_BF16, .bias_layout = SPREAD},
    {"many narrow tiles", 40, 1160, 4408, .bias_type = FAR_F16, .clip = 40.01},
    {"64 tokens", 64, 128, 32, .type = FAR_BF16, .layout = PACKED, .y_layout = PACKED},
    {"65 tokens", 65, 8, 136, .bias_type = FAR_F32, .bias_layout = ODD_OFFSET},
    {"many middling tiles", 500, 456, 4360, .type = FAR_BF16, .bias_type = FAR_BF16},
    {"513 tokens", 513, 64, 8, .clip = 1e30},
    {"whole tiles", 640, 256, 512, .type = FAR_BF16, .layout = PACKED, .y_layout = PACKED, .clip = 20},
    {"many wide tiles", 2200, 328, 2120, .bias_type = FAR_F16, .clip = 25},
    {"a batch of steps", 1, 264, 72, .batch = 20, .bias_type = FAR_F16},
    {"a packed batch", 50, 72, 264, .batch = 3, .layout = PACKED, .y_layout = PACKED},
    {"a batch with gaps", 5, 72, 72, .batch = 19, .y_layout = PACKED},
    {"a long batch with gaps", 530, 72, 264, .batch = 4, .layout = PACKED, .bias_type = FAR_F32},
    {"one x for the batch", 70, 72, 72, .batch = 2, .layout = SAME_BATCH},
    {"sub-buffers", 70, 72, 72, .layout = SUB_BUFFER, .y_layout = SUB_BUFFER},
};

START_TEST(table_row)
{
    const far_path path = (far_path)(_i % FAR_PATH_COUNT);
    const test_projection p = projection_create(cases[_i / FAR_PATH_COUNT]);
    const far_report report = project_and_judge(rig.contexts[path], &p);
    ck_assert_int_eq(report.path, path);

    /* A kernel that fails its known answer gives way quietly. Only sm_90's driver is known to grant every tile. */
    ck_assert_msg(!rig.info.has_path[FAR_PATH_HOPPER] || !has_last_tiles(report), "it stepped down");
    array_poison(&p.y);
    expect_ok(far_linear(rig.contexts[path], &p.call, NULL));
    expect_same_bits(&p.y, "a second run");
}
END_TEST

static const int64_t token_classes[] = {3, 33, 130, 600};

static test_projection usual_projection(int64_t tokens)
{
    return projection_create((linear_case){"usual", tokens, 200, 136, .bias_type = FAR_F16, .clip = 20});
}

START_TEST(nan_passes_the_clamp_and_stays_in_its_row_and_column)
{
    for (int i = 0; i < COUNT(token_classes); i++) {
        const test_projection p = usual_projection(token_classes[i]);
        array_row(&p.x, 0, 0, 1)[199] = array_row(&p.weight, 0, 0, 70)[0] = NAN;
        array_write(&p.x);
        array_write(&p.weight);
        project_and_judge(rig.contexts[_i], &p);
    }
}
END_TEST

START_TEST(a_prepared_context_only_launches_at_any_length)
{
    far_context *context =
        fresh_context((far_context_options){.path = (far_path)_i, .cache_folder = rig.kernel_cache}, NULL);
    const test_projection first = usual_projection(1);
    expect_ok(far_linear(context, &first.call, &(far_call){.prepare = true}));
    expect_untouched(&first.y);
    for (int i = 0; i < COUNT(token_classes); i++) {
        const test_projection p = usual_projection(token_classes[i]);
        shim_reset();
        expect_ok(far_linear(context, &p.call, NULL));
        ck_assert_int_eq(shim_count(SHIM_BUILD) + shim_count(SHIM_BUFFER) + shim_count(SHIM_WAIT), 0);
        ck_assert_int_eq(shim_count(SHIM_LAUNCH), 1);
        expect_projection("prepared", &p);
    }
}
END_TEST

static void refuse_launches(int times) { shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, times}); }

START_TEST(a_refusal_steps_down_within_a_forced_path)
{
    far_context *context =
        fresh_context((far_context_options){.path = (far_path)_i, .cache_folder = rig.kernel_cache}, NULL);
    const test_projection p = usual_projection(600);
    refuse_launches(EVERY_TIME);
    expect_status(far_linear(context, &p.call, NULL), FAR_UNSUPPORTED);
    expect_untouched(&p.y);

    refuse_launches(1);
    const far_report lower = project_and_judge(context, &p);
    ck_assert_int_eq(lower.path, _i);
    ck_assert(has_last_tiles(lower));
}
END_TEST

START_TEST(the_ladder_starts_at_the_best_path_and_ends_at_mma)
{
    if (skip_unless(rig.info.has_path[FAR_PATH_MMA], "the device has no tensor-core path to compute projections"))
        return;
    const bool has_hopper = rig.info.has_path[FAR_PATH_HOPPER];
    const test_projection step = usual_projection(1), prompt = usual_projection(600);
    ck_assert_int_eq(project_and_judge(CONTEXT, &step).path, FAR_PATH_MMA);
    ck_assert_int_eq(project_and_judge(CONTEXT, &prompt).path, has_hopper ? FAR_PATH_HOPPER : FAR_PATH_MMA);

    far_context *context = fresh_context((far_context_options){.cache_folder = rig.kernel_cache}, NULL);
    refuse_launches(has_hopper ? 3 : 1);
    ck_assert_int_eq(project_and_judge(context, &prompt).path, FAR_PATH_MMA);
}
END_TEST

START_TEST(no_tokens_take_no_launch)
{
    const test_projection p = usual_projection(0);
    expect_ok(far_linear(rig.contexts[_i], &p.call, NULL));
    ck_assert_int_eq(shim_count(SHIM_LAUNCH), 0);
}
END_TEST

/* A few tokens go to mma, and many to the best path. */
START_TEST(every_fault_is_survived)
{
    if (skip_unless(rig.info.has_path[FAR_PATH_MMA], "the device has no tensor cores"))
        return;
    const test_projection p = usual_projection(_i ? 130 : 3);
    FOR_EACH_FAULT (IN_ORDER) {
        array_poison(&p.y);
        while (FAILS(far_linear(trial.context, &p.call, trial.call)))
            if (trial.was_refused)
                expect_untouched(&p.y);
        if (IS_NEW_RESULT(&p.y))
            expect_projection("faults", &p);
    }
}
END_TEST

static void expect_unsupported(far_context *context, const test_projection *p, const char *cause)
{
    expect_refusal(far_linear(context, &p->call, &(far_call){.prepare = true}), FAR_UNSUPPORTED, cause);
    expect_refusal(far_linear(context, &p->call, NULL), FAR_UNSUPPORTED, cause);
    ck_assert_int_eq(shim_count(SHIM_BUILD), 0);
    expect_untouched(&p->y);
}

START_TEST(other_paths_refuse)
{
    const test_projection p = usual_projection(3);
    expect_unsupported(rig.contexts[FAR_PATH_GENERIC], &p, "generic");
    if (!rig.info.has_path[FAR_PATH_MMA])
        expect_unsupported(CONTEXT, &p, "device");
}
END_TEST

/* Each is named by what its refusal must say. */
static const linear_case unsupported[] = {
    {"f32", 3, 8, 8, .type = FAR_F32},
    {"12 inputs", 3, 12, 8},
    {"12 outputs", 3, 8, 12},
    {"row of x", 3, 8, 8, .layout = ODD_OFFSET},
    {"row of x", 3, 8, 8, .layout = TRANSPOSED},
    {"row of y", 3, 8, 8, .y_layout = ODD_STRIDES},
};

START_TEST(what_cannot_be_loaded_is_refused)
{
    const test_projection p = projection_create(unsupported[_i]);
    expect_unsupported(CONTEXT, &p, unsupported[_i].name);
}
END_TEST

#define REFUSE(change, status, cause) \
    do { \
        far_projection call = p.call; \
        change; \
        expect_refusal(far_linear(CONTEXT, &call, NULL), status, cause); \
    } while (0)

START_TEST(bad_arguments_are_refused)
{
    const test_projection p = usual_projection(3);
    expect_invalid(far_linear(NULL, &p.call, NULL), "context");
    expect_invalid(far_linear(CONTEXT, NULL, NULL), "projection");
    REFUSE(call.x = (far_tensor){0}, FAR_INVALID, "x is missing");
    REFUSE(call.weight = (far_tensor){0}, FAR_INVALID, "weight is missing");
    REFUSE(call.y = (far_tensor){0}, FAR_INVALID, "y is missing");
    REFUSE(call.x.shape[FAR_HEADS] = 2, FAR_INVALID, "heads");
    REFUSE(call.x.shape[FAR_DIM] = 0, FAR_INVALID, "limits");
    REFUSE(call.weight.shape[FAR_TOKENS] = FAR_MAX_WIDTH + 8, FAR_INVALID, "limits");
    REFUSE(call.weight.shape[FAR_DIM] -= 8, FAR_INVALID, "weight");
    REFUSE(call.weight.type = FAR_E4M3, FAR_INVALID, "weight");
    REFUSE(call.bias.shape[FAR_DIM]--, FAR_INVALID, "bias");
    REFUSE(call.y.shape[FAR_TOKENS]--, FAR_INVALID, "y");
    REFUSE(call.y.buffer = call.x.buffer, FAR_INVALID, "overlaps");
    REFUSE(call.clip = -1, FAR_INVALID, "clip");
    REFUSE(call.clip = NAN, FAR_INVALID, "clip");
    REFUSE(call.weight.type = FAR_BF16, FAR_UNSUPPORTED, "f16, bf16 and f16");
    REFUSE(call.y.type = FAR_BF16, FAR_UNSUPPORTED, "f16, f16 and bf16");
    REFUSE(call.weight.offset += 2, FAR_UNSUPPORTED, "row of weight");
    expect_untouched(&p.y);
}
END_TEST

static void add_on_tensor_cores(Suite *suite, const char *name, const TTest *test, int row)
{
    TCase *tests = add_named_case(suite, name);
    for (int path = FAR_PATH_MMA; path < FAR_PATH_COUNT; path++)
        if (rig.tests_path[path])
            tcase_add_loop_test(tests, test, row * FAR_PATH_COUNT + path, row * FAR_PATH_COUNT + path + 1);
}

SUITE("linear")
{
    for (int i = 0; i < COUNT(cases); i++)
        add_on_tensor_cores(suite, cases[i].name, table_row, i);
    const TTest *const on_each_path[] = {nan_passes_the_clamp_and_stays_in_its_row_and_column,
                                         a_prepared_context_only_launches_at_any_length,
                                         a_refusal_steps_down_within_a_forced_path, no_tokens_take_no_launch};
    for (int i = 0; i < COUNT(on_each_path); i++)
        add_on_tensor_cores(suite, on_each_path[i]->name, on_each_path[i], 0);
    add_test(suite, the_ladder_starts_at_the_best_path_and_ends_at_mma);
    add_rows(suite, every_fault_is_survived, 2);
    add_test(suite, other_paths_refuse);
    add_rows(suite, what_cannot_be_loaded_is_refused, COUNT(unsupported));
    add_test(suite, bad_arguments_are_refused);
}

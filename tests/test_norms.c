/* far_normalise() against float64. */
#include "support/elements.h"
#include "support/harness.h"
#include "support/shim.h"
#include "support/trials.h"

#include <math.h>

/* A few operations in f32, relative to what a normalised element was made from. */
static const double arithmetic_bound = 2e-6;

typedef struct norm_case {
    const char *name;
    int64_t heads, tokens, dim;
    far_normalisation options;
    far_type type, out_type;           /* f16, and in place, if left out */
    far_type input_bias, weight, bias; /* absent if left out */
    bool by_head;                      /* whether each head has parameters of its own */
    float mean;
    array_layout layout, out_layout, parameter_layout;
} norm_case;

typedef struct test_norm {
    test_array x, out, input_bias, weight, bias;
    far_normalisation call;
} test_norm;

static test_array parameter_create(const char *name, far_type type, const norm_case *c)
{
    const int64_t *shape = SHAPE(1, c->by_head ? c->heads : 1, 1, c->dim);
    return type ? normal_array(name, type, shape, c->parameter_layout, c->name) : (test_array){0};
}

static test_norm norm_create(norm_case c)
{
    OR_DEFAULT(c.type, FAR_F16);
    const int64_t *shape = SHAPE(2, c.heads, c.tokens, c.dim);
    test_norm n = {normal_array("x", c.type, shape, c.layout, c.name),
                   .input_bias = parameter_create("input_bias", c.input_bias, &c),
                   .weight = parameter_create("weight", c.weight, &c), .bias = parameter_create("bias", c.bias, &c),
                   .call = c.options};
    for (int64_t i = 0; i < array_rows(&n.x) * c.dim; i++)
        n.x.values[i] += c.mean;
    array_write(&n.x);
    n.out = c.out_type ? array_create("out", c.out_type, shape, c.out_layout)
                       : array_slice("out", &n.x, FAR_HEADS, 0, c.heads);
    n.call.x = n.x.tensor;
    n.call.out = c.out_type ? n.out.tensor : (far_tensor){0};
    n.call.input_bias = n.input_bias.tensor;
    n.call.weight = n.weight.tensor;
    n.call.bias = n.bias.tensor;
    return n;
}

static double parameter(const test_array *array, int64_t head, int64_t d, double absent)
{
    return array->name ? broadcast_row(array, 0, head, 0)[d] : absent;
}

static void expect_normalised_row(const test_norm *n, int64_t row, double *x)
{
    const far_normalisation *call = &n->call;
    const int64_t dim = call->x.shape[FAR_DIM], head = row / call->x.shape[FAR_TOKENS] % call->x.shape[FAR_HEADS];
    double mean = 0, variance = 0, magnitude = 0;
    for (int64_t d = 0; d < dim; d++) {
        x[d] = clipped(n->x.values[row * dim + d] + parameter(&n->input_bias, head, d, 0), call->clip);
        mean += call->norm == FAR_LAYER_NORM ? x[d] / (double)dim : 0;
        magnitude += call->norm == FAR_LAYER_NORM ? fabs(x[d]) / (double)dim : 0;
    }
    for (int64_t d = 0; d < dim; d++)
        variance += (x[d] - mean) * (x[d] - mean) / (double)dim;
    const double factor =
        call->norm == FAR_NO_NORM ? 1 : 1 / sqrt(variance + (call->epsilon.set ? call->epsilon.value : 1e-5));
    for (int64_t d = 0; d < dim; d++) {
        const double gain = factor * parameter(&n->weight, head, d, 1), bias = parameter(&n->bias, head, d, 0);
        expect_element("norm", &n->out, row * dim + d, (x[d] - mean) * gain + bias,
                       arithmetic_bound * ((fabs(x[d]) + magnitude) * fabs(gain) + fabs(bias)));
    }
}

static void expect_normalised(const test_norm *n)
{
    array_read(&n->out);
    double *x = test_memory((size_t)n->call.x.shape[FAR_DIM], sizeof *x);
    for (int64_t row = 0; row < array_rows(&n->out); row++)
        expect_normalised_row(n, row, x);
    expect_untouched(&n->x);
}

static void normalise_and_judge(far_context *context, const test_norm *n)
{
    expect_ok(far_normalise(context, &n->call, NULL));
    expect_ok(far_finish(context));
    expect_normalised(n);
}

/* A GPU has one kernel for aligned rows of whole chunks, and one for all others. The first cases, which are small
 * enough for Oclgrind, give each a row that it holds, one that it does not, and a work-group that is partly idle. */
enum { SMALL_CASES = 4 };

static const norm_case cases[] = {
    {"each head", 3, 2, 128, .weight = FAR_F16, .bias = FAR_F32, .layout = TOKEN_MAJOR},
    {"longer than a work-group holds", 1, 1, 8200, {.clip = 1.5}, .input_bias = FAR_BF16},
    {"an odd width", 1, 3, 1001, {.norm = FAR_RMS_NORM}, .weight = FAR_BF16},
    {"strided", 2, 3, 21, .out_type = FAR_F32, .bias = FAR_F16, .layout = TRANSPOSED, .out_layout = SPREAD},

    {"a whole vector", 1, 9, 4096, {.clip = 2}, .weight = FAR_F32, .bias = FAR_F32, .layout = PACKED},
    {"parameters for each head",
     5,
     37,
     72,
     {.norm = FAR_RMS_NORM},
     FAR_BF16,
     FAR_BF16,
     FAR_F16,
     FAR_BF16,
     FAR_F32,
     true},
    {"a large mean", 2, 5, 1024, .type = FAR_F32, .mean = 1000},
    {"a large epsilon", 2, 5, 64, {.epsilon = FAR_SET(3)}},
    {"no epsilon", 2, 5, 64, {.norm = FAR_RMS_NORM, .epsilon = FAR_SET(0)}, .type = FAR_F32},
    {"one element", 2, 300, 1, .bias = FAR_F16},
    {"very long", 1, 1, 100000, .type = FAR_F32, .weight = FAR_F16},
    {"odd offsets", 2, 5, 64, .out_type = FAR_BF16, .weight = FAR_F16, .layout = ODD_OFFSET, .out_layout = ODD_STRIDES},
    {"strided parameters", 2, 5, 64, .weight = FAR_F32, .bias = FAR_BF16, .parameter_layout = SPREAD},
    {"one weight for a row", 2, 5, 64, .weight = FAR_F16, .parameter_layout = SAME_DIM},
    {"one x for all heads", 3, 5, 64, .out_type = FAR_F16, .weight = FAR_F16, .by_head = true, .layout = SAME_HEADS},
    {"widening", 1, 7, 6144, {.norm = FAR_NO_NORM}, FAR_F16, FAR_F32},
    {"narrowing with a bias and a clamp", 1, 7, 6144, {.norm = FAR_NO_NORM, .clip = 0.7}, FAR_F32, FAR_F16, FAR_F16},
};

START_TEST(table_row)
{
    const test_norm n = norm_create(cases[_i]);
    normalise_and_judge(CONTEXT, &n);
}
END_TEST

/* The row 1, 2, 3, 10 is clamped to 1, 2, 3, 6: its mean is 3, its variance 3.5, and its mean square 12.5. */
START_TEST(a_case_worked_by_hand)
{
    static const float row[] = {1, 2, 3, 10},
                       answers[][4] = {
                           [FAR_LAYER_NORM] = {-1, -0.5F, 0, 1.5F}, [FAR_RMS_NORM] = {0.25F, 0.5F, 0.75F, 1.5F}};
    const test_array x = array_create("x", FAR_F32, SHAPE(1, 1, 1, 4), PADDED);
    memcpy(x.values, row, sizeof row);
    array_write(&x);
    const far_normalisation call = {x.tensor, x.tensor, .clip = 6, .norm = (far_norm)_i,
                                    .epsilon = {_i == FAR_LAYER_NORM ? 0.5 : 3.5}};
    expect_ok(far_normalise(CONTEXT, &call, NULL));
    array_read(&x);
    for (int d = 0; d < 4; d++)
        ck_assert_float_eq_tol(x.values[d], answers[_i][d], 1e-6F);
}
END_TEST

START_TEST(nan_passes_the_clamp_and_spoils_only_what_it_enters)
{
    const test_norm n = norm_create((norm_case){"nan", 2, 3, 64, {.norm = (far_norm)_i, .clip = 1}});
    array_row(&n.x, 0, 1, 1)[9] = NAN;
    array_row(&n.x, 1, 0, 2)[3] = -INFINITY;
    array_write(&n.x);
    normalise_and_judge(CONTEXT, &n);
}
END_TEST

START_TEST(empty_and_prepared_calls_write_nothing_and_a_new_width_only_launches)
{
    const test_norm empty = norm_create((norm_case){"empty", 2, 0, 64});
    const test_norm first = norm_create(cases[0]), second = norm_create(cases[1]);
    expect_ok(far_normalise(CONTEXT, &empty.call, NULL));
    expect_ok(far_normalise(CONTEXT, &first.call, &(far_call){.prepare = true}));
    ck_assert_int_eq(shim_count(SHIM_LAUNCH), 0);
    expect_untouched(&first.x);
    shim_reset();
    expect_ok(far_normalise(CONTEXT, &second.call, NULL));
    ck_assert_int_eq(shim_count(SHIM_BUILD) + shim_count(SHIM_BUFFER) + shim_count(SHIM_WAIT), 0);
    ck_assert_int_eq(shim_count(SHIM_LAUNCH), 1);
}
END_TEST

START_TEST(every_fault_is_survived)
{
    FOR_EACH_FAULT (IN_ORDER) {
        const test_norm n = norm_create(cases[0]);
        while (FAILS(far_normalise(trial.context, &n.call, trial.call)))
            expect_untouched(&n.x);
        expect_normalised(&n);
    }
}
END_TEST

#define REFUSE(change, cause) \
    do { \
        far_normalisation call = n.call; \
        change; \
        expect_invalid(far_normalise(CONTEXT, &call, NULL), cause); \
    } while (0)

START_TEST(bad_arguments_are_refused)
{
    const test_norm n =
        norm_create((norm_case){"bad", 3, 2, 64, {.clip = 1}, FAR_F16, FAR_F16, FAR_F16, FAR_F16, FAR_F16});
    expect_invalid(far_normalise(NULL, &n.call, NULL), "context");
    expect_invalid(far_normalise(CONTEXT, NULL, NULL), "normalisation");
    REFUSE(call.x = (far_tensor){0}, "x is missing");
    REFUSE(call.x.type = FAR_E4M3, "x");
    REFUSE(call.x.shape[FAR_DIM] = 0, "limits");
    REFUSE(call.x.shape[FAR_DIM] = FAR_MAX_WIDTH + 1, "limits");
    REFUSE(call.out.shape[FAR_DIM]--, "out");
    REFUSE((call.out = call.x, call.out.offset += 2), "overlaps");
    REFUSE((call.out = call.x, call.weight.buffer = call.x.buffer), "overlaps");
    REFUSE(call.input_bias.shape[FAR_TOKENS] = 2, "input_bias");
    REFUSE(call.weight.shape[FAR_HEADS] = 2, "weight");
    REFUSE(call.bias.type = FAR_I32, "bias");
    REFUSE(call.clip = -2, "clip");
    REFUSE(call.norm = (far_norm)3, "norm");
    REFUSE(call.epsilon.value = -1e-5, "epsilon");
    REFUSE(call.epsilon.value = NAN, "epsilon");
    REFUSE((call.norm = FAR_NO_NORM, call.epsilon.set = true), "epsilon");
    expect_untouched(&n.x);
    expect_untouched(&n.out);
}
END_TEST

INNER_SUITE(norms_race_free) { add_rows(suite, table_row, SMALL_CASES); }

SUITE("norms")
{
    for (int i = 0; i < COUNT(cases); i++)
        tcase_add_loop_test(add_named_case(suite, cases[i].name), table_row, i, i + 1);
    add_rows(suite, a_case_worked_by_hand, 2);
    add_rows(suite, nan_passes_the_clamp_and_spoils_only_what_it_enters, 3);
    add_test(suite, empty_and_prepared_calls_write_nothing_and_a_new_width_only_launches);
    add_test(suite, every_fault_is_survived);
    add_test(suite, bad_arguments_are_refused);
}

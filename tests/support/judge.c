#include "judge.h"

#include "suite.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <reference.h>

/* Multiply-adds that the reference may spend on one result: about a tenth of a second. */
static const int64_t reference_budget = 100000000;
static const int64_t rotation_cost = 30; /* for each element of a key */
static const int64_t fewest_sampled_rows = 4;

/* One query, as the reference takes it. */
typedef struct query {
    int64_t batch, head, index;
    reference_stage stages[MAX_STAGES];
    reference_row expected;
} query;

const bool *seen_keys(const test_problem *problem, int64_t batch, int64_t head_index, int64_t query_index)
{
    const reference_head head = head_of(problem, batch, head_index);
    bool *seen = test_memory((size_t)head.keys, sizeof *seen);
    if (!reference_seen_keys(&head, query_index, seen))
        ck_abort_msg("the reference ran out of memory");
    return seen;
}

static query solve_row(const test_problem *stages, int count, int64_t row)
{
    const test_case *spec = &stages->spec;
    query q = {row / spec->queries / spec->heads, row / spec->queries % spec->heads, row % spec->queries};
    for (int i = 0; i < count; i++) {
        q.stages[i] = stage_of(&stages[i], q.batch, q.head, q.index);
        if (stages[i].call.sparse)
            q.stages[i].seen = seen_keys(&stages[i], q.batch, q.head, q.index);
    }
    q.expected = reference_attend(q.stages, count, q.index);
    return q;
}

static double error_bound(const test_problem *stages, int count)
{
    double bound = 0;
    for (const test_problem *p = stages; p < stages + count; p++) {
        far_attention call = p->call;
        if (p->decoded_exactly && is_quantised(call.k.type))
            call.k.type = FAR_F32;
        if (p->decoded_exactly && is_quantised(call.v.type))
            call.v.type = FAR_F32;
        bound = fmax(bound, reference_bound(&call));
    }
    return bound;
}

/* Check's own assertions write to a file even when they pass, which is too slow for every row. */
static void expect_within(const char *label, const char *what, const query *q, double error, double bound)
{
    if (!(error <= bound))
        ck_abort_msg("%s: %s of batch %" PRId64 ", head %" PRId64 ", query %" PRId64 " errs by %.3g, over %.3g", label,
                     what, q->batch, q->head, q->index, error, bound);
}

/* A logarithm's absolute error is its argument's relative error. */
static double log_error(double got, double expected) { return got == expected ? 0 : fabs(got - expected); }

static void expect_written(const char *label, const test_array *output)
{
    const size_t count = array_bytes(output) / sizeof(float);
    array_read(output);
    for (size_t i = 0; i < count; i++)
        if (isnan(output->values[i]))
            ck_abort_msg("%s: %s is NaN or unwritten at %s", label, output->name, array_place(output, i));
}

static int64_t rows_to_sample(const test_problem *stages, int count)
{
    int64_t row_cost = FAR_MAX_DIM;
    for (const test_problem *p = stages; p < stages + count; p++) {
        const int64_t rotated = p->rope.references ? p->rope.references->width : 0;
        row_cost += p->spec.keys * (2 * p->spec.dim + p->spec.v_dim + rotation_cost * rotated);
    }
    const int64_t budget = (int64_t)((double)reference_budget * stages->effort);
    const int64_t affordable = budget / row_cost + fewest_sampled_rows, rows = array_rows(&stages->q);
    return affordable < rows ? affordable : rows;
}

static void expect_element(const char *label, const test_array *matrix, int64_t row, int64_t key, double expected,
                           double tolerance)
{
    const size_t at = (size_t)(row * matrix->tensor.shape[FAR_DIM] + key);
    if (!(log_error(matrix->values[at], expected) <= tolerance))
        ck_abort_msg("%s: the matrix holds %.7g, not %.7g, at %s", label, matrix->values[at], expected,
                     array_place(matrix, at));
}

void expect_unseen(const char *label, const test_problem *problem, int64_t row, int64_t first_key)
{
    for (int64_t key = first_key; key < problem->matrix.tensor.shape[FAR_DIM]; key++)
        expect_element(label, &problem->matrix, row, key, problem->call.matrix_kind == FAR_WEIGHTS ? 0 : -HUGE_VAL, 0);
}

/* A weight has a relative bound, down to where its type ends. So has a logit, above 1. What is hidden or dropped is
 * exact. */
static void expect_matrix_row(const char *label, const test_problem *p, const query *q, int64_t row)
{
    test_problem storing = *p;
    storing.call.out = p->call.matrix;
    const double bound = error_bound(&storing, 1), least = p->matrix.tensor.type == FAR_F16 ? 0x1p-24 : 2 * FLT_MIN;
    for (int64_t key = 0; key < p->spec.keys; key++) {
        const double expected = reference_matrix(q->stages, q->index, q->expected.lse, key);
        const double tolerance = p->call.matrix_kind == FAR_WEIGHTS ? bound * expected + (expected == 0 ? 0 : least)
                                                                    : bound * fmax(fabs(expected), 1);
        expect_element(label, &p->matrix, row, key, expected, isinf(expected) ? 0 : tolerance);
    }
    expect_unseen(label, p, row, p->spec.keys);
}

void expect_row(const char *label, const test_problem *stages, int count, int64_t row)
{
    const test_problem *last = &stages[count - 1];
    const double bound = error_bound(stages, count);
    query q = solve_row(stages, count, row);

    /* A sink logit can leave a row among f16's subnormals, whose steps get no finer. */
    if (last->out.tensor.type == FAR_F16 && q.expected.magnitude > 0)
        q.expected.magnitude = fmax(q.expected.magnitude, 0x1p-14 * sqrt((double)q.expected.dim));
    expect_within(label, "out", &q, reference_error(&q.expected, last->out.values + row * last->spec.v_dim), bound);
    if (!last->spec.without_lse)
        expect_within(label, "lse", &q, log_error(last->lse.values[row], q.expected.lse), bound);
    if (last->matrix.name)
        expect_matrix_row(label, last, &q, row);
}

void expect_nan_row(const test_array *output, int64_t row)
{
    const int64_t dim = output->tensor.shape[FAR_DIM];
    for (int64_t i = row * dim; i < (row + 1) * dim; i++)
        if (!isnan(output->values[i]))
            ck_abort_msg("%s is %g, not NaN, at %s", output->name, output->values[i], array_place(output, (size_t)i));
}

void expect_attention(const char *label, const test_problem *stages, int count)
{
    const test_problem *last = &stages[count - 1];
    expect_written(label, &last->out);
    if (!last->spec.without_lse)
        expect_written(label, &last->lse);
    else
        expect_untouched(&last->lse);
    if (last->matrix.name)
        expect_written(label, &last->matrix);

    const int64_t rows = array_rows(&last->out), samples = rows_to_sample(stages, count);
    for (int64_t sample = 0; sample < samples; sample++)
        expect_row(label, stages, count, sample ? sample * (rows - 1) / (samples - 1) : 0);
}

void expect_scores(const char *label, const test_problem *stages, int count, int stage, const test_array *scores)
{
    const test_case *spec = &stages[stage].spec;
    double *expected = test_memory((size_t)array_rows(scores), sizeof *expected);
    for (int64_t row = 0; row < array_rows(&stages->q); row++) {
        const query q = solve_row(stages, count, row);
        reference_add_scores(&q.stages[stage], q.index, q.expected.lse, expected + row / spec->queries * spec->keys);
    }

    /* Weights never cancel, so each score has a relative bound, down to where f32 flushes the weights to zero. */
    const double bound = error_bound(stages, count), flushed = (double)spec->queries * FLT_MIN;
    expect_written(label, scores);
    for (int64_t i = 0; i < array_rows(scores); i++)
        if (fabs(scores->values[i] - expected[i]) > bound * expected[i] + flushed)
            ck_abort_msg("%s: stage %d, head %" PRId64 ", key %" PRId64 " scores %.7g, not %.7g", label, stage,
                         i / spec->keys, i % spec->keys, scores->values[i], expected[i]);
}

/* The heaviest key has the largest logit, and its weight is exp(logit - lse). */
static double largest_logit(const test_problem *stages, int count, const query *q)
{
    double heaviest = 0;
    for (int i = 0; i < count; i++) {
        double *weights = test_memory((size_t)stages[i].spec.keys, sizeof *weights);
        reference_add_scores(&q->stages[i], q->index, q->expected.lse, weights);
        for (int64_t key = 0; key < stages[i].spec.keys; key++)
            heaviest = fmax(heaviest, weights[key]);
        if (q->stages[i].options.sink_logit)
            heaviest = fmax(heaviest, exp(*q->stages[i].options.sink_logit - q->expected.lse));
    }
    return q->expected.lse + log(heaviest);
}

void expect_state(const char *label, const test_problem *stages, int count, const test_state *state)
{
    const test_array *m = &state->m, *l = &state->l, *o = &state->o;
    expect_written(label, m);
    expect_written(label, l);
    array_read(o);

    const double bound = error_bound(stages, count);
    for (int64_t row = 0; row < array_rows(m); row++) {
        const query q = solve_row(stages, count, row);
        const double largest = m->values[row] * M_LN2, sum = l->values[row];
        expect_within(label, "m", &q, log_error(largest, largest_logit(stages, count, &q)), bound);
        if (isinf(q.expected.lse)) {
            expect_within(label, "l", &q, fabs(sum), 0);
            continue;
        }
        expect_within(label, "l", &q, log_error(largest + log(sum), q.expected.lse), bound);

        float out[FAR_MAX_DIM];
        for (int64_t d = 0; d < q.expected.dim; d++)
            out[d] = o->values[row * q.expected.dim + d] / l->values[row];
        expect_within(label, "o", &q, reference_error(&q.expected, out), bound);
    }
}

void expect_inputs_untouched(const test_problem *problem)
{
    const test_problem *p = problem;
    const test_array *inputs[] = {
        &p->q,         &p->k,         &p->v,        &p->columns,  &p->offsets,         &p->blocks,          &p->bias,
        &p->distant_q, &p->distant_k, &p->rope.cos, &p->rope.sin, &p->q_positions.ids, &p->k_positions.ids, &p->mask,
        &p->prefix,    &p->q_ids,     &p->k_ids,    &p->slopes,   &p->sink_logits};
    for (int i = 0; i < COUNT(inputs); i++)
        if (inputs[i]->name)
            expect_untouched(inputs[i]);
}

void expect_nothing_written(const test_problem *problem)
{
    expect_inputs_untouched(problem);
    expect_untouched(&problem->out);
    expect_untouched(&problem->lse);
    if (problem->matrix.name)
        expect_untouched(&problem->matrix);
}

void expect_state_untouched(const test_state *state)
{
    expect_untouched(&state->m);
    expect_untouched(&state->l);
    expect_untouched(&state->o);
}

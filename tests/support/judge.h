/* Compares what the device wrote with the float64 reference. A softmax spans `count` stages, and plain attention is
 * one. `label` starts a failure's message. A sparse problem is judged by its lists, so choose_and_judge() comes first.
 */
#ifndef TESTS_JUDGE_H
#define TESTS_JUDGE_H

#include "problem.h"

enum { MAX_STAGES = 4 };

/* Judges `out`, `lse` and any matrix of the last stage. Where the reference is too costly for every row it takes a
 * spread of them, and asks of the rest that they were written. */
void expect_attention(const char *label, const test_problem *stages, int count);

/* Of a sparse problem, for reference_stage. */
const bool *seen_keys(const test_problem *problem, int64_t batch, int64_t head_index, int64_t query_index);

/* Judges one row of outputs that have been read. */
void expect_row(const char *label, const test_problem *stages, int count, int64_t row);
void expect_nan_row(const test_array *output, int64_t row);

/* Requires a row of a matrix that has been read to hold, from `first_key` on, what stands for a key not seen. */
void expect_unseen(const char *label, const test_problem *problem, int64_t row, int64_t first_key);

void expect_scores(const char *label, const test_problem *stages, int count, int stage, const test_array *scores);

/* Requires m, l and o to mean what the header of far_state says. */
void expect_state(const char *label, const test_problem *stages, int count, const test_state *state);

void expect_inputs_untouched(const test_problem *problem);

/* For a call that was refused. */
void expect_nothing_written(const test_problem *problem);
void expect_state_untouched(const test_state *state);

#endif

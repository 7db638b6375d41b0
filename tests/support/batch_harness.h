/* Runs batches of sequences, and holds each sequence to what the reference gives for a call of its own. */
#ifndef TESTS_BATCH_HARNESS_H
#define TESTS_BATCH_HARNESS_H

#include "batch.h"
#include "harness.h"

/* A prompt, an empty sequence, a prompt after a prefix, a short step, and a decode whose keys are split, in pages. */
extern const batch_case served_batch;

/* The same with a pattern of each kind. */
batch_case sparse_served_batch(void);

/* As add_case() does for one problem. */
void add_batch_case(Suite *suite, batch_case spec);
void add_batch_cases(Suite *suite, const batch_case *table, int count);

/* Fills out and lse with a number that no result has, since NaN is the result of a bad list. */
void blank_outputs(const test_batch *batch);

/* Copies each sequence's rows into its own out and lse, and reads those. They must all have been written since
 * blank_outputs(), and no others. */
void collect_results(const test_batch *batch, const char *label);

/* Collects and judges the results of a softmax over `count` stages, which `path` has computed. */
void judge_batch(far_path path, const test_batch *stages, int count, const char *label);

far_report attend_and_judge_batch(far_context *context, const test_batch *batch);

/* Requires two sequences' collected results to be the same in every bit. */
void expect_same_sequence(const test_sequence *a, const test_sequence *b, const char *label);

#endif

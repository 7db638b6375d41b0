/* Runs the rows of a table on every path under test. Each row is a Check case with the row's name. */
#ifndef TESTS_HARNESS_H
#define TESTS_HARNESS_H

#include "choices.h"
#include "judge.h"
#include "rig.h"
#include "suite.h"

/* For tests of all but the arithmetic. The second has so few rows that its keys are split, which takes scratch and more
 * than one launch. */
extern const test_case prefill, split_decode;

/* A sparse call with a head of each kind, which both estimates and selects. */
extern const test_case mixed_heads;

/* Returns true if it has skipped the running test because the device gains nothing from splitting keys. */
bool lacks_splitting(void);

bool reaches(case_reach reach, far_path path);

typedef void row_runner(const void *row, far_path path);

/* `row` must outlast the suite. */
void add_row_on_paths(Suite *suite, const char *name, row_runner *run, const void *row);
void add_row_within(Suite *suite, case_reach reach, const char *name, row_runner *run, const void *row);

/* Runs the row once, with FAR_PATH_AUTO. */
void add_automatic_row(Suite *suite, const char *name, row_runner *run, const void *row);

/* Also runs the row with FAR_PATH_AUTO, on a device where one call may then give its steps and its prompts to different
 * paths. */
void add_row_across_paths(Suite *suite, case_reach reach, const char *name, row_runner *run, const void *row);

/* Cases for far_attend(), which are copied. A path must give the reference's result, or if it is documented not to take
 * the case, refuse it and write nothing. A sparse case must give the same bits when it is given the lists that it
 * chose. */
void add_case(Suite *suite, test_case spec);
void add_cases(Suite *suite, const test_case *table, int count);

/* Returns true if the path is documented not to take the call, and has refused it without writing. */
bool refuses(far_path path, const test_problem *problem);

void poison_outputs(const test_problem *p);

/* Runs far_attend(), which must succeed, and judges the result. Judging a sparse problem makes calls of its own. */
far_report attend(far_context *context, const test_problem *problem, far_call call);
void judge(far_context *context, const test_problem *problem, const char *label);
far_report attend_and_judge(far_context *context, const test_problem *problem);
far_report run_and_judge(far_context *context, test_case spec);

/* The path and its plan, to start a failure's message. */
const char *label_of(far_report report);

/* Prepares a case that is too large to fill. */
far_report plan_only(far_context *context, test_case spec);

/* Whether two calls ran on the same rung of the ladder. */
bool same_kernel(far_report a, far_report b);

/* Requires a forced path to have run the call, unless there was nothing to compute. */
void expect_path(far_report report, far_path path, const test_problem *problem);

/* Requires a call to have failed with this status and a message that holds `cause` as whole words. */
void expect_refusal(far_status status, far_status expected, const char *cause);
void expect_invalid(far_status status, const char *cause);

/* Requires far_attend() to refuse a spoilt copy of the problem's call, prepared or not, and to write nothing. */
void expect_invalid_attention(const test_problem *problem, const far_attention *call, const char *cause);

/* Requires far_finish() to report bad input that only the device could see, and then to forget it. */
void expect_one_complaint(far_context *context, const char *cause);

/* Reads the array again, which must not differ from the last read. */
void expect_same_bits(const test_array *output, const char *after);

/* Runs `call`, which must give the problem's outputs the bits that were last read from them. */
void expect_same_result(far_context *context, const test_problem *p, far_attention call, const char *label);

#endif

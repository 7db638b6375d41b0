/* The tensors of a case's score options. */
#ifndef TESTS_SCORING_H
#define TESTS_SCORING_H

#include "problem.h"

/* The axes of a bias or a mask that serve all, for its `shared`. */
#define FOR_ALL_QUERIES .shared = {[FAR_TOKENS] = true}
#define FOR_ALL_HEADS .shared = {[FAR_HEADS] = true}
#define KEYS_ALONE .shared = {[FAR_HEADS] = true, [FAR_TOKENS] = true}

/* A row with nothing but a name and options: all that every pattern takes at once. */
extern const test_case all_options;

/* Likewise, each option alone. */
extern const test_case single_options[];
extern const int single_option_count;

/* Whether one kernel serves every set of options, as on a CPU. Elsewhere, rare hosts take them only all at once. */
bool options_are_free(void);

/* `host` with the score options of `row`, and both names. */
test_case with_options_of(test_case host, const test_case *row);

/* With all options and a matrix, so that its scratch holds a summary of the masks, an lse and any split keys' parts. */
test_case with_every_pass(test_case host);

/* Makes the tensors that the problem's case asks for, and puts them in its call. The matrix has the rows of `out`. */
void add_scoring(test_problem *problem);

/* Gives a sequence's problem its corner of the tensors of its batch, of which it is `item`. */
void share_scoring(test_problem *own, const test_problem *whole, int64_t item, token_place rows_at);

/* One sequence's corner of a tensor whose axes count from each sequence's start, or are 1 to serve all. */
test_array corner_of(const test_array *whole, int64_t sequence, int64_t tokens, int64_t dim);

reference_options options_of(const test_problem *problem, int64_t batch, int64_t head, int64_t query);

#endif

/* Every bad argument of a sparse call gets an error that names it, and nothing is written. */
#include "support/harness.h"

enum { LINES, STREAM, DENSE, BLOCKS, DILATED, MORE_BLOCKS, HEADS }; /* the heads of both cases */

enum { QUERIES = 130, KEYS = QUERIES + 128 };

static const sparse_case choosing = {
    {{ESTIMATED(40, 60)}, {STREAMING(4, 9)}, {FAR_DENSE}, {SELECTED(3)}, {FAR_DILATED_1}, {SELECTED(2)}},
};

static const sparse_case given = {
    {[LINES] = {FAR_VERTICAL_SLASH}, [BLOCKS] = {FAR_BLOCK_SPARSE}, [MORE_BLOCKS] = {FAR_BLOCK_SPARSE}},
    .columns = {SCATTERED, 9},
    .offsets = {SCATTERED, 9},
    .blocks = {SCATTERED, 2},
};

static test_problem valid_problem(sparse_case sparse)
{
    return problem_create((test_case){"valid", QUERIES, KEYS, .batch = 2, .heads = HEADS, .sparse = sparse});
}

/* Copies of a problem's arguments, for a test to spoil. */
typedef struct arguments {
    far_attention attention;
    far_sparse sparse;
    far_pattern heads[HEADS];
    far_lines lines; /* to be written, like the list */
    far_tensor block_list;
} arguments;

static void copy_arguments(const test_problem *p, arguments *a)
{
    *a = (arguments){p->call, *p->call.sparse, .lines = {p->columns.tensor, p->offsets.tensor}, p->blocks.tensor};
    memcpy(a->heads, a->sparse.patterns, sizeof a->heads);
    a->sparse.patterns = a->heads;
    a->attention.sparse = &a->sparse;
}

static void by_attention(const test_problem *p, const arguments *a, const char *cause)
{
    expect_invalid_attention(p, &a->attention, cause);
}

static void by_estimate(const test_problem *p, const arguments *a, const char *cause)
{
    expect_invalid(far_estimate_lines(CONTEXT, &a->attention, &a->lines, NULL), cause);
    expect_nothing_written(p);
}

static void by_selection(const test_problem *p, const arguments *a, const char *cause)
{
    expect_invalid(far_select_blocks(CONTEXT, &a->attention, &a->block_list, NULL), cause);
    expect_nothing_written(p);
}

static void by_all(const test_problem *p, const arguments *a, const char *cause)
{
    by_attention(p, a, cause);
    by_estimate(p, a, cause);
    by_selection(p, a, cause);
}

/* Applies the changes to `a`, the arguments of problem `p`. */
#define REFUSED(check, cause, ...) \
    do { \
        arguments a; \
        copy_arguments(&p, &a); \
        __VA_ARGS__; \
        check(&p, &a, cause); \
    } while (0)

START_TEST(bad_sets_of_patterns)
{
    const test_problem p = valid_problem(choosing);
    REFUSED(by_all, "patterns", a.sparse.patterns = NULL);
    REFUSED(by_all, "pattern_count", a.sparse.pattern_count = 0);
    REFUSED(by_all, "pattern_count", a.sparse.pattern_count = -1);
    REFUSED(by_all, "pattern_count", a.sparse.pattern_count = 2);
    REFUSED(by_all, "pattern_count", a.sparse.pattern_count = HEADS + 1);
    REFUSED(by_all, "kind", a.heads[DENSE].kind = (far_pattern_kind)99);
    REFUSED(by_all, "kind", a.heads[DENSE].kind = (far_pattern_kind)-1);
}
END_TEST

START_TEST(values_out_of_range)
{
    const test_problem p = valid_problem(choosing);
    REFUSED(by_all, "sinks", a.heads[STREAM].sinks = -1);
    REFUSED(by_all, "window", a.heads[STREAM].window = -1);
    REFUSED(by_all, "dense_rows", a.heads[STREAM].dense_rows = -1);
    REFUSED(by_all, "columns", a.heads[LINES].columns = -1);
    REFUSED(by_all, "offsets", a.heads[LINES].offsets = INT64_MIN);
    REFUSED(by_all, "forced_offsets", a.heads[LINES].forced_offsets.value = -1);
    REFUSED(by_all, "blocks", a.heads[BLOCKS].blocks = -1);
    REFUSED(by_all, "block_size", a.heads[BLOCKS].block_size = a.heads[MORE_BLOCKS].block_size = 128);
    REFUSED(by_all, "block_size", a.heads[BLOCKS].block_size = a.heads[MORE_BLOCKS].block_size = -32);
    REFUSED(by_all, "block_size", a.heads[BLOCKS].block_size = 32);
    REFUSED(by_all, "window", a.heads[STREAM].sinks = a.heads[STREAM].window = 0);
    REFUSED(by_all, "5", a.heads[MORE_BLOCKS].blocks = -1); /* the head is named too */
}
END_TEST

START_TEST(fields_of_other_kinds)
{
    const test_problem p = valid_problem(choosing);
    REFUSED(by_all, "sinks", a.heads[LINES].sinks = 1);
    REFUSED(by_all, "window", a.heads[DENSE].window = 1);
    REFUSED(by_all, "dense_rows", a.heads[BLOCKS].dense_rows = 1);
    REFUSED(by_all, "columns", a.heads[DILATED].columns = 1);
    REFUSED(by_all, "offsets", a.heads[STREAM].offsets = 1);
    REFUSED(by_all, "forced_offsets", a.heads[BLOCKS].forced_offsets.set = true);
    REFUSED(by_all, "exact", a.heads[STREAM].exact = true);
    REFUSED(by_all, "blocks", a.heads[LINES].blocks = 1);
    REFUSED(by_all, "force_diagonal", a.heads[DENSE].force_diagonal = true);
    REFUSED(by_all, "block_size", a.heads[LINES].block_size = 64);
}
END_TEST

START_TEST(options_that_a_pattern_excludes)
{
    const test_problem p = valid_problem(choosing);
    REFUSED(by_all, "q_offset", a.attention.q_offset.set = true);
    REFUSED(by_all, "window", a.attention.window.value = 5);
    REFUSED(by_all, "window_left", a.attention.window_left.value = 5);
    REFUSED(by_all, "window_right", a.attention.window_right.set = true);
    REFUSED(by_all, "complement", a.attention.complement = true);
    REFUSED(by_all, "sinks", a.attention.sinks = 1);
}
END_TEST

static void keep_keys(far_attention *attention, int64_t keys)
{
    attention->k.shape[FAR_TOKENS] = attention->v.shape[FAR_TOKENS] = keys;
}

START_TEST(lengths_that_do_not_suit)
{
    const test_problem p = valid_problem(choosing);
    REFUSED(by_all, "tokens", keep_keys(&a.attention, QUERIES - 64));
    REFUSED(by_all, "multiple", keep_keys(&a.attention, KEYS - 1));
    REFUSED(by_all, "multiple", keep_keys(&a.attention, KEYS - 32));
}
END_TEST

START_TEST(too_many_heads)
{
    const test_problem p = problem_create(
        (test_case){"many", 1, 1, .heads = FAR_MAX_SPARSE_HEADS + 1, .kv_heads = 1, .sparse = {{{STREAMING(1, 1)}}}});
    expect_invalid_attention(&p, &p.call, "heads");
}
END_TEST

START_TEST(lists_that_no_head_takes)
{
    const test_problem p = valid_problem(given);
    REFUSED(by_attention, "lines", a.heads[LINES].kind = FAR_DENSE);
    REFUSED(by_attention, "block_list", a.heads[BLOCKS].kind = a.heads[MORE_BLOCKS].kind = FAR_DENSE);
}
END_TEST

START_TEST(budgets_beside_given_lists)
{
    const test_problem p = valid_problem(given);
    REFUSED(by_attention, "columns", a.heads[LINES].columns = 40);
    REFUSED(by_attention, "offsets", a.heads[LINES].offsets = 60);
    REFUSED(by_attention, "forced_offsets", a.heads[LINES].forced_offsets.set = true);
    REFUSED(by_attention, "blocks", a.heads[BLOCKS].blocks = 2);
    REFUSED(by_attention, "force_diagonal", a.heads[BLOCKS].force_diagonal = true);
}
END_TEST

enum { FAULTS = 8 };

static void spoil(far_tensor *list, int fault)
{
    switch (fault) {
    case FAR_BATCH:
    case FAR_HEADS:
    case FAR_TOKENS:
        list->shape[fault]++;
        list->strides[fault] = 0;
        break;
    case FAR_DIM:
        list->shape[FAR_DIM] = 1 << 20;
        break;
    case 4:
        list->type = FAR_F32;
        break;
    case 5:
        list->buffer = NULL;
        break;
    case 6:
        list->strides[FAR_BATCH] = -1;
        break;
    default:
        list->offset = UINT64_MAX - 3;
    }
}

START_TEST(malformed_given_lists)
{
    const test_problem p = valid_problem(given);
    const far_tensor none = {0}, mask = mask_of(&p.blocks, 5, PADDED).tensor;
    for (int fault = 0; fault < FAULTS; fault++) {
        REFUSED(by_attention, "columns", spoil(&a.sparse.lines.columns, fault));
        REFUSED(by_attention, "offsets", spoil(&a.sparse.lines.offsets, fault));
        REFUSED(by_attention, "block_list", spoil(&a.sparse.block_list, fault));
        REFUSED(by_attention, "block_mask", a.sparse.block_list = none, a.sparse.block_mask = mask,
                spoil(&a.sparse.block_mask, fault));
    }
    REFUSED(by_attention, "columns", a.sparse.lines.columns = none);
    REFUSED(by_attention, "offsets", a.sparse.lines.offsets = none);
    REFUSED(by_attention, "block_mask", a.sparse.block_mask = mask);
    REFUSED(by_attention, "block_mask", a.sparse.block_list = none, a.sparse.block_mask = mask,
            a.sparse.block_mask.shape[FAR_DIM]--);
    REFUSED(by_attention, "overlaps", a.sparse.lines.columns.buffer = p.call.out.buffer);
    REFUSED(by_attention, "overlaps", a.sparse.block_list.buffer = p.call.out.buffer);
}
END_TEST

START_TEST(malformed_lists_to_write)
{
    const test_problem p = valid_problem(choosing);
    const far_line_counts most = far_count_lines(p.call.sparse->patterns, HEADS, KEYS);
    for (int fault = 0; fault < FAULTS; fault++) {
        REFUSED(by_estimate, "columns", spoil(&a.lines.columns, fault));
        REFUSED(by_estimate, "offsets", spoil(&a.lines.offsets, fault));
        REFUSED(by_selection, "block_list", spoil(&a.block_list, fault));
    }
    REFUSED(by_estimate, "columns", a.lines.columns.shape[FAR_DIM] = most.columns - 1);
    REFUSED(by_estimate, "offsets", a.lines.offsets.shape[FAR_DIM] = most.offsets - 1);
    REFUSED(by_selection, "block_list", a.block_list.shape[FAR_DIM] = 2);
    REFUSED(by_estimate, "columns", a.lines.columns.strides[FAR_HEADS] = 0);
    REFUSED(by_selection, "block_list", a.block_list.strides[FAR_TOKENS] = 0);
    REFUSED(by_estimate, "overlaps", a.lines.offsets = a.lines.columns);
    REFUSED(by_estimate, "overlaps", a.lines.columns.buffer = p.call.k.buffer);
    REFUSED(by_selection, "overlaps", a.block_list.buffer = p.call.q.buffer);
}
END_TEST

START_TEST(missing_arguments)
{
    const test_problem p = valid_problem(choosing);
    const far_lines lines = {p.columns.tensor, p.offsets.tensor};
    expect_invalid(far_estimate_lines(NULL, &p.call, &lines, NULL), "context");
    expect_invalid(far_estimate_lines(CONTEXT, NULL, &lines, NULL), "attention");
    expect_invalid(far_estimate_lines(CONTEXT, &p.call, NULL, NULL), "lines");
    expect_invalid(far_select_blocks(NULL, &p.call, &p.blocks.tensor, NULL), "context");
    expect_invalid(far_select_blocks(CONTEXT, NULL, &p.blocks.tensor, NULL), "attention");
    expect_invalid(far_select_blocks(CONTEXT, &p.call, NULL, NULL), "block_list");
    REFUSED(by_estimate, "sparse", a.attention.sparse = NULL);
    REFUSED(by_selection, "sparse", a.attention.sparse = NULL);
    REFUSED(by_all, "q", a.attention.q = (far_tensor){0});
    REFUSED(by_all, "k", a.attention.k.shape[FAR_DIM]--);
}
END_TEST

SUITE("bad_patterns")
{
    add_test(suite, bad_sets_of_patterns);
    add_test(suite, values_out_of_range);
    add_test(suite, fields_of_other_kinds);
    add_test(suite, options_that_a_pattern_excludes);
    add_test(suite, lengths_that_do_not_suit);
    add_test(suite, too_many_heads);
    add_test(suite, lists_that_no_head_takes);
    add_test(suite, budgets_beside_given_lists);
    add_test(suite, malformed_given_lists);
    add_test(suite, malformed_lists_to_write);
    add_test(suite, missing_arguments);
}

/* The sparse reference against sets that are written out, and its two views of a pattern against each other. */
#include "support/harness.h"

typedef struct key_range {
    int64_t begin, end;
} key_range;

static const bool *seen_by(const reference_head *head, int64_t query)
{
    bool *seen = test_memory((size_t)head->keys, sizeof *seen);
    if (!reference_seen_keys(head, query, seen))
        ck_abort_msg("out of memory");
    return seen;
}

static void expect_seen(const reference_head *head, int64_t query, const key_range *ranges, int count)
{
    const bool *seen = seen_by(head, query);
    for (int64_t key = 0; key < head->keys; key++) {
        bool expected = false;
        for (int i = 0; i < count; i++)
            expected |= key >= ranges[i].begin && key < ranges[i].end && key <= query + head->keys - head->queries;
        if (seen[key] != expected)
            ck_abort_msg("query %d %s key %d", (int)query, expected ? "misses" : "sees", (int)key);
    }
}

#define EXPECT_SEEN(head, query, ...) \
    expect_seen(head, query, (key_range[]){__VA_ARGS__}, COUNT(((key_range[]){__VA_ARGS__})))

START_TEST(offsets_widen_to_whole_tiles)
{
    reference_head head = {
        {FAR_VERTICAL_SLASH}, 600, 600, {(int32_t[]){3, 150, 300, 400}, 4}, {(int32_t[]){0, 10, 100, 290, 300}, 5}};
    for (int row = 0; row < 64; row++) {
        EXPECT_SEEN(&head, 3 * 64 + row, {3, 4}, {92, 156}, {182, 310});
        EXPECT_SEEN(&head, 7 * 64 + row, {3, 4}, {148, 276}, {300, 301}, {348, 412}, {438, 566});
    }
    head.pattern.exact = true;
    EXPECT_SEEN(&head, 250, {3, 4}, {150, 151}, {240, 241}, {250, 251});
}
END_TEST

START_TEST(dilated_lines_merge_into_a_band)
{
    for (int64_t query = 0; query < 12000; query += 499) {
        const int64_t block_start = query / 64 * 64;
        EXPECT_SEEN(&((reference_head){{FAR_DILATED_1}, 12000, 12000}), query, {0, 1024}, {block_start - 8191, 12000});
        EXPECT_SEEN(&((reference_head){{FAR_DILATED_2}, 12000, 12000}), query, {0, 1024}, {block_start - 6143, 12000});
    }
}
END_TEST

START_TEST(the_last_rows_of_a_stream_are_dense)
{
    const reference_head head = {{STREAMING(2, 3), .dense_rows = 2}, 5, 20};
    EXPECT_SEEN(&head, 2, {0, 2}, {15, 18});
    EXPECT_SEEN(&head, 3, {0, 19});
}
END_TEST

static const sparse_case counted[] = {
    {{{FAR_DENSE}, {STREAMING(70, 100), .dense_rows = 9}}},
    {{{FAR_DILATED_1}, {FAR_DILATED_2}}},
    {{{FAR_VERTICAL_SLASH}, {FAR_VERTICAL_SLASH, .exact = true}}, .columns = {HOSTILE, 300}, .offsets = {HOSTILE, 20}},
    {{{FAR_BLOCK_SPARSE}}, .blocks = {HOSTILE, 9}},
    {{{FAR_BLOCK_SPARSE, .block_size = 32}}, .blocks = {HOSTILE, 9}},
};

START_TEST(the_count_of_pairs_is_the_sum_over_rows)
{
    static const int64_t lengths[][2] = {{701, 701}, {150, 150 + 9600}};
    for (int i = 0; i < 2 * COUNT(lengths); i++) {
        const test_problem p = problem_create(
            (test_case){"counted", lengths[i / 2][0], lengths[i / 2][1], .dim = 1, .sparse = counted[_i]});
        const reference_head head = head_of(&p, 0, i % 2);
        int64_t pairs = 0;
        for (int64_t query = 0; query < head.queries; query++) {
            const bool *seen = seen_by(&head, query);
            for (int64_t key = 0; key < head.keys; key++)
                pairs += seen[key];
        }
        ck_assert_int_eq(reference_attended_pairs(&head), pairs);
    }
}
END_TEST

START_TEST(ties_go_to_the_lower_index)
{
    const double scores[] = {1, 5, 1, -3, 1, 9};
    int32_t chosen[COUNT(scores)] = {0};
    ck_assert_int_eq(reference_top(scores, COUNT(scores), 4, chosen), 4);
    ck_assert_mem_eq(chosen, ((int32_t[]){0, 1, 2, 5, 0, 0}), sizeof chosen);
}
END_TEST

SUITE("reference")
{
    add_test(suite, offsets_widen_to_whole_tiles);
    add_test(suite, dilated_lines_merge_into_a_band);
    add_test(suite, the_last_rows_of_a_stream_are_dense);
    add_rows(suite, the_count_of_pairs_is_the_sum_over_rows, COUNT(counted));
    add_test(suite, ties_go_to_the_lower_index);
}

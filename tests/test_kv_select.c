/* far_select_keys() against SnapKV's definition. Scores are whole numbers, so that sums are exact and ties are real. */
#include "support/harness.h"
#include "support/random.h"
#include "support/shim.h"

#include <math.h>

#define CONTEXT (rig.contexts[FAR_PATH_AUTO])

enum { BATCH = 2, HEADS = 3, DEFAULT_WINDOW = 32, DEFAULT_POOL_WIDTH = 5 };

typedef struct selection_case {
    const char *name;
    int64_t keys, capacity;
    far_key_selection options;
    int levels, lowest; /* of the scores; 10000 from 0 if left out */
    array_layout layout;
} selection_case;

typedef struct test_selection {
    test_array scores, kept;
    far_key_selection call;
} test_selection;

static int64_t window_of(const far_key_selection *call)
{
    return call->window.set ? call->window.value : DEFAULT_WINDOW;
}

/* The window's scores are the largest of all, and must count for nothing. */
static test_selection selection_create(selection_case c)
{
    test_selection s = {array_create("scores", FAR_F32, SHAPE(BATCH, HEADS, c.keys, 1), c.layout),
                        array_create("kept", FAR_I32, SHAPE(BATCH, HEADS, c.capacity, 1), c.layout), c.options};
    uint64_t seed = seed_from(c.name, "scores");
    for (int64_t i = 0; i < array_rows(&s.scores); i++) {
        const int score = c.lowest + (int)(next_random(&seed) % (c.levels ? (unsigned)c.levels : 10000));
        s.scores.values[i] = i % c.keys < c.keys - window_of(&s.call) ? (float)score : INFINITY;
    }
    array_write(&s.scores);
    s.call.scores = s.scores.tensor;
    s.call.kept = s.kept.tensor;
    return s;
}

static double pooled_score(const far_key_selection *call, const float *scores, int64_t count, int64_t key)
{
    const int64_t width = call->pool_width ? call->pool_width : DEFAULT_POOL_WIDTH;
    double sum = 0, largest = -INFINITY;
    for (int64_t other = key - width / 2; other <= key + width / 2; other++)
        if (other >= 0 && other < count) {
            sum += scores[other];
            largest = fmax(largest, scores[other]);
        }
    return call->max_pool ? largest : sum / (double)width;
}

static void expect_kept(const test_selection *s, const char *name)
{
    const int64_t keys = s->call.scores.shape[FAR_TOKENS], capacity = s->call.kept.shape[FAR_TOKENS];
    const int64_t window = window_of(&s->call), candidates = keys > window ? keys - window : 0;
    double *pooled = test_memory((size_t)keys, sizeof *pooled);
    int32_t *expected = test_memory((size_t)capacity, sizeof *expected);
    array_read(&s->kept);
    for (int64_t head = 0; head < (int64_t)BATCH * HEADS; head++) {
        for (int64_t key = 0; key < candidates; key++)
            pooled[key] = pooled_score(&s->call, s->scores.values + head * keys, candidates, key);
        int64_t key = candidates;
        for (int64_t i = reference_top(pooled, candidates, capacity - window, expected); i < capacity; i++)
            expected[i] = key < keys ? (int32_t)key++ : -1;
        ck_assert_msg(memcmp(s->kept.entries + head * capacity, expected, (size_t)capacity * sizeof *expected) == 0,
                      "%s: head %d keeps other keys", name, (int)head);
    }
    expect_untouched(&s->scores);
}

static const selection_case cases[] = {
    {"defaults", 700, 100},
    {"wide pools", 1500, 300, {.window = FAR_SET(64), .pool_width = 13}, .layout = TOKEN_MAJOR},
    {"the maximum", 700, 100, {.pool_width = 7, .max_pool = true}, .layout = PACKED},
    {"the maximum of negative scores", 90, 40, {.max_pool = true}, .lowest = -20000},
    {"an average of negative scores", 90, 40, .lowest = -20000},
    {"no pooling and no window", 300, 20, {.window = FAR_SET(0), .pool_width = 1}},
    {"a pool wider than the keys", 60, 40, {.pool_width = FAR_MAX_POOL_WIDTH}},
    {"many ties", 700, 200, .levels = 2},
    {"all tied", 300, 50, {.pool_width = 1}, .levels = 1},
    {"one to choose", 300, DEFAULT_WINDOW + 1},
    {"one to drop", 101, 100},
    {"as many keys as places", 100, 100},
    {"fewer keys than places", 70, 100},
    {"fewer keys than the window", 9, 100},
    {"no keys", 0, 40},
};

START_TEST(the_reference_s_keys_are_kept)
{
    const test_selection s = selection_create(cases[_i]);
    expect_ok(far_select_keys(CONTEXT, &s.call, NULL));
    expect_kept(&s, cases[_i].name);
}
END_TEST

SUITE("kv_select") { add_rows(suite, the_reference_s_keys_are_kept, COUNT(cases)); }

/* Both pattern searches, against a float64 model of their definitions. */
#include "sparse.h"
#include "support/harness.h"
#include "support/random.h"

#include <farattn/search.h>
#include <math.h>

/* Past 6400 tokens, where block-sparse stops being dense, and ragged. */
enum { TOKENS = 6500, DIM = 64, CODE_BITS = DIM - 1, LAST_ROWS = TOKENS - 64, KV_HEADS = 2 };

/* A key is a random code of signs, then its position as a ramp. A query copies the code of the key that it is to find,
 * or leans along the ramp, which steers the estimate. So each head suits other candidates. */
enum { WINDOW_EDGE, FAR_SLASHES, OLD_BLOCKS, EARLY_COLUMNS, HEADS };

typedef struct query {
    int target;
    float pull, lean;
} query;

static query query_of(far_search_method method, int head, int row)
{
    const int window_edge = row - (method == FAR_SEARCH_V1 ? 800 : 799);
    const int targets[HEADS] = {
        [WINDOW_EDGE] = row < LAST_ROWS ? window_edge : row,
        [FAR_SLASHES] = row - 1000 - 23 * (row % 60),
        [OLD_BLOCKS] = row / 256 * 64 + row % 64,
        [EARLY_COLUMNS] = 100 + row % 400,
    };
    if (row >= LAST_ROWS && head >= OLD_BLOCKS)
        return (query){.lean = head == OLD_BLOCKS ? 32 : -32};
    return (query){targets[head] >= 0 && targets[head] <= row ? targets[head] : row, .pull = 2};
}

static uint64_t codes[KV_HEADS][TOKENS];

static const uint64_t *codes_of(int head) { return codes[head / (HEADS / KV_HEADS)]; }
static float sign_of(uint64_t code, int d) { return code >> d & 1 ? 1 : -1; }
static float ramp_of(int key) { return (float)(key >> 2) / 2048; }

/* A value is one number for its key times one for its column. All are exact in f16. */
static float value_of(uint64_t code) { return (float)(code % 33) / 128 - 0.125F; }
static float column_factor(int d) { return (float)(d % 8 + 1) / 8; }

static void draw_codes(void)
{
    uint64_t state = seed_from("search", "codes");
    for (int head = 0; head < KV_HEADS; head++)
        for (int key = 0; key < TOKENS; key++)
            codes[head][key] = next_random(&state) >> (64 - CODE_BITS);
}

typedef struct layer {
    test_array q, k, v;
    far_search search;
} layer;

static layer make_layer(far_search_method method, int tokens)
{
    draw_codes();
    layer made = {array_create("q", FAR_F16, SHAPE(1, HEADS, tokens, DIM), PADDED),
                  array_create("k", FAR_F16, SHAPE(1, KV_HEADS, tokens, DIM), PADDED),
                  array_create("v", FAR_F16, SHAPE(1, KV_HEADS, tokens, DIM), PADDED)};
    for (int head = 0; head < HEADS; head++)
        for (int token = 0; token < tokens; token++) {
            const query asks = query_of(method, head, token);
            const uint64_t *code = codes_of(head);
            const int kv_head = head / (HEADS / KV_HEADS);
            for (int d = 0; d < DIM; d++) {
                array_row(&made.q, 0, head, token)[d] =
                    d == CODE_BITS ? asks.lean : asks.pull * sign_of(code[asks.target], d);
                array_row(&made.k, 0, kv_head, token)[d] = d == CODE_BITS ? ramp_of(token) : sign_of(code[token], d);
                array_row(&made.v, 0, kv_head, token)[d] = value_of(code[token]) * column_factor(d);
            }
        }
    array_write(&made.q);
    array_write(&made.k);
    array_write(&made.v);
    made.search = (far_search){made.q.tensor, made.k.tensor, made.v.tensor, .method = method};
    return made;
}

typedef struct candidate {
    far_head_entry label;
    far_pattern pattern;
} candidate;

#define LINES(v, s, is_exact) \
    { \
        {FAR_VERTICAL_SLASH, v, s}, \
        { \
            FAR_VERTICAL_SLASH, .columns = (v), .offsets = (s), .forced_offsets = {30}, .exact = (is_exact) \
        } \
    }

static const struct definition {
    int count;
    candidate candidates[FAR_MAX_CANDIDATES];
    int winners[HEADS];
    far_head_entry saved[HEADS];
} definitions[] = {
    [FAR_SEARCH_V1] = {6,
                       {{{FAR_STREAMING, 100, 800}, {FAR_STREAMING, .sinks = 100, .window = 801}},
                        LINES(30, 800, true),
                        LINES(100, 750, true),
                        LINES(500, 700, true),
                        LINES(3500, 100, true),
                        {{FAR_BLOCK_SPARSE, 8, 1}, {FAR_BLOCK_SPARSE, .blocks = 25, .block_size = 32}}},
                       {0, 4, 5, 4},
                       {{FAR_VERTICAL_SLASH, 100, 800},
                        {FAR_VERTICAL_SLASH, 3500, 100},
                        {FAR_VERTICAL_SLASH, 1000, 6096},
                        {FAR_VERTICAL_SLASH, 3500, 100}}},
    [FAR_SEARCH_V2] = {8,
                       {{{FAR_STREAMING, 100, 800}, {FAR_STREAMING, .sinks = 100, .window = 800}},
                        LINES(30, 800, false),
                        LINES(100, 800, false),
                        LINES(100, 750, false),
                        LINES(500, 700, false),
                        LINES(3500, 100, false),
                        LINES(1000, 4096, false),
                        {{FAR_BLOCK_SPARSE, 10, 1}, {FAR_BLOCK_SPARSE, .blocks = 100}}},
                       {0, 1, 7, 4},
                       {{FAR_STREAMING, 100, 800},
                        {FAR_VERTICAL_SLASH, 30, 800},
                        {FAR_BLOCK_SPARSE, 10, 1},
                        {FAR_VERTICAL_SLASH, 500, 700}}},
};

static reference_list top_of(const double *scores, int64_t budget)
{
    int32_t *chosen = test_memory((size_t)budget, sizeof *chosen);
    return (reference_list){chosen, reference_top(scores, TOKENS, budget, chosen)};
}

static reference_head choose(const reference_stage *inputs, const far_pattern *pattern)
{
    reference_head head = {*pattern, TOKENS, TOKENS};
    static double scores[TOKENS], offset_scores[TOKENS];
    if (pattern->kind == FAR_VERTICAL_SLASH) {
        ck_assert(reference_line_scores(inputs, pattern, scores, offset_scores));
        head.columns = top_of(scores, pattern->columns);
        head.offsets = top_of(offset_scores, pattern->offsets);
    } else if (pattern->kind == FAR_BLOCK_SPARSE) {
        const size_t bytes = TOKENS * sizeof(int32_t) * (size_t)pattern->blocks;
        int32_t *blocks = memset(test_memory(bytes, 1), -1, bytes);
        for (int64_t block = 0; block * reference_block_size(pattern) < TOKENS; block++)
            reference_top(scores, reference_block_scores(inputs, pattern, block, scores, NULL), pattern->blocks,
                          blocks + block * pattern->blocks);
        head.blocks = (reference_list){blocks, pattern->blocks};
    }
    return head;
}

/* Turns the previous row's `seen` into this one's, of which the keys up to `row` count. Asking the reference about
 * every row would take too long. */
static void advance_mask(const reference_head *head, int row, bool *seen)
{
    enum { BAND = 32 };
    if (head->pattern.exact) {
        memset(seen, false, TOKENS);
        for (int64_t i = 0; i < head->columns.count; i++)
            seen[head->columns.entries[i]] = true;
        for (int64_t i = 0; i < head->offsets.count && head->offsets.entries[i] <= row; i++)
            seen[row - head->offsets.entries[i]] = true;
    } else if (head->pattern.kind == FAR_STREAMING) {
        ck_assert(reference_seen_keys(head, row, seen));
    } else if (row % BAND == 0) {
        ck_assert(reference_seen_keys(head, row + BAND <= TOKENS ? row + BAND - 1 : TOKENS - 1, seen));
    }
}

typedef struct softmax {
    double total, value;
} softmax;

/* The dense terms of one row, whose sums over any keys make a softmax. */
static void fill_terms(far_search_method method, int head, int row, softmax *terms)
{
    const query asks = query_of(method, head, row);
    const uint64_t *code = codes_of(head);
    for (int key = 0; key <= row; key++) {
        const int agreement = CODE_BITS - 2 * __builtin_popcountll(code[asks.target] ^ code[key]);
        const double weight = exp(((double)asks.pull * agreement + (double)asks.lean * ramp_of(key)) / sqrt(DIM));
        terms[key] = (softmax){weight, weight * value_of(code[key])};
    }
}

static softmax sum_terms(const softmax *terms, int row, const bool *seen)
{
    softmax sum = {0};
    for (int key = 0; key <= row; key++)
        if (!seen || seen[key]) {
            sum.total += terms[key].total;
            sum.value += terms[key].value;
        }
    return sum;
}

/* Where a score lies if every row of every call is within the usual bound of float64. */
typedef struct range {
    double low, high;
} range;

static void add_recall(range *score, int row, softmax sparse, softmax dense, double bound)
{
    enum { FIRST_ROW = 2500 };
    const double share = row < FIRST_ROW ? 0 : sparse.total / dense.total / (TOKENS - FIRST_ROW);
    score->low += share * (1 - bound);
    score->high += share * (1 + bound);
}

static void add_misses(range *score, softmax sparse, softmax dense, double bound)
{
    const double largest_value = 0.125, doubt = 2 * bound * largest_value;
    const double difference = fabs((sparse.total > 0 ? sparse.value / sparse.total : 0) - dense.value / dense.total);
    for (int d = 0; d < DIM; d++) {
        score->low += (difference - doubt) * column_factor(d) > 0.005;
        score->high += (difference + doubt) * column_factor(d) > 0.005;
    }
}

static void model_head(const layer *of, int head, range *scores)
{
    const far_search_method method = of->search.method;
    const struct definition *definition = &definitions[method];
    const far_attention attention = {of->q.tensor, of->k.tensor, of->v.tensor, {.type = FAR_F32}, .causal = true};
    const reference_stage inputs = {&attention, array_row(&of->q, 0, head, 0),
                                    array_row(&of->k, 0, head / (HEADS / KV_HEADS), 0)};
    reference_head chosen[FAR_MAX_CANDIDATES];
    for (int i = 0; i < definition->count; i++)
        chosen[i] = choose(&inputs, &definition->candidates[i].pattern);

    static bool seen[FAR_MAX_CANDIDATES][TOKENS];
    static softmax terms[TOKENS];
    for (int row = 0; row < TOKENS; row++) {
        fill_terms(method, head, row, terms);
        const softmax dense = sum_terms(terms, row, NULL);
        for (int i = 0; i < definition->count; i++) {
            advance_mask(&chosen[i], row, seen[i]);
            const softmax sparse = sum_terms(terms, row, seen[i]);
            if (method == FAR_SEARCH_V1)
                add_recall(&scores[i], row, sparse, dense, reference_bound(&attention));
            else
                add_misses(&scores[i], sparse, dense, reference_bound(&attention));
        }
    }
}

/* Worked out once for all paths. */
static const range *modelled_scores(const layer *of, int head)
{
    static struct {
        bool known;
        range scores[FAR_MAX_CANDIDATES];
    } models[COUNT(definitions)][HEADS];
    if (!models[of->search.method][head].known)
        model_head(of, head, models[of->search.method][head].scores);
    models[of->search.method][head].known = true;
    return models[of->search.method][head].scores;
}

static void expect_label(const far_head_entry *got, const far_head_entry *expected, int head)
{
    ck_assert_msg(got->kind == expected->kind && got->vertical == expected->vertical && got->slash == expected->slash,
                  "head %d has %s (%d, %d), not %s (%d, %d)", head, far_pattern_name(got->kind), (int)got->vertical,
                  (int)got->slash, far_pattern_name(expected->kind), (int)expected->vertical, (int)expected->slash);
}

static void search_and_judge(far_search_method method, far_path path)
{
    const struct definition *definition = &definitions[method];
    const layer inputs = make_layer(method, TOKENS);
    far_search_result results[HEADS];
    expect_ok(far_search_layer(rig.contexts[path], &inputs.search, results));

    for (int head = 0; head < HEADS; head++) {
        const far_search_result *result = &results[head];
        const range *expected = modelled_scores(&inputs, head);
        ck_assert_int_eq(result->candidate_count, definition->count);
        for (int i = 0; i < definition->count; i++) {
            const double score = result->candidates[i].score;
            expect_label(&result->candidates[i], &definition->candidates[i].label, head);
            ck_assert_msg(score >= expected[i].low && score <= expected[i].high,
                          "head %d, candidate %d scores %.9g, not %.9g to %.9g", head, i, score, expected[i].low,
                          expected[i].high);
        }
        expect_label(&result->best, &definition->saved[head], head);
        ck_assert_double_eq(result->best.score, result->candidates[definition->winners[head]].score);
    }
}

START_TEST(v1_keeps_the_highest_recall) { search_and_judge(FAR_SEARCH_V1, (far_path)_i); }
END_TEST

START_TEST(v2_keeps_the_fewest_misses) { search_and_judge(FAR_SEARCH_V2, (far_path)_i); }
END_TEST

enum { FEW_TOKENS = 1500, V2_CALLS = 9 };

START_TEST(the_scale_reaches_every_call)
{
    layer inputs = make_layer(FAR_SEARCH_V2, FEW_TOKENS);
    far_search_result plain[HEADS], rescaled[HEADS];
    expect_ok(far_search_layer(rig.contexts[_i], &inputs.search, plain));
    for (int64_t i = 0; i < array_rows(&inputs.q) * DIM; i++)
        inputs.q.values[i] /= 16;
    array_write(&inputs.q);
    inputs.search.scale.value = 16 / sqrt(DIM);
    expect_ok(far_search_layer(rig.contexts[_i], &inputs.search, rescaled));

    ck_assert_double_gt(plain[FAR_SLASHES].candidates[0].score, 0);
    for (int head = 0; head < HEADS; head++)
        for (int i = 0; i < plain[head].candidate_count; i++)
            ck_assert_double_eq(rescaled[head].candidates[i].score, plain[head].candidates[i].score);
}
END_TEST

static far_status cancel_in_second_head(void *user, int64_t done, int64_t total)
{
    int64_t *calls = user;
    ck_assert(done == ++*calls && total == (int64_t)HEADS * V2_CALLS);
    return done == V2_CALLS + 2 ? FAR_UNSUPPORTED : FAR_OK;
}

START_TEST(progress_can_cancel)
{
    far_search search = make_layer(FAR_SEARCH_V2, FEW_TOKENS).search;
    int64_t calls = 0;
    search.progress = cancel_in_second_head;
    search.user = &calls;
    far_search_result results[HEADS] = {0};
    expect_refusal(far_search_layer(rig.contexts[_i], &search, results), FAR_UNSUPPORTED, "cancelled");
    ck_assert_int_eq(calls, V2_CALLS + 2);
    ck_assert_int_eq(results[0].best.kind, FAR_STREAMING);
    ck_assert_int_eq(results[1].candidate_count, 0);
}
END_TEST

START_TEST(a_nan_wins_nothing)
{
    const layer inputs = make_layer(FAR_SEARCH_V2, 100);
    array_row(&inputs.v, 0, 1, 0)[3] = NAN;
    array_write(&inputs.v);
    far_search_result results[HEADS];
    expect_refusal(far_search_layer(rig.contexts[_i], &inputs.search, results), FAR_INVALID, "head 2");
}
END_TEST

static const struct {
    far_search search;
    const char *cause;
} bad_searches[] = {
#define SHAPED(...) \
    { \
        .shape = { __VA_ARGS__ } \
    }
    {{SHAPED(1, 4, 3499, 8), SHAPED(1, 2, 3499, 8), SHAPED(1, 2, 3499, 8)}, "3499 tokens"},
    {{SHAPED(1, 4, 0, 8), SHAPED(1, 2, 0, 8), SHAPED(1, 2, 0, 8), .method = FAR_SEARCH_V2}, "0 tokens"},
    {{SHAPED(2, 4, 3500, 8), SHAPED(2, 2, 3500, 8), SHAPED(2, 2, 3500, 8)}, "batch is 2"},
    {{SHAPED(1, 4, 3500, 8), SHAPED(1, 2, 3600, 8), SHAPED(1, 2, 3600, 8)}, "k has 3600 tokens"},
    {{SHAPED(1, 4, 3500, 8), SHAPED(1, 0, 3500, 8), SHAPED(1, 0, 3500, 8)}, "k has 0 heads"},
    {{SHAPED(1, 4, 3500, 8), SHAPED(1, 3, 3500, 8), SHAPED(1, 3, 3500, 8)}, "3 and 3 heads"},
    {{SHAPED(1, 4, 3500, 8), SHAPED(1, 2, 3500, 8), SHAPED(1, 4, 3500, 8)}, "2 and 4 heads"},
    {{SHAPED(1, 4, 3500, 8), SHAPED(1, 2, 3500, 9), SHAPED(1, 2, 3500, 8)}, "dim is 9"},
    {{SHAPED(1, 4, 3500, 8), SHAPED(1, 2, 3500, 8), SHAPED(1, 2, 3500, 577)}, "dim is 577"},
    {{.method = (far_search_method)2}, "method is 2"},
};

START_TEST(bad_searches_are_refused)
{
    far_search_result results[HEADS];
    expect_refusal(far_search_layer(rig.contexts[FAR_PATH_AUTO], &bad_searches[_i].search, results), FAR_INVALID,
                   bad_searches[_i].cause);
}
END_TEST

SUITE("search")
{
    add_on_paths(suite, v1_keeps_the_highest_recall);
    add_on_paths(suite, v2_keeps_the_fewest_misses);
    add_on_paths(suite, the_scale_reaches_every_call);
    add_on_paths(suite, progress_can_cancel);
    add_on_paths(suite, a_nan_wins_nothing);
    add_rows(suite, bad_searches_are_refused, COUNT(bad_searches));
}

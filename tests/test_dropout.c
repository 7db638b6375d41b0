/* The quality of dropout's random bits. These are the reference's, to which the other suites hold every path. */
#include "support/suite.h"

#include <math.h>
#include <reference.h>

typedef struct weight {
    int64_t seed, batch, head, query, key;
} weight;

enum { SAMPLES = 1 << 17, LINE = 1 << 13 };

/* A fair generator strays this many standard deviations in one count of two million. */
static const double allowed_deviations = 5;

static const double rates[] = {0.001, 0.1, 0.5, 0.9};

static bool is_dropped(double rate, weight w)
{
    return reference_dropout((far_dropout){rate, (uint64_t)w.seed}, w.batch, w.head, w.query, w.key) == 0;
}

static weight moved(weight w, weight step, int64_t times)
{
    return (weight){w.seed + times * step.seed, w.batch + times * step.batch, w.head + times * step.head,
                    w.query + times * step.query, w.key + times * step.key};
}

static void expect_frequency(int64_t count, double chance, const char *what)
{
    const double deviations = ((double)count - SAMPLES * chance) / sqrt(SAMPLES * chance * (1 - chance));
    ck_assert_msg(fabs(deviations) < allowed_deviations, "%s: %d of %d is %.1f deviations from a chance of %g", what,
                  (int)count, SAMPLES, deviations, chance);
}

static const struct {
    const char *name;
    weight step;
} neighbours[] = {
    {"keys", {.key = 1}},
    {"keys two apart", {.key = 2}},
    {"keys a tile apart", {.key = 64}},
    {"keys 2^16 apart", {.key = 1 << 16}},
    {"queries", {.query = 1}},
    {"a diagonal", {.query = 1, .key = 1}},
    {"heads", {.head = 1}},
    {"batch items", {.batch = 1}},
    {"seeds", {.seed = 1}},
    {"seeds 2^32 apart", {.seed = INT64_C(1) << 32}},
    {"a seed up and an item down", {.seed = 1, .batch = -1}},
};

static weight origin(void) { return (weight){(int64_t)settings.seed, .batch = 1 << 20}; }

START_TEST(the_rate_holds_along_every_axis)
{
    for (int r = 0; r < COUNT(rates); r++) {
        int64_t dropped = 0;
        for (int64_t i = 0; i < SAMPLES; i++) {
            const weight line = moved(origin(), (weight){.head = LINE}, i / LINE);
            dropped += is_dropped(rates[r], moved(line, neighbours[_i].step, i % LINE));
        }
        expect_frequency(dropped, rates[r], neighbours[_i].name);
    }
}
END_TEST

/* Three in a row show what pairs cannot, that a step adds a constant. At rate 1/2 all 8 outcomes are alike. */
START_TEST(neighbours_are_independent)
{
    int64_t outcomes[8] = {0}, both_rare = 0;
    for (int64_t i = 0; i < SAMPLES; i++) {
        const weight first = moved(moved(origin(), (weight){.query = 3}, i / 512), (weight){.key = 5}, i % 512);
        int outcome = 0;
        for (int n = 0; n < 3; n++)
            outcome = 2 * outcome + is_dropped(0.5, moved(first, neighbours[_i].step, n));
        outcomes[outcome]++;
        both_rare += is_dropped(0.1, first) && is_dropped(0.1, moved(first, neighbours[_i].step, 1));
    }
    for (int i = 0; i < COUNT(outcomes); i++)
        expect_frequency(outcomes[i], 1.0 / COUNT(outcomes), neighbours[_i].name);
    expect_frequency(both_rare, 0.01, neighbours[_i].name);
}
END_TEST

/* A hash that is too even along a row would pass the others, and make less noise than dropout should. */
START_TEST(a_rows_count_varies_as_a_binomial)
{
    enum { ROWS = 2048, KEYS = 256 };
    const double rate = rates[_i + 1], variance = KEYS * rate * (1 - rate);
    double squares = 0;
    for (int64_t query = 0; query < ROWS; query++) {
        int dropped = 0;
        for (int64_t key = 0; key < KEYS; key++)
            dropped += is_dropped(rate, (weight){origin().seed, .query = query, .key = key});
        squares += pow(dropped - KEYS * rate, 2);
    }
    ck_assert_double_eq_tol(squares / ROWS / variance, 1, allowed_deviations * sqrt(2.0 / ROWS));
}
END_TEST

SUITE("dropout")
{
    add_rows(suite, the_rate_holds_along_every_axis, COUNT(neighbours));
    add_rows(suite, neighbours_are_independent, COUNT(neighbours));
    add_rows(suite, a_rows_count_varies_as_a_binomial, COUNT(rates) - 1);
}

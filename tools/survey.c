#include "survey.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>

/* One thread would take seconds to count the pairs of a million tokens. */
enum { COUNTING_THREADS = 16 };

static bool hides_later_keys(const far_attention *a) { return a->causal || a->window.set || a->sparse; }

far_attention dense_counterpart(const far_attention *attention)
{
    far_attention dense = *attention;
    dense.causal = hides_later_keys(attention);
    dense.window = dense.window_left = dense.window_right = (far_optional_int){0};
    dense.sinks = 0;
    dense.sparse = NULL;
    return dense;
}

static double value_or(far_optional_int option, double otherwise)
{
    return option.set ? (double)option.value : otherwise;
}

band band_of(const far_attention *attention)
{
    const far_attention *a = attention;
    return (band){value_or(a->q_offset, (double)a->k.shape[FAR_TOKENS] - (double)a->q.shape[FAR_TOKENS]),
                  fmin(value_or(a->window_left, HUGE_VAL), value_or(a->window, HUGE_VAL) - 1),
                  hides_later_keys(a) ? 0 : value_or(a->window_right, HUGE_VAL)};
}

double band_pairs(const far_attention *attention)
{
    const far_attention *a = attention;
    const double keys = (double)a->k.shape[FAR_TOKENS];
    const band seen = band_of(a);

    double pairs = 0;
    for (int64_t query = 0; query < a->q.shape[FAR_TOKENS]; query++) {
        const double position = (double)query + seen.offset;
        const double end = fmax(0, fmin(keys, position + seen.ahead + 1));
        const double hidden = fmax(0, fmin(end, position - seen.behind) - (double)a->sinks);
        pairs += end - hidden;
    }
    return pairs;
}

double attended_share(double pairs, double dense_pairs) { return dense_pairs > 0 ? pairs / dense_pairs : 1; }

static reference_head describe_head(const survey *self, int64_t head)
{
    const far_attention *a = self->attention;
    return (reference_head){.pattern = *pattern_of_head(a->sparse, head),
                            .queries = a->q.shape[FAR_TOKENS],
                            .keys = a->k.shape[FAR_TOKENS],
                            .columns = lists_of_head(&self->chosen.columns, head),
                            .offsets = lists_of_head(&self->chosen.offsets, head),
                            .blocks = lists_of_head(&self->chosen.blocks, head)};
}

outcome survey_seen_keys(const survey *self, int64_t head, int64_t query, bool *seen)
{
    if (self->attention->sparse) {
        const reference_head described = describe_head(self, head);
        return reference_seen_keys(&described, query, seen) ? DONE : FAIL("no host memory to list a query's keys");
    }
    for (int64_t key = 0; key < self->attention->k.shape[FAR_TOKENS]; key++)
        seen[key] = reference_sees(self->attention, query, key);
    return DONE;
}

typedef struct counter {
    const survey *of;
    int64_t first_head;
    pthread_t thread;
} counter;

static void *count_some_heads(void *argument)
{
    const counter *self = argument;
    for (int64_t head = self->first_head; head < self->of->heads; head += COUNTING_THREADS) {
        const reference_head described = describe_head(self->of, head);
        self->of->pairs[head] = (double)reference_attended_pairs(&described);
    }
    return NULL;
}

static outcome count_sparse_pairs(const survey *self)
{
    counter counters[COUNTING_THREADS];
    int started = 0;
    for (; started < COUNTING_THREADS; started++) {
        counters[started] = (counter){self, started};
        if (pthread_create(&counters[started].thread, NULL, count_some_heads, &counters[started]) != 0)
            break;
    }
    for (int i = 0; i < started; i++)
        pthread_join(counters[i].thread, NULL);
    return started == COUNTING_THREADS ? DONE : FAIL("cannot start the threads that count attended pairs");
}

outcome survey_take(survey *self, far_context *context, const far_attention *attention)
{
    const far_attention dense = dense_counterpart(attention);
    const int64_t heads = attention->q.shape[FAR_BATCH] * attention->q.shape[FAR_HEADS];
    *self = (survey){attention, heads, .dense_pairs = band_pairs(&dense), .pairs = allocate(heads, sizeof(double))};
    if (!self->pairs)
        return FAILED;

    if (attention->sparse) {
        TRY(choices_fetch(&self->chosen, context, attention));
        TRY(count_sparse_pairs(self));
    } else {
        const double pairs = band_pairs(attention);
        for (int64_t head = 0; head < heads; head++)
            self->pairs[head] = pairs;
    }
    for (int64_t head = 0; head < heads; head++) {
        if (self->pairs[head] < 0)
            return FAIL("no host memory to count attended pairs");
        self->mean_pairs += self->pairs[head] / (double)heads;
    }
    return DONE;
}

void survey_free(survey *self)
{
    choices_free(&self->chosen);
    free(self->pairs);
    *self = (survey){0};
}

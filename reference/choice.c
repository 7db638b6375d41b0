/* Which lines, blocks and keys a head should choose. */
#include "sparse.h"

#include "integers.h"

#include <math.h>
#include <stdlib.h>

enum { ESTIMATING_QUERIES = 64, FORCED_COLUMNS = 30, FEWEST_OFFSETS = 50, USUALLY_FORCED_OFFSETS = 100 };
enum { USUAL_POOL_WIDTH = 5 };

far_line_counts reference_line_budget(const far_pattern *pattern, int64_t keys)
{
    return (far_line_counts){smaller(keys, larger(pattern->columns, FORCED_COLUMNS)),
                             smaller(keys, larger(pattern->offsets, FEWEST_OFFSETS))};
}

static void softmax(const reference_stage *row, int64_t keys, double *weights)
{
    double largest = -HUGE_VAL, total = 0;
    for (int64_t key = 0; key < keys; key++) {
        weights[key] = reference_product(row, key);
        largest = fmax(largest, weights[key]);
    }
    for (int64_t key = 0; key < keys; key++) {
        weights[key] = exp(weights[key] - largest);
        total += weights[key];
    }
    for (int64_t key = 0; key < keys; key++)
        weights[key] /= total;
}

bool reference_line_scores(const reference_stage *head, const far_pattern *pattern, double *columns, double *offsets)
{
    const far_attention *a = head->attention;
    const int64_t queries = a->q.shape[FAR_TOKENS], keys = a->k.shape[FAR_TOKENS];
    double *weights = calloc((size_t)keys + 1, sizeof *weights);
    if (!weights)
        return false;

    const far_optional_int given = pattern->forced_offsets;
    const int64_t forced_offsets = REFERENCE_GIVEN(given) ? given.value : USUALLY_FORCED_OFFSETS;
    for (int64_t i = 0; i < keys; i++) {
        columns[i] = i < FORCED_COLUMNS ? HUGE_VAL : 0;
        offsets[i] = i < forced_offsets ? HUGE_VAL : 0;
    }
    for (int64_t query = larger(queries - ESTIMATING_QUERIES, 0); query < queries; query++) {
        const int64_t position = query + keys - queries;
        softmax(&(reference_stage){a, head->query + query * a->q.shape[FAR_DIM], head->keys}, position + 1, weights);
        for (int64_t key = 0; key <= position; key++) {
            columns[key] += weights[key];
            offsets[position - key] += weights[key];
        }
    }
    free(weights);
    return true;
}

/* A partial block counts as padded with zeros. */
static void pool(const float *rows, const far_tensor *tensor, int64_t block, int64_t size, double *mean)
{
    const int64_t dim = tensor->shape[FAR_DIM], end = smaller((block + 1) * size, tensor->shape[FAR_TOKENS]);
    for (int64_t row = block * size; row < end; row++)
        for (int64_t d = 0; d < dim; d++)
            mean[d] += (double)rows[row * dim + d] / (double)size;
}

int64_t reference_block_scores(const reference_stage *head, const far_pattern *pattern, int64_t query_block,
                               double *scores, double *magnitudes)
{
    const far_attention *a = head->attention;
    const int64_t size = reference_block_size(pattern);
    const int64_t own = query_block + (a->k.shape[FAR_TOKENS] - a->q.shape[FAR_TOKENS]) / size;
    double query_mean[FAR_MAX_DIM] = {0};
    pool(head->query, &a->q, query_block, size, query_mean);

    for (int64_t block = 0; block <= own; block++) {
        double key_mean[FAR_MAX_DIM] = {0}, score = 0, magnitude = 0;
        pool(head->keys, &a->k, block, size, key_mean);
        for (int64_t d = 0; d < a->q.shape[FAR_DIM]; d++) {
            score += query_mean[d] * key_mean[d];
            magnitude += fabs(query_mean[d] * key_mean[d]);
        }
        scores[block] = block == own && pattern->force_diagonal ? HUGE_VAL : score;
        if (magnitudes)
            magnitudes[block] = magnitude;
    }
    return own + 1;
}

static int descending(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a < b) - (a > b);
}

int64_t reference_top(const double *scores, int64_t count, int64_t budget, int32_t *chosen)
{
    const int64_t wanted = smaller(budget, count);
    if (wanted <= 0)
        return 0;
    double *ranked = malloc((size_t)count * sizeof *ranked);
    if (!ranked)
        return -1;
    for (int64_t i = 0; i < count; i++)
        ranked[i] = scores[i];
    qsort(ranked, (size_t)count, sizeof *ranked, descending);

    const double threshold = ranked[wanted - 1];
    int64_t ties_wanted = 0, taken = 0;
    for (int64_t i = 0; i < wanted; i++)
        ties_wanted += ranked[i] == threshold;
    free(ranked);

    for (int32_t i = 0; i < count && taken < wanted; i++)
        if (scores[i] > threshold || (scores[i] == threshold && ties_wanted-- > 0))
            chosen[taken++] = i;
    return taken;
}

double reference_pooled_score(const far_key_selection *selection, const float *scores, int64_t count, int64_t key)
{
    const int64_t width = selection->pool_width ? selection->pool_width : USUAL_POOL_WIDTH;
    double sum = 0, largest = -HUGE_VAL;
    for (int64_t other = larger(key - width / 2, 0); other <= smaller(key + width / 2, count - 1); other++) {
        sum += (double)scores[other];
        largest = fmax(largest, (double)scores[other]);
    }
    return selection->max_pool ? largest : sum / (double)width;
}

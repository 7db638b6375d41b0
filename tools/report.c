#include "report.h"

#include "pattern_text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Rows that see no key even when dense have nothing to lose, and do not count. */
static double mean_recall(const float *sparse_lse, const float *dense_lse, int64_t rows)
{
    double sum = 0, counted = 0;
    for (int64_t row = 0; row < rows; row++)
        if (dense_lse[row] != -INFINITY) {
            sum += exp((double)sparse_lse[row] - (double)dense_lse[row]);
            counted++;
        }
    return counted > 0 ? sum / counted : 1;
}

static void print_heads(const survey *attended, const float *sparse_lse, const float *dense_lse)
{
    const far_attention *a = attended->attention;
    const int64_t heads = a->q.shape[FAR_HEADS], rows = a->q.shape[FAR_TOKENS];
    double mean = 0, worst = 1;
    printf("%5s%6s%9s%9s  %s\n", "batch", "head", "share", "recall", "pattern");
    for (int64_t head = 0; head < attended->heads; head++) {
        const double recall = mean_recall(sparse_lse + head * rows, dense_lse + head * rows, rows);
        printf("%5" PRId64 "%6" PRId64 "%9.4f%9.4f  ", head / heads, head % heads,
               survey_share(attended, attended->pairs[head]), recall);
        print_head_pattern(a, head);
        putchar('\n');
        mean += recall / (double)attended->heads;
        if (recall < worst || isnan(recall))
            worst = recall;
    }
    if (attended->heads > 0)
        printf("%11s%9.4f%9.4f\n%11s%18.4f\n", "mean", survey_share(attended, attended->mean_pairs), mean, "worst",
               worst);
}

static outcome compare_with_dense(const survey *attended, far_context *context, float *sparse_lse, float *dense_lse)
{
    const far_attention dense = dense_counterpart(attended->attention);
    TRY(from_library(far_tensor_download(context, &dense.lse, FAR_F32, sparse_lse)));
    TRY(from_library(far_attend(context, &dense, NULL)));
    TRY(from_library(far_finish(context)));
    TRY(from_library(far_tensor_download(context, &dense.lse, FAR_F32, dense_lse)));
    print_heads(attended, sparse_lse, dense_lse);
    return DONE;
}

outcome print_report(const survey *attended, far_context *context)
{
    const int64_t rows = far_tensor_elements(&attended->attention->lse);
    float *both_lse = allocate(2 * rows, sizeof(float));
    if (!both_lse)
        return FAILED;
    const outcome result = compare_with_dense(attended, context, both_lse, both_lse + rows);
    free(both_lse);
    return result;
}

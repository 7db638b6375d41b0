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

/* The heads that are printed so far. */
typedef struct report {
    far_context *context;
    float *sparse_lse, *dense_lse; /* with room for any piece */
    double heads, pairs, dense_pairs, recall, worst_recall;
} report;

static void print_heads(report *self, int64_t first_item, const survey *attended)
{
    const far_attention *a = attended->attention;
    const int64_t heads = a->q.shape[FAR_HEADS], rows = a->q.shape[FAR_TOKENS];
    for (int64_t head = 0; head < attended->heads; head++) {
        const double recall = mean_recall(self->sparse_lse + head * rows, self->dense_lse + head * rows, rows);
        printf("%5" PRId64 "%6" PRId64 "%9.4f%9.4f  ", first_item + head / heads, head % heads,
               attended_share(attended->pairs[head], attended->dense_pairs), recall);
        print_head_pattern(a, head);
        putchar('\n');
        self->heads++;
        self->pairs += attended->pairs[head];
        self->dense_pairs += attended->dense_pairs;
        self->recall += recall;
        if (recall < self->worst_recall || isnan(recall))
            self->worst_recall = recall;
    }
}

static outcome compare_with_dense(const piece *part, const survey *attended, void *user)
{
    report *self = user;
    const far_attention dense = dense_counterpart(&part->attention);
    TRY(from_library(far_tensor_download(self->context, &dense.lse, FAR_F32, self->sparse_lse)));
    TRY(from_library(far_attend(self->context, &dense, NULL)));
    TRY(from_library(far_finish(self->context)));
    TRY(from_library(far_tensor_download(self->context, &dense.lse, FAR_F32, self->dense_lse)));
    print_heads(self, part->index, attended);
    return DONE;
}

outcome print_report(const job *work, far_context *context)
{
    const int64_t rows = far_tensor_elements(&work->attention.lse);
    float *both_lse = allocate(2 * rows, sizeof(float));
    if (!both_lse)
        return FAILED;
    report self = {context, both_lse, both_lse + rows, .worst_recall = 1};
    printf("%5s%6s%9s%9s  %s\n", "batch", "head", "share", "recall", "pattern");
    const outcome result = survey_pieces(work, context, compare_with_dense, &self);
    if (result == DONE && self.heads > 0)
        printf("%11s%9.4f%9.4f\n%11s%18.4f\n", "mean", attended_share(self.pairs, self.dense_pairs),
               self.recall / self.heads, "worst", self.worst_recall);
    free(both_lse);
    return result;
}

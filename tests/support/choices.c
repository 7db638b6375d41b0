#include "choices.h"

#include "lifetime.h"
#include "rig.h"

#include <float.h>
#include <math.h>

/* Below this, a sum of 64 weights may have been flushed to zero. */
static const double flushed = 64.0 * FLT_MIN;

typedef struct contest {
    const char *label;
    int64_t count, budget;
    const double *scores, *magnitudes;
    double rounding; /* relative to the magnitudes */
} contest;

static bool *as_flags(const char *label, reference_list list, int64_t length, int64_t count)
{
    bool *flags = test_memory((size_t)count, sizeof *flags);
    for (int64_t i = 0; i < list.count; i++) {
        const int32_t entry = list.entries[i], previous = i > 0 ? list.entries[i - 1] : -1;
        if (i < length ? entry <= previous || entry >= count : entry != -1)
            ck_abort_msg("%s: entry %d is %d, after %d, where %d should ascend below %d and -1 fill the rest", label,
                         (int)i, entry, previous, (int)length, (int)count);
        if (i < length)
            flags[entry] = true;
    }
    return flags;
}

static void expect_winners(const contest *c, reference_list got)
{
    int32_t *best = test_memory((size_t)c->count, sizeof *best);
    const int64_t length = reference_top(c->scores, c->count, c->budget, best);
    const bool *should_win = as_flags("the reference", (reference_list){best, length}, length, c->count);
    const bool *won = as_flags(c->label, got, length, c->count);
    double threshold = HUGE_VAL;
    for (int64_t i = 0; i < length; i++)
        threshold = fmin(threshold, c->scores[best[i]]);

    bool a_tie_has_lost = false;
    for (int i = 0; i < c->count; i++) {
        const double score = c->scores[i];
        if (score == threshold) {
            if (won[i] && a_tie_has_lost)
                ck_abort_msg("%s: %d won a tie against a lower index", c->label, i);
            a_tie_has_lost |= !won[i];
        }
        const double gap = fabs(score - threshold);
        if (won[i] != should_win[i] && !(isfinite(gap) && gap <= c->rounding * c->magnitudes[i] + flushed))
            ck_abort_msg("%s: %d %s with a score of %.7g, where it takes %.7g", c->label, i, won[i] ? "won" : "lost",
                         score, threshold);
    }
}

static void expect_left_alone(const test_array *lists, int64_t batch, int64_t head)
{
    const reference_list all = list_of(lists, batch, head, 0);
    for (int64_t i = 0; i < all.count * lists->tensor.shape[FAR_TOKENS]; i++)
        if (all.entries[i] != LIST_POISON)
            ck_abort_msg("the %s of head %d, which has none, were written", lists->name, (int)head);
}

static void expect_fixed(reference_list got, const int32_t *fixed, int64_t count)
{
    for (int64_t i = 0; i < got.count; i++)
        if (got.entries[i] != (i < count ? fixed[i] : -1))
            ck_abort_msg("entry %d of a dilated head's list is %d", (int)i, got.entries[i]);
}

/* Only Q and K have a say in a choice. */
static double rounding_of(const test_problem *p)
{
    return reference_bound(&(far_attention){.q = p->call.q, .k = p->call.k});
}

static void expect_estimate(const test_problem *p, int64_t batch, int64_t head)
{
    const reference_head chosen = head_of(p, batch, head);
    const reference_stage data = stage_of(p, batch, head, 0);
    const far_line_counts budget = reference_line_budget(&chosen.pattern, chosen.keys);
    double *columns = test_memory((size_t)chosen.keys, sizeof *columns);
    double *offsets = test_memory((size_t)chosen.keys, sizeof *offsets);
    ck_assert(reference_line_scores(&data, &chosen.pattern, columns, offsets));
    expect_winners(&(contest){format("columns of batch %d, head %d", (int)batch, (int)head), chosen.keys,
                              budget.columns, columns, columns, rounding_of(p)},
                   chosen.columns);
    expect_winners(&(contest){format("offsets of batch %d, head %d", (int)batch, (int)head), chosen.keys,
                              budget.offsets, offsets, offsets, rounding_of(p)},
                   chosen.offsets);
}

static void expect_lines(const test_problem *p, int64_t batch, int64_t head)
{
    const reference_head chosen = head_of(p, batch, head);
    if (chosen.pattern.kind == FAR_VERTICAL_SLASH) {
        expect_estimate(p, batch, head);
    } else if (chosen.pattern.kind == FAR_DILATED_1 || chosen.pattern.kind == FAR_DILATED_2) {
        reference_dilation fixed;
        reference_dilate(chosen.pattern.kind, chosen.keys, &fixed);
        expect_fixed(chosen.columns, fixed.columns, fixed.counts.columns);
        expect_fixed(chosen.offsets, fixed.offsets, fixed.counts.offsets);
    } else {
        expect_left_alone(&p->columns, batch, head);
        expect_left_alone(&p->offsets, batch, head);
    }
}

static void expect_blocks(const test_problem *p, int64_t batch, int64_t head)
{
    const far_pattern pattern = head_of(p, batch, head).pattern;
    if (pattern.kind != FAR_BLOCK_SPARSE) {
        expect_left_alone(&p->blocks, batch, head);
        return;
    }
    const reference_stage data = stage_of(p, batch, head, 0);
    double *scores = test_memory((size_t)p->spec.keys, sizeof *scores);
    double *magnitudes = test_memory((size_t)p->spec.keys, sizeof *magnitudes);
    for (int block = 0; block < p->blocks.tensor.shape[FAR_TOKENS]; block++)
        expect_winners(&(contest){format("blocks of batch %d, head %d, query block %d", (int)batch, (int)head, block),
                                  reference_block_scores(&data, &pattern, block, scores, magnitudes), pattern.blocks,
                                  scores, magnitudes, rounding_of(p)},
                       list_of(&p->blocks, batch, head, block));
}

static void judge_heads(const test_problem *p, void (*expect)(const test_problem *, int64_t, int64_t))
{
    for (int64_t batch = 0; batch < p->spec.batch; batch++)
        for (int64_t head = 0; head < p->spec.heads; head++)
            expect(p, batch, head);
}

static bool chooses_lines(const test_problem *p) { return p->columns.name && p->spec.sparse.columns.style == CHOSEN; }
static bool chooses_blocks(const test_problem *p) { return p->blocks.name && p->spec.sparse.blocks.style == CHOSEN; }

void choose_and_judge(far_context *context, const test_problem *problem)
{
    const test_problem *p = problem;
    if (p->spec.queries == 0)
        return;
    far_attention call = without_outputs(p->call);
    call.v = (far_tensor){0};
    if (chooses_lines(p)) {
        array_poison(&p->columns);
        array_poison(&p->offsets);
        expect_ok(far_estimate_lines(context, &call, &(far_lines){p->columns.tensor, p->offsets.tensor}, NULL));
        expect_ok(far_finish(context));
        array_read(&p->columns);
        array_read(&p->offsets);
        judge_heads(p, expect_lines);
    }
    if (chooses_blocks(p)) {
        array_poison(&p->blocks);
        expect_ok(far_select_blocks(context, &call, &p->blocks.tensor, NULL));
        expect_ok(far_finish(context));
        array_read(&p->blocks);
        judge_heads(p, expect_blocks);
    }
}

far_attention with_choices_given(const test_problem *problem)
{
    far_attention call = problem->call;
    far_sparse *sparse = test_copy(call.sparse, sizeof *sparse);
    far_pattern *patterns = test_copy(sparse->patterns, (size_t)sparse->pattern_count * sizeof *patterns);
    bool estimates = false; /* dilated heads take no lines */
    for (far_pattern *pattern = patterns; pattern < patterns + sparse->pattern_count; pattern++) {
        estimates |= pattern->kind == FAR_VERTICAL_SLASH;
        if (pattern->kind != FAR_STREAMING)
            *pattern = (far_pattern){pattern->kind, .exact = pattern->exact, .block_size = pattern->block_size};
    }
    sparse->patterns = patterns;
    if (estimates && chooses_lines(problem))
        sparse->lines = (far_lines){problem->columns.tensor, problem->offsets.tensor};
    if (chooses_blocks(problem))
        sparse->block_list = problem->blocks.tensor;
    call.sparse = sparse;
    return call;
}

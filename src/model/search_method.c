#include "model/search_method.h"

#include "model/head_entry.h"

#include <math.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof(array)[0]))

enum { FIRST_JUDGED_ROW = 2500, SMALL_BLOCK = 32 };

/* The block candidate keeps one in `vertical` of the blocks. */
static const far_head_entry v1_candidates[] = {
    {FAR_STREAMING, 100, 800},      {FAR_VERTICAL_SLASH, 30, 800},   {FAR_VERTICAL_SLASH, 100, 750},
    {FAR_VERTICAL_SLASH, 500, 700}, {FAR_VERTICAL_SLASH, 3500, 100}, {FAR_BLOCK_SPARSE, 8, 1},
};

static const far_head_entry v2_candidates[] = {
    {FAR_STREAMING, 100, 800},        {FAR_VERTICAL_SLASH, 30, 800},  {FAR_VERTICAL_SLASH, 100, 800},
    {FAR_VERTICAL_SLASH, 100, 750},   {FAR_VERTICAL_SLASH, 500, 700}, {FAR_VERTICAL_SLASH, 3500, 100},
    {FAR_VERTICAL_SLASH, 1000, 4096}, {FAR_BLOCK_SPARSE, 10, 1},
};

_Static_assert(COUNT(v1_candidates) <= FAR_MAX_CANDIDATES && COUNT(v2_candidates) <= FAR_MAX_CANDIDATES,
               "a result must hold every candidate");

static far_pattern kernel_pattern(const far_head_entry *candidate, int64_t tokens)
{
    (void)tokens;
    far_pattern pattern = far_entry_pattern(candidate);
    if (pattern.kind == FAR_VERTICAL_SLASH)
        pattern.forced_offsets.value = FAR_FEW_FORCED_OFFSETS;
    return pattern;
}

static far_pattern exact_pattern(const far_head_entry *candidate, int64_t tokens)
{
    far_pattern pattern = kernel_pattern(candidate, tokens);
    if (pattern.kind == FAR_STREAMING) {
        pattern.window++; /* MInference's mask is one key wider than its kernel */
    } else if (pattern.kind == FAR_VERTICAL_SLASH) {
        pattern.exact = true;
    } else {
        pattern.block_size = SMALL_BLOCK;
        pattern.blocks = (tokens + SMALL_BLOCK - 1) / SMALL_BLOCK / candidate->vertical;
    }
    return pattern;
}

/* The share of a row's dense probability that a pattern keeps is the ratio of the two softmax denominators. */
static double mean_recall(const float *sparse_lse, const float *dense_lse, int64_t rows)
{
    double sum = 0;
    for (int64_t row = FIRST_JUDGED_ROW; row < rows; row++)
        sum += exp((double)sparse_lse[row] - dense_lse[row]);
    return sum / (double)(rows - FIRST_JUDGED_ROW);
}

static double count_misses(const float *sparse, const float *dense, int64_t elements)
{
    int64_t misses = 0;
    for (int64_t i = 0; i < elements; i++)
        misses += fabsf(sparse[i] - dense[i]) > 0.005F;
    return (double)misses;
}

static void as_vertical_slash(far_head_entry *winner)
{
    if (winner->kind == FAR_BLOCK_SPARSE) {
        winner->vertical = far_default_entry.vertical;
        winner->slash = far_default_entry.slash;
    }
    winner->kind = FAR_VERTICAL_SLASH;
}

const far_method *far_method_of(far_search_method method)
{
    static const far_method v1 = {
        .min_tokens = FAR_SEARCH_V1_MIN_TOKENS,
        .candidates = v1_candidates,
        .candidate_count = COUNT(v1_candidates),
        .pattern = exact_pattern,
        .judges_lse = true,
        .score = mean_recall,
        .relabel = as_vertical_slash,
    };
    static const far_method v2 = {
        .min_tokens = 1,
        .candidates = v2_candidates,
        .candidate_count = COUNT(v2_candidates),
        .pattern = kernel_pattern,
        .score = count_misses,
        .lowest_wins = true,
    };
    switch (method) {
    case FAR_SEARCH_V1:
        return &v1;
    case FAR_SEARCH_V2:
        return &v2;
    }
    return NULL;
}

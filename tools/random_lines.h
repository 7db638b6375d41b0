/* Columns and offsets drawn at random, which cluster as those of real heads do. */
#ifndef RANDOM_LINES_H
#define RANDOM_LINES_H

#include "outcome.h"

#include <farattn/sparse.h>

/* The columns are the first 30 and others at random. The offsets are one band from 0, or if `clustered`, half that band
 * and half runs of 16 whose starts are uniform in the logarithm. */
typedef struct line_recipe {
    int64_t columns, offsets;
    bool clustered;
} line_recipe;

/* Vertical-slash for all heads, over lines that are yet to be given. */
extern const far_sparse given_lines;

/* Describes lists for each head of Q, which hold at most half of the keys. */
far_lines random_lines_describe(const line_recipe *recipe, const far_attention *attention);

/* Fills those lists, once allocated, each in ascending order. */
outcome random_lines_upload(const line_recipe *recipe, uint64_t seed, far_context *context, const far_lines *lines,
                            int64_t keys);

#endif

/* The sparse patterns in float64, straight from their definitions: what a head sees, and what it should choose. */
#ifndef REFERENCE_SPARSE_H
#define REFERENCE_SPARSE_H

#include "reference.h"

#include <farattn/kv.h>
#include <farattn/sparse.h>

/* Entries in any order. Those that are repeated, negative or too large are ignored. */
typedef struct reference_list {
    const int32_t *entries;
    int64_t count;
} reference_list;

/* One head whose lines or blocks are known, so that the pattern's budgets play no part. */
typedef struct reference_head {
    far_pattern pattern;
    int64_t queries, keys;
    reference_list columns, offsets; /* of FAR_VERTICAL_SLASH; the dilated kinds need none */
    reference_list blocks;           /* of FAR_BLOCK_SPARSE: `count` entries for each block of queries */
} reference_head;

/* Fills `seen`, [keys], for the query with this index. Returns false if memory runs out. */
bool reference_seen_keys(const reference_head *head, int64_t query, bool *seen);

/* The keys seen, summed over all queries, or -1 if memory runs out. */
int64_t reference_attended_pairs(const reference_head *head);

int64_t reference_block_size(const far_pattern *pattern);

/* The fixed lines of a dilated kind, ascending. */
typedef struct reference_dilation {
    far_line_counts counts;
    int32_t columns[1024], offsets[4096];
} reference_dilation;

void reference_dilate(far_pattern_kind kind, int64_t keys, reference_dilation *lines);

/* A choice is the reference_top() of some scores, among which forced entries are infinite. For these functions the
 * stage's `query` holds all the head's queries, [queries, dim], and its `values` and `seen` play no part. */

/* How many lines a vertical-slash head keeps. */
far_line_counts reference_line_budget(const far_pattern *pattern, int64_t keys);

/* Fills `columns` and `offsets`, both [keys]. It reads only the last 64 queries. Returns false if memory runs out. */
bool reference_line_scores(const reference_stage *head, const far_pattern *pattern, double *columns, double *offsets);

/* Fills `scores` for the key blocks up to the query block's own, and returns their number. `magnitudes`, if given,
 * receives the sum of the absolute terms of each score, by which its rounding is judged. */
int64_t reference_block_scores(const reference_stage *head, const far_pattern *pattern, int64_t query_block,
                               double *scores, double *magnitudes);

/* SnapKV's score of a key among the `count` before the window. It reads only the selection's options. */
double reference_pooled_score(const far_key_selection *selection, const float *scores, int64_t count, int64_t key);

/* Writes the indices of the min(budget, count) largest scores in ascending order, ties going to the lower index.
 * Returns their number, or -1 if memory runs out. */
int64_t reference_top(const double *scores, int64_t count, int64_t budget, int32_t *chosen);

#endif

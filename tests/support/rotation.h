/* A table row that describes a call of far_rotate(), its seeded tensors, and the judging of its result. */
#ifndef TESTS_ROTATION_H
#define TESTS_ROTATION_H

#include "problem.h"

typedef enum placement { APART, IN_PLACE, SAME_VIEW } placement;

/* What is left out is 2 batch items, 3 heads, 37 tokens, dim 64, f16 and PADDED. */
typedef struct rotation_case {
    const char *name;
    far_rope rope;
    positions_case positions;
    tables_case tables;
    int64_t batch, heads, tokens, dim;
    far_type type, out_type; /* the second defaults to the first */
    array_layout layout, out_layout;
    placement placement;
    bool keys;
} rotation_case;

typedef struct test_rotation {
    rotation_case spec;
    test_array x, out; /* in place they share their memory, but not their `values` */
    test_rope rope;
    test_positions positions;
    far_rotation call;
} test_rotation;

test_rotation rotation_create(rotation_case spec);

/* Judges one row of `out`, which has been read. Rows count through batch, heads and tokens. */
void expect_rotated_row(const test_rotation *rotation, int64_t row);

/* Runs the call, which must succeed, and judges every row. */
void rotate_and_judge(const test_rotation *rotation);

#endif

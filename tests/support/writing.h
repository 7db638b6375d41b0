/* A table row that describes a call of far_write_kv(), and the seeded tensors that are made from it. */
#ifndef TESTS_WRITING_H
#define TESTS_WRITING_H

#include "array.h"

#include <farattn/kv.h>

typedef struct side_case {
    far_type from, to;
    int64_t dim;
    array_layout layout, cache_layout;
    double scale;
} side_case;

/* What is left out is 2 batch items, 3 heads and 21 tokens, which go to a slice. */
typedef struct write_case {
    const char *name;
    side_case k, v;
    int64_t page_size;
    int64_t picked, group; /* tokens of each head, and heads for each of the source's */
    int64_t batch, heads, tokens;
} write_case;

typedef struct side {
    side_case spec;
    test_array rows, cache;
} side;

typedef struct test_write {
    union {
        struct {
            side k, v;
        };
        side sides[2];
    };
    test_array slots, picks;
    far_kv_write call;
} test_write;

/* clang-format off */
#define HALVES {FAR_F16, FAR_F16, 64}, {FAR_F16, FAR_F16, 64}
#define BLOCKS {FAR_F32, FAR_Q8_0, 128}, {FAR_F32, FAR_Q4_0, 128}
#define NARROWED {FAR_F32, FAR_F16, 64}, {FAR_F32, FAR_BF16, 64}
/* clang-format on */

test_write write_create(write_case c);

/* Requires each cache's whole buffer to hold what far_convert() gives where the call wrote, and its old bytes
 * elsewhere. */
void expect_stored(const test_write *w);
void expect_nothing_stored(const test_write *w);

#endif

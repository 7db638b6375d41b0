/* Seeded positions and tables, for rotation and ReRoPE. */
#ifndef TESTS_ROTARY_H
#define TESTS_ROTARY_H

#include "array.h"

#include <reference.h>

typedef enum id_style {
    NO_IDS,
    CONSECUTIVE,
    GAPPED,   /* rising by 0 to 3 */
    SHUFFLED, /* the consecutive ones in any order */
} id_style;

typedef struct positions_case {
    far_optional_int first; /* of ids too */
    bool constant;
    id_style ids;
    bool per_batch; /* each batch item has its own ids, which start later than the last one's */
    array_layout layout;
} positions_case;

typedef struct test_positions {
    test_array ids; /* nameless if there are none */
    far_positions call;
} test_positions;

test_positions positions_create(const char *name, positions_case spec, int64_t batch, int64_t tokens, const char *seed);

/* As the reference takes them. */
const int32_t *ids_of(const test_positions *positions, int64_t batch);

/* Every angle in a table is random, so that no row can pass for another, nor row 0 for no rotation. */
typedef struct tables_case {
    int64_t positions; /* 0 leaves the angles to the library */
    far_type type;     /* default f32 */
    bool per_batch;
    bool full_width; /* with NaN in the second half */
    array_layout layout;
} tables_case;

typedef struct test_rope {
    test_array cos, sin; /* nameless if there are none */
    far_rope call;
    const reference_rope *references; /* one for each batch item */
} test_rope;

test_rope rope_create(far_rope options, tables_case tables, int64_t batch, int64_t dim, const char *seed);

#endif

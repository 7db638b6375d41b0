/* A table row that describes a layer and its tokens, and the seeded weights and inputs that are made from it. */
#ifndef TESTS_MODEL_H
#define TESTS_MODEL_H

#include "conversation.h"

#include <layer.h>

typedef struct layer_case { /* NOLINT(clang-analyzer-optin.performance.Padding): grouped by meaning */
    /* The attention within. Its keys are the tokens, and its queries are the last of them, unless `kv_width` is set. */
    test_case attention;
    far_layer_options options; /* without heads and tensors */
    int64_t width;             /* default 72 */
    int64_t kv_width;          /* unless 0, K and V have an input of their own */
    bool separate, biased;
    bool affine; /* the norms have weights, and with `biased` also biases */
    array_layout weight_layout;
    struct operand x, y; /* the types default to the attention's */

    bool rotates;
    far_rope rope;
    positions_case positions; /* of the keys; default from 0 */
} layer_case;

typedef struct test_model {
    layer_case spec;      /* with the defaults filled in */
    test_problem problem; /* has the attention's options and lse, and on the host the reference's Q, K and V */
    test_array x, kv_x, y;
    test_positions positions;
    far_layer_options options;
    reference_layer reference;
    far_layer *layer;
    far_kv_cache *cache;
} test_model;

/* Each returns true if, for want of CLBlast, it has skipped the running test, or given the suite only a skipped one. */
bool lacks_clblast(void);
bool suite_lacks_clblast(Suite *suite);

/* The layer is not made yet. */
test_model *model_describe(layer_case spec);
void model_open(test_model *self, far_context *context);
test_model *model_create(layer_case spec, far_context *context);

void model_add_cache(test_model *self, far_context *context, cache_kind kind);
far_stream_cache *model_stream(const test_model *self, far_context *context, int64_t window);

/* All the queries, and the keys from `stored` on. */
far_layer_step whole_step(const test_model *self, int64_t stored);

/* For a case with a query for each key. */
far_layer_step step_over(const test_model *self, int64_t first, int64_t count);

/* Judges y and lse, in a spread of rows if there are many. `prompt` is the length that SnapKV compressed, if any. */
void judge_model(const test_model *self, int64_t prompt);

/* Judges one row of y, which has been read, after project_keys(). */
void project_keys(const test_model *self);
void expect_layer_row(const test_model *self, token_place place, int64_t prompt, double bound);

#endif

/* A problem whose keys go through a managed KV cache. Unless a test says otherwise it has a query for each key, and is
 * fed in steps. */
#ifndef TESTS_CONVERSATION_H
#define TESTS_CONVERSATION_H

#include "harness.h"

#include <farattn/kv_cache.h>

/* Sizes count tokens of one head, so that a kind behaves alike at any shape and type. */
typedef struct cache_kind {
    const char *name;
    int64_t buffer_tokens, budget_tokens;
    far_snap_options snap;
    int64_t part_heads; /* unless 0, steps come in parts of this many KV heads */
} cache_kind;

/* For conversations of 150 to 450 tokens. The lossless kinds come first. */
enum {
    GROWING,
    HEADS_APART, /* a buffer ends up with one or two heads */
    SPANNING,    /* and with part of one */
    ON_HOST,     /* a slot holds a whole head */
    ON_HOST_IN_PIECES,
    LOSSLESS_KINDS,
    SNAPPED = LOSSLESS_KINDS,
    SNAPPED_SPANNING,
    CACHE_KINDS,
};
extern const cache_kind cache_kinds[CACHE_KINDS];

typedef struct conversation {
    test_problem problem;
    far_kv_cache_options options;
    int64_t part_heads;
    far_context *context;
    far_kv_cache *cache;
} conversation;

/* A cache takes its shape from a case with its defaults, and its types too unless `options` has them. */
far_kv_cache_options cache_options(const test_case *spec, cache_kind kind, far_kv_cache_options options);
far_kv_cache *cache_create(far_context *context, far_kv_cache_options options);

/* The cache is not made yet. */
conversation conversation_describe(test_case inputs, cache_kind kind, far_kv_cache_options options);
void conversation_open(conversation *self, far_context *context);

/* Causal, with three KV heads for six, and open. */
conversation usual_conversation(far_context *context, cache_kind kind, int64_t tokens);

int64_t position_of(const conversation *self);

/* The problem's call for some of its tokens, and part of a step for some KV heads. */
far_attention step_of(const conversation *self, int64_t first, int64_t count);
far_attention heads_of(const conversation *self, far_attention step, int64_t first_kv_head, int64_t count);

/* The problem's whole call, as a step that brings the keys which are not stored yet. */
far_attention closing_step(const conversation *self);

/* The next tokens as one step. Feeding must succeed, and keeps to `part_heads`. */
far_status try_next(const conversation *self, int64_t count, const far_call *call);
far_report feed(const conversation *self, int64_t count, far_call call);
void feed_the_rest(const conversation *self);
void store_only(const conversation *self, int64_t count);

/* Requires the cache to hold the inputs as the host would convert them, SnapKV to have kept what the reference would,
 * and every result to be the reference's over what was stored. `prompt` is the length of the first step. */
void judge_conversation(const conversation *self, int64_t prompt);

#endif

/* Sparse patterns and ReRoPE in batches of sequences. */
#include "support/batch_harness.h"

#define EVERY_KIND \
    .heads = 4, .kv_heads = 2, \
    .sparse = {{{ESTIMATED(40, 55), .forced_offsets = FAR_SET(53)}, {STREAMING(5, 70)}, {FAR_DENSE}, {SELECTED(2)}}}
#define GIVEN_LINES .patterns = {{FAR_VERTICAL_SLASH}}, .columns = {HOSTILE, 30}, .offsets = {HOSTILE, 3}
#define STREAM .sparse = {{{STREAMING(3, 40), .dense_rows = 2}}}

/* Fresh prompts, prefixes of whole blocks and not, a step of two queries, and a decode. */
#define SERVED SEQUENCES({400, 400}, {130, 130 + 256}, {100, 100 + 270}, {257, 257}, {2, 2 + 320}, {1, 2049})

static const batch_case on_every_path[] = {
    {{"one stream for all heads", STREAM}, SERVED, PAGES_OF(16), .after_prefix = true},
    {{"given lines", .sparse = {GIVEN_LINES}}, SERVED, PAGES_OF(16), .after_prefix = true},
};

static const batch_case sparse[] = {
    {{"fresh prompts alone take patterns", EVERY_KIND, .repeats = 1}, SERVED, PAGES_OF(16)},
    {{"after a prefix too", EVERY_KIND}, SERVED, PAGES_OF(16), .after_prefix = true},
    {{"the leading prompts alone", EVERY_KIND}, SERVED, PAGES_OF(64), .after_prefix = true, .prompts = 2},
    {{"bounded", EVERY_KIND}, SERVED, PAGES_OF(17), .after_prefix = true, .bounded = true},
    {{"bounds beyond the tensors", EVERY_KIND},
     SERVED,
     PAGES_OF(16),
     .after_prefix = true,
     .bounded = true,
     .slack = 3000},
    {{"packed", EVERY_KIND}, SERVED, .after_prefix = true, .stray_rows = 3},
    {{"left-padded", EVERY_KIND},
     SEQUENCES({300, 300}, {300, 428}, {300, 301}, {300, 100}),
     .storage = LEFT_PADDED,
     .queries_in_batch = true,
     .after_prefix = true},
    {{"decodes first", EVERY_KIND}, SEQUENCES({1, 700}, {1, 65}, {330, 330}, {1, 9}, {400, 400}), PAGES_OF(16)},
    {{"no prompts", EVERY_KIND}, SEQUENCES({1, 700}, {1, 321}), PAGES_OF(16), .after_prefix = true, .bounded = true},
    {{"tiny and empty prompts", EVERY_KIND},
     SEQUENCES({0, 0}, {1, 1}, {63, 63}, {0, 64}, {5, 0}, {300, 300}, {2, 2}),
     PAGES_OF(16),
     .after_prefix = true},
    {{"prompts that share pages", EVERY_KIND},
     SEQUENCES({300, 300}, {100, 356}),
     PAGES_OF(16),
     .shared_keys = 256,
     .after_prefix = true},
    {{"any prefix will do without blocks", .sparse = {{{ESTIMATED(40, 50)}, {STREAMING(4, 30)}}}},
     SERVED,
     PAGES_OF(16),
     .after_prefix = true},
    {{"only dense heads", .sparse = {.pattern_count = 1}}, SERVED, PAGES_OF(16)},
    {{"dilated", .heads = 1, .sparse = {{{FAR_DILATED_2}}}},
     SEQUENCES({70, 7500}, {200, 200}, {1, 7500}),
     PAGES_OF(64),
     .after_prefix = true},
    {{"given lines of the leading prompts", .sparse = {GIVEN_LINES}}, SERVED, PAGES_OF(16), .prompts = 3},
    {{"given blocks", .sparse = {{{FAR_BLOCK_SPARSE}}, .blocks = {HOSTILE, 4}}},
     SERVED,
     PAGES_OF(16),
     .after_prefix = true,
     .bounded = true},
    {{"a mask of blocks", .sparse = {{{FAR_BLOCK_SPARSE}}, .blocks = {SCATTERED, 3}, .as_mask = true}},
     SERVED,
     PAGES_OF(16),
     .bounded = true},
    {{"vLLM's pages", EVERY_KIND, VLLM_PAGES}, SERVED, PAGES_OF(16), .after_prefix = true},

    {{"exact lines", .sparse = {{{ESTIMATED(40, 50), .exact = true}}}, .reach = GPU_PATHS},
     SERVED,
     PAGES_OF(16),
     .after_prefix = true},
    {{"blocks of 32", .sparse = {{{SELECTED(3), .block_size = 32}}}, .reach = GPU_PATHS},
     SEQUENCES({200, 200}, {70, 70 + 96}, {70, 70 + 80}),
     PAGES_OF(16),
     .after_prefix = true},
    {{"bf16, dim 128", EVERY_KIND, .dim = 128, .type = FAR_BF16, .reach = GPU_PATHS}, SERVED, PAGES_OF(16)},
};

/* On a CPU, the races suite takes the generic path through estimates, selections and ReRoPE. */
static void add_on_fast_paths(Suite *suite, const batch_case *table, int count)
{
    for (int i = 0; i < count; i++) {
        batch_case spec = table[i];
        OR_DEFAULT(spec.base.reach, FAST_PATHS);
        add_batch_case(suite, spec);
    }
}

PART_SUITE(sparse_batches)
{
    add_batch_cases(suite, on_every_path, COUNT(on_every_path));
    add_on_fast_paths(suite, sparse, COUNT(sparse));
}

#define CAUSAL .options = {.causal = true}
#define MIXED SEQUENCES({150, 150}, {1, 1500}, {0, 9}, {70, 260}, {3, 76}, {1, 20})
#define PROMPTS SEQUENCES({70, 70}, {70, 400}, {70, 146}), .queries_in_batch = true
#define DECODES SEQUENCES({1, 2100}, {1, 75}, {1, 76}, {1, 0}), .queries_in_batch = true

static const batch_case rerope[] = {
    {{"ReRoPE over pages", CAUSAL, .rerope = {75}}, MIXED, PAGES_OF(16)},
    {{"decodes over pages", .heads = 4, .kv_heads = 1, .rerope = {75}}, DECODES, PAGES_OF(16)},
    {{"pages of 3", CAUSAL, .rerope = {75}}, MIXED, PAGES_OF(3), .bounded = true},
    {{"bounds beyond the tensors", CAUSAL, .rerope = {75}}, MIXED, PAGES_OF(16), .bounded = true, .slack = 3000},
    {{"a window of 1", CAUSAL, .rerope = {1}}, MIXED, PAGES_OF(16)},
    {{"not causal", .rerope = {40}}, SEQUENCES({150, 150}, {30, 130}, {2, 200}), PAGES_OF(16)},
    {{"offsets", .rerope = {40}},
     SEQUENCES({70, 300, FAR_SET(0)}, {2, 300, {130}}, {5, 99}, {2, 300, {5000}}),
     PAGES_OF(16)},
    {{"a window beyond all keys", CAUSAL, .rerope = {5000}}, MIXED, PAGES_OF(16)},
    {{"log-n, from position 1000", CAUSAL, .rerope = {75, .k_positions = {{1000}}, .log_n_length = 100}},
     MIXED,
     PAGES_OF(16)},

    {{"left-padded", CAUSAL, .rerope = {75}, .reach = GPU_PATHS}, PROMPTS, .storage = LEFT_PADDED},
    {{"leaky", CAUSAL, .rerope = {75, .leak = 8}, .reach = GPU_PATHS}, PROMPTS, PAGES_OF(16)},
    {{"leaky, with bounds beyond the tensors", CAUSAL, .rerope = {75, .leak = 8}, .reach = GPU_PATHS},
     PROMPTS,
     .storage = RIGHT_PADDED,
     .bounded = true,
     .slack = 3000},
    {{"prepared pairs", CAUSAL, .rerope = {75, .prepared = true}, .reach = GPU_PATHS}, PROMPTS},
    {{"packed", CAUSAL, .rerope = {75}, .reach = GPU_PATHS}, MIXED, .stray_rows = 2},
    {{"left-padded decodes", .rerope = {75}, .reach = GPU_PATHS}, DECODES, .storage = LEFT_PADDED},
    {{"leaky and packed", CAUSAL, .rerope = {75, .leak = 8}, .reach = GPU_PATHS}, MIXED},
    {{"prepared and packed", CAUSAL, .rerope = {75, .prepared = true}, .reach = GPU_PATHS}, MIXED},
    {{"tables for each sequence", CAUSAL, .rerope = {75, .tables = {1500, .per_batch = true}}, .reach = GPU_PATHS},
     MIXED,
     PAGES_OF(16),
     .bounded = true},
    {{"ids for each sequence", CAUSAL,
      .rerope = {75, {.ids = SHUFFLED, .per_batch = true}, {.ids = GAPPED, .per_batch = true}}, .reach = GPU_PATHS},
     MIXED,
     PAGES_OF(16),
     .bounded = true},
    {{"ReRoPE over vLLM's pages", CAUSAL, VLLM_PAGES, .rerope = {75}, .reach = GPU_PATHS}, MIXED, PAGES_OF(16)},
    {{"ReRoPE with a bias", CAUSAL, .rerope = {75}, .bias = {FAR_F32, SOME_KEYS}, .reach = GPU_PATHS},
     MIXED,
     .bounded = true},
};

PART_SUITE(rerope_batches) { add_on_fast_paths(suite, rerope, COUNT(rerope)); }

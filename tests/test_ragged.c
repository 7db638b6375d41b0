/* Batches whose sequences differ in length, in every storage, and pages of every size and layout. */
#include "support/batch_harness.h"

#define CAUSAL .options = {.causal = true}
#define GROUPED .heads = 4, .kv_heads = 2

/* Each of these runs in each storage. */
static const batch_case batches[] = {
    {{"prompts", CAUSAL}, SEQUENCES({130, 130}, {1, 1}, {64, 64}, {65, 65}, {17, 17})},
    {{"full attention", .heads = 3, .kv_heads = 1}, SEQUENCES({70, 33}, {3, 200}, {20, 64}, {1, 1})},
    {{"more queries than keys", CAUSAL}, SEQUENCES({140, 9}, {5, 2}, {66, 65})},
    {{"decodes", CAUSAL, GROUPED, .repeats = 2}, SEQUENCES({1, 900}, {1, 3}, {1, 4100}, {1, 64}), .bounded = true},
    {{"decodes without q_starts", GROUPED}, SEQUENCES({1, 2500}, {1, 0}, {1, 17}), .queries_in_batch = true},
    {{"padded prompts", CAUSAL}, SEQUENCES({70, 70}, {70, 200}, {70, 31}, {70, 0}), .queries_in_batch = true},
    {{"short steps", CAUSAL, GROUPED}, SEQUENCES({4, 300}, {8, 700}, {1, 70}, {7, 7}), .bounded = true},
    {{"steps either side of 16 rows", CAUSAL}, SEQUENCES({16, 300}, {17, 300}, {15, 700}, {1, 90})},
    {{"groups of 33", CAUSAL, .heads = 33, .kv_heads = 1}, SEQUENCES({1, 200}, {5, 70}, {2, 2})},
    {{"prompts among decodes", CAUSAL, GROUPED}, SEQUENCES({1, 3000}, {150, 150}, {1, 5}, {70, 333}, {2, 130})},
    {{"empty sequences", CAUSAL}, SEQUENCES({0, 0}, {0, 70}, {70, 0}, {5, 9}, {0, 0}, {1, 0}, {70, 70}, {0, 3})},
    {{"only empty sequences"}, SEQUENCES({0, 0}, {0, 5}), .stray_rows = 3},
    {{"no keys at all"}, SEQUENCES({2, 0}, {70, 0})},
    {{"one sequence", CAUSAL}, SEQUENCES({70, 131})},
    {{"rows of no sequence", CAUSAL, GROUPED}, SEQUENCES({70, 90}, {1, 700}, {3, 40}), .stray_rows = 67},
    {{"offsets", CAUSAL}, SEQUENCES({70, 200, FAR_SET(0)}, {70, 90, {-30}}, {3, 1100, {800}}, {9, 40}, {1, 50, {99}})},
    {{"extreme offsets", .options = {.window = FAR_SET(50), .sinks = 3}},
     SEQUENCES({70, 90, {INT32_MAX}}, {70, 90, {INT32_MIN}}, {2, 90, {INT32_MAX}}, {2, 90, {INT32_MIN}})},
    {{"one offset for all", .options = {.causal = true, .q_offset = FAR_SET(10)}}, SEQUENCES({70, 200}, {2, 5})},
    {{"a window with sinks", .options = {.window = FAR_SET(70), .sinks = 5}},
     SEQUENCES({200, 200}, {1, 700}, {3, 72}, {40, 400})},
    {{"left and right", .options = {.window_left = FAR_SET(30), .window_right = FAR_SET(9)}},
     SEQUENCES({100, 140}, {8, 500}, {90, 20})},
    {{"a complement", .options = {.window = FAR_SET(40), .complement = true}}, SEQUENCES({100, 140}, {2, 41})},
    {{"bounds beyond the tensors", CAUSAL}, SEQUENCES({70, 70}, {1, 700}), .bounded = true, .slack = 1 << 20},
    {{"no lse", CAUSAL, .without_lse = true}, SEQUENCES({70, 70}, {1, 700})},
};

static const struct {
    const char *name;
    key_storage storage;
} storages[] = {
    {"packed", PACKED_KEYS},
    {"right-padded", RIGHT_PADDED},
    {"left-padded", LEFT_PADDED},
    {"paged", PAGED},
};

#define MIXED SEQUENCES({70, 70}, {1, 700}, {0, 9}, {33, 260}, {3, 48})
#define DECODES SEQUENCES({1, 700}, {1, 16}, {1, 17}, {1, 0}, {1, 257}), .queries_in_batch = true
#define BIASED(...) .bias = {FAR_F32, __VA_ARGS__}, .reach = FAST_PATHS

static const batch_case unpaged[] = {
    {{"only q_starts", CAUSAL}, SEQUENCES({70, 90}, {1, 90}, {0, 90}), .storage = EQUAL_KEYS},
    {{"only q_offsets", CAUSAL},
     SEQUENCES({5, 90, FAR_SET(0)}, {5, 90, {40}}),
     .storage = EQUAL_KEYS,
     .queries_in_batch = true},
    {{"no lists", CAUSAL}, SEQUENCES({70, 90}, {70, 90}), .storage = EQUAL_KEYS, .queries_in_batch = true},
    {{"starts in separate batch items", CAUSAL}, MIXED, .storage = STAGGERED_KEYS},
    {{"starts in any order", CAUSAL}, MIXED, .storage = REVERSED_KEYS},
    {{"token-major", CAUSAL, GROUPED, .layout = TOKEN_MAJOR}, MIXED},
    {{"tensors and lists without gaps", CAUSAL, .layout = PACKED}, MIXED, .list_layout = PACKED},
    {{"lists at odd offsets", CAUSAL}, MIXED, .storage = LEFT_PADDED, .list_layout = ODD_OFFSET},
    {{"more sequences than work-items", CAUSAL, .heads = 1}, SEQUENCES({1, 9}, {0, 2}, {18, 18}, {2, 5}), .rounds = 70},
    {{"a long prompt among short ones", CAUSAL}, SEQUENCES({3, 3}, {1100, 1100}, {20, 20}), .bounded = true},

    {{"a bias", CAUSAL, GROUPED, BIASED(SOME_KEYS)}, MIXED, .bounded = true},
    {{"one bias for all", BIASED(SOME_ROWS, {[FAR_BATCH] = true})}, MIXED, .storage = LEFT_PADDED, .bounded = true},
    {{"a bias for each key", BIASED(SOME_KEYS, {[FAR_TOKENS] = true})}, DECODES, .bounded = true},

    {{"f32", CAUSAL, .type = FAR_F32, .reach = GPU_PATHS}, MIXED},
    {{"bf16, dim 128", CAUSAL, GROUPED, .dim = 128, .type = FAR_BF16, .reach = GPU_PATHS}, MIXED},
    {{"dims 72 and 40", CAUSAL, .dim = 72, .v_dim = 40, .reach = GPU_PATHS}, MIXED, .storage = LEFT_PADDED},
    {{"odd strides", CAUSAL, .layout = ODD_STRIDES, .reach = GPU_PATHS}, MIXED},
};

static const batch_case paged[] = {
    {{"shared pages", CAUSAL}, SEQUENCES({1, 200}, {30, 130}, {1, 100}, {2, 300}), PAGES_OF(16), .shared_keys = 100},
    {{"one page each", CAUSAL}, SEQUENCES({70, 70}, {1, 300}, {1, 1000}), PAGES_OF(1000)},
    {{"a table without gaps", CAUSAL, .layout = PACKED}, MIXED, PAGES_OF(16), .list_layout = PACKED},
    {{"a transposed table", CAUSAL}, MIXED, PAGES_OF(16), .list_layout = TRANSPOSED},
    {{"many decodes", .heads = 1}, SEQUENCES({1, 40}, {1, 7}), .rounds = 40, PAGES_OF(8), .bounded = true},
    {{"a long prompt in pages", CAUSAL, .heads = 1}, SEQUENCES({700, 1100}), PAGES_OF(32)},

    {{"a bias over pages", CAUSAL, .bias = {FAR_F16, SOME_KEYS}, .reach = GPU_PATHS},
     MIXED,
     PAGES_OF(16),
     .bounded = true},
    {{"f32 pages", CAUSAL, .type = FAR_F32, .reach = GPU_PATHS}, MIXED, PAGES_OF(16)},
    {{"bf16 pages, dim 128", CAUSAL, GROUPED, .dim = 128, .type = FAR_BF16, .reach = GPU_PATHS}, MIXED, PAGES_OF(16)},
    {{"pages of dim 256", CAUSAL, .dim = 256, .reach = GPU_PATHS}, MIXED, PAGES_OF(8)},
    {{"pages of dims 72 and 40", CAUSAL, .dim = 72, .v_dim = 40, .reach = GPU_PATHS}, MIXED, PAGES_OF(24)},
    {{"pages at odd offsets", CAUSAL, .layout = ODD_OFFSET, .reach = GPU_PATHS}, MIXED, PAGES_OF(16)},
    {{"vLLM's pages of dim 72", CAUSAL, .dim = 72, VLLM_PAGES, .reach = GPU_PATHS}, MIXED, PAGES_OF(8)},
    {{"vLLM's pages of dim 320", CAUSAL, .dim = 320, VLLM_PAGES, .reach = GPU_PATHS}, MIXED, PAGES_OF(16)},
    {{"vLLM's pages in f32", CAUSAL, .type = FAR_F32, VLLM_PAGES, .reach = GPU_PATHS}, MIXED, PAGES_OF(16)},
};

static void add_in_storage(Suite *suite, bool pages)
{
    for (int i = 0; i < COUNT(batches); i++)
        for (int j = 0; j < COUNT(storages); j++) {
            batch_case spec = batches[i];
            spec.base.name = format("%s, %s", spec.base.name, storages[j].name);
            spec.storage = storages[j].storage;
            spec.page_size = 16;
            if (pages == (spec.storage == PAGED))
                add_batch_case(suite, spec);
        }
}

START_TEST(a_batch_of_no_sequences_writes_nothing)
{
    const test_batch b = batch_create((batch_case){{"none"}, SEQUENCES({5, 9})});
    b.lists->q_starts.shape[FAR_BATCH] = b.lists->k_starts.shape[FAR_BATCH] = 1;
    attend(rig.contexts[_i], &b.whole, (far_call){0});
    expect_ok(far_finish(rig.contexts[_i]));
    expect_nothing_written(&b.whole);
}
END_TEST

PART_SUITE(ragged)
{
    add_on_paths(suite, a_batch_of_no_sequences_writes_nothing);
    add_in_storage(suite, false);
    add_batch_cases(suite, unpaged, COUNT(unpaged));
}

PART_SUITE(pages)
{
    add_in_storage(suite, true);
    add_batch_cases(suite, paged, COUNT(paged));
}

PART_SUITE(page_sizes)
{
    static const int sizes[] = {1, 3, 8, 16, 17, 48, 64, 256};
    static const batch_case layouts[] = {
        {{"head-major", CAUSAL, GROUPED}, MIXED},
        {{"token-major", CAUSAL, GROUPED, .layout = TOKEN_MAJOR}, MIXED},
        {{"vLLM's", CAUSAL, GROUPED, VLLM_PAGES}, MIXED},
        {{"decode from token-major", GROUPED, .layout = TOKEN_MAJOR}, DECODES},
        {{"decode from vLLM's", GROUPED, VLLM_PAGES}, DECODES},
        {{"a window over", .options = {.window = FAR_SET(45), .sinks = 2}}, MIXED},
    };
    for (int i = 0; i < COUNT(layouts); i++)
        for (int j = 0; j < COUNT(sizes); j++) {
            batch_case spec = layouts[i];
            spec.base.name = format("%s pages of %d", spec.base.name, sizes[j]);
            spec.storage = PAGED;
            spec.page_size = sizes[j];
            add_batch_case(suite, spec);
        }
}

/* Numbers of queries, keys and heads. One kernel serves nearly all of them. */
#include "support/harness.h"

static const test_case cases[] = {
    {"no queries", 0, 70},
    {"no keys", 70, 0},
    {"no keys, causal", 70, 0, {.causal = true}},
    {"no queries or keys", 0, 0},
    {"no lse", 130, 130, {.causal = true}, .without_lse = true},
    {"batch of 5", 70, 150, {.causal = true}, .batch = 5, .heads = 3},

    {"decode", 1, 5000, .heads = 8, .kv_heads = 2, .repeats = 3},
    {"decode, one head", 1, 40001, .heads = 1},
    {"decode, batch", 1, 2049, {.causal = true}, .batch = 7, .heads = 4, .kv_heads = 1},
    {"decode, no lse", 1, 9000, .without_lse = true},
    {"decode in a window", 1, 20000, {.window = FAR_SET(7001)}},
    {"decode with sinks", 2, 20000, {.window = FAR_SET(5000), .sinks = 130}},
    {"decode of a complement", 3, 20000, {.window = FAR_SET(9000), .complement = true}},
    {"decode that sees the first keys only", 4, 20000, {.causal = true, .q_offset = FAR_SET(-2)}},
    {"a few queries over many keys", 5, 12345, {.causal = true}, .heads = 6, .kv_heads = 2},
    {"a tile of queries over many keys", 129, 16001, {.causal = true}, .heads = 1, .repeats = 1},
    {"many queries over one key", 3000, 1},

    {"thousands of tiles", 300, 140, .batch = 9, .heads = 48, .kv_heads = 16},
    {"thousands of tiles, causal", 257, 257, {.causal = true}, .batch = 10, .heads = 32, .repeats = 1},
    {"thousands of tiles, most of them empty", 1000, 70, {.causal = true}, .batch = 3, .heads = 32},
    {"thousands of tiny heads", 2, 3, .batch = 70, .heads = 70},
    {"long and causal", 4100, 4100, {.causal = true}, .repeats = 1},
    {"long stream", 20000, 20000, {.window = FAR_SET(300), .sinks = 4}},
    {"the same bits every time", 512, 512, {.causal = true}, .repeats = 30},
};

static void add_lengths(Suite *suite, int queries, int keys)
{
    add_case(suite, (test_case){format("%d x %d", queries, keys), queries, keys});
    add_case(suite, (test_case){format("%d x %d, causal", queries, keys), queries, keys, {.causal = true}});
}

static void add_tile_edges(Suite *suite)
{
    static const int edges[] = {2, 16, 32, 64, 80, 96, 128, 160, 192, 256, 384};
    for (int i = 0; i < COUNT(edges); i++)
        for (int length = edges[i] - 1; length <= edges[i] + 1; length++) {
            add_lengths(suite, length, length);
            add_lengths(suite, length, 200);
            add_lengths(suite, 70, length);
        }
}

static void add_head_groups(Suite *suite)
{
    static const int ratios[] = {3, 4, 7, 8, 71, 130}, lengths[] = {1, 5, 43, 130};
    for (int i = 0; i < COUNT(ratios); i++)
        for (int j = 0; j < COUNT(lengths); j++) {
            const int64_t kv_heads = ratios[i] > 64 ? 1 : 2;
            add_case(suite, (test_case){format("groups of %d, %d queries", ratios[i], lengths[j]),
                                        lengths[j],
                                        150,
                                        {.causal = true, .window_left = FAR_SET(90)},
                                        .batch = 2,
                                        .heads = ratios[i] * kv_heads,
                                        .kv_heads = kv_heads});
        }
}

SUITE("lengths")
{
    add_tile_edges(suite);
    add_head_groups(suite);
    add_cases(suite, cases, COUNT(cases));
}

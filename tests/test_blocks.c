/* Block-sparse heads, over blocks that they select or that the caller gives. */
#include "support/harness.h"

typedef struct named_blocks {
    const char *name;
    far_pattern pattern;
    list_recipe list;
} named_blocks;

/* Each of these runs at every shape below, with both block sizes. Those that are given also run as masks. */
static const named_blocks blocks[] = {
    {"the best", {SELECTED(1)}},
    {"the best 3", {SELECTED(3)}},
    {"the diagonal", {SELECTED(1), .force_diagonal = true}},
    {"the diagonal and the best 2", {SELECTED(3), .force_diagonal = true}},
    {"more than there are", {SELECTED(1000)}},
    {"scattered", {FAR_BLOCK_SPARSE}, {SCATTERED, 4}},
    {"hostile", {FAR_BLOCK_SPARSE}, {HOSTILE, 9}},
    {"all, descending", {FAR_BLOCK_SPARSE}, {STEPPED, 30, 29, -1}},
    {"odd ones", {FAR_BLOCK_SPARSE}, {STEPPED, 15, 1, 2}},
    {"none", {FAR_BLOCK_SPARSE}, EMPTY_LIST},
};

static const test_case shapes[] = {
    {"whole", 640, 640, .heads = 1}, {"ragged", 449, 449, .batch = 2, .heads = 4, .kv_heads = 2},
    {"chunk", 150, 150 + 7 * 64},    {"part of a block", 20, 20},
    {"one query", 1, 1 + 5 * 64},
};

static void add_blocks(Suite *suite, named_blocks given, test_case spec)
{
    spec.name = format("%s, %s", given.name, spec.name);
    spec.sparse = (sparse_case){{given.pattern}, .blocks = given.list};
    add_case(suite, spec);
    if (given.list.style == CHOSEN)
        return;
    spec.name = format("%s, as a mask", spec.name);
    spec.sparse.as_mask = true;
    add_case(suite, spec);
}

static const test_case special_cases[] = {
    {"no queries", 0, 128, .sparse = {{{SELECTED(2)}}}},
    {"ties go to the lower block", 700, 700, .values = RAMP, .sparse = {{{SELECTED(3)}}}},
    {"ties and a forced diagonal", 700, 700, .values = RAMP, .sparse = {{{SELECTED(3), .force_diagonal = true}}}},
    {"all scores are negative", 449, 449, .values = SUNKEN_LOGITS, .sparse = {{{SELECTED(2)}}}},
    {"padding dilutes the last block", 460, 460, .values = CREEPING_LOGITS, .sparse = {{{SELECTED(2)}}}},
    {"a budget for each head", 600, 600, .heads = 4, .kv_heads = 1,
     .sparse =
         {{{SELECTED(1)}, {SELECTED(7)}, {SELECTED(2), .force_diagonal = true}, {SELECTED(4), .block_size = 64}}}},
    {"a chunk that starts half a tile in", 200, 200 + 5 * 32, .sparse = {{{SELECTED(4), .block_size = 32}}}},
    {"a hundred of many blocks", 130, 130 + 1100 * 64, .heads = 1, .sparse = {{{SELECTED(100)}}}, .repeats = 1},
    {"many query blocks", 9000, 9000, .heads = 1, .sparse = {{{SELECTED(2)}}}},
    {"a wide mask", 70, 70 + 300 * 64, .sparse = {{{FAR_BLOCK_SPARSE}}, .blocks = {SCATTERED, 40}, .as_mask = true}},
};

SUITE("blocks")
{
    for (int i = 0; i < COUNT(blocks); i++)
        for (int j = 0; j < COUNT(shapes); j++) {
            named_blocks halved = blocks[i];
            halved.name = format("%s, blocks of 32", halved.name);
            halved.pattern.block_size = 32;
            add_blocks(suite, blocks[i], shapes[j]);
            add_blocks(suite, halved, shapes[j]);
        }

    for (array_layout layout = PACKED; layout < SAME_DIM; layout++) {
        const test_case shape = {format("layout %d", layout), 200, 200 + 3 * 64, .batch = 2};
        add_blocks(suite, (named_blocks){"given", {FAR_BLOCK_SPARSE}, {SCATTERED, 3, .layout = layout}}, shape);
        if (layout < SAME_BATCH)
            add_blocks(suite, (named_blocks){"selected", {SELECTED(2)}, {.layout = layout}}, shape);
    }
    add_cases(suite, special_cases, COUNT(special_cases));
}

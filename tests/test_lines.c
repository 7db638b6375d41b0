/* Vertical-slash over lines that the caller gives, and over the fixed lines of the dilated kinds. */
#include "support/harness.h"

typedef struct named_lines {
    const char *name;
    list_recipe columns, offsets;
} named_lines;

/* Each of these runs at every shape below. */
static const named_lines lines[] = {
    {"local", {STEPPED, 30, 0, 1}, {STEPPED, 100, 0, 1}},
    {"the diagonal alone", EMPTY_LIST, LIST(0)},
    {"clustered", {CLUSTERED, 40}, {CLUSTERED, 30}},
    {"isolated", {SCATTERED, 10}, {SCATTERED, 4}},
    {"descending", {STEPPED, 20, 600, -31}, {STEPPED, 5, 600, -150}},
    {"no offset 0", {SCATTERED, 60}, LIST(1, 200)},
    {"offset 63 is the least", {SCATTERED, 60}, LIST(63, 300)},
    {"offset 64 is the least", {SCATTERED, 60}, LIST(64, 300)},
    {"no offset below 64", {SCATTERED, 60}, {SCATTERED, 3, .first = 65}},
    {"no offsets", {SCATTERED, 20}, EMPTY_LIST},
    {"no lines", EMPTY_LIST, EMPTY_LIST},
    {"only padding", {STEPPED, 70, -1, 0}, {STEPPED, 70, -1, 0}},
    {"one line many times", {STEPPED, 200, 77, 0}, {STEPPED, 200, 130, 0}},
    {"hostile", {HOSTILE, 150}, {HOSTILE, 12}},
    {"64 columns", {STEPPED, 64, 0, 2}, LIST(0)},
    {"65 columns", {STEPPED, 65, 0, 2}, LIST(0)},
    {"hundreds of columns", {SCATTERED, 500}, LIST(0, 170)},
    {"every column, no offsets", {STEPPED, 700, 0, 1}, EMPTY_LIST},
    {"columns on the edges of ranges", {STEPPED, 350, 1, 2}, LIST(5, 200, 391)},
    {"lists longer than the keys", {SCATTERED, 3000}, {STEPPED, 2000, 250, 1}},
};

static const test_case shapes[] = {
    {"whole", 640, 640, .heads = 1},
    {"ragged", 451, 451, .batch = 2, .heads = 2, .kv_heads = 1},
    {"chunk", 150, 683},
};

/* Ranges merge up to a gap of one tile, and then grow by whole tiles. */
static const int32_t gaps[] = {1, 63, 64, 65, 127, 128, 129};

static void add_lines(Suite *suite, named_lines given, test_case spec, bool exact)
{
    spec.name = format("%s, %s%s", given.name, spec.name, exact ? ", exact" : "");
    spec.sparse = (sparse_case){{{FAR_VERTICAL_SLASH, .exact = exact}}, given.columns, given.offsets};
    add_case(suite, spec);
}

static void add_at_every_shape(Suite *suite, named_lines given)
{
    for (int i = 0; i < COUNT(shapes); i++)
        add_lines(suite, given, shapes[i], false);
    add_lines(suite, given, (test_case){"chunk", 200, 333}, true);
}

static void add_lengths(Suite *suite)
{
    static const int64_t queries[] = {0, 1, 2, 63, 64, 65, 127, 128, 129, 193},
                         earlier_keys[] = {0, 1, 63, 64, 65, 300};
    const named_lines scattered = {"scattered", {SCATTERED, 25}, {SCATTERED, 2}};
    for (int i = 0; i < COUNT(queries); i++)
        for (int j = 0; j < COUNT(earlier_keys); j++) {
            const int64_t keys = queries[i] + earlier_keys[j];
            add_lines(suite, scattered, (test_case){format("%d of %d", (int)queries[i], (int)keys), queries[i], keys},
                      false);
        }
}

static void add_list_layouts(Suite *suite)
{
    for (array_layout layout = PADDED; layout <= SAME_DIM; layout++)
        add_lines(suite, (named_lines){"strided", {SCATTERED, 70, .layout = layout}, {SCATTERED, 3, .layout = layout}},
                  (test_case){format("layout %d", layout), 130, 400, .batch = 2, .heads = 3}, false);
}

static void add_large_cases(Suite *suite)
{
    const named_lines sparse = {"sparse", {HOSTILE, 3000}, {CLUSTERED, 400}};
    add_lines(suite, sparse, (test_case){"a late chunk", 200, 40000, .heads = 2, .kv_heads = 1, .repeats = 1}, false);
    add_lines(suite, sparse, (test_case){"one query", 1, 30000, .heads = 1}, false);
    add_lines(suite, (named_lines){"thousands of ranges", {SCATTERED, 500}, {STEPPED, 1100, 0, 129}},
              (test_case){"a late chunk", 70, 140000, .heads = 1}, false);
    add_lines(suite, (named_lines){"clustered", {SCATTERED, 200}, {CLUSTERED, 60}},
              (test_case){"long", 4100, 4100, .heads = 1, .without_lse = true}, false);
}

static const test_case special_cases[] = {
    {"an offset past the keys but within the last block", 100, 100,
     .sparse = {{{FAR_VERTICAL_SLASH}}, .columns = EMPTY_LIST, .offsets = LIST(110)}},
    {"exact and tiled heads", 300, 300,
     .sparse = {{{FAR_VERTICAL_SLASH, .exact = true}, {FAR_VERTICAL_SLASH}},
                .columns = {SCATTERED, 9},
                .offsets = {SCATTERED, 3}}},
    {"logits that jump", 500, 500, .values = JUMPING_LOGITS,
     .sparse = {{{FAR_VERTICAL_SLASH}}, .columns = LIST(3, 210), .offsets = LIST(0, 300)}},
    {"an unseen key tops all", 500, 500, .values = FALLING_LOGITS,
     .sparse = {{{FAR_VERTICAL_SLASH}}, .columns = LIST(1, 2), .offsets = LIST(0)}},
    {"dilated, short", 333, 333, .sparse = {{{FAR_DILATED_1}, {FAR_DILATED_2}}}},
    {"dilated, a chunk within reach", 130, 3001, .sparse = {{{FAR_DILATED_1}, {FAR_DILATED_2}}}},
    {"dilated, a chunk past reach", 200, 10037, .kv_heads = 1, .sparse = {{{FAR_DILATED_1}, {FAR_DILATED_2}}}},
    {"dilated heads ignore given lines", 70, 7500, .kv_heads = 1,
     .sparse = {{{FAR_DILATED_2}, {FAR_VERTICAL_SLASH}}, .columns = {SCATTERED, 9}, .offsets = {SCATTERED, 3}}},
};

SUITE("lines")
{
    for (int i = 0; i < COUNT(lines); i++)
        add_at_every_shape(suite, lines[i]);
    for (int i = 0; i < COUNT(gaps); i++)
        for (int32_t first = 0; first <= 7; first += 7)
            add_at_every_shape(suite, (named_lines){format("gaps of %d from %d", gaps[i], first),
                                                    {SCATTERED, 30},
                                                    {STEPPED, 4, first, gaps[i]}});
    add_lengths(suite);
    add_list_layouts(suite);
    add_large_cases(suite);
    add_cases(suite, special_cases, COUNT(special_cases));
}

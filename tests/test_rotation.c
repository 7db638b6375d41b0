/* far_rotate() and far_copy(), which are the same on every path. */
#include "support/harness.h"
#include "support/rotation.h"

#define YARN .scaling = FAR_ROPE_YARN, .factor = 8, .trained_length = 4096
#define LLAMA3 .scaling = FAR_ROPE_LLAMA3, .base = 500000, .factor = 8, .trained_length = 8192
#define DYNAMIC(tokens) .scaling = FAR_ROPE_DYNAMIC, .factor = 4, .trained_length = 2048, .length = (tokens)

enum { FOUR_MILLION = 4 << 20 };

/* These run with both pairings, and those of `shapes` and `layouts` in place too. */
static const rotation_case shapes[] = {
    {"whole rows"},
    {"one token", .batch = 1, .heads = 1, .tokens = 1, .positions = {{5}}},
    {"many tokens", .batch = 1, .heads = 1, .tokens = 4099},
    {"many heads", .heads = 131, .tokens = 2, .positions = {{9}}},
    {"half the width", {.width = 32}},
    {"width 2", {.width = 2}},
    {"width 6 of 7", {.width = 6}, .dim = 7},
    {"width 20", {.width = 20}},
    {"dim 2", .dim = 2},
    {"dim 576", .dim = 576},
};

static const rotation_case layouts[] = {
    {"packed", .layout = PACKED, .out_layout = PACKED},
    {"token-major", .layout = TOKEN_MAJOR},
    {"transposed", .layout = TRANSPOSED},
    {"odd offset", .layout = ODD_OFFSET},
    {"odd strides", {.width = 32}, .layout = ODD_STRIDES},
    {"sub-buffers", .layout = SUB_BUFFER, .out_layout = SUB_BUFFER},
    {"into odd offset", .out_layout = ODD_OFFSET},
    {"into every other element", .out_layout = SPREAD},
};

static const rotation_case types[] = {
    {"bf16", .type = FAR_BF16},
    {"bf16 in place", .type = FAR_BF16, .placement = IN_PLACE},
    {"the same view twice", {.width = 32}, .placement = SAME_VIEW},
    {"one row for all tokens", .layout = SAME_TOKENS},
    {"f16 to f32", {.width = 32}, .out_type = FAR_F32},
    {"f32 to bf16", {.width = 32}, .type = FAR_F32, .out_type = FAR_BF16},
    {"bf16 to f16", .type = FAR_BF16, .out_type = FAR_F16},
};

/* These run in f32, which shows the least error in an angle. */
static const rotation_case angles[] = {
    {"offset", .positions = {{1000}}},
    {"constant", .positions = {{75}, .constant = true}},
    {"constant 0", .positions.constant = true},
    {"gapped ids", .positions = {{3}, .ids = GAPPED}},
    {"shuffled ids per batch", .positions = {.ids = SHUFFLED, .per_batch = true, .layout = TRANSPOSED}},
    {"4 million", .positions = {{FOUR_MILLION}}},
    {"ids at 4 million", .positions = {{FOUR_MILLION - 20}, .ids = GAPPED}},
    {"the largest ids", .positions = {{FAR_MAX_POSITION_ID - 37}, .ids = SHUFFLED}},
    {"another base", {.base = 1e6}, {{FOUR_MILLION}}},
    {"linear", {.scaling = FAR_ROPE_LINEAR, .factor = 2.5}, {{FOUR_MILLION}}},
    {"dynamic", {DYNAMIC(9000)}, {{8900}}},
    {"dynamic within the trained length", {DYNAMIC(1000)}, {{900}}},
    {"dynamic of half the width", {.width = 32, DYNAMIC(9000)}, {{8900}}},
    {"Llama 3", {LLAMA3}, {{FOUR_MILLION}}},
    {"Llama 3 with other turns", {LLAMA3, .low_turns = 0.5, .high_turns = 20}, {{100000}}},
    {"YaRN", {YARN}, {{FOUR_MILLION}}},
    {"YaRN of half the width", {.width = 32, YARN}, {{30000}}},
    {"YaRN with all options", {YARN, .low_turns = 2, .high_turns = 16, .attention_factor = 0.9}, {{30000}}},
    {"YaRN whose ramp is cut off", {.scaling = FAR_ROPE_YARN, .factor = 2, .trained_length = 64}, {{100}}},
    {"xPos queries", {.xpos_base = 512, .xpos_center = 1024}, {{700}}},
    {"xPos keys", {.xpos_base = 512, .xpos_center = 1024}, {{700}}, .keys = true},
    {"xPos at 4 million", {.width = 32, .xpos_base = 64, .xpos_center = FOUR_MILLION + 20}, {{FOUR_MILLION}}},
    {"keys without xPos", .positions = {{700}}, .keys = true},
};

static const rotation_case tables[] = {
    {"tables to their last row", .positions = {{63}}, .tables = {100}},
    {"one row of a table", .positions = {{4}, .constant = true}, .tables = {5}},
    {"tables with ids", .positions = {.ids = SHUFFLED, .per_batch = true}, .tables = {44}},
    {"tables per batch", .tables = {37, .per_batch = true}},
    {"tables of full width", .tables = {40, .full_width = true}},
    {"tables of width 6", {.width = 6}, .tables = {40, .full_width = true}},
    {"interleaved tables", {.width = 32, .interleaved = true}, .tables = {40}, .placement = IN_PLACE},
    {"f16 tables", .tables = {40, FAR_F16}},
    {"bf16 tables", .tables = {40, FAR_BF16, .per_batch = true}},
    {"transposed tables", .tables = {40, .layout = TRANSPOSED}},
    {"tables at an odd offset", .tables = {40, .layout = ODD_OFFSET}},
};

static void rotate_with_both_pairings(rotation_case spec)
{
    for (int interleaved = 0; interleaved <= 1; interleaved++) {
        spec.rope.interleaved = interleaved;
        const test_rotation rotation = rotation_create(spec);
        rotate_and_judge(&rotation);
    }
}

static void rotate_apart_and_in_place(rotation_case spec)
{
    rotate_with_both_pairings(spec);
    spec.placement = IN_PLACE;
    rotate_with_both_pairings(spec);
}

START_TEST(shape) { rotate_apart_and_in_place(shapes[_i]); }
END_TEST

START_TEST(layout) { rotate_apart_and_in_place(layouts[_i]); }
END_TEST

START_TEST(type) { rotate_with_both_pairings(types[_i]); }
END_TEST

START_TEST(angle)
{
    rotation_case spec = angles[_i];
    spec.type = FAR_F32;
    rotate_with_both_pairings(spec);
}
END_TEST

START_TEST(table)
{
    const test_rotation rotation = rotation_create(tables[_i]);
    rotate_and_judge(&rotation);
}
END_TEST

START_TEST(empty_and_prepared_calls_write_nothing)
{
    far_context *context = rig.contexts[FAR_PATH_AUTO];
    const test_rotation r = rotation_create((rotation_case){"unused"});
    expect_ok(far_rotate(context, &r.call, &(far_call){.prepare = true}));
    expect_ok(far_copy(context, &r.call.out, &r.call.x, &(far_call){.prepare = true}));
    for (int axis = FAR_BATCH; axis < FAR_DIM; axis++) {
        far_rotation empty = r.call;
        empty.x.shape[axis] = empty.out.shape[axis] = 0;
        expect_ok(far_rotate(context, &empty, NULL));
        expect_ok(far_copy(context, &empty.out, &empty.x, NULL));
    }
    expect_untouched(&r.out);
}
END_TEST

static const rotation_case copies[] = {
    {"plain"},
    {"odd dim", .dim = 7},
    {"the widest head", .dim = FAR_MAX_DIM},
    {"to token-major", .out_layout = TOKEN_MAJOR},
    {"from a broadcast", .layout = SAME_HEADS},
    {"transposed f32 to f16", .type = FAR_F32, .out_type = FAR_F16, .layout = TRANSPOSED},
    {"f16 to unaligned bf16", .out_type = FAR_BF16, .out_layout = ODD_OFFSET},
    {"bf16 to f32", .type = FAR_BF16, .out_type = FAR_F32},
};

START_TEST(copy)
{
    const test_rotation r = rotation_create(copies[_i]);
    const test_array rounded = array_create("rounded", r.spec.out_type, r.x.tensor.shape, PACKED);
    memcpy(rounded.values, r.x.values, array_bytes(&r.x));
    array_write(&rounded);

    expect_ok(far_copy(rig.contexts[FAR_PATH_AUTO], &r.out.tensor, &r.x.tensor, NULL));
    array_read(&r.out);
    ck_assert_msg(memcmp(r.out.values, rounded.values, array_bytes(&rounded)) == 0, "%s: the copy differs",
                  r.spec.name);
    expect_untouched(&r.x);
}
END_TEST

PART_SUITE(rotation_shapes)
{
    add_rows(suite, shape, COUNT(shapes));
    add_test(suite, empty_and_prepared_calls_write_nothing);
}

PART_SUITE(rotation_layouts) { add_rows(suite, layout, COUNT(layouts)); }
PART_SUITE(rotation_types) { add_rows(suite, type, COUNT(types)); }
PART_SUITE(rotation_angles) { add_rows(suite, angle, COUNT(angles)); }
PART_SUITE(rotation_tables) { add_rows(suite, table, COUNT(tables)); }
PART_SUITE(copies) { add_rows(suite, copy, COUNT(copies)); }

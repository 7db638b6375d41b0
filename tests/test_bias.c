/* The additive bias. tests/test_stages.c has it in stages and key scores. */
#include "support/harness.h"

#define CAUSAL \
    { \
        .causal = true \
    }
#define VECTOR .shared = {[FAR_TOKENS] = true}

static const test_case hiding[] = {
    {"some keys hidden", 150, 300, .bias = {FAR_F32, SOME_KEYS}},
    {"some keys hidden from all queries", 150, 300, CAUSAL, .bias = {FAR_F32, SOME_KEYS, VECTOR}},
    {"the first tiles hidden", 150, 600, .bias = {FAR_F32, FIRST_HALF}},
    {"all that early rows see hidden", 300, 300, CAUSAL, .bias = {FAR_F32, FIRST_HALF, VECTOR}},
    {"whole rows hidden", 150, 300, .bias = {FAR_F32, SOME_ROWS}},
    {"whole rows hidden by one entry", 150, 300, .bias = {FAR_F32, SOME_ROWS, .shared = {[FAR_DIM] = true}}},
    {"whole splits hidden", 1, 9000, .heads = 4, .kv_heads = 1, .bias = {FAR_F32, FIRST_HALF}},
    {"whole rows hidden in decode", 3, 5000, .bias = {FAR_F32, SOME_ROWS}},
};

static const test_case options[] = {
    {"a scale that spares the bias", 150, 300, {.scale = FAR_SET(0.05)}, .bias = {FAR_F32}},
    {"scale 0", 150, 300, {.scale = FAR_SET(0)}, .bias = {FAR_F32, SOME_KEYS}},
    {"a negative scale", 150, 300, {.scale = FAR_SET(-0.125)}, .bias = {FAR_F32, SOME_KEYS}},
    {"a window with sinks", 150, 500, {.window = FAR_SET(100), .sinks = 5}, .bias = {FAR_F32}},
    {"more queries than keys", 300, 131, CAUSAL, .bias = {FAR_F32}},
    {"decode in groups", 2, 5000, CAUSAL, .batch = 2, .heads = 6, .kv_heads = 2, .bias = {FAR_F32}},
    {"no keys", 5, 0, .bias = {FAR_F32}},
};

static const test_case types[] = {
    {"f16", .bias = {FAR_F16, SOME_KEYS}},
    {"bf16", .bias = {FAR_BF16, SOME_KEYS}},
    {"f16 under f32 attention", .type = FAR_F32, .bias = {FAR_F16, SOME_ROWS}},
    {"dim 128", .dim = 128, .bias = {FAR_F16}},
};

static const test_case layouts[] = {
    {"packed", .bias = {FAR_F32, .layout = PACKED}},
    {"a packed vector", .bias = {FAR_F32, VECTOR, PACKED}},
    {"transposed", .bias = {FAR_F32, .layout = TRANSPOSED}},
    {"odd offset", .bias = {FAR_F16, .layout = ODD_OFFSET}},
    {"odd strides", .bias = {FAR_F16, .layout = ODD_STRIDES}},
    {"a stride of zero", .bias = {FAR_F32, .layout = SAME_TOKENS}},
};

static const test_case with_rerope[] = {
    {"a matrix", 300, 400, .rerope = {75}, .bias = {FAR_F32, SOME_KEYS}},
    {"a vector", 300, 400, CAUSAL, .rerope = {75}, .bias = {FAR_F32, FIRST_HALF, VECTOR}},
    {"prepared", 150, 400, CAUSAL, .heads = 4, .kv_heads = 2, .rerope = {75, .prepared = true},
     .bias = {FAR_F32, SOME_ROWS}},
    {"ids", 150, 300, .rerope = {75, .k_positions = {.ids = SHUFFLED}}, .bias = {FAR_F32, SOME_KEYS}},
    {"log-n spares the bias", 150, 300, .rerope = {75, .log_n_length = 100}, .bias = {FAR_F32}},
    {"decode", 1, 5000, CAUSAL, .rerope = {300}, .bias = {FAR_F32, FIRST_HALF}},
};

static void add_every_broadcast(Suite *suite)
{
    for (int axes = 0; axes < 1 << FAR_AXES; axes++) {
        test_case spec = {"broadcast", 70, 201, .batch = 2, .heads = 4, .kv_heads = 2, .bias = {FAR_F32}};
        for (int axis = 0; axis < FAR_AXES; axis++) {
            spec.bias.shared[axis] = axes >> axis & 1;
            spec.name = format("%s %c", spec.name, spec.bias.shared[axis] ? '1' : "bhqk"[axis]);
        }
        add_case(suite, spec);
    }
}

PART_SUITE(bias)
{
    add_every_broadcast(suite);
    add_cases(suite, hiding, COUNT(hiding));
    add_cases(suite, options, COUNT(options));
}

static void add_variants(Suite *suite, const test_case *table, int count)
{
    for (int i = 0; i < count; i++) {
        test_case spec = table[i];
        spec.queries = 150;
        spec.keys = 301;
        add_case(suite, spec);
    }
}

PART_SUITE(bias_types) { add_variants(suite, types, COUNT(types)); }
PART_SUITE(bias_layouts) { add_variants(suite, layouts, COUNT(layouts)); }

PART_SUITE(bias_rerope) { add_cases(suite, with_rerope, COUNT(with_rerope)); }

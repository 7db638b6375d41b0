/* Types, scales, and values that strain an online softmax. */
#include "support/harness.h"

#define F32_OVER(cache) .type = (cache), .out = {FAR_F32}, .q.type = FAR_F32

static const test_case types[] = {
    {"f32", 150, 270, {.causal = true}, .type = FAR_F32},
    {"f32, decode", 1, 6000, .type = FAR_F32},
    {"bf16", 150, 270, {.causal = true}, .type = FAR_BF16},
    {"bf16, values beyond f16", 150, 270, .type = FAR_BF16, .q.gain = 1e-12F, .k.gain = 1e12F, .v.gain = 1e20F},
    {"f16, values near its largest", 150, 270, .v.gain = 16000},
    {"f16 in, f32 out", 150, 270, {.causal = true}, .out = {FAR_F32}},
    {"bf16 in, f32 out", 150, 271, {.causal = true}, .type = FAR_BF16, .out = {FAR_F32}, .reach = FAST_PATHS},
    {"f32 in, bf16 out", 150, 270, {.causal = true}, .type = FAR_F32, .out = {FAR_BF16}},
    {"bf16 Q over f16", 150, 270, {.causal = true}, .q = {FAR_BF16}},
    {"bf16 Q beyond f16, over f16", 150, 270, {.scale = FAR_SET(1e-9 / 8)}, .q = {FAR_BF16, .gain = 1e9F}},
    {"f16 K, bf16 V", 150, 270, {.causal = true}, .v = {FAR_BF16}},
    {"bf16 K, f16 V", 150, 270, {.causal = true}, .k = {FAR_BF16}},
    {"f16 K, f32 V", 150, 270, {.causal = true}, .v = {FAR_F32}},

    {"f32 over f16", 150, 270, {.causal = true}, F32_OVER(FAR_F16)},
    {"f32 over f16, decode", 1, 6000, .heads = 8, .kv_heads = 2, F32_OVER(FAR_F16)},
    {"f32 over f16, huge Q", 150, 270, {.scale = FAR_SET(1e-12 / 8)}, F32_OVER(FAR_F16), .q.gain = 1e12F},
    {"f32 over f16, tiny Q", 150, 270, {.scale = FAR_SET(1e12 / 8)}, F32_OVER(FAR_F16), .q.gain = 1e-12F},
    {"f32 over f16, Q offsets large K", 150, 270, F32_OVER(FAR_F16), .q.gain = 1e-4F, .k.gain = 1e4F},
    {"f32 over f16, Q of zeros", 150, 270, {.causal = true}, F32_OVER(FAR_F16), .values = RAMP},
    {"f32 over bf16", 150, 270, {.causal = true}, F32_OVER(FAR_BF16)},

    {"f32 over 1M keys, decode", 1, 1 << 20, .heads = 1, .dim = 8, .type = FAR_F32, .layout = PACKED},
    {"f32 over 1M keys, prefill", 130, 1 << 20, .heads = 1, .dim = 8, .type = FAR_F32, .layout = PACKED},
};

static const test_case strains[] = {
    {"scale 0", .options = {.scale = FAR_SET(0)}},
    {"negative scale", .options = {.scale = FAR_SET(-0.2)}},
    {"negative scale on rising logits", .options = {.scale = FAR_SET(-0.125)}, .values = RISING_LOGITS},
    {"tiny scale", .options = {.scale = FAR_SET(1e-30)}},
    {"scale 4", .options = {.scale = FAR_SET(4)}},
    {"dot products beyond f16", .options = {.scale = FAR_SET(1e-6 / 8)}, .q.gain = 1000, .k.gain = 1000},
    {"creeping logits", .values = CREEPING_LOGITS},
    {"rising logits", .values = RISING_LOGITS},
    {"jumping logits", .values = JUMPING_LOGITS},
    {"falling logits", .values = FALLING_LOGITS},
    {"sunken logits", .values = SUNKEN_LOGITS},
    {"outlier channels", .values = OUTLIER_CHANNELS},
};

/* A masked key may hold a tile's largest logit, and a split of the keys may hold none of weight. */
static const test_case shapes[] = {
    {"full", 70, 900},
    {"causal", 700, 660, {.causal = true}, .heads = 1},
    {"window", 500, 700, {.window = FAR_SET(100)}, .heads = 1},
    {"bf16", 140, 700, {.causal = true}, .type = FAR_BF16},
    {"decode", 1, 2100},
};

SUITE("numerics")
{
    add_cases(suite, types, COUNT(types));
    for (int i = 0; i < COUNT(strains); i++)
        for (int j = 0; j < COUNT(shapes); j++) {
            test_case spec = shapes[j];
            spec.name = format("%s, %s", strains[i].name, spec.name);
            spec.options.scale = strains[i].options.scale;
            spec.values = strains[i].values;
            spec.q = strains[i].q;
            spec.k = strains[i].k;
            add_case(suite, spec);
        }
}

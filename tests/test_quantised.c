/* Quantised K and V, held to the reference on the values that they store, and V as a view of K. */
#include "support/batch_harness.h"

#define K_SCALE .k_scale = FAR_SET(0.013)
#define V_SCALE .v_scale = FAR_SET(3.7)
#define LATENT .dim = 576, .v_dim = 512, .v_in_k = true

/* With an f32 output and Q, a path that decodes exactly is held to the bound of f32. */
#define F32_OVER(k_type, v_type) .type = FAR_F32, .k.type = (k_type), .v.type = (v_type)
#define OVER(cache) .k.type = (cache), .v.type = (cache)

/* K and V differ where they can, so that two kernels cover four types. */
static const test_case formats[] = {
    {"f32 over e4m3 and e5m2", .options = {K_SCALE, V_SCALE}, F32_OVER(FAR_E4M3, FAR_E5M2)},
    {"f32 over q4_0 and q8_0", F32_OVER(FAR_Q4_0, FAR_Q8_0)},
};

static const test_case paged_formats[] = {
    {"f16 over e5m2 and q4_0", .options = {K_SCALE}, .k.type = FAR_E5M2, .v.type = FAR_Q4_0, .reach = GPU_PATHS},
    {"f16 over q8_0 and e4m3", .options = {V_SCALE}, .k.type = FAR_Q8_0, .v.type = FAR_E4M3, .reach = FAST_PATHS},
};

/* These run both with and without pages. */
static const test_case gpu_formats[] = {
    {"e4m3", .options = {K_SCALE, V_SCALE}, OVER(FAR_E4M3), .dim = 128},
    {"e5m2 without scales", OVER(FAR_E5M2)},
    {"q8_0", OVER(FAR_Q8_0), .dim = 128},
    {"q4_0", OVER(FAR_Q4_0), .dim = 128},
    {"bf16 over e4m3", .options = {K_SCALE, V_SCALE}, .type = FAR_BF16, OVER(FAR_E4M3)},
    {"bf16 over q8_0 of dim 96", .type = FAR_BF16, OVER(FAR_Q8_0), .dim = 96},
    {"q4_0 of dim 32 at odd offsets", OVER(FAR_Q4_0), .dim = 32, .layout = ODD_OFFSET},
    {"e4m3 of dim 40 with odd strides", OVER(FAR_E4M3), .dim = 40, .layout = ODD_STRIDES},
    {"packed e4m3 of dim 108", OVER(FAR_E4M3), .dim = 108, .layout = PACKED},
    {"bf16 over packed q8_0", .type = FAR_BF16, OVER(FAR_Q8_0), .layout = PACKED},
    {"f16 K, q8_0 V", .v.type = FAR_Q8_0},
    {"latent bf16", .type = FAR_BF16, LATENT},
    {"latent e4m3", .options = {K_SCALE, .v_scale = FAR_SET(0.013)}, OVER(FAR_E4M3), LATENT},
    {"latent q8_0", OVER(FAR_Q8_0), LATENT},
};

static const test_case shapes[] = {
    {"prefill", 150, 270, .batch = 2, .heads = 2, .kv_heads = 1},
    {"decode", 1, 2500, .heads = 4, .kv_heads = 1},
    {"short step", 3, 67, .heads = 4, .kv_heads = 2},
};

static void add_unpaged(Suite *suite, test_case format_spec)
{
    for (int i = 0; i < COUNT(shapes); i++) {
        test_case spec = format_spec;
        spec.name = format("%s, %s", spec.name, shapes[i].name);
        spec.queries = shapes[i].queries;
        spec.keys = shapes[i].keys;
        spec.batch = shapes[i].batch;
        spec.heads = shapes[i].heads;
        spec.kv_heads = shapes[i].kv_heads;
        spec.options.causal = true;
        add_case(suite, spec);
    }
}

static void add_paged(Suite *suite, test_case base)
{
    static const batch_case batches[] = {
        {{"mixed, in pages of 16"}, SEQUENCES({70, 70}, {1, 1100}, {20, 260}), PAGES_OF(16)},
        {{"decodes, in pages of 3"}, SEQUENCES({1, 2100}, {1, 17}), PAGES_OF(3), .bounded = true},
    };
    for (int i = 0; i < COUNT(batches); i++) {
        batch_case spec = batches[i];
        spec.base = base;
        spec.base.name = format("%s, %s", base.name, batches[i].base.name);
        spec.base.options.causal = true;
        spec.base.heads = 4;
        spec.base.kv_heads = 2;
        add_batch_case(suite, spec);
    }
}

#define GIVEN_CHOICES \
    .heads = 4, .kv_heads = 2, \
    .sparse = {{{FAR_VERTICAL_SLASH}, {STREAMING(5, 70)}, {FAR_DENSE}, {FAR_BLOCK_SPARSE}}, \
               .columns = {SCATTERED, 20}, \
               .offsets = {SCATTERED, 2}, \
               .blocks = {SCATTERED, 3}}

static const test_case cases[] = {
    {"fp8 without scales", 70, 130, F32_OVER(FAR_E4M3, FAR_E5M2)},
    {"subnormal fp8", 70, 130, {.scale = FAR_SET(10)}, F32_OVER(FAR_E4M3, FAR_E5M2), .k.gain = 0.01F, .v.gain = 3e-5F},
    {"saturated fp8", 2, 130, {.scale = FAR_SET(4e-4)}, F32_OVER(FAR_E4M3, FAR_E5M2), .k.gain = 300, .v.gain = 4e4F},
    {"blocks with outliers", 70, 130, {.scale = {0.002}}, F32_OVER(FAR_Q4_0, FAR_Q8_0), .values = OUTLIER_CHANNELS},
    {"blocks of zeros", 2, 130, F32_OVER(FAR_Q4_0, FAR_Q8_0), .values = RAMP},

    {"latent decode", 1, 1100, .heads = 16, .kv_heads = 1, .type = FAR_BF16, LATENT},
    {"latent decode of 128 heads", 1, 300, .heads = 128, .kv_heads = 1, .type = FAR_BF16, LATENT},
    {"latent prefill", 70, 90, {.causal = true}, .kv_heads = 1, .type = FAR_BF16, LATENT},
    {"V is K", 2, 2100, .v_in_k = true},

    {"a stream over fp8",
     200,
     328,
     {K_SCALE, V_SCALE},
     F32_OVER(FAR_E4M3, FAR_E5M2),
     .sparse = {{{STREAMING(5, 70)}}},
     .reach = FAST_PATHS},
    {"patterns over fp8", 200, 328, {K_SCALE, V_SCALE}, OVER(FAR_E4M3), GIVEN_CHOICES, .reach = GPU_PATHS},
    {"estimates from q8_0", 200, 328, OVER(FAR_Q8_0), .sparse = {{{ESTIMATED(40, 50)}, {SELECTED(2)}}},
     .reach = GPU_PATHS},
    {"patterns over blocks", 200, 328, .k.type = FAR_Q8_0, .v.type = FAR_Q4_0, GIVEN_CHOICES, .reach = GPU_PATHS},
    {"a bias over fp8", 70, 130, {K_SCALE}, OVER(FAR_E4M3), .bias = {FAR_F32, SOME_KEYS}, .reach = GPU_PATHS},
    {"prepared ReRoPE over q8_0", 70, 300, OVER(FAR_Q8_0), .rerope = {75, .prepared = true}, .reach = GPU_PATHS},
    {"ReRoPE over fp8", 2, 2100, {K_SCALE, V_SCALE}, OVER(FAR_E4M3), .rerope = {75}, .reach = GPU_PATHS},
    {"ReRoPE with V in e4m3", 2, 2100, {V_SCALE}, .v.type = FAR_E4M3, .rerope = {75}, .reach = GPU_PATHS},
};

#define SERVED SEQUENCES({200, 200}, {70, 198}, {1, 1100}), PAGES_OF(16), .after_prefix = true, .bounded = true

static const batch_case batches[] = {
    {{"patterns over quantised pages", .options = {V_SCALE}, .k.type = FAR_Q8_0, .v.type = FAR_E4M3, GIVEN_CHOICES,
      .reach = GPU_PATHS},
     SERVED},
    {{"vLLM's pages of e4m3 and bf16", .options = {.causal = true, K_SCALE}, .type = FAR_BF16, .k.type = FAR_E4M3,
      VLLM_PAGES, .reach = GPU_PATHS},
     SERVED},
    {{"vLLM's pages in e4m3", .options = {.causal = true, K_SCALE, V_SCALE}, OVER(FAR_E4M3), VLLM_PAGES,
      .reach = GPU_PATHS},
     SERVED},
};

PART_SUITE(quantised)
{
    for (int i = 0; i < COUNT(formats); i++)
        add_unpaged(suite, formats[i]);
    add_cases(suite, cases, COUNT(cases));
}

PART_SUITE(quantised_pages)
{
    for (int i = 0; i < COUNT(paged_formats); i++)
        add_paged(suite, paged_formats[i]);
    add_batch_cases(suite, batches, COUNT(batches));
    for (int i = 0; i < COUNT(gpu_formats); i++) {
        test_case spec = gpu_formats[i];
        spec.reach = GPU_PATHS;
        add_unpaged(suite, spec);
        add_paged(suite, spec);
    }
}

/* far_write_kv() against far_convert(), byte for byte and over the whole of each cache's buffer. A GPU builds a kernel
 * for each mix of types, dims and layouts, so K and V differ in most cases, which makes each of them two. */
#include "support/harness.h"
#include "support/random.h"
#include "support/shim.h"
#include "support/writing.h"

#include <float.h>
#include <math.h>

enum { BLOCK = 32 };

static void write_and_judge(far_context *context, const test_write *w)
{
    far_report report;
    expect_ok(far_write_kv(context, &w->call, &(far_call){.report = &report}));
    expect_ok(far_finish(context));
    ck_assert_int_eq(report.launches, 1);
    expect_stored(w);
}

static const write_case cases[] = {
    {"a slice", HALVES},
    {"one token", HALVES, .batch = 1, .heads = 1, .tokens = 1},
    {"a step of many sequences", HALVES, .page_size = 16, .batch = 45, .tokens = 1},
    {"pages of one token", HALVES, .page_size = 1},
    {"token-major",
     {FAR_F16, FAR_F16, 64, TOKEN_MAJOR, TOKEN_MAJOR},
     {FAR_F16, FAR_F16, 64, SAME_HEADS, SUB_BUFFER},
     5},
    {"picks", HALVES, .picked = 30, .group = 2},
    {"blocks", BLOCKS},
    {"blocks picked into pages", BLOCKS, .page_size = 7, .picked = 4, .group = 3},
    {"blocks of 256 and 64", {FAR_F16, FAR_Q4_0, 256, .cache_layout = PACKED}, {FAR_BF16, FAR_Q8_0, 64}, .tokens = 5},
    {"blocks of 192 and 128", {FAR_BF16, FAR_Q4_0, 192}, {FAR_F16, FAR_Q8_0, 128, .cache_layout = PACKED}, .tokens = 5},
    {"blocks of 128, packed", {FAR_F16, FAR_Q8_0, 128, PACKED, PACKED}, {FAR_Q4_0, FAR_Q4_0, 128, PACKED, PACKED}, 16},
    {"unaligned blocks", {FAR_Q8_0, FAR_Q8_0, 96}, {FAR_F16, FAR_Q4_0, 64, TRANSPOSED, ODD_OFFSET}},
    {"a latent K alone", {FAR_BF16, FAR_Q8_0, FAR_MAX_DIM, .cache_layout = PACKED}, .page_size = 4, .heads = 1},
    {"fp8", {FAR_F16, FAR_E4M3, 80, .scale = 0.013}, {FAR_BF16, FAR_E5M2, 40, .scale = 7}},
    {"odd dims", {FAR_F32, FAR_BF16, 37}, {FAR_F16, FAR_F32, 1}},
    {"odd strides", {FAR_BF16, FAR_F16, 20, ODD_STRIDES, SPREAD}, {FAR_E5M2, FAR_E5M2, 50, SPREAD, ODD_OFFSET}},
    {"vLLM",
     {FAR_F16, FAR_F16, 72, .cache_layout = VLLM_KEYS},
     {FAR_F32, FAR_F16, 72, .cache_layout = VLLM_VALUES},
     16},
    {"vLLM in f32", {FAR_BF16, FAR_F32, 20, .cache_layout = VLLM_KEYS}, {FAR_F32, FAR_F32, 7, PACKED, VLLM_VALUES}, 3},
    {"vLLM in fp8", {FAR_F32, FAR_E5M2, 48, PADDED, VLLM_KEYS}, {FAR_F16, FAR_E4M3, 64, PADDED, VLLM_VALUES, 0.3}, 8},
};

START_TEST(table_row)
{
    const test_write w = write_create(cases[_i]);
    write_and_judge(CONTEXT, &w);
}
END_TEST

/* Values that are hard to round. */

static float nudged(float x, uint64_t random)
{
    return random % 3 ? nextafterf(x, random % 3 == 1 ? INFINITY : -INFINITY) : x;
}

static bool has_subnormals(void)
{
    cl_device_fp_config config = 0;
    expect_cl(clGetDeviceInfo(rig.device, CL_DEVICE_SINGLE_FP_CONFIG, sizeof config, &config, NULL));
    return config & CL_FP_DENORM;
}

/* Every element is within a last place of a code, or of the middle between two. Peaks of either sign often tie. */
static void fill_hard_block(float *block, far_type type, int lowest_exponent, uint64_t *seed)
{
    static const float rare[] = {NAN, INFINITY, -INFINITY, FLT_MAX, 0.0F, -0.0F};
    const int halves = type == FAR_Q8_0 ? 2 * 127 : 2 * 8;
    const int exponent = next_random(seed) % 2 ? 0 : lowest_exponent + (int)(next_random(seed) % 270);
    const float significand = next_random(seed) % 4 ? 1 + (float)(next_random(seed) >> 41) * 0x1p-23F : 0;
    const float peak = ldexpf(significand, exponent), half_step = peak / (float)halves;
    for (int i = 0; i < BLOCK; i++) {
        const int multiple = (int)(next_random(seed) % (unsigned)(2 * halves - 1)) - (halves - 1);
        block[i] = (float)multiple * half_step;
        block[i] = block[i] != 0 ? nudged(block[i], next_random(seed)) : block[i];
    }
    for (int i = 0; i < 2; i++)
        block[next_random(seed) % BLOCK] = next_random(seed) % 2 ? peak : -peak;
    while (next_random(seed) % 8 == 0)
        block[next_random(seed) % BLOCK] = rare[next_random(seed) % COUNT(rare)];
}

static size_t count_of(const side *s) { return array_bytes(&s->rows) / sizeof(float); }

START_TEST(blocks_round_as_on_the_host)
{
    const test_write w = write_create((write_case){"hard blocks", BLOCKS, .tokens = 100});
    const int lowest_exponent = has_subnormals() ? -149 : -100;
    uint64_t seed = seed_from("hard blocks", "rows");
    for (const side *s = w.sides; s < w.sides + 2; s++) {
        for (size_t i = 0; i < count_of(s); i += BLOCK)
            fill_hard_block(s->rows.values + i, s->spec.to, lowest_exponent, &seed);
        array_write(&s->rows);
    }
    write_and_judge(CONTEXT, &w);
}
END_TEST

static const double scales[] = {1, 0.013, 3, 1.9999999, 0x1.8p-100, FLT_MAX};

/* The halves whose low six bits are zero include every fp8 number, every tie between two, the infinities and NaN. */
START_TEST(fp8_rounds_as_on_the_host)
{
    enum { HALVES_TRIED = 1 << 10, DIM = 32 };
    const double scale = scales[_i];
    const test_write w = write_create((write_case){"hard fp8",
                                                   {FAR_F32, FAR_E4M3, DIM, .scale = scale},
                                                   {FAR_F32, FAR_E5M2, DIM, .scale = scale},
                                                   .batch = 1,
                                                   .tokens = HALVES_TRIED / DIM});
    for (const side *s = w.sides; s < w.sides + 2; s++) {
        for (size_t i = 0; i < count_of(s); i++) {
            float tie = 0;
            far_convert(FAR_F32, &tie, FAR_F16, &(uint16_t){(uint16_t)(i % HALVES_TRIED << 6)}, 1);
            s->rows.values[i] = nudged(tie * (float)scale, i / HALVES_TRIED);
        }
        array_write(&s->rows);
    }
    write_and_judge(CONTEXT, &w);
}
END_TEST

START_TEST(floats_round_as_on_the_host)
{
    const test_write w = write_create((write_case){"hard floats", NARROWED});
    uint64_t seed = seed_from("hard floats", "rows");
    for (const side *s = w.sides; s < w.sides + 2; s++) {
        for (size_t i = 0; i < count_of(s); i++) {
            const int twelve_bits = (int)(next_random(&seed) % 8192) - 4096;
            const float x = ldexpf((float)twelve_bits, (int)(next_random(&seed) % 48) - 40);
            s->rows.values[i] = x != 0 ? nudged(x, next_random(&seed)) : x;
        }
        array_write(&s->rows);
    }
    write_and_judge(CONTEXT, &w);
}
END_TEST

START_TEST(a_narrowed_nan_is_nan)
{
    const test_write w = write_create((write_case){"NaN", NARROWED});
    const uint32_t only_low_bits = 0x7f800001;
    for (const side *s = w.sides; s < w.sides + 2; s++) {
        memcpy(s->rows.values, &only_low_bits, sizeof only_low_bits);
        array_write(&s->rows);
        array_fill(&s->cache, 0);
    }
    expect_ok(far_write_kv(CONTEXT, &w.call, NULL));
    for (const side *s = w.sides; s < w.sides + 2; s++) {
        array_read(&s->cache);
        ck_assert(isnan(s->cache.values[0]) && isfinite(s->cache.values[1]));
    }
}
END_TEST

/* Poison is a signalling NaN in bf16, which a conversion would change. */
START_TEST(rows_of_the_caches_type_keep_their_bits)
{
    const test_write w = write_create((write_case){"bits", {FAR_BF16, FAR_BF16, 64}, {FAR_F32, FAR_F32, 64}});
    for (const side *s = w.sides; s < w.sides + 2; s++) {
        array_poison(&s->rows);
        array_fill(&s->cache, 0);
    }
    write_and_judge(CONTEXT, &w);
}
END_TEST

static const far_type quantised[] = {FAR_E4M3, FAR_E5M2, FAR_Q8_0, FAR_Q4_0};

START_TEST(a_copy_reads_quantised_rows_back)
{
    const test_array cache = normal_array("cache", quantised[_i], SHAPE(2, 3, 5, 96), PADDED, "read back");
    const test_array rows = array_create("rows", FAR_F32, cache.tensor.shape, PADDED);
    expect_ok(far_copy(CONTEXT, &rows.tensor, &cache.tensor, NULL));
    array_read(&rows);
    ck_assert_mem_eq(rows.values, cache.values, array_bytes(&rows));
    expect_invalid(far_copy(CONTEXT, &cache.tensor, &rows.tensor, NULL), "to");
    expect_untouched(&cache);
}
END_TEST

/* Entries that only the device sees. */

static const write_case listed[] = {
    {"listed halves", HALVES, .page_size = 4, .picked = 6},
    {"listed blocks", BLOCKS, .page_size = 4, .picked = 6},
};

static void write_with_entry(const test_write *w, const test_array *list, int64_t entry)
{
    array_poison(&w->k.cache);
    array_poison(&w->v.cache);
    const int32_t good = list->entries[1];
    list->entries[1] = (int32_t)entry;
    array_write(list);

    expect_ok(far_write_kv(CONTEXT, &w->call, NULL));
    if (entry >= 0)
        expect_invalid(far_finish(CONTEXT), list->name);
    expect_ok(far_finish(CONTEXT));
    expect_stored(w);
    list->entries[1] = good;
    array_write(list);
}

START_TEST(bad_entries_are_skipped_and_those_past_the_end_reported)
{
    const test_write w = write_create(listed[_i]);
    ck_assert(w.slots.entries && w.picks.entries);
    static const int32_t far_out[] = {-1, INT32_MIN, INT32_MAX};
    for (int i = 0; i < COUNT(far_out); i++) {
        write_with_entry(&w, &w.slots, far_out[i]);
        write_with_entry(&w, &w.picks, far_out[i]);
    }
    write_with_entry(&w, &w.slots, w.call.k_cache.shape[FAR_BATCH] * listed[_i].page_size);
    write_with_entry(&w, &w.picks, w.call.k.shape[FAR_TOKENS]);
}
END_TEST

START_TEST(no_pick_or_slot_is_good_where_there_are_no_rows)
{
    const test_write w = write_create(listed[0]);
    far_kv_write call = w.call;
    call.k = call.v = (far_tensor){.type = FAR_F16, .shape = {2, 3, 0, 64}};
    expect_ok(far_write_kv(CONTEXT, &call, NULL));
    expect_invalid(far_finish(CONTEXT), "picks");
    expect_nothing_stored(&w);

    call = w.call;
    call.k_cache = call.v_cache = (far_tensor){.type = FAR_F16, .shape = {5, 3, 0, 64}};
    expect_ok(far_write_kv(CONTEXT, &call, NULL));
    expect_invalid(far_finish(CONTEXT), "slots");
}
END_TEST

/* Calls. */

START_TEST(empty_and_prepared_calls_write_nothing)
{
    const test_write w = write_create(cases[0]);
    expect_ok(far_write_kv(CONTEXT, &w.call, &(far_call){.prepare = true}));
    for (int axis = 0; axis < FAR_DIM; axis++) {
        const far_kv_write empty = {.k = far_tensor_slice(w.call.k, axis, 0, 0),
                                    .k_cache = far_tensor_slice(w.call.k_cache, axis, 0, 0)};
        expect_ok(far_write_kv(CONTEXT, &empty, NULL));
    }
    expect_nothing_stored(&w);
}
END_TEST

START_TEST(a_prepared_write_only_launches_at_any_length)
{
    far_context *context = fresh_context((far_context_options){0}, NULL);
    const test_write prompt = write_create((write_case){"prompt", HALVES, .page_size = 16});
    const test_write step = write_create((write_case){"step", HALVES, .page_size = 16, .tokens = 1});
    expect_ok(far_write_kv(context, &prompt.call, &(far_call){.prepare = true}));
    shim_reset();
    expect_ok(far_write_kv(context, &prompt.call, NULL));
    expect_ok(far_write_kv(context, &step.call, NULL));
    for (int call = 0; call < SHIM_COSTLY_CALLS; call++)
        ck_assert_int_eq(shim_count((shim_call)call), call == SHIM_LAUNCH ? 2 : 0);
    expect_stored(&prompt);
    expect_stored(&step);
}
END_TEST

SUITE("kv_write")
{
    for (int i = 0; i < COUNT(cases); i++)
        tcase_add_loop_test(add_named_case(suite, cases[i].name), table_row, i, i + 1);
    add_test(suite, blocks_round_as_on_the_host);
    add_rows(suite, fp8_rounds_as_on_the_host, COUNT(scales));
    add_test(suite, floats_round_as_on_the_host);
    add_test(suite, a_narrowed_nan_is_nan);
    add_test(suite, rows_of_the_caches_type_keep_their_bits);
    add_rows(suite, a_copy_reads_quantised_rows_back, COUNT(quantised));
    add_rows(suite, bad_entries_are_skipped_and_those_past_the_end_reported, COUNT(listed));
    add_test(suite, no_pick_or_slot_is_good_where_there_are_no_rows);
    add_test(suite, empty_and_prepared_calls_write_nothing);
    add_test(suite, a_prepared_write_only_launches_at_any_length);
}

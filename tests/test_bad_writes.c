/* Arguments that far_write_kv() must refuse. */
#include "support/harness.h"
#include "support/writing.h"

#include <math.h>

static void expect_refused(const test_write *w, const far_kv_write *call, const char *cause)
{
    expect_invalid(far_write_kv(CONTEXT, call, NULL), cause);
    expect_invalid(far_write_kv(CONTEXT, call, &(far_call){.prepare = true}), cause);
    expect_nothing_stored(w);
}

#define REFUSE(change, cause) \
    do { \
        far_kv_write call = w.call; \
        change; \
        expect_refused(&w, &call, cause); \
    } while (0)

START_TEST(bad_tensors_are_refused)
{
    const test_write w = write_create((write_case){"a slice", HALVES});
    expect_invalid(far_write_kv(NULL, &w.call, NULL), "context");
    expect_refused(&w, NULL, "write");
    REFUSE(call.k = (far_tensor){0}, "k");
    REFUSE(call.v = (far_tensor){0}, "v");
    REFUSE(call.k_cache = (far_tensor){0}, "k_cache");
    REFUSE(call.v_cache = (far_tensor){0}, "v_cache");
    for (int axis = 0; axis < FAR_AXES; axis++) {
        REFUSE(call.k_cache.shape[axis]--, "k_cache");
        REFUSE(call.v_cache.shape[axis]--, "v_cache");
        REFUSE(call.v.shape[axis]--, axis == FAR_DIM ? "v_cache" : "v");
    }
    REFUSE(call.k.shape[FAR_DIM] = FAR_MAX_DIM + 1, "dim");
    REFUSE(call.v.shape[FAR_DIM] = 0, "dim");
    REFUSE(call.k.type = FAR_I32, "i32");
    REFUSE(call.v_cache.type = FAR_BOOL, "bool");
    REFUSE(call.k.type = FAR_E4M3, "e4m3");
    REFUSE(call.k_cache.offset += 1 << 20, "k_cache");
    REFUSE(call.v_cache.strides[FAR_HEADS] = 0, "overlap");
    REFUSE(call.v_cache = call.k_cache, "overlaps");
    REFUSE(call.k = call.k_cache, "overlaps");
}
END_TEST

START_TEST(cut_blocks_are_refused)
{
    const test_write w = write_create((write_case){"blocks", BLOCKS});
    REFUSE(call.k.shape[FAR_DIM] = call.k_cache.shape[FAR_DIM] = 48, "multiple of 32");
    REFUSE(call.k_cache.strides[FAR_TOKENS] -= 16, "multiple of 32");
    REFUSE(call.v_cache.strides[FAR_DIM] = 2, "dim");
    REFUSE(call.v_cache.offset++, "offset");
    REFUSE(call.v.type = FAR_Q8_0, "q8_0");
}
END_TEST

START_TEST(bad_scales_are_refused)
{
    const test_write w = write_create((write_case){"fp8", {FAR_F16, FAR_E4M3, 64}, {FAR_E5M2, FAR_E5M2, 64}});
    static const double bad[] = {0, -1, NAN, INFINITY, 1e39, 1e-39};
    for (int i = 0; i < COUNT(bad); i++)
        REFUSE(call.k_scale = (far_optional_real)FAR_SET(bad[i]), "k_scale");
    REFUSE(call.v_scale.value = 2, "v_scale");
    REFUSE((call.v_scale.value = 2, call.v = call.v_cache = (far_tensor){0}), "v_scale");
    REFUSE((call.k_scale.value = 2, call.k_cache = array_create("f16", FAR_F16, call.k.shape, PACKED).tensor),
           "k_scale");
}
END_TEST

START_TEST(bad_lists_are_refused)
{
    const test_write w = write_create((write_case){"listed", HALVES, .page_size = 4, .picked = 6});
    REFUSE(call.slots.type = FAR_F32, "slots");
    REFUSE(call.picks.type = FAR_F32, "picks");
    for (int axis = 0; axis < FAR_AXES; axis++) {
        REFUSE(call.slots.shape[axis]++, "slots");
        REFUSE(call.picks.shape[axis]++, axis == FAR_TOKENS ? "slots" : "picks");
    }
    REFUSE(call.v_cache.shape[FAR_BATCH]--, "v_cache");
    REFUSE(call.v_cache.shape[FAR_TOKENS]--, "v_cache");
    REFUSE(call.slots = (far_tensor){0}, "k_cache");
}
END_TEST

START_TEST(too_many_elements_are_refused)
{
    const test_write w = write_create((write_case){"huge", BLOCKS, .page_size = 4, .batch = 1, .heads = 1});
    far_kv_write call = w.call;
    far_tensor *broadcast[] = {&call.k, &call.v, &call.slots};
    for (int i = 0; i < COUNT(broadcast); i++) {
        broadcast[i]->shape[FAR_TOKENS] = FAR_MAX_TOKENS;
        broadcast[i]->strides[FAR_TOKENS] = 0;
    }
    expect_refused(&w, &call, "2^35");
}
END_TEST

START_TEST(bad_vllm_pages_are_refused)
{
    const test_write w = write_create((write_case){
        "vLLM", {FAR_F16, FAR_F16, 64, PADDED, VLLM_KEYS}, {FAR_F16, FAR_F16, 64, PADDED, VLLM_VALUES}, 4});
    REFUSE(call.slots = (far_tensor){0}, "vllm_layout");
    REFUSE(call.k_cache.type = FAR_Q8_0, "vllm_layout");
    REFUSE(call.k_cache.offset += 2, "vllm_layout");
    REFUSE(call.v_cache.strides[FAR_TOKENS]++, "vllm_layout");
    REFUSE(call.k.shape[FAR_DIM] = call.k_cache.shape[FAR_DIM] = call.k_cache.strides[FAR_TOKENS] = 60, "vllm_layout");
}
END_TEST

SUITE("bad_writes")
{
    add_test(suite, bad_tensors_are_refused);
    add_test(suite, cut_blocks_are_refused);
    add_test(suite, bad_scales_are_refused);
    add_test(suite, bad_lists_are_refused);
    add_test(suite, too_many_elements_are_refused);
    add_test(suite, bad_vllm_pages_are_refused);
}

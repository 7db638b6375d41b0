/* Making, slicing, uploading and downloading tensors. */
#include "support/harness.h"

static const far_type types[] = {FAR_F32, FAR_F16, FAR_BF16};
static const int64_t shape[FAR_AXES] = {2, 3, 5, 7};
enum { ELEMENTS = 2 * 3 * 5 * 7, TYPE_PAIRS = COUNT(types) * COUNT(types) };

/* Whole numbers that every type holds. */
static float *count_up(float *values)
{
    for (int i = 0; i < ELEMENTS; i++)
        values[i] = (float)(i - 100);
    return values;
}

static void *on_host(far_type type, const float *values)
{
    void *host = test_memory(ELEMENTS, far_type_size(type));
    expect_ok(far_convert(type, host, FAR_F32, values, ELEMENTS));
    return host;
}

START_TEST(upload_fills_the_elements_and_spares_the_gaps)
{
    float values[ELEMENTS];
    for (int pair = 0; pair < TYPE_PAIRS; pair++) {
        const far_type host_type = types[pair % COUNT(types)];
        const test_array array = array_create("tensor", types[pair / COUNT(types)], shape, (array_layout)_i);
        expect_ok(far_tensor_upload(CONTEXT, &array.tensor, host_type, on_host(host_type, count_up(values))));
        array_read(&array);
        ck_assert_mem_eq(array.values, values, sizeof values);
    }
}
END_TEST

START_TEST(download_gathers_the_elements)
{
    for (int pair = 0; pair < TYPE_PAIRS; pair++) {
        const far_type host_type = types[pair % COUNT(types)];
        const test_array array = array_create("tensor", types[pair / COUNT(types)], shape, (array_layout)_i);
        count_up(array.values);
        array_write(&array);
        void *host = test_memory(ELEMENTS, far_type_size(host_type));
        expect_ok(far_tensor_download(CONTEXT, &array.tensor, host_type, host));
        ck_assert_mem_eq(host, on_host(host_type, array.values), ELEMENTS * far_type_size(host_type));
        expect_untouched(&array);
    }
}
END_TEST

/* The second block of each row of a padded tensor. */
START_TEST(quantised_slices_upload_and_download)
{
    const far_type type = (far_type)(FAR_E4M3 + _i);
    const test_array rounded = normal_array("rounded", type, SHAPE(2, 3, 5, 32), PACKED, "slices");
    const test_array whole = array_create("whole", type, SHAPE(2, 3, 5, 96), PADDED);
    const test_array part = array_slice("part", &whole, FAR_DIM, 32, 32);
    fill_normal(&part, "slices");
    expect_ok(far_tensor_upload(CONTEXT, &part.tensor, FAR_F32, part.values));
    memcpy(rounded.values, part.values, array_bytes(&part));
    array_write(&rounded);
    array_read(&part);
    ck_assert_mem_eq(part.values, rounded.values, array_bytes(&part));

    float *host = test_memory(array_bytes(&part), 1);
    expect_ok(far_tensor_download(CONTEXT, &part.tensor, FAR_F32, host));
    ck_assert_mem_eq(host, rounded.values, array_bytes(&part));

    const far_tensor cut = far_tensor_slice(whole.tensor, FAR_DIM, 16, 32);
    expect_status(far_tensor_download(CONTEXT, &cut, FAR_F32, host), type >= FAR_Q8_0 ? FAR_INVALID : FAR_OK);
}
END_TEST

START_TEST(lists_and_masks_travel_unchanged)
{
    int32_t numbers[ELEMENTS];
    unsigned char flags[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) {
        numbers[i] = i % 2 ? INT32_MAX - i : INT32_MIN + i; /* which no float holds */
        flags[i] = i % 3 == 0;
    }
    const test_array list = array_create("list", FAR_I32, shape, (array_layout)_i);
    const test_array mask = array_create("mask", FAR_BOOL, shape, (array_layout)_i);
    expect_ok(far_tensor_upload(CONTEXT, &list.tensor, FAR_I32, numbers));
    expect_ok(far_tensor_upload(CONTEXT, &mask.tensor, FAR_BOOL, flags));
    array_read(&list);
    array_read(&mask);
    ck_assert_mem_eq(list.entries, numbers, sizeof numbers);
    for (int i = 0; i < ELEMENTS; i++)
        ck_assert_int_eq(mask.entries[i], flags[i]);

    void *host = test_memory(ELEMENTS, sizeof(int32_t));
    expect_ok(far_tensor_download(CONTEXT, &list.tensor, FAR_I32, host));
    ck_assert_mem_eq(host, numbers, sizeof numbers);
    expect_ok(far_tensor_download(CONTEXT, &mask.tensor, FAR_BOOL, host));
    ck_assert_mem_eq(host, flags, sizeof flags);
}
END_TEST

START_TEST(lists_and_masks_convert_to_nothing_else)
{
    static const far_type pairs[][2] = {{FAR_I32, FAR_F32},   {FAR_F32, FAR_I32},  {FAR_BOOL, FAR_F16},
                                        {FAR_BF16, FAR_BOOL}, {FAR_I32, FAR_BOOL}, {FAR_BOOL, FAR_I32}};
    float host[ELEMENTS] = {0};
    for (int i = 0; i < COUNT(pairs); i++) {
        const far_type own = pairs[i][0], other = pairs[i][1];
        const test_array array = array_create("tensor", own, shape, PADDED);
        expect_invalid(far_tensor_upload(CONTEXT, &array.tensor, other, host), far_type_name(other));
        expect_invalid(far_tensor_download(CONTEXT, &array.tensor, other, host), far_type_name(other));
        expect_invalid(far_convert(own, array.values, other, host, 1), far_type_name(other));
        expect_untouched(&array);
        ck_assert_mem_eq(host, (float[ELEMENTS]){0}, sizeof host);
    }
}
END_TEST

START_TEST(a_slice_views_part_of_a_packed_tensor)
{
    float values[ELEMENTS], part[ELEMENTS];
    far_tensor whole;
    expect_ok(far_tensor_alloc(CONTEXT, FAR_F16, shape, &whole));
    ck_assert_int_eq(far_tensor_elements(&whole), ELEMENTS);
    expect_ok(far_tensor_upload(CONTEXT, &whole, FAR_F32, count_up(values)));

    const far_tensor slice = far_tensor_slice(whole, _i, 1, shape[_i] - 1);
    expect_ok(far_tensor_download(CONTEXT, &slice, FAR_F32, part));
    int kept = 0;
    for (int i = 0; i < ELEMENTS; i++)
        if (i / stride_of(&whole, _i) % shape[_i] >= 1)
            ck_assert_float_eq(part[kept++], values[i]);
    ck_assert_int_eq(far_tensor_elements(&slice), kept);

    far_tensor_free(&whole);
    ck_assert(whole.buffer == NULL && whole.type == FAR_NO_TYPE);
    far_tensor_free(&whole);
}
END_TEST

START_TEST(a_tensor_without_elements_needs_no_memory)
{
    far_tensor empty;
    expect_ok(far_tensor_alloc(CONTEXT, FAR_F16, SHAPE(1, 2, 0, 64), &empty));
    ck_assert_int_eq(far_tensor_elements(&empty), 0);
    expect_ok(far_tensor_upload(CONTEXT, &empty, FAR_F32, NULL));
    expect_ok(far_tensor_download(CONTEXT, &empty, FAR_F32, NULL));
    far_tensor_free(&empty);

    test_problem p = problem_create((test_case){"no buffers", 3, 0});
    p.call.k = p.call.v = (far_tensor){.type = FAR_F16, .shape = {1, 2, 0, 64}};
    attend_and_judge(CONTEXT, &p);
}
END_TEST

START_TEST(types_have_sizes_and_names)
{
    static const struct {
        far_type type;
        size_t size;
        const char *name;
    } facts[] = {{FAR_NO_TYPE, 0, "none"}, {FAR_F32, 4, "f32"}, {FAR_F16, 2, "f16"},
                 {FAR_BF16, 2, "bf16"},    {FAR_I32, 4, "i32"}, {FAR_BOOL, 1, "bool"}};
    for (int i = 0; i < COUNT(facts); i++) {
        ck_assert_uint_eq(far_type_size(facts[i].type), facts[i].size);
        ck_assert_str_eq(far_type_name(facts[i].type), facts[i].name);
    }
    ck_assert_uint_eq(far_type_size((far_type)99), 0);
}
END_TEST

START_TEST(only_written_tensors_must_lie_apart)
{
    far_context *context = rig.contexts[FAR_PATH_AUTO];
    const far_tensor whole = array_create("whole", FAR_F16, SHAPE(1, 2, 5, 16), PADDED).tensor, absent = {0};
    const far_tensor left = far_tensor_slice(whole, FAR_DIM, 0, 8), right = far_tensor_slice(whole, FAR_DIM, 8, 8);
    far_named_tensor tensors[FAR_MAX_NAMED_TENSORS + 1] = {
        {"left", &left}, {"none"}, {"absent", &absent, true}, {"right", &right, true}, {"whole", &whole}};
    expect_ok(far_tensors_apart(context, tensors, 4));
    expect_invalid(far_tensors_apart(context, tensors, 5), "whole overlaps right");
    tensors[3].is_written = false;
    expect_ok(far_tensors_apart(context, tensors, 5));

    expect_invalid(far_tensors_apart(context, tensors, 6), "name");
    expect_invalid(far_tensors_apart(context, tensors, COUNT(tensors)), "count");
    expect_invalid(far_tensors_apart(context, NULL, 1), "tensors");
    expect_invalid(far_tensors_apart(NULL, tensors, 1), "context");
}
END_TEST

SUITE("tensors")
{
    add_test(suite, only_written_tensors_must_lie_apart);
    add_rows(suite, upload_fills_the_elements_and_spares_the_gaps, SAME_BATCH);
    add_rows(suite, download_gathers_the_elements, SAME_DIM + 1);
    add_rows(suite, quantised_slices_upload_and_download, FAR_Q4_0 - FAR_E4M3 + 1);
    add_rows(suite, lists_and_masks_travel_unchanged, SAME_BATCH);
    add_test(suite, lists_and_masks_convert_to_nothing_else);
    add_rows(suite, a_slice_views_part_of_a_packed_tensor, FAR_AXES);
    add_test(suite, a_tensor_without_elements_needs_no_memory);
    add_test(suite, types_have_sizes_and_names);
}

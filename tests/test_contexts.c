/* Devices, and the life of a context. */
#include "support/harness.h"
#include "support/process.h"
#include "support/trials.h"

#include <stdlib.h>

START_TEST(the_device_list_holds_the_best_device)
{
    size_t count = 0, again = 0;
    expect_ok(far_device_list(NULL, 0, &count));
    cl_device_id *devices = test_memory(count + 1, sizeof(cl_device_id));
    expect_ok(far_device_list(devices, count + 1, &again));
    ck_assert_uint_eq(again, count);
    ck_assert_ptr_null(devices[count]);

    int matches = 0;
    for (size_t i = 0; i < count; i++)
        matches += devices[i] == rig.device;
    ck_assert_int_eq(matches, 1);

    cl_device_id best = NULL, gpu = NULL;
    expect_ok(far_device_best(CL_DEVICE_TYPE_ALL, &best));
    if (far_device_best(CL_DEVICE_TYPE_GPU, &gpu) == FAR_OK)
        ck_assert_ptr_eq(best, gpu);
    expect_refusal(far_device_best(CL_DEVICE_TYPE_CUSTOM, &best), FAR_NO_DEVICE, "type");
}
END_TEST

/* Were a path to go missing, its tests would vanish with it. */
START_TEST(the_device_has_the_paths_of_its_kind)
{
    const bool is_hopper = strstr(rig.info.name, "H100") || strstr(rig.info.name, "H200");
    ck_assert(rig.info.has_path[FAR_PATH_GENERIC]);
    ck_assert(rig.info.has_path[FAR_PATH_CPU] || rig.info.type != CL_DEVICE_TYPE_CPU);
    ck_assert(rig.info.has_path[FAR_PATH_HOPPER] || !is_hopper);

    for (far_path path = FAR_PATH_GENERIC; path < FAR_PATH_COUNT; path++) {
        far_context *context = NULL;
        if (!rig.info.has_path[path])
            expect_refusal(far_context_create(&(far_context_options){.queue = rig.queue, .path = path}, &context),
                           FAR_UNSUPPORTED, far_path_name(path));
        ck_assert_ptr_null(context);
    }
}
END_TEST

static const struct {
    shim_fact fact;
    const char *cause;
} shortcomings[] = {
    {{CL_DEVICE_VERSION, "OpenCL 1.1 Mesa", sizeof "OpenCL 1.1 Mesa"}, "1.2"},
    {{CL_DEVICE_COMPILER_AVAILABLE, &(const cl_bool){CL_FALSE}, sizeof(cl_bool)}, "compiler"},
    {{CL_DEVICE_ENDIAN_LITTLE, &(const cl_bool){CL_FALSE}, sizeof(cl_bool)}, "little-endian"},
    {{CL_DEVICE_MAX_PARAMETER_SIZE, &(const size_t){256}, sizeof(size_t)}, "arguments"},
};

START_TEST(a_device_without_the_basics_is_refused_and_never_chosen)
{
    far_context *context = NULL;
    cl_device_id best = NULL;
    shim_pretend(shortcomings[_i].fact);
    expect_refusal(far_context_create(&(far_context_options){.queue = rig.queue}, &context), FAR_UNSUPPORTED,
                   shortcomings[_i].cause);
    expect_refusal(far_device_best(CL_DEVICE_TYPE_ALL, &best), FAR_NO_DEVICE, "usable");
}
END_TEST

static void expect_no_hopper_under_an_old_driver(const void *row, far_path path)
{
    (void)row;
    far_device_info info = {0};
    shim_pretend((shim_fact){CL_DRIVER_VERSION, "550.54.14", sizeof "550.54.14"});
    expect_ok(far_device_describe(rig.device, &info));
    ck_assert_int_eq(info.has_path[path], path == FAR_PATH_MMA);
}

static const test_case choices[] = {{"f16", 70, 70}, {"f32", 70, 70, .type = FAR_F32}};

START_TEST(the_fastest_path_that_takes_a_call_runs_it)
{
    const test_problem p = problem_create(choices[_i]);
    far_path fastest = FAR_PATH_COUNT - 1;
    while (!rig.info.has_path[fastest] || !path_takes_attention(fastest, &p.call))
        fastest--;
    expect_path(attend_and_judge(rig.contexts[FAR_PATH_AUTO], &p), fastest, &p);
}
END_TEST

/* As an app would do it, with nothing but the library's own helpers. */
static void attend_on_own_tensors(far_context *context, cl_event *done)
{
    enum { KEYS = 4, DIM = 64 };
    float zeros[KEYS * DIM] = {0}, ramp[KEYS][DIM], result[KEYS][DIM];
    for (int key = 0; key < KEYS; key++)
        for (int d = 0; d < DIM; d++)
            ramp[key][d] = (float)(key + 1);

    far_attention a = {0};
    far_tensor *tensors[] = {&a.q, &a.k, &a.v, &a.out};
    for (int i = 0; i < COUNT(tensors); i++) {
        expect_ok(far_tensor_alloc(context, FAR_F16, SHAPE(1, 1, KEYS, DIM), tensors[i]));
        expect_ok(far_tensor_upload(context, tensors[i], FAR_F32, tensors[i] == &a.v ? (void *)ramp : zeros));
    }
    expect_ok(far_attend(context, &a, &(far_call){.done = done}));
    expect_ok(far_tensor_download(context, &a.out, FAR_F32, result));
    for (int i = 0; i < COUNT(tensors); i++)
        far_tensor_free(tensors[i]);
    ck_assert_float_eq(result[0][0], 2.5F);
    ck_assert_float_eq(result[KEYS - 1][DIM - 1], 2.5F);
}

/* A GPU is slow to make OpenCL contexts. */
START_TEST(contexts_come_and_go)
{
    const far_context_options options = {.device = rig.device,
                                         .cache_folder = rig.kernel_cache ? rig.kernel_cache : temporary_folder()};
    const int rounds = rig.info.type == CL_DEVICE_TYPE_CPU || settings.thorough ? 100 : 3;
    const references before = count_references();
    for (int i = 0; i < rounds; i++) {
        far_context *context = NULL;
        expect_ok(far_context_create(&options, &context));
        ck_assert_ptr_eq(far_context_device(context), rig.device);
        ck_assert_ptr_ne(far_context_opencl(context), rig.opencl);
        attend_on_own_tensors(context, NULL);
        far_context_destroy(&context);
        ck_assert_ptr_null(context);
        far_context_destroy(&context);
    }
    expect_references(before);
}
END_TEST

START_TEST(no_options_mean_the_best_device)
{
    cl_device_id best = NULL;
    far_context *context = NULL;
    expect_ok(far_device_best(CL_DEVICE_TYPE_ALL, &best));
    expect_ok(far_context_create(NULL, &context));
    ck_assert_ptr_eq(far_context_device(context), best);
    far_context_destroy(&context);
}
END_TEST

START_TEST(profiling_gives_events_their_times)
{
    const far_context_options options = {.device = rig.device, .profiling = true, .cache_folder = rig.kernel_cache};
    cl_event done = NULL;
    attend_on_own_tensors(fresh_context(options, NULL), &done);
    release_event_later(done);
    cl_ulong end = 0;
    expect_cl(clGetEventProfilingInfo(done, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
    ck_assert_uint_gt(end, 0);
}
END_TEST

START_TEST(work_outlives_its_context)
{
    const test_problem p = problem_create(split_decode);
    const far_context_options options = {.queue = rig.queue, .path = (far_path)_i, .cache_folder = rig.kernel_cache};
    far_context *context = NULL;
    cl_event gate = user_event();
    expect_ok(far_context_create(&options, &context));
    expect_ok(far_attend(context, &p.call, &(far_call){.wait = &gate, .wait_count = 1}));
    far_context_destroy(&context);
    expect_cl(clSetUserEventStatus(gate, CL_COMPLETE));
    expect_attention("orphan", &p, 1);
}
END_TEST

START_TEST(no_device_fails_the_tests)
{
    const char *nothing = temporary_folder();
    const process finished = finish_process(
        start_inner_suite(COMMAND("env", "-uOCL_ICD_FILENAMES", format("OCL_ICD_VENDORS=%s", nothing)), "answers"));
    ck_assert_int_eq(finished.status, EXIT_FAILURE);
    expect_contains(finished.errors, "no device");
}
END_TEST

START_TEST(exit_with_a_live_context)
{
    run_and_judge(rig.contexts[FAR_PATH_AUTO], choices[0]);
    exit(EXIT_SUCCESS);
}
END_TEST

START_TEST(a_program_may_end_without_destroying_its_context)
{
    expect_success(finish_process(start_inner_suite(COMMAND("env"), "abandoned_context")));
}
END_TEST

INNER_SUITE(abandoned_context) { add_test(suite, exit_with_a_live_context); }

SUITE("contexts")
{
    add_test(suite, the_device_list_holds_the_best_device);
    add_test(suite, the_device_has_the_paths_of_its_kind);
    add_rows(suite, a_device_without_the_basics_is_refused_and_never_chosen, COUNT(shortcomings));
    add_row_within(suite, TENSOR_CORE_PATHS, "an old driver", expect_no_hopper_under_an_old_driver, NULL);
    add_rows(suite, the_fastest_path_that_takes_a_call_runs_it, COUNT(choices));
    add_test(suite, contexts_come_and_go);
    add_test(suite, no_options_mean_the_best_device);
    add_test(suite, profiling_gives_events_their_times);
    add_on_paths(suite, work_outlives_its_context);
    add_test(suite, no_device_fails_the_tests);
    add_test(suite, a_program_may_end_without_destroying_its_context);
}

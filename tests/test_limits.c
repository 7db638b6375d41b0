/* Fallback on devices whose limits are really lower. Drivers read them at start-up, so each run is a new process. */
#include "support/conversation.h"
#include "support/process.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static const char tile_label[] = "Pairs in a tile: ";

static const test_case probe = {"probe", 70, 100, {.window = FAR_SET(50), .sinks = 3}, .heads = 1, .dim = 128};

START_TEST(generic_runs_and_prints_its_tile)
{
    const far_report report = run_and_judge(rig.contexts[FAR_PATH_GENERIC], probe);
    printf("%s%d\n", tile_label, report.tile_rows * report.tile_keys);
}
END_TEST

START_TEST(large_heads_still_run)
{
    run_and_judge(rig.contexts[FAR_PATH_AUTO], (test_case){"dim 256", 5, 40, .heads = 1, .dim = 256});
}
END_TEST

INNER_SUITE(limited)
{
    add_test(suite, generic_runs_and_prints_its_tile);
    add_test(suite, large_heads_still_run);
}

/* With enough queries for the tiles of prompts. Preparing is how an app asks whether a call will run. */
START_TEST(a_ramp_of_large_heads_runs_as_prepared)
{
    const test_problem p = problem_create((test_case){"ramp", 17, 4, .heads = 1, .dim = 256, .values = RAMP});
    const far_report plan = attend(rig.contexts[_i], &p, (far_call){.prepare = true});
    ck_assert(same_kernel(attend_and_judge(rig.contexts[_i], &p), plan));
    ck_assert_float_eq(p.out.values[0], 2.5F);
}
END_TEST

INNER_SUITE(limited_ramp) { add_on_paths(suite, a_ramp_of_large_heads_runs_as_prepared); }

START_TEST(mixed_heads_still_run) { run_and_judge(rig.contexts[FAR_PATH_AUTO], mixed_heads); }
END_TEST

START_TEST(mixed_heads_still_run_on_generic) { run_and_judge(rig.contexts[FAR_PATH_GENERIC], mixed_heads); }
END_TEST

INNER_SUITE(limited_sparse)
{
    add_test(suite, mixed_heads_still_run);
    add_test(suite, mixed_heads_still_run_on_generic);
}

enum { BUFFER_CAP = 256 << 20 };

/* With one KV head, every chunk's case has the same keys as far as it reaches. */
START_TEST(a_prompt_too_large_for_a_buffer_runs_in_chunks)
{
    const int64_t tokens = 8200, chunk = 2816;
    test_case spec = {"chunk",
                      .heads = 64,
                      .kv_heads = 1,
                      .dim = 128,
                      .v_dim = 8,
                      .q = {FAR_F32},
                      .sparse = {{{ESTIMATED(40, 100)},
                                  {SELECTED(2)},
                                  {STREAMING(4, 60)},
                                  {STREAMING(1, 1)},
                                  {SELECTED(1)},
                                  {STREAMING(0, 9)},
                                  {STREAMING(64, 3)},
                                  {STREAMING(2, 30), .dense_rows = 2}}}};
    far_context *context = rig.contexts[FAR_PATH_AUTO];
    far_tensor whole = {0};
    ck_assert_uint_eq(rig.info.max_buffer_bytes, BUFFER_CAP);
    expect_status(far_tensor_alloc(context, FAR_F32, SHAPE(1, spec.heads, tokens, spec.dim), &whole),
                  FAR_OUT_OF_MEMORY);

    const size_t resources = deferred_count();
    while (spec.keys < tokens) {
        spec.queries = tokens - spec.keys < chunk ? tokens - spec.keys : chunk;
        spec.keys += spec.queries;
        run_and_judge(context, spec);
        release_down_to(resources);
    }
}
END_TEST

START_TEST(the_scratch_of_a_late_chunk_fits_a_buffer)
{
    const test_case late = {"late",
                            8192,
                            131072,
                            .heads = 32,
                            .kv_heads = 8,
                            .dim = 128,
                            .sparse = {{{ESTIMATED(1000, 6096)}, {ESTIMATED(3500, 100)}, {SELECTED(100)}}}};
    ck_assert_uint_le(plan_only(rig.contexts[_i], late).scratch_bytes, BUFFER_CAP);
}
END_TEST

/* Its keys are all alike, so that only the cache is large. */
START_TEST(a_cache_spans_buffers)
{
    const int64_t tokens = BUFFER_CAP / (64 * 2) + 1000;
    conversation self = conversation_describe((test_case){"spanning", 1, 1, .heads = 1}, cache_kinds[GROWING],
                                              (far_kv_cache_options){.reserve = tokens});
    conversation_open(&self, rig.contexts[FAR_PATH_AUTO]);
    far_attention step = self.problem.call;
    step.k.shape[FAR_TOKENS] = step.v.shape[FAR_TOKENS] = tokens - 1;
    step.k.strides[FAR_TOKENS] = step.v.strides[FAR_TOKENS] = 0;
    expect_ok(far_kv_cache_step(self.cache, &(far_attention){.k = step.k, .v = step.v}, NULL));
    expect_ok(far_kv_cache_step(self.cache, &self.problem.call, NULL));
    expect_ok(far_finish(self.context));

    array_read(&self.problem.out);
    array_read(&self.problem.lse);
    const reference_stage one_key = stage_of(&self.problem, 0, 0, 0);
    const reference_row expected = reference_attend(&one_key, 1, 0);
    ck_assert_double_le(reference_error(&expected, self.problem.out.values), reference_bound(&step));
    ck_assert_double_eq_tol(self.problem.lse.values[0], expected.lse + log((double)tokens), 1e-4);
}
END_TEST

INNER_SUITE(capped)
{
    add_test(suite, a_cache_spans_buffers);
    add_test(suite, a_prompt_too_large_for_a_buffer_runs_in_chunks);
    add_on_paths(suite, the_scratch_of_a_late_chunk_fits_a_buffer);
}

static long tile_under(const char *const *launcher)
{
    const process finished = finish_process(start_inner_suite(launcher, "limited"));
    expect_success(finished);
    expect_contains(finished.output, tile_label);
    return strtol(strstr(finished.output, tile_label) + strlen(tile_label), NULL, 10);
}

static bool lacks_pocl(void)
{
    cl_device_id cpu = NULL;
    far_device_info info = {0};
    if (far_device_best(CL_DEVICE_TYPE_CPU, &cpu) == FAR_OK)
        expect_ok(far_device_describe(cpu, &info));
    return skip_unless(is_pocl(&info), "the CPU device is not PoCL");
}

#define ON_POCL(...) COMMAND("env", "FARATTN_TEST_DEVICE=cpu", __VA_ARGS__)

START_TEST(small_work_groups_get_smaller_tiles)
{
    if (lacks_pocl())
        return;
    const long usual = tile_under(ON_POCL("POCL_MAX_WORK_GROUP_SIZE=1024"));
    ck_assert_int_lt(tile_under(ON_POCL("POCL_MAX_WORK_GROUP_SIZE=64")), usual);
    ck_assert_int_lt(tile_under(ON_POCL("POCL_MAX_WORK_GROUP_SIZE=1")), usual);
}
END_TEST

/* PoCL keeps what lives across a barrier on the stack of its threads. */
START_TEST(a_small_stack_is_enough)
{
    const char *const *launcher =
        ON_POCL("FARATTN_TEST_PATHS=generic,cpu", "sh", "-c", "ulimit -s 512 && exec \"$0\" \"$@\"");
    if (lacks_pocl())
        return;
    ck_assert_int_gt(tile_under(launcher), 0);
    expect_success(finish_process(start_inner_suite(launcher, "limited_ramp")));
}
END_TEST

START_TEST(little_local_memory_gets_smaller_tiles)
{
    if (lacks_program("oclgrind"))
        return;
    const long usual = tile_under(OCLGRIND("--local-mem-size", "65536"));
    ck_assert_int_lt(tile_under(OCLGRIND("--local-mem-size", "8192")), usual);
}
END_TEST

START_TEST(large_heads_run_within_a_phones_limits)
{
    const char *const *launcher =
        OCLGRIND("--max-wgsize", "64", "--local-mem-size", "32768", "env", "FARATTN_TEST_PATHS=generic");
    if (!lacks_program("oclgrind"))
        expect_success(finish_process(start_inner_suite(launcher, "limited_ramp")));
}
END_TEST

static void expect_success_on_pocl(const char *setting, const char *suite)
{
    if (!lacks_pocl())
        expect_success(finish_process(start_inner_suite(ON_POCL(setting), suite)));
}

static const char *const small_work_groups[] = {"POCL_MAX_WORK_GROUP_SIZE=64", "POCL_MAX_WORK_GROUP_SIZE=1"};

START_TEST(sparse_calls_run_in_small_work_groups) { expect_success_on_pocl(small_work_groups[_i], "limited_sparse"); }
END_TEST

/* A quarter of that gigabyte is the most that PoCL gives one buffer. */
START_TEST(chunked_prefill_runs_under_a_buffer_cap) { expect_success_on_pocl("POCL_MEMORY_LIMIT=1", "capped"); }
END_TEST

SUITE("limits")
{
    add_test(suite, small_work_groups_get_smaller_tiles);
    add_rows(suite, sparse_calls_run_in_small_work_groups, COUNT(small_work_groups));
    add_test(suite, chunked_prefill_runs_under_a_buffer_cap);
    add_test(suite, large_heads_run_within_a_phones_limits);
    add_test(suite, a_small_stack_is_enough);
    add_test(suite, little_local_memory_gets_smaller_tiles);
}

/* Fallback on devices whose limits are really lower. Drivers read them at start-up, so each run is a new process. */
#include "support/harness.h"
#include "support/process.h"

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
    if (!lacks_pocl())
        ck_assert_int_gt(tile_under(ON_POCL("sh", "-c", "ulimit -s 512 && exec \"$0\" \"$@\"")), 0);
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

SUITE("limits")
{
    add_test(suite, small_work_groups_get_smaller_tiles);
    add_test(suite, a_small_stack_is_enough);
    add_test(suite, little_local_memory_gets_smaller_tiles);
}

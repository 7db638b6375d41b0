/* Compiled kernels on disk. */
#include "support/harness.h"
#include "support/process.h"
#include "support/shim.h"

#include <glob.h>

static const test_case ramp = {"ramp", 4, 4, .values = RAMP};

typedef struct cache_use {
    int compiled, warnings;
} cache_use;

static cache_use run_with_cache(const char *folder, far_path path)
{
    journal *notes = test_memory(1, sizeof *notes);
    shim_reset();
    run_and_judge(fresh_context((far_context_options){.path = path, .cache_folder = folder}, notes), ramp);
    return (cache_use){shim_count(SHIM_PROGRAM_FROM_SOURCE), notes->messages[FAR_LOG_WARNING]};
}

static void expect_hit(const char *folder, far_path path)
{
    const cache_use use = run_with_cache(folder, path);
    ck_assert_int_eq(use.compiled, 0);
    ck_assert_int_eq(use.warnings, 0);
}

static void expect_rebuild_with_warning(const char *folder)
{
    const cache_use use = run_with_cache(folder, FAR_PATH_AUTO);
    ck_assert_int_gt(use.compiled, 0);
    ck_assert_int_gt(use.warnings, 0);
}

START_TEST(a_second_context_compiles_nothing)
{
    const char *folder = format("%s/not/made/yet", temporary_folder());
    const cache_use first = run_with_cache(folder, (far_path)_i);
    ck_assert_int_gt(first.compiled, 0);
    ck_assert_int_eq(first.warnings, 0);
    expect_hit(folder, (far_path)_i);
}
END_TEST

static void free_matches(void *matches) { globfree(matches); }

/* At least one, and then NULL. */
static char **entries_in(const char *folder)
{
    glob_t *matches = test_memory(1, sizeof *matches);
    ck_assert_int_eq(glob(format("%s/*", folder), 0, NULL, matches), 0);
    defer(free_matches, matches);
    return matches->gl_pathv;
}

typedef enum damage { EMPTIED, TRUNCATED, LAST_BYTE_FLIPPED, OTHER_DRIVER, DAMAGES } damage;

static void damage_file(const char *path, damage kind)
{
    size_t size = 0;
    char *bytes = read_file(path, &size);
    if (kind == LAST_BYTE_FLIPPED)
        bytes[size - 1] ^= 1;
    if (kind == OTHER_DRIVER) {
        size_t at = 0;
        while (at < size && strncmp(bytes + at, rig.info.driver, strlen(rig.info.driver)) != 0)
            at++;
        ck_assert_msg(at < size, "%s does not record the driver's version", path);
        bytes[at] ^= 1;
    }
    write_file(path, bytes, kind == EMPTIED ? 0 : kind == TRUNCATED ? size - size / 8 : size);
}

START_TEST(damaged_entries_are_rebuilt)
{
    const char *folder = temporary_folder();
    run_with_cache(folder, FAR_PATH_AUTO);
    for (damage kind = EMPTIED; kind < DAMAGES; kind++) {
        for (char **entry = entries_in(folder); *entry; entry++)
            damage_file(*entry, kind);
        expect_rebuild_with_warning(folder);
        expect_hit(folder, FAR_PATH_AUTO);
    }
}
END_TEST

/* Its checksum is right, so only the key that it records tells it from the one that is wanted. */
START_TEST(an_intact_entry_of_another_kernel_is_rebuilt)
{
    const char *folder = temporary_folder(), *other_folder = temporary_folder();
    const test_problem p = problem_create(ramp);
    far_context *other = fresh_context((far_context_options){.cache_folder = other_folder}, NULL);
    expect_ok(far_copy(other, &p.call.out, &p.call.q, &(far_call){.prepare = true}));
    size_t size = 0;
    const char *foreign = read_file(entries_in(other_folder)[0], &size);

    run_with_cache(folder, FAR_PATH_AUTO);
    for (char **entry = entries_in(folder); *entry; entry++)
        write_file(*entry, foreign, size);
    expect_rebuild_with_warning(folder);
    expect_hit(folder, FAR_PATH_AUTO);
}
END_TEST

START_TEST(an_entry_that_the_driver_refuses_is_rebuilt)
{
    const char *folder = temporary_folder();
    const far_report usual = run_and_judge(fresh_context((far_context_options){.cache_folder = folder}, NULL), ramp);
    shim_reset();
    shim_inject((shim_fault){SHIM_BUILD, CL_INVALID_BINARY, .times = 1});
    ck_assert(
        same_kernel(run_and_judge(fresh_context((far_context_options){.cache_folder = folder}, NULL), ramp), usual));
    ck_assert_int_eq(shim_count(SHIM_PROGRAM_FROM_SOURCE), 1);
}
END_TEST

START_TEST(a_folder_that_cannot_be_made_costs_only_a_warning)
{
    const char *file = format("%s/file", temporary_folder());
    write_file(file, "", 0);
    expect_rebuild_with_warning(format("%s/cache", file));
}
END_TEST

START_TEST(use_the_shared_folder)
{
    ck_assert_int_eq(run_with_cache(settings.kernel_cache, FAR_PATH_AUTO).warnings, 0);
}
END_TEST

START_TEST(processes_share_an_empty_folder)
{
    const char *folder = temporary_folder();
    process sharers[8];
    for (int i = 0; i < COUNT(sharers); i++)
        sharers[i] = start_inner_suite(COMMAND("env", format("FARATTN_TEST_CACHE=%s", folder)), "cache_sharer");
    for (int i = 0; i < COUNT(sharers); i++)
        sharers[i] = finish_process(sharers[i]);
    for (int i = 0; i < COUNT(sharers); i++)
        expect_success(sharers[i]);
    expect_hit(folder, FAR_PATH_AUTO);
}
END_TEST

INNER_SUITE(cache_sharer) { add_test(suite, use_the_shared_folder); }

SUITE("cache")
{
    add_on_paths(suite, a_second_context_compiles_nothing);
    add_test(suite, damaged_entries_are_rebuilt);
    add_test(suite, an_intact_entry_of_another_kernel_is_rebuilt);
    add_test(suite, an_entry_that_the_driver_refuses_is_rebuilt);
    add_test(suite, a_folder_that_cannot_be_made_costs_only_a_warning);
    add_test(suite, processes_share_an_empty_folder);
}

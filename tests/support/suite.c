#include "suite.h"

#include "rig.h"
#include "shim.h"

#include <stdio.h>
#include <stdlib.h>

enum { EXIT_ALL_SKIPPED = 77 }; /* as Meson and CTest read it */

static suite_entry *suites;
static size_t lasting_resources;
static int skipped;

void register_suite(suite_entry *entry)
{
    suite_entry **end = &suites;
    while (*end)
        end = &(*end)->next;
    *end = entry;
}

/* Runs before a test as well as after, since Check leaves out the teardown of one that fails. */
static void clean_up(void)
{
    shim_reset();
    release_down_to(lasting_resources);
}

TCase *add_named_case(Suite *suite, const char *name)
{
    TCase *tests = tcase_create(name);
    tcase_add_checked_fixture(tests, clean_up, clean_up);
    suite_add_tcase(suite, tests);
    return tests;
}

void add_test(Suite *suite, const TTest *test) { add_rows(suite, test, 1); }

void add_rows(Suite *suite, const TTest *test, int rows)
{
    tcase_add_loop_test(add_named_case(suite, test->name), test, 0, rows);
}

void add_on_paths(Suite *suite, const TTest *test)
{
    TCase *tests = add_named_case(suite, test->name);
    for (int path = 0; path < FAR_PATH_COUNT; path++)
        if (rig.tests_path[path])
            tcase_add_loop_test(tests, test, path, path + 1);
}

bool skip_unless(bool can_run, const char *reason)
{
    if (can_run)
        return false;
    printf("SKIPPED %s: %s\n", tcase_name(), reason);
    skipped++;
    return true;
}

static void add_suite(SRunner *runner, const suite_entry *entry)
{
    Suite *suite = suite_create(entry->name);
    entry->fill(suite);
    srunner_add_suite(runner, suite);
}

static bool add_suite_named(SRunner *runner, const char *name)
{
    for (const suite_entry *entry = suites; entry; entry = entry->next)
        if (!strcmp(entry->name, name)) {
            add_suite(runner, entry);
            return true;
        }
    fprintf(stderr, "There is no suite \"%s\"\n", name);
    return false;
}

static int run_and_count(SRunner *runner)
{
    lasting_resources = deferred_count();
    srunner_set_fork_status(runner, CK_NOFORK);
    srunner_run_all(runner, CK_ENV);
    clean_up();

    const int failed = srunner_ntests_failed(runner);
    const int passed = srunner_ntests_run(runner) - failed - skipped;
    printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
    if (failed || passed + skipped == 0)
        return EXIT_FAILURE;
    return passed ? EXIT_SUCCESS : EXIT_ALL_SKIPPED;
}

int run_suites(char *const *names, int count)
{
    SRunner *runner = srunner_create(NULL);
    bool found = true;
    for (int i = 0; i < count; i++)
        found &= add_suite_named(runner, names[i]);
    for (const suite_entry *entry = suites; entry && count == 0; entry = entry->next)
        if (!entry->inner)
            add_suite(runner, entry);

    const int status = found ? run_and_count(runner) : EXIT_FAILURE;
    srunner_free(runner);
    return status;
}

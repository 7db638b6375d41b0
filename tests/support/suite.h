/* How a file declares its tests. tests/test_NAME.c holds the suite NAME, and tests/meson.build lists it:
 *
 *     START_TEST(empty_input_gives_zeros) { ... } END_TEST
 *
 *     SUITE("NAME") { add_test(suite, empty_input_gives_zeros); }
 *
 * Tests share one process, because OpenCL does not survive a fork. */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include "lifetime.h"
#include "settings.h"

#include <check.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

typedef struct suite_entry {
    const char *name;
    void (*fill)(Suite *suite);
    bool inner;
    struct suite_entry *next;
} suite_entry;

void register_suite(suite_entry *entry);

#define DEFINE_SUITE(name, inner, fill, announce) \
    static void fill(Suite *suite); \
    __attribute__((constructor)) static void announce(void) \
    { \
        static suite_entry entry = {name, fill, inner}; \
        register_suite(&entry); \
    } \
    static void fill(Suite *suite)

#define SUITE(name) DEFINE_SUITE(name, false, fill_suite, announce_suite)

/* For a file that builds too many kernels for one process, and so holds several suites. */
#define PART_SUITE(name) DEFINE_SUITE(#name, false, fill_##name, announce_##name)

/* A suite that runs only when named: another test starts it in a process with a special environment. */
#define INNER_SUITE(name) DEFINE_SUITE(#name, true, fill_##name, announce_##name)

/* These make a Check case with the test's name, which CK_RUN_CASE selects. The test runs once, or with `_i` as each row
 * of a table, or with `_i` as each path under test. */
void add_test(Suite *suite, const TTest *test);
void add_rows(Suite *suite, const TTest *test, int rows);
void add_on_paths(Suite *suite, const TTest *test);

/* An empty Check case with the fixtures that every test needs. */
TCase *add_named_case(Suite *suite, const char *name);

/* Returns true if it has reported the running test as skipped, which must then return. */
bool skip_unless(bool can_run, const char *reason);

/* Runs the named suites, or without names all but the inner ones. Returns the program's exit status. */
int run_suites(char *const *names, int count);

#define expect_contains(text, part) \
    ck_assert_msg(strstr(text, part) != NULL, "\"%s\" is missing from: %.3000s", part, text)

#endif

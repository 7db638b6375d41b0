#include "harness.h"

#include <ctype.h>
#include <stdlib.h>

const test_case prefill = {"prefill", 150, 200, {.causal = true}};
const test_case split_decode = {"split decode", 1, 30000, .heads = 1};

bool lacks_splitting(void) { return skip_unless(rig.info.compute_units > 1, "the device has one compute unit"); }

typedef struct trial {
    row_runner *run;
    const void *row;
    far_path path;
} trial;

/* Check hands a test nothing but an index. */
static trial trials[1 << 14];
static int trial_count;

START_TEST(table_row) { trials[_i].run(trials[_i].row, trials[_i].path); }
END_TEST

void add_row_on_paths(Suite *suite, const char *name, row_runner *run, const void *row)
{
    const int first = trial_count;
    if (first + FAR_PATH_COUNT > COUNT(trials))
        abort();
    for (far_path path = FAR_PATH_GENERIC; path < FAR_PATH_COUNT; path++)
        if (rig.tests_path[path])
            trials[trial_count++] = (trial){run, row, path};
    tcase_add_loop_test(add_named_case(suite, name), table_row, first, trial_count);
}

static bool is_word_letter(char letter) { return isalnum((unsigned char)letter) || letter == '_'; }

static bool holds_words(const char *text, const char *words)
{
    for (const char *at = strstr(text, words); at; at = strstr(at + 1, words))
        if ((at == text || !is_word_letter(at[-1])) && !is_word_letter(at[strlen(words)]))
            return true;
    return false;
}

void expect_refusal(far_status status, far_status expected, const char *cause)
{
    const char *message = status == FAR_OK ? "" : far_error_message();
    ck_assert_msg(status == expected && holds_words(message, cause),
                  "expected \"%s\" naming \"%s\", but got \"%s\": %s", far_status_name(expected), cause,
                  far_status_name(status), message);
}

void expect_path(far_report report, far_path path, const test_problem *problem)
{
    if (report.path == FAR_PATH_AUTO && (problem->spec.queries == 0 || problem->spec.keys == 0))
        return;
    ck_assert_str_eq(far_path_name(report.path), far_path_name(path));
    ck_assert(report.tile_rows > 0 && report.tile_keys > 0 && report.launches > 0);
}

far_report attend_and_judge(far_context *context, const test_problem *problem)
{
    far_report report = {0};
    array_poison(&problem->out);
    array_poison(&problem->lse);
    expect_ok(far_attend(context, &problem->call, &(far_call){.report = &report}));
    expect_ok(far_finish(context));
    expect_attention(format("%s, tiles of %d x %d, %d launches", far_path_name(report.path), report.tile_rows,
                            report.tile_keys, report.launches),
                     problem, 1);
    return report;
}

far_report run_and_judge(far_context *context, test_case spec)
{
    const test_problem p = problem_create(spec);
    return attend_and_judge(context, &p);
}

bool same_kernel(far_report a, far_report b)
{
    return a.path == b.path && a.tile_rows == b.tile_rows && a.tile_keys == b.tile_keys;
}

static void expect_same_bits(const test_array *output, far_path path)
{
    const void *before = memcpy(test_memory(array_bytes(output), 1), output->values, array_bytes(output));
    array_read(output);
    ck_assert_msg(memcmp(before, output->values, array_bytes(output)) == 0, "%s: a repeat changed %s",
                  far_path_name(path), output->name);
}

static void repeat(const test_problem *p, far_path path)
{
    const size_t resources = deferred_count();
    array_poison(&p->out);
    array_poison(&p->lse);
    expect_ok(far_attend(rig.contexts[path], &p->call, NULL));
    expect_same_bits(&p->out, path);
    if (!p->spec.without_lse)
        expect_same_bits(&p->lse, path);
    release_down_to(resources);
}

static void run_case(const void *spec, far_path path)
{
    const test_problem p = problem_create(*(const test_case *)spec);
    if (!path_takes_attention(path, &p.call)) {
        expect_refusal(far_attend(rig.contexts[path], &p.call, NULL), FAR_UNSUPPORTED, far_path_name(path));
        expect_nothing_written(&p);
        return;
    }
    expect_path(attend_and_judge(rig.contexts[path], &p), path, &p);
    for (int i = 0; i < p.spec.repeats; i++)
        repeat(&p, path);
    expect_untouched(&p.q);
    expect_untouched(&p.k);
    expect_untouched(&p.v);
}

void add_case(Suite *suite, test_case spec)
{
    add_row_on_paths(suite, spec.name, run_case, memcpy(test_memory(1, sizeof spec), &spec, sizeof spec));
}

void add_cases(Suite *suite, const test_case *table, int count)
{
    for (int i = 0; i < count; i++)
        add_case(suite, table[i]);
}

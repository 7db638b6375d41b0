#include "harness.h"

#include <ctype.h>
#include <stdlib.h>

const test_case prefill = {"prefill", 150, 200, {.causal = true}};
const test_case split_decode = {"split decode", 1, 30000, .heads = 1};

const test_case mixed_heads = {
    "mixed heads",
    300,
    428,
    .heads = 4,
    .kv_heads = 2,
    .sparse = {{{ESTIMATED(40, 55), .forced_offsets = FAR_SET(53)}, {STREAMING(5, 70)}, {FAR_DENSE}, {SELECTED(2)}}},
};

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

bool reaches(case_reach reach, far_path path)
{
    if (reach == NO_PATHS)
        return false;
    if (reach == PORTABLE_PATHS)
        return path == FAR_PATH_GENERIC || path == FAR_PATH_CPU;
    if (reach == TENSOR_CORE_PATHS)
        return path >= FAR_PATH_MMA;
    const bool compiles_freely = settings.thorough || rig.info.type != CL_DEVICE_TYPE_CPU;
    return compiles_freely || reach == EVERY_PATH || (reach == FAST_PATHS && path == FAR_PATH_CPU);
}

static void add_trials(Suite *suite, case_reach reach, const char *name, trial automatic, bool runs_automatic)
{
    const int first = trial_count;
    if (first + FAR_PATH_COUNT > COUNT(trials))
        abort();
    if (runs_automatic)
        trials[trial_count++] = automatic;
    for (far_path path = FAR_PATH_GENERIC; path < FAR_PATH_COUNT; path++)
        if (rig.tests_path[path] && reaches(reach, path))
            trials[trial_count++] = (trial){automatic.run, automatic.row, path};
    tcase_add_loop_test(add_named_case(suite, name), table_row, first, trial_count);
}

void add_row_within(Suite *suite, case_reach reach, const char *name, row_runner *run, const void *row)
{
    add_trials(suite, reach, name, (trial){run, row}, false);
}

void add_row_across_paths(Suite *suite, case_reach reach, const char *name, row_runner *run, const void *row)
{
    add_trials(suite, reach, name, (trial){run, row}, rig.tests_path[FAR_PATH_MMA] && rig.tests_path[FAR_PATH_HOPPER]);
}

void add_automatic_row(Suite *suite, const char *name, row_runner *run, const void *row)
{
    add_trials(suite, NO_PATHS, name, (trial){run, row}, true);
}

void add_row_on_paths(Suite *suite, const char *name, row_runner *run, const void *row)
{
    add_row_within(suite, EVERY_PATH, name, run, row);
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

void expect_invalid(far_status status, const char *cause) { expect_refusal(status, FAR_INVALID, cause); }

void expect_invalid_attention(const test_problem *problem, const far_attention *call, const char *cause)
{
    expect_invalid(far_attend(rig.contexts[FAR_PATH_AUTO], call, NULL), cause);
    expect_invalid(far_attend(rig.contexts[FAR_PATH_AUTO], call, &(far_call){.prepare = true}), cause);
    expect_nothing_written(problem);
}

void expect_one_complaint(far_context *context, const char *cause)
{
    expect_invalid(far_finish(context), cause);
    expect_ok(far_finish(context));
}

void expect_path(far_report report, far_path path, const test_problem *problem)
{
    if (report.path == FAR_PATH_AUTO && (problem->spec.queries == 0 || problem->spec.keys == 0))
        return;
    if (path != FAR_PATH_AUTO)
        ck_assert_str_eq(far_path_name(report.path), far_path_name(path));
    ck_assert(report.tile_rows > 0 && report.tile_keys > 0 && report.launches > 0);
}

far_report attend(far_context *context, const test_problem *problem, far_call call)
{
    far_report report = {0};
    call.report = &report;
    expect_ok(far_attend(context, &problem->call, &call));
    return report;
}

void judge(far_context *context, const test_problem *problem, const char *label)
{
    expect_ok(far_finish(context));
    choose_and_judge(context, problem);
    expect_attention(label, problem, 1);
}

const char *label_of(far_report report)
{
    return format("%s, tiles of %d x %d, %d launches", far_path_name(report.path), report.tile_rows, report.tile_keys,
                  report.launches);
}

void poison_outputs(const test_problem *p)
{
    array_poison(&p->out);
    array_poison(&p->lse);
    if (p->matrix.name)
        array_poison(&p->matrix);
}

far_report attend_and_judge(far_context *context, const test_problem *problem)
{
    poison_outputs(problem);
    const far_report report = attend(context, problem, (far_call){0});
    test_problem computed = *problem;
    computed.decoded_exactly = path_decodes_exactly(report.path);
    judge(context, &computed, label_of(report));
    return report;
}

far_report run_and_judge(far_context *context, test_case spec)
{
    const test_problem p = problem_create(spec);
    return attend_and_judge(context, &p);
}

static void free_tensor(void *tensor) { far_tensor_free(tensor); }

far_report plan_only(far_context *context, test_case spec)
{
    const int64_t queries = spec.queries, keys = spec.keys;
    spec.queries = spec.keys = 1;
    spec.q.layout = spec.k.layout = spec.v.layout = SAME_TOKENS;
    spec.without_lse = true;
    test_problem p = problem_create(spec);
    p.call.q.shape[FAR_TOKENS] = queries;
    p.call.k.shape[FAR_TOKENS] = p.call.v.shape[FAR_TOKENS] = keys;

    far_tensor *out = test_memory(1, sizeof *out);
    expect_ok(far_tensor_alloc(context, p.spec.type, SHAPE(p.spec.batch, p.spec.heads, queries, p.spec.v_dim), out));
    defer(free_tensor, out);
    p.call.out = *out;
    return attend(context, &p, (far_call){.prepare = true});
}

bool same_kernel(far_report a, far_report b)
{
    return a.path == b.path && a.tile_rows == b.tile_rows && a.tile_keys == b.tile_keys;
}

void expect_same_bits(const test_array *output, const char *after)
{
    const void *before = test_copy(output->values, array_bytes(output));
    array_read(output);
    ck_assert_msg(memcmp(before, output->values, array_bytes(output)) == 0, "%s changed %s", after, output->name);
}

void expect_same_result(far_context *context, const test_problem *p, far_attention call, const char *label)
{
    const size_t resources = deferred_count();
    poison_outputs(p);
    expect_ok(far_attend(context, &call, NULL));
    expect_same_bits(&p->out, label);
    if (!p->spec.without_lse)
        expect_same_bits(&p->lse, label);
    if (p->matrix.name)
        expect_same_bits(&p->matrix, label);
    release_down_to(resources);
}

bool refuses(far_path path, const test_problem *problem)
{
    if (path_takes_attention(path, &problem->call))
        return false;
    expect_refusal(far_attend(rig.contexts[path], &problem->call, NULL), FAR_UNSUPPORTED, far_path_name(path));
    expect_nothing_written(problem);
    return true;
}

static void run_case(const void *spec, far_path path)
{
    const test_problem p = problem_create(*(const test_case *)spec);
    if (refuses(path, &p))
        return;
    expect_path(attend_and_judge(rig.contexts[path], &p), path, &p);
    for (int i = 0; i < p.spec.repeats; i++)
        expect_same_result(rig.contexts[path], &p, p.call, format("%s: a repeat", far_path_name(path)));
    if (p.call.sparse)
        expect_same_result(rig.contexts[path], &p, with_choices_given(&p),
                           format("%s: giving the lists", far_path_name(path)));
    expect_inputs_untouched(&p);
}

void add_case(Suite *suite, test_case spec)
{
    add_row_within(suite, spec.reach, spec.name, run_case, test_copy(&spec, sizeof spec));
}

void add_cases(Suite *suite, const test_case *table, int count)
{
    for (int i = 0; i < count; i++)
        add_case(suite, table[i]);
}

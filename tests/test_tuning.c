/* Tuned tiles: every candidate computes the right answer, and nothing else is taken, from a call or from a file. */
#include "support/shim.h"
#include "support/tool.h"

#include <farattn/tuning_file.h>

enum { MAX_SHAPES = 512 };

typedef struct candidates {
    far_kernel_class kernel;
    far_shape *shapes;
    size_t count;
} candidates;

static candidates candidates_of(far_kernel_class kernel)
{
    candidates list = {kernel, test_memory(MAX_SHAPES, sizeof(far_shape))};
    expect_ok(far_tuning_candidates(rig.contexts[kernel.path], &kernel, list.shapes, MAX_SHAPES, &list.count));
    ck_assert(list.count > 0 && list.count <= MAX_SHAPES);
    return list;
}

static far_kernel_class prompts_on(far_path path) { return (far_kernel_class){path, FAR_ROLE_PROMPT, FAR_F16, 64, 64}; }

/* The tile of each role's latest launch. */
static far_tuning_entry launched[FAR_ROLE_COUNT];

static void note_tile(void *user, const far_launch *launch)
{
    (void)user;
    if (launch->tile)
        launched[launch->tile->kernel.role] = *launch->tile;
}

static far_context *watched_context(far_path path)
{
    memset(launched, 0, sizeof launched);
    return fresh_context((far_context_options){.path = path, .cache_folder = rig.kernel_cache, .on_launch = note_tile},
                         NULL);
}

static void expect_launched(far_tuning_entry entry)
{
    const int *knobs = entry.shape.knobs;
    ck_assert_msg(memcmp(&launched[entry.kernel.role], &entry, sizeof entry) == 0,
                  "the %s path did not run the shape %d %d %d %d %d %d", far_path_name(entry.kernel.path), knobs[0],
                  knobs[1], knobs[2], knobs[3], knobs[4], knobs[5]);
}

static void score_keys_and_judge(far_context *context, const test_problem *p)
{
    test_state s = state_create(p, PADDED);
    const test_array scores = scores_create(p, PADDED);
    expect_ok(far_stages_begin(context, &s.state, NULL));
    expect_ok(far_stages_append(context, &s.state, &p->call, NULL));
    const far_attention stage = without_outputs(p->call);
    expect_ok(far_stages_scores(context, &s.state, &stage, &scores.tensor, NULL));
    expect_ok(far_finish(context));
    expect_scores("tuned", p, 1, 0, &scores);
}

typedef struct role_case { /* NOLINT(clang-analyzer-optin.performance.Padding): in the order of a row */
    far_role role;
    test_case spec;
    int in_ci[FAR_PATH_COUNT]; /* how many candidates a CPU tries unless it is thorough */
} role_case;

/* Lengths that leave a ragged last tile of any size, and enough keys for a step to be split. */
static const role_case role_cases[] = {
    {FAR_ROLE_PROMPT,
     {"prompt", 301, 430, {.sinks = 5, .window = FAR_SET(290)}, .heads = 4, .kv_heads = 2},
     {[FAR_PATH_GENERIC] = 1, [FAR_PATH_CPU] = 2}},
    {FAR_ROLE_STEP, {"step", 3, 5001, {.causal = true}, .heads = 10, .kv_heads = 2}, {[FAR_PATH_CPU] = 2}},
    {FAR_ROLE_REROPE_PROMPT, {"rerope", 301, 430, {.causal = true}, .rerope = {150}}},
    {FAR_ROLE_REROPE_STEP, {"rerope step", 2, 3001, {.causal = true}, .rerope = {150}}},
    {FAR_ROLE_SPARSE,
     {"lines", 300, 701, .sparse = {{{FAR_VERTICAL_SLASH}}, .columns = {SCATTERED, 90}, .offsets = {SCATTERED, 3}}},
     {[FAR_PATH_CPU] = 1}},
    {FAR_ROLE_SPARSE, {"blocks", 300, 428, .sparse = {{{FAR_BLOCK_SPARSE}}, .blocks = {SCATTERED, 3}}}},
    {FAR_ROLE_KEY_SCORES, {"key scores", 301, 430, {.window = FAR_SET(290)}}},
    {FAR_ROLE_PROMPT, {"biased prompt, 128", 301, 430, .dim = 128, .bias = {FAR_F16, SOME_KEYS}}},
    {FAR_ROLE_PROMPT, {"prompt, 256", 301, 430, {.causal = true}, .dim = 256}},
    {FAR_ROLE_STEP, {"latent step", 1, 3001, .heads = 16, .kv_heads = 1, .dim = 576, .v_dim = 512}},
};

static bool has_role(far_path path, far_role role)
{
    const bool is_step = role == FAR_ROLE_STEP || role == FAR_ROLE_REROPE_STEP;
    const bool is_spared = path == FAR_PATH_GENERIC && is_pocl(&rig.info) && rig.info.has_path[FAR_PATH_CPU];
    return !is_step || (path != FAR_PATH_HOPPER && !is_spared);
}

static size_t affordable(const role_case *row, far_path path)
{
    return reaches(GPU_PATHS, path) ? SIZE_MAX : (size_t)row->in_ci[path];
}

static void run_candidates(const void *data, far_path path)
{
    const role_case *row = data;
    const test_problem p = problem_create(row->spec);
    const bool scores_keys = row->role == FAR_ROLE_KEY_SCORES;
    const far_kernel_class kernel = {path, row->role, FAR_F16, (int)p.spec.dim, scores_keys ? 0 : (int)p.spec.v_dim};
    if (!has_role(path, row->role) || !path_takes_attention(path, &p.call)) {
        size_t count = 0;
        expect_invalid(far_tuning_candidates(rig.contexts[path], &kernel, NULL, 0, &count), "path");
        return;
    }

    /* Where only some are tried, the first and the last are among them. */
    const candidates list = candidates_of(kernel);
    const size_t tries = affordable(row, path) < list.count ? affordable(row, path) : list.count;
    far_context *context = watched_context(path);
    for (size_t i = 0; i < tries; i++) {
        const far_tuning_entry entry = {kernel, list.shapes[tries > 1 ? i * (list.count - 1) / (tries - 1) : 0]};
        const size_t resources = deferred_count();
        expect_ok(far_tuning_set(context, &entry, 1));
        if (scores_keys)
            score_keys_and_judge(context, &p);
        else
            attend_and_judge(context, &p);
        expect_launched(entry);
        release_down_to(resources);
    }
}

static far_tuning_entry first_candidate(far_path path)
{
    return (far_tuning_entry){prompts_on(path), candidates_of(prompts_on(path)).shapes[0]};
}

START_TEST(a_refused_tile_gives_way_to_the_built_in_one)
{
    const far_path path = (far_path)_i;
    far_context *context = watched_context(path);
    const far_report usual = run_and_judge(context, prefill);
    const far_tuning_entry built_in = launched[FAR_ROLE_PROMPT], tuned = first_candidate(path);
    ck_assert_int_eq(built_in.kernel.path, path);

    expect_ok(far_tuning_set(context, &tuned, 1));
    ck_assert(!same_kernel(run_and_judge(context, prefill), usual));
    expect_ok(far_tuning_set(context, NULL, 0));
    run_and_judge(context, prefill);
    expect_launched(built_in);

    expect_ok(far_tuning_set(context, &tuned, 1));
    shim_inject((shim_fault){SHIM_LAUNCH, CL_OUT_OF_RESOURCES, 1});
    ck_assert(same_kernel(run_and_judge(context, prefill), usual));
}
END_TEST

START_TEST(an_entry_leaves_other_classes_alone)
{
    const far_path path = (far_path)_i;
    far_context *context = watched_context(path);
    far_tuning_entry others[] = {first_candidate(path), first_candidate(path), first_candidate(path)};
    others[0].kernel.role = FAR_ROLE_REROPE_PROMPT;
    others[1].kernel.dim = 56;
    others[2].kernel.v_dim = 56;
    expect_ok(far_tuning_set(context, others, COUNT(others)));
    ck_assert(same_kernel(run_and_judge(context, prefill), run_and_judge(rig.contexts[path], prefill)));
}
END_TEST

static void expect_tuning(far_context *context, const far_tuning_entry *expected, size_t expected_count)
{
    far_tuning_entry held[FAR_ROLE_COUNT];
    size_t count = 0;
    expect_ok(far_tuning_get(context, held, COUNT(held), &count));
    ck_assert_uint_eq(count, expected_count);
    ck_assert_mem_eq(held, expected, count * sizeof *held);
}

static const struct bad_entry {
    far_tuning_entry entry;
    const char *cause;
} bad_entries[] = {
    {{{FAR_PATH_AUTO, FAR_ROLE_PROMPT, FAR_F16, 64, 64}}, "path is auto"},
    {{{FAR_PATH_COUNT, FAR_ROLE_PROMPT, FAR_F16, 64, 64}}, "path is unknown"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_COUNT, FAR_F16, 64, 64}}, "role is 6"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_PROMPT, FAR_I32, 64, 64}}, "type is i32"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_PROMPT, FAR_F16, 0, 64}}, "dim is 0"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_PROMPT, FAR_F16, 64, 577}}, "v_dim is 577"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_KEY_SCORES, FAR_F16, 64, 64}}, "v_dim is 64"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_PROMPT, FAR_Q8_0, 48, 64}}, "multiples of 32"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_PROMPT, FAR_F16, 32, 32}, {{64, 2, 48, 2}}}, "keys is 48"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_PROMPT, FAR_F16, 32, 32}, {{64, 2, 32, 2, 0, 7}}}, "last knob is 7"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_PROMPT, FAR_F16, 576, 576}, {{64, 8, 32, 2}}}, "hold too much"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_SPARSE, FAR_F16, 64, 64}, {{64, 2, 128, 2}}}, "at most 64 keys"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_SPARSE, FAR_F16, 64, 64}, {{256, 8, 32, 2}}}, "at most 64 rows"},
    {{{FAR_PATH_GENERIC, FAR_ROLE_PROMPT, FAR_F16, 64, 64}, {{64, 2, 32, 2}}}, "listed twice"},
};

START_TEST(a_bad_entry_is_named_and_changes_nothing)
{
    far_context *context = fresh_context((far_context_options){0}, NULL);
    const far_tuning_entry entries[] = {first_candidate(FAR_PATH_GENERIC), bad_entries[_i].entry};
    expect_ok(far_tuning_set(context, entries, 1));
    expect_invalid(far_tuning_set(context, entries, 2), bad_entries[_i].cause);
    expect_contains(far_error_message(), "entry 1 (");
    expect_tuning(context, entries, 1);
}
END_TEST

START_TEST(a_step_has_at_most_16_rows)
{
    const far_tuning_entry on_cpu = {{FAR_PATH_CPU, FAR_ROLE_STEP, FAR_F16, 64, 64}, {{32, 64, 4}}};
    const far_tuning_entry on_gpu = {{FAR_PATH_GENERIC, FAR_ROLE_STEP, FAR_F16, 64, 64}, {{256, 2, 64, 4}}};
    far_context *context = fresh_context((far_context_options){0}, NULL);
    expect_invalid(far_tuning_set(context, rig.info.has_path[FAR_PATH_CPU] ? &on_cpu : &on_gpu, 1), "16 rows");
}
END_TEST

START_TEST(a_file_keeps_every_path)
{
    enter_new_folder();
    far_tuning_entry entries[FAR_PATH_COUNT];
    size_t count = 0;
    for (far_path path = FAR_PATH_GENERIC; path < FAR_PATH_COUNT; path++)
        if (rig.info.has_path[path])
            entries[count++] = first_candidate(path);
    far_context *saved = fresh_context((far_context_options){0}, NULL);
    far_context *loaded = fresh_context((far_context_options){0}, NULL);
    expect_ok(far_tuning_set(saved, entries, count));
    expect_ok(far_tuning_save(saved, path_of("tuning")));
    expect_ok(far_tuning_load(loaded, path_of("tuning")));
    expect_tuning(loaded, entries, count);
    expect_invalid(far_tuning_save(saved, path_of("missing/tuning")), "cannot write");
    expect_invalid(far_tuning_load(loaded, path_of("missing")), "cannot read");
}
END_TEST

static const far_tuning_entry sample_entry = {{FAR_PATH_GENERIC, FAR_ROLE_PROMPT, FAR_F16, 64, 64}, {{64, 1, 32, 2}}};

/* Writes a file with that entry, in which `old` has become `new`. */
static const char *write_sample(const char *old, const char *new)
{
    const char *text = format("{\"format\": \"farattn-tuning\", \"version\": 1,\r\n\"device\": \"%s\", \"platform\": "
                              "\"%s\", \"entries\": [{\"path\": \"generic\", \"role\": \"prompt\", \"type\": \"f16\", "
                              "\"dim\": 64, \"v_dim\": 64, \"tile\": {\"keys\": 32, \"threads\": 64, \"own_rows\": 1, "
                              "\"per_unit\": 2}}]}",
                              rig.info.name, rig.info.platform);
    const char *at = strstr(text, old);
    ck_assert_ptr_nonnull(at);
    text = format("%.*s%s%s", (int)(at - text), text, new, at + strlen(old));
    enter_new_folder();
    write_file(path_of("tuning"), text, strlen(text));
    return path_of("tuning");
}

static const struct damage {
    const char *old, *new, *cause;
} damages[] = {
    {"}}]}", "}", "line 2"},
    {"farattn-tuning", "other", "not a tuning file"},
    {"\"version\": 1", "\"version\": 2, \"more\": 0", "version is 2"},
    {"\"device\": \"", "\"device\": \"Another ", "tuned for \"Another"},
    {"\"platform\": \"", "\"platform\": \"Another ", "on this device"},
    {"\"entries\"", "\"entires\"", "entries"},
    {"\"generic\"", "\"fast\"", "entry 0: path is \"fast\""},
    {"\"generic\"", "\"generic\\u00a0\\n\"", "path is \"generic\\xc2\\xa0\\x0a\""},
    {"\"keys\": 32", "\"keys\": 32.5", "keys must be a whole number"},
    {"\"prompt\"", "\"prefill\"", "role is \"prefill\""},
    {"\"f16\"", "\"half\"", "type is \"half\""},
    {"\"dim\": 64", "\"dim\": 4294967360", "dim must be a whole number"},
    {"\"dim\": 64", "\"dim\": 64, \"dim\": 32", "duplicate"},
    {"\"dim\": 64", "\"dim\": 64, \"heads\": 8", "heads"},
    {"\"keys\": 32", "\"keys\": \"32\"", "keys must be a whole number"},
    {"\"keys\": 32", "\"keys\": 33", "keys is 33"},
    {"\"keys\": 32, ", "", "keys is missing"},
    {"\"keys\": 32", "\"keys\": 32, \"stages\": 2", "5 members"},
};

START_TEST(a_damaged_file_is_named_and_changes_nothing)
{
    far_context *context = fresh_context((far_context_options){0}, NULL);
    expect_ok(far_tuning_load(context, write_sample("{", "\xEF\xBB\xBF{")));
    const char *path = write_sample(damages[_i].old, damages[_i].new);
    expect_invalid(far_tuning_load(context, path), damages[_i].cause);
    expect_contains(far_error_message(), path);
    expect_tuning(context, &sample_entry, 1);
}
END_TEST

START_TEST(a_whole_number_may_have_a_point)
{
    far_context *context = fresh_context((far_context_options){0}, NULL);
    expect_ok(far_tuning_load(context, write_sample("\"version\": 1", "\"version\": 1.0")));
    expect_ok(far_tuning_load(context, write_sample("\"keys\": 32", "\"keys\": 32.0")));
    expect_tuning(context, &sample_entry, 1);
}
END_TEST

#define SMALL "--heads 2 --keys 256 --dim 64 --causal "

START_TEST(the_tool_takes_a_file)
{
    write_sample("", "");
    const json_t *tile = json_object_get(bench_json(SMALL "--path generic --tuning tuning"), "tile");
    ck_assert_int_eq(json_integer_value(json_array_get(tile, 0)), 8);
    ck_assert_int_eq(json_integer_value(json_array_get(tile, 1)), 32);

    write_sample("\"version\": 1", "\"version\": 2");
    const process refused = tool_on_device("bench " SMALL "--tuning tuning");
    ck_assert_int_eq(refused.status, 2);
    expect_contains(refused.errors, "tuning: its version is 2");
}
END_TEST

/* Which tile wins depends on the clock, so only the file's form and the entry of another class are judged. */
START_TEST(tune_searches_and_keeps_other_entries)
{
    write_sample("\"prompt\"", "\"rerope-prompt\"");
    const process ended = tool_on_device("tune " SMALL "--seconds 1 --tuning tuning --out tuned");
    expect_success(ended);
    expect_contains(ended.output, "prompt");
    expect_contains(ended.errors, "trying");
    ck_assert_ptr_null(strchr(ended.errors, '\r'));

    far_context *context = fresh_context((far_context_options){0}, NULL);
    far_tuning_entry first;
    size_t count = 0;
    expect_ok(far_tuning_load(context, path_of("tuned")));
    expect_ok(far_tuning_get(context, &first, 1, &count));
    ck_assert(count > 0 && first.kernel.role == FAR_ROLE_REROPE_PROMPT);
}
END_TEST

static const bad_command bad_commands[] = {
    {"tune", "--out"},
    {"tune --out missing/tuned", "missing/tuned"},
    {"tune no-such --out tuned", "unknown workload"},
    {"tune --out tuned --seconds 0", "--seconds"},
};

START_TEST(tune_refuses_before_it_searches)
{
    enter_new_folder();
    expect_error(bad_commands[_i].arguments, 2, bad_commands[_i].cause);
}
END_TEST

PART_SUITE(candidates)
{
    for (int i = 0; i < COUNT(role_cases); i++) {
        const int *in_ci = role_cases[i].in_ci;
        const case_reach reach = in_ci[FAR_PATH_GENERIC] ? EVERY_PATH : in_ci[FAR_PATH_CPU] ? FAST_PATHS : GPU_PATHS;
        add_row_within(suite, reach, role_cases[i].spec.name, run_candidates, &role_cases[i]);
    }
}

PART_SUITE(tuning)
{
    add_on_paths(suite, a_refused_tile_gives_way_to_the_built_in_one);
    add_on_paths(suite, an_entry_leaves_other_classes_alone);
    add_rows(suite, a_bad_entry_is_named_and_changes_nothing, COUNT(bad_entries));
    add_test(suite, a_step_has_at_most_16_rows);
    add_test(suite, a_file_keeps_every_path);
    add_rows(suite, a_damaged_file_is_named_and_changes_nothing, COUNT(damages));
    add_test(suite, a_whole_number_may_have_a_point);
    add_test(suite, the_tool_takes_a_file);
    add_test(suite, tune_searches_and_keeps_other_entries);
    add_rows(suite, tune_refuses_before_it_searches, COUNT(bad_commands));
}

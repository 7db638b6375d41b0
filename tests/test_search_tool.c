/* `farattn search`, run as a user would: what it writes, how it resumes, and what it leaves alone. */
#include "support/random.h"
#include "support/tool.h"

#include <farattn/search.h>
#include <fcntl.h>
#include <math.h>
#include <npy.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { QUERY_HEADS = 2, TOKENS = 1000 };

#define SEARCH "--method v2 --out out.json "

static bool exists(const char *name) { return access(path_of(name), F_OK) == 0; }
static const char *contents(const char *name) { return exists(name) ? read_file(path_of(name), NULL) : "(absent)"; }

static void save(const char *path, const test_array *array)
{
    npy_array file = {NPY_FLOAT16, FAR_AXES, .data = test_memory(array_bytes(array), 1)};
    memcpy(file.shape, array->tensor.shape, sizeof array->tensor.shape);
    expect_ok(far_convert(FAR_F16, file.data, FAR_F32, array->values, (size_t)npy_elements(&file)));
    FILE *stream = fopen(path, "wb");
    ck_assert_ptr_nonnull(stream);
    npy_write(stream, &file);
    ck_assert_int_eq(fclose(stream), 0);
}

/* Fills a layer's folder with random inputs, which it returns on the device. */
static far_search capture(const char *name, int tokens, uint64_t seed)
{
    expect_success(run_process(COMMAND("mkdir", "-p", path_of(name))));
    far_tensor tensors[3];
    for (int i = 0; i < COUNT(tensors); i++) {
        const test_array array =
            array_create("input", FAR_F16, SHAPE(1, i == 0 ? QUERY_HEADS : 1, tokens, DIM), PACKED);
        for (int64_t element = 0; element < array_rows(&array) * DIM; element++)
            array.values[element] = (float)(next_random(&seed) % 128) / 32 - 2;
        array_write(&array);
        save(format("%s/%c.npy", path_of(name), "qkv"[i]), &array);
        tensors[i] = array.tensor;
    }
    return (far_search){tensors[0], tensors[1], tensors[2]};
}

static void capture_two_layers(void)
{
    enter_new_folder();
    capture("model/layer-0", TOKENS, 1);
    capture("model/layer-2", TOKENS, 2);
}

/* Starts the tool in the test's folder. The shell splits `arguments`. */
static process start_search(const char *arguments)
{
    const char *script = format("POCL_CACHE_DIR=$(realpath -m \"$POCL_CACHE_DIR\") tool=$(realpath \"$0\"); "
                                "cd \"$1\" && exec \"$tool\" search --device %s %s",
                                rig.info.type & CL_DEVICE_TYPE_GPU ? "gpu" : "cpu", arguments);
    return start_process(COMMAND("sh", "-c", script, settings.tool, path_of(".")));
}

static process search(const char *arguments) { return finish_process(start_search(arguments)); }

static void expect_refused(const char *arguments, int status, const char *message)
{
    const char *before = contents("out.json");
    const process ended = search(arguments);
    expect_contains(ended.errors, message);
    ck_assert_int_eq(ended.status, status);
    ck_assert_msg(!strstr(ended.errors, "heads in"), "work was done first: %s", ended.errors);
    ck_assert_str_eq(contents("out.json"), before);
}

static void destroy_file(void *resource) { far_pattern_file_destroy(&(far_pattern_file *){resource}); }

START_TEST(the_file_holds_what_the_library_finds)
{
    enter_new_folder();
    far_search inputs = capture("layer-1", FAR_SEARCH_V1_MIN_TOKENS + 500, 1);
    inputs.scale.value = 0.25;
    const process ended =
        search(format("layer-1/ --out out.json --layers 3 --scale 0.25 --path %s", far_path_name((far_path)_i)));
    expect_success(ended);
    expect_contains(ended.errors, "layer 1 (1 of 1): 2 of 2 heads");
    expect_contains(ended.output, "layer   1  head   1  vertical-slash");

    far_search_result results[QUERY_HEADS];
    far_pattern_file *expected = NULL;
    expect_ok(far_search_layer(rig.contexts[_i], &inputs, results));
    expect_ok(far_pattern_file_create(&expected));
    defer(destroy_file, expected);
    expect_ok(far_pattern_file_extend(expected, 3));
    for (int head = 0; head < QUERY_HEADS; head++)
        expect_ok(far_pattern_file_set(expected, 1, head, &results[head].best));
    expect_ok(far_pattern_file_save(expected, path_of("expected.json")));
    ck_assert_str_eq(contents("out.json"), contents("expected.json"));
}
END_TEST

static void close_descriptor(void *descriptor) { close(*(int *)descriptor); }

/* A search that prints to this stalls just after saving its first layer, however fast the device is. It dies once the
 * test has closed the pipe. */
static void make_full_pipe(const char *name)
{
    int *pipe = test_memory(1, sizeof *pipe);
    ck_assert_int_eq(mkfifo(path_of(name), 0600), 0);
    *pipe = open(path_of(name), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    ck_assert_int_ge(*pipe, 0);
    defer(close_descriptor, pipe);
    while (write(*pipe, "", 1) == 1)
        continue;
}

START_TEST(a_killed_search_resumes)
{
    capture_two_layers();
    make_full_pipe("pipe");
    const process stalled = start_search(SEARCH "model > pipe");
    const char *out = path_of("out.json");
    while (access(out, F_OK) != 0) {
        ck_assert_msg(waitpid(stalled.id, NULL, WNOHANG) == 0, "the search ended without a file");
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    }
    expect_refused(SEARCH "model", 1, "another search is writing out.json");
    ck_assert_int_eq(kill(stalled.id, SIGKILL), 0);
    ck_assert_int_eq(finish_process(stalled).status, 128 + SIGKILL);

    const process resumed = search(SEARCH "model");
    expect_success(resumed);
    expect_contains(resumed.errors, "layer 0 is in out.json already");
    ck_assert(!strstr(resumed.output, "layer   0") && strstr(resumed.output, "layer   2"));
    expect_success(search("--method v2 --out whole.json model"));
    ck_assert_str_eq(contents("out.json"), contents("whole.json"));
}
END_TEST

START_TEST(a_layer_that_reached_only_the_journal_is_searched_again)
{
    capture_two_layers();
    expect_success(search(SEARCH "model/layer-0"));
    const char *first_layer = contents("out.json");
    expect_success(search(SEARCH "model"));
    write_file(path_of("out.json"), first_layer, strlen(first_layer));

    capture("model/layer-2", TOKENS, 3);
    expect_contains(search(SEARCH "model").output, "layer   2");
    expect_contains(search(SEARCH "model").errors, "layer 2 is in out.json already");
}
END_TEST

START_TEST(searches_are_never_mixed)
{
    enter_new_folder();
    capture("layer-0", FAR_SEARCH_V1_MIN_TOKENS, 1);
    capture("layer-1", TOKENS, 2);
    capture("other/layer-0", FAR_SEARCH_V1_MIN_TOKENS, 3);
    expect_success(search(SEARCH "layer-0"));
    expect_refused("--out out.json layer-0", 2, "layer 0 was searched with --method v2");
    expect_refused(SEARCH "other layer-1", 2, "layer 0 was searched on other inputs than other/layer-0");
    expect_refused(SEARCH "other --append", 2, "layer 0 was searched on other inputs");
    expect_refused(SEARCH "layer-0 --scale 1", 2, "layer 0 was searched on other inputs");
    expect_refused(SEARCH "layer-0 --dtype bf16", 2, "layer 0 was searched on other inputs");
    expect_refused(SEARCH "layer-1", 2, "layer 0 is not among the inputs");
    expect_success(search(SEARCH "layer-1 --append"));
    ck_assert_str_eq(search(SEARCH "layer-0 layer-1").output, "");
}
END_TEST

START_TEST(other_files_are_left_alone)
{
    static const char other[] = "[{\"0\": [\"stream_llm\", 1, 2, 3]}]";
    capture_two_layers();
    write_file(path_of("out.json"), other, strlen(other));
    expect_refused(SEARCH "model", 2, "out.json exists, and has no journal");
    ck_assert(!exists("out.json.journal"));

    ck_assert_int_eq(rename(path_of("out.json"), path_of("out.json.journal")), 0);
    expect_refused(SEARCH "model", 2, "out.json.journal is not a search's journal");
    ck_assert_str_eq(contents("out.json.journal"), other);

    ck_assert_int_eq(remove(path_of("out.json.journal")), 0);
    expect_success(search(SEARCH "model/layer-0"));
    write_file(path_of("out.json"), other, strlen(other));
    expect_refused(SEARCH "model", 2, "layer 0 is not as a search left it");
    write_file(path_of("out.json"), "notes", 5);
    expect_refused(SEARCH "model", 2, "not valid");
}
END_TEST

static const bad_command bad_commands[] = {
    {"model", "--out is missing"},
    {SEARCH, "no folder is given"},
    {"--out out.json --method v3 model", "one of v1, v2"},
    {"--out out.json model", "model/layer-0: q has 1000 tokens"},
    {"--method v2 --out nowhere/out.json model", "cannot write nowhere/out.json"},
    {"--method v2 --out model model", "cannot write model"},
    {SEARCH "nowhere", "nowhere: No such file"},
    {SEARCH ".", ". is not named layer-N"},
    {SEARCH "model model/layer-2", "are both layer 2"},
    {SEARCH "model layer-3", "layer-3/q.npy: No such file"},
    {SEARCH "model layer-65536", "a layer must be"},
    {SEARCH "model --layers 2", "model/layer-2 lies past --layers 2"},
    {SEARCH "model --layers 65537", "--layers must be at most"},
    {SEARCH "model --scale inf", "--scale takes a finite number"},
};

START_TEST(bad_commands_are_refused)
{
    capture_two_layers();
    expect_refused(bad_commands[_i].arguments, 2, bad_commands[_i].cause);
    ck_assert(!exists("out.json.journal"));
}
END_TEST

START_TEST(a_bad_last_layer_is_refused_before_the_first_is_searched)
{
    capture_two_layers();
    const test_array shorter = array_create("v", FAR_F16, SHAPE(1, 1, TOKENS - 1, DIM), PACKED);
    memset(shorter.values, 0, array_bytes(&shorter));
    save(path_of("model/layer-2/v.npy"), &shorter);
    expect_refused(SEARCH "model", 2, "model/layer-2: v has 999 tokens");
    shorter.values[77] = -INFINITY;
    save(path_of("model/layer-2/v.npy"), &shorter);
    expect_refused(SEARCH "model", 2, "model/layer-2/v.npy: holds a NaN or an infinity");
}
END_TEST

SUITE("search_tool")
{
    add_on_paths(suite, the_file_holds_what_the_library_finds);
    add_test(suite, a_killed_search_resumes);
    add_test(suite, a_layer_that_reached_only_the_journal_is_searched_again);
    add_test(suite, searches_are_never_mixed);
    add_test(suite, other_files_are_left_alone);
    add_rows(suite, bad_commands_are_refused, COUNT(bad_commands));
    add_test(suite, a_bad_last_layer_is_refused_before_the_first_is_searched);
}

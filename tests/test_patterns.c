/* Pattern files: reading, editing, saving, and the patterns that they give a layer. */
#include "support/harness.h"
#include "support/process.h"

#include <farattn/patterns.h>
#include <jansson.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

enum { HEADS = 4 };

/* As Python's json.dump() writes it. Layer 1 leaves out head 3. */
static const char clean[] = "[{}, {\"1\": [\"stream_llm\", 101, 803, 0.75], \"0\": [\"vertical_and_slash\", 1000, 55, "
                            "21960054], \"2\": [\"block_sparse\", 10, 2, 1.0]}]\n";

#define LINES(vertical, slash) FAR_VERTICAL_SLASH, .columns = (vertical), .offsets = (slash)
#define STATIC_LINES(vertical, slash) LINES(vertical, slash), .forced_offsets = FAR_SET(30)
#define STREAM(first, latest) FAR_STREAMING, .sinks = (first), .window = (latest)
#define BLOCKS FAR_BLOCK_SPARSE, .blocks = 100
#define ALL_HEADS(...) \
    {__VA_ARGS__}, {__VA_ARGS__}, {__VA_ARGS__}, { __VA_ARGS__ }

static const char *new_path(void) { return format("%s/patterns.json", temporary_folder()); }

static const char *file_holding(const char *text)
{
    const char *path = new_path();
    write_file(path, text, strlen(text));
    return path;
}

static void destroy_file(void *resource) { far_pattern_file_destroy(&(far_pattern_file *){resource}); }

static far_pattern_file *load(const char *path)
{
    far_pattern_file *file = NULL;
    expect_ok(far_pattern_file_load(path, &file));
    defer(destroy_file, file);
    return file;
}

static const char *saved_text(const far_pattern_file *file)
{
    const char *path = new_path();
    expect_ok(far_pattern_file_save(file, path));
    return read_file(path, NULL);
}

static const char *describe(const far_pattern *p)
{
    return format("%s, streaming %d %d %d, lines %d %d %d %d, blocks %d %d %d", far_pattern_name(p->kind),
                  (int)p->sinks, (int)p->window, (int)p->dense_rows, (int)p->columns, (int)p->offsets,
                  (int)p->forced_offsets.value, p->exact, (int)p->blocks, p->force_diagonal, (int)p->block_size);
}

static const char *const spellings[] = {
    clean,
    "\xEF\xBB\xBF[\r\n\t{},\r\n\t{\r\n\t\t\"1\" : [\"stream_llm\", 101, 803, 0.75],\r\n\t\t\"0\": [\r\n"
    "\"vertical_and_slash\", 1000, 55, 21960054],\r\n\t\t\"2\": [\"block_sparse\", 10, 2, 1.0]\r\n\t}\r\n]\r\n\r\n",
    "[{},{\"1\":[\"stream_llm\",101.0,8.03e2,0.75],\"0\":[\"vertical_and_slash\",1000.0,55,21960054],"
    "\"2\":[\"block_sparse\",1E1,2,1.0]}]",
};

START_TEST(every_spelling_saves_as_the_clean_file)
{
    const char *saved = saved_text(load(file_holding(spellings[_i])));
    ck_assert_str_eq(saved, clean);
}
END_TEST

#define IN_LAYER_1(heads) "[{\"7\": [\"stream_llm\", 1, 2, 3]}, {\"0\": [\"stream_llm\", 1, 2, 3], " heads "}, {}]"

static const struct {
    const char *text, *message;
} bad_files[] = {
    {"", "line 1, column 0: not valid"},
    {"[{},\n{\"0\": [\"stream_llm\", 1, 2", "line 2, column 25: not valid"},
    {"[{}] [{}]", "line 1, column 6: not valid"},
    {"\xFF\xFE[", "line 1, column 0: not valid UTF-8"},
    {"{\"0\": [\"stream_llm\", 1, 2, 3]}", "a pattern file must be an array"},
    {"[{}, []]", "layer 1 must be an object"},
    {IN_LAYER_1("\"7\": [\"dense\", 1, 2, 3]"), "layer 1, head 7: the type is \"dense\""},
    {IN_LAYER_1("\"7\": [\"stream_llm\", -1, 2, 3]"), "layer 1, head 7: the vertical budget is -1"},
    {IN_LAYER_1("\"7\": [\"block_sparse\", 1, 2.5, 3]"), "layer 1, head 7: the slash budget is 2.5"},
    {IN_LAYER_1("\"7\": [\"stream_llm\", 1, 1e30, 3]"), "layer 1, head 7: the slash budget is 1e+30"},
    {IN_LAYER_1("\"7\": [\"stream_llm\", \"1\", 2, 3]"), "layer 1, head 7: the entry must be"},
    {IN_LAYER_1("\"7\": [\"stream_llm\", 1, true, 3]"), "layer 1, head 7: the entry must be"},
    {IN_LAYER_1("\"7\": [\"stream_llm\", 1, 2, null]"), "layer 1, head 7: the entry must be"},
    {IN_LAYER_1("\"7\": [\"stream_llm\", 1, 2]"), "layer 1, head 7: the entry must be"},
    {IN_LAYER_1("\"7\": [\"stream_llm\", 1, 2, 3, 4]"), "layer 1, head 7: the entry must be"},
    {IN_LAYER_1("\"7\": [0, 1, 2, 3]"), "layer 1, head 7: the entry must be"},
    {IN_LAYER_1("\"7\": \"stream_llm\""), "layer 1, head 7: the entry must be"},
    {IN_LAYER_1("\"0\": [\"stream_llm\", 1, 2, 3]"), "layer 1, head 0: the head is listed twice"},
    {"\xEF\xBB\xBF" IN_LAYER_1("\"5\": [], \"6\": [], \"5\": []"), "layer 1, head 5: the head is listed twice"},
    {IN_LAYER_1("\"00\": [\"stream_llm\", 1, 2, 3]"), "layer 1, head 00: a head must be"},
    {IN_LAYER_1("\"-1\": [\"stream_llm\", 1, 2, 3]"), "layer 1, head -1: a head must be"},
    {IN_LAYER_1("\"1.0\": [\"stream_llm\", 1, 2, 3]"), "layer 1, head 1.0: a head must be"},
    {IN_LAYER_1("\"0x1\": [\"stream_llm\", 1, 2, 3]"), "layer 1, head 0x1: a head must be"},
    {IN_LAYER_1("\"\": [\"stream_llm\", 1, 2, 3]"), "layer 1, head : a head must be"},
    {IN_LAYER_1("\"\\u001b[2J\": [\"stream_llm\", 1, 2, 3]"), "layer 1, head \\x1b[2J: a head must be"},
    {IN_LAYER_1("\"65536\": [\"stream_llm\", 1, 2, 3]"), "layer 1, head 65536: a head must be"},
};

static void expect_unloadable(const char *path, const char *message)
{
    far_pattern_file *file = NULL;
    expect_invalid(far_pattern_file_load(path, &file), format("%s: %s", path, message));
    ck_assert_ptr_null(file);
}

START_TEST(bad_files_are_refused) { expect_unloadable(file_holding(bad_files[_i].text), bad_files[_i].message); }
END_TEST

START_TEST(unreadable_files_are_refused)
{
    expect_unloadable(new_path(), "cannot read: No such file");
    expect_unloadable(temporary_folder(), "cannot read: Is a directory");
    const char *huge = file_holding(clean);
    ck_assert_int_eq(truncate(huge, 16 << 20), 0);
    expect_unloadable(huge, "the file is too large");
}
END_TEST

/* Each override is set together with all that rank below it. */
static const struct {
    far_pattern_options options;
    far_pattern expected[HEADS];
} option_cases[] = {
    {{0}, {{LINES(1000, 55)}, {STREAM(101, 803)}, {BLOCKS}, {LINES(1000, 6096)}}},
    {{.starting_layer = 1}, {{LINES(1000, 55)}, {STREAM(101, 803)}, {BLOCKS}, {LINES(1000, 6096)}}},
    {{.starting_layer = 2, .dilated_1 = true}, {ALL_HEADS(FAR_DENSE)}},
    {{.ratio = {0.5}}, {{LINES(500, 27)}, {STREAM(50, 401)}, {BLOCKS}, {LINES(500, 3048)}}},
    {{.ratio = {1e300}, .vertical_slash = true}, {ALL_HEADS(LINES(FAR_MAX_TOKENS, FAR_MAX_TOKENS))}},
    {{.tri_shape = true, .ratio = {2}}, {ALL_HEADS(STREAM(128, 3968), .dense_rows = 100)}},
    {{.vertical_slash = true, .tri_shape = true},
     {{LINES(1000, 55)}, {LINES(101, 803)}, {LINES(10, 2)}, {LINES(1000, 6096)}}},
    {{.static_lines = true, .vertical_slash = true, .tri_shape = true, .ratio = {2}},
     {{STATIC_LINES(2000, 110)}, {STATIC_LINES(202, 1606)}, {STATIC_LINES(20, 4)}, {STATIC_LINES(2000, 12192)}}},
    {{.streaming = true, true, true, true}, {ALL_HEADS(STREAM(128, 3968))}},
    {{.streaming = true, .sinks = FAR_SET(0), .window = {7}}, {ALL_HEADS(STREAM(0, 7))}},
    {{.dense = true, true, true, true, true}, {ALL_HEADS(FAR_DENSE)}},
    {{.dilated_2 = true, true, true, true, true, true}, {ALL_HEADS(FAR_DILATED_2)}},
    {{.dilated_1 = true, true, true, true, true, true, true}, {ALL_HEADS(FAR_DILATED_1)}},
};

START_TEST(options_choose_the_patterns)
{
    far_pattern patterns[HEADS];
    expect_ok(far_layer_patterns(load(file_holding(clean)), 1, HEADS, &option_cases[_i].options, patterns));
    for (int head = 0; head < HEADS; head++)
        ck_assert_str_eq(describe(&patterns[head]), describe(&option_cases[_i].expected[head]));
}
END_TEST

START_TEST(the_wrong_model_is_refused)
{
    const char *path = file_holding(clean);
    const far_pattern_file *file = load(path);
    far_pattern patterns[HEADS] = {{FAR_DILATED_2}};
    const far_pattern_options dense = {.starting_layer = 9, .dense = true};
    expect_invalid(far_layer_patterns(file, 2, HEADS, NULL, patterns), format("%s: layer 2 is not in the file", path));
    expect_invalid(far_layer_patterns(file, 2, HEADS, &dense, patterns), "layer 2 is not in the file");
    expect_invalid(far_layer_patterns(file, -1, HEADS, NULL, patterns), "layer -1 is not in the file");
    expect_invalid(far_layer_patterns(file, 1, 2, NULL, patterns), format("%s: layer 1, head 2: the model", path));
    expect_invalid(far_layer_patterns(file, 0, 0, NULL, patterns), "heads is 0");
    expect_invalid(far_layer_patterns(NULL, 0, HEADS, NULL, patterns), "NULL");
    ck_assert_int_eq(patterns[0].kind, FAR_DILATED_2);
}
END_TEST

static const struct {
    far_pattern_options options;
    const char *message;
} bad_options[] = {
    {{.ratio = FAR_SET(0)}, "ratio is 0"},   {{.ratio = {-1}}, "ratio is -1"},
    {{.ratio = {INFINITY}}, "ratio is inf"}, {{.starting_layer = -1}, "starting_layer is -1"},
    {{.sinks = {-1}}, "are -1 and 0"},       {{.window = {-1}}, "are 0 and -1"},
};

START_TEST(bad_options_are_refused)
{
    far_pattern patterns[HEADS];
    expect_invalid(far_layer_patterns(load(file_holding(clean)), 1, HEADS, &bad_options[_i].options, patterns),
                   bad_options[_i].message);
}
END_TEST

START_TEST(a_file_can_be_made_in_memory)
{
    far_pattern_file *file = NULL;
    expect_ok(far_pattern_file_create(&file));
    defer(destroy_file, file);
    expect_ok(far_pattern_file_set(file, 1, 10, &(far_head_entry){FAR_BLOCK_SPARSE, 1, 2, 3}));
    expect_ok(far_pattern_file_set(file, 1, 2, &(far_head_entry){FAR_VERTICAL_SLASH, 30, 800, 77}));
    expect_ok(far_pattern_file_set(file, 1, 10, &(far_head_entry){FAR_STREAMING, 4, 5, 0.25}));
    expect_ok(far_pattern_file_extend(file, 3));
    expect_ok(far_pattern_file_extend(file, 1));
    ck_assert_str_eq(
        saved_text(file),
        "[{}, {\"10\": [\"stream_llm\", 4, 5, 0.25], \"2\": [\"vertical_and_slash\", 30, 800, 77]}, {}]\n");
    ck_assert_int_eq(far_pattern_file_layers(file), 3);
    ck_assert_int_eq(far_pattern_file_heads(file, 0), 0);
    ck_assert_int_eq(far_pattern_file_heads(file, 1), 11);

    far_head_entry entry;
    expect_ok(far_pattern_file_get(file, 1, 10, &entry));
    ck_assert(entry.kind == FAR_STREAMING && entry.vertical == 4 && entry.slash == 5 && entry.score == 0.25);
}
END_TEST

START_TEST(a_refused_edit_changes_nothing)
{
    far_pattern_file *file = load(file_holding(clean));
    const far_head_entry good = {FAR_STREAMING, 1, 2, 3};
    expect_invalid(far_pattern_file_set(file, 5, 1, &(far_head_entry){FAR_DENSE}), "layer 5, head 1: the kind is 0");
    expect_invalid(far_pattern_file_set(file, 5, 1, &(far_head_entry){FAR_STREAMING, 1, -2}), "slash budget is -2");
    expect_invalid(far_pattern_file_set(file, 5, 1, &(far_head_entry){FAR_STREAMING, .score = NAN}), "score is nan");
    expect_invalid(far_pattern_file_set(file, 5, -1, &good), "layer 5, head -1: a head must be");
    expect_invalid(far_pattern_file_set(file, -1, 0, &good), "a layer must be");
    expect_invalid(far_pattern_file_set(file, FAR_MAX_FILE_INDEX + 1, 0, &good), "a layer must be");
    expect_invalid(far_pattern_file_extend(file, INT64_MAX), "layers is");
    ck_assert_str_eq(saved_text(file), clean);
}
END_TEST

START_TEST(saving_replaces_the_file_and_keeps_links_and_permissions)
{
    const char *path = file_holding("old"), *symbolic = new_path(), *hard = new_path();
    ck_assert(chmod(path, 0640) == 0 && symlink(path, symbolic) == 0 && link(path, hard) == 0);
    const char *leftover = format("%s.0.tmp", path);
    write_file(leftover, "other", 5);
    expect_ok(far_pattern_file_save(load(file_holding(clean)), symbolic));

    struct stat saved;
    ck_assert(stat(path, &saved) == 0 && (saved.st_mode & 0777) == 0640);
    ck_assert_str_eq(read_file(path, NULL), clean);
    ck_assert_str_eq(read_file(hard, NULL), "old"); /* so no reader ever saw a part */
    ck_assert_str_eq(read_file(leftover, NULL), "other");
    ck_assert_int_ne(access(format("%s.1.tmp", path), F_OK), 0);
}
END_TEST

START_TEST(unwritable_paths_are_refused)
{
    const far_pattern_file *file = load(file_holding(clean));
    const char *folder = temporary_folder(), *in_no_folder = format("%s/missing/patterns.json", folder);
    expect_invalid(far_pattern_file_save(file, in_no_folder), format("%s: cannot write: No such file", in_no_folder));
    expect_invalid(far_pattern_file_save(file, folder), "not a regular file");
}
END_TEST

static void release_json(void *json) { json_decref(json); }

static json_t *parse(const char *text)
{
    json_t *json = json_loads(text, 0, NULL);
    defer(release_json, json);
    return json;
}

/* The counts and sums were taken with Python's json module. */
static const struct {
    const char *name;
    int streaming_heads;
    int64_t vertical_sum, slash_sum;
} shipped[] = {
    {"llama3-8b-262k", 0, 823640, 3258808},
    {"phi3-mini-128k", 43, 1670200, 2003192},
};

START_TEST(minference_files_load_and_save_unchanged)
{
    if (skip_unless(settings.data != NULL, "MInference's pattern files need the option test_data"))
        return;
    enum { LAYERS = 32, MODEL_HEADS = 32 };
    const char *path = format("%s/patterns/%s.json", settings.data, shipped[_i].name);
    const far_pattern_file *file = load(path);
    ck_assert_int_eq(far_pattern_file_layers(file), LAYERS);
    ck_assert(json_equal(parse(saved_text(file)), parse(read_file(path, NULL))));

    int64_t streaming_heads = 0, vertical_sum = 0, slash_sum = 0;
    for (int layer = 0; layer < LAYERS; layer++) {
        far_pattern patterns[MODEL_HEADS];
        expect_ok(far_layer_patterns(file, layer, MODEL_HEADS, NULL, patterns));
        for (const far_pattern *pattern = patterns; pattern < patterns + MODEL_HEADS; pattern++) {
            streaming_heads += pattern->kind == FAR_STREAMING;
            vertical_sum += pattern->columns + pattern->sinks;
            slash_sum += pattern->offsets + pattern->window;
        }
    }
    ck_assert_int_eq(streaming_heads, shipped[_i].streaming_heads);
    ck_assert_int_eq(vertical_sum, shipped[_i].vertical_sum);
    ck_assert_int_eq(slash_sum, shipped[_i].slash_sum);
}
END_TEST

SUITE("patterns")
{
    add_rows(suite, every_spelling_saves_as_the_clean_file, COUNT(spellings));
    add_rows(suite, bad_files_are_refused, COUNT(bad_files));
    add_test(suite, unreadable_files_are_refused);
    add_rows(suite, options_choose_the_patterns, COUNT(option_cases));
    add_test(suite, the_wrong_model_is_refused);
    add_rows(suite, bad_options_are_refused, COUNT(bad_options));
    add_test(suite, a_file_can_be_made_in_memory);
    add_test(suite, a_refused_edit_changes_nothing);
    add_test(suite, saving_replaces_the_file_and_keeps_links_and_permissions);
    add_test(suite, unwritable_paths_are_refused);
    add_rows(suite, minference_files_load_and_save_unchanged, COUNT(shipped));
}

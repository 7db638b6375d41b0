/* Each operation of libfarattn-model, with each of its OpenCL calls and allocations failing in turn. The streaming
 * cache has its scene beside its reference, in its own suite. */
#include "support/model.h"
#include "support/process.h"
#include "support/trials.h"

#include <dirent.h>
#include <farattn/search.h>
#include <farattn/tuning_file.h>

/* Caches. */

/* Small, so that a few tokens make each of them grow, part its heads or keys, or compress. */
static const cache_kind small_caches[] = {
    {"growing"},
    {"in parts, with slopes", .part_heads = 1},
    {"spanning", .buffer_tokens = 50},
    {"on the host in pieces", .buffer_tokens = 50, .budget_tokens = 130},
    {"snapped", .snap = {18, 17}},
};

enum { PROMPT = 20, TOKENS = 86 };

static void destroy_cache(void *cache) { far_kv_cache_destroy(cache); }

static void step_through_faults(const conversation *self, int64_t count)
{
    const int64_t kv_heads = self->options.kv_heads, heads = self->part_heads ? self->part_heads : kv_heads;
    const far_attention whole = step_of(self, position_of(self), count);
    for (int64_t first = 0; first < kv_heads; first += heads) {
        const far_attention part = heads_of(self, whole, first, heads);
        const far_kv_cache_info before = far_kv_cache_describe(self->cache);
        while (FAILS(self->part_heads ? far_kv_cache_step_heads(self->cache, first, &part, trial.call)
                                      : far_kv_cache_step(self->cache, &part, trial.call))) {
            const far_kv_cache_info now = far_kv_cache_describe(self->cache);
            ck_assert(now.position == before.position && now.tokens == before.tokens);
            ck_assert(now.device_bytes == before.device_bytes && now.host_bytes == before.host_bytes);
        }
    }
}

static void play_conversation(const void *row, far_path path)
{
    (void)path;
    const cache_kind *kind = row;
    test_case inputs = {kind->name, TOKENS, TOKENS, {.causal = true}, .heads = 2, .kv_heads = kind->part_heads ? 2 : 1};
    inputs.options.alibi.max_bias = kind->part_heads ? 8 : 0;
    conversation self = conversation_describe(inputs, *kind, (far_kv_cache_options){.reserve = kind->buffer_tokens});
    const int64_t stored = kind->snap.keep ? TOKENS - PROMPT + kind->snap.keep : TOKENS;
    const int64_t *shape = SHAPE(1, kind->snap.keep ? inputs.heads : inputs.kv_heads, stored, self.options.dim);
    const test_array k = array_create("k", FAR_F16, shape, PADDED), v = array_create("v", FAR_F16, shape, PADDED);
    FOR_EACH_FAULT (kind->budget_tokens ? OUT_OF_ORDER : IN_ORDER) {
        poison_outputs(&self.problem);
        array_poison(&k);
        array_poison(&v);
        far_kv_cache **cache = test_memory(1, sizeof(far_kv_cache *));
        while (FAILS(far_kv_cache_create(trial.context, &self.options, cache)))
            ck_assert_ptr_null(*cache);
        defer(destroy_cache, cache);
        self.context = trial.context;
        self.cache = *cache;

        step_through_faults(&self, PROMPT);
        step_through_faults(&self, TOKENS - PROMPT);
        PERSIST(far_kv_cache_read(self.cache, 0, &k.tensor, &v.tensor, trial.call));
        if (!IS_NEW_RESULT(&self.problem.out, &self.problem.lse, &k, &v))
            continue;
        judge_conversation(&self, PROMPT);
        expect_ok(far_kv_cache_read(self.cache, 0, &k.tensor, &v.tensor, NULL)); /* as the judge has just done */
        ck_assert(!IS_NEW_RESULT(&self.problem.out, &self.problem.lse, &k, &v));
    }
}

PART_SUITE(cache_faults)
{
    for (int i = 0; i < COUNT(small_caches); i++)
        add_automatic_row(suite, small_caches[i].name, play_conversation, &small_caches[i]);
}

/* The layer. */

enum { LAYER_TOKENS = 20 };

static const layer_case small_layer = {
    {"layer", LAYER_TOKENS, LAYER_TOKENS, {.causal = true}, .heads = 2, .kv_heads = 2},
    .biased = true,
    .rotates = true};

static void destroy_layer(void *layer) { far_layer_destroy(layer); }

static void poison_layer_outputs(const test_model *self)
{
    array_poison(&self->y);
    array_poison(&self->problem.lse);
}

static void judge_if_new(const test_model *self)
{
    if (IS_NEW_RESULT(&self->y, &self->problem.lse))
        judge_model(self, 0);
}

/* With a list of sequences, the layer also clears the rows of none. */
START_TEST(a_layer_is_made_and_run)
{
    layer_case spec = small_layer;
    spec.options.qk_gn = true;
    test_model *self = model_describe(spec);
    const test_array starts = array_create("starts", FAR_I32, SHAPE(2, 1, 1, 1), PADDED);
    starts.entries[1] = LAYER_TOKENS;
    array_write(&starts);
    far_layer_step step = whole_step(self, 0);
    step.attention.sequences = &(far_sequences){starts.tensor, starts.tensor};
    step.positions.first.set = true;
    FOR_EACH_FAULT (OUT_OF_ORDER) {
        poison_layer_outputs(self);
        while (FAILS(far_layer_create(trial.context, &self->options, &self->layer)))
            ck_assert_ptr_null(self->layer);
        defer(destroy_layer, &self->layer);
        while (FAILS(far_layer_forward(self->layer, &step, trial.call)))
            if (trial.was_refused)
                expect_untouched(&self->y);
        judge_if_new(self);
    }
}
END_TEST

/* The last token comes alone, a KV head at a time. */
START_TEST(a_layer_keeps_its_cache_whole)
{
    test_model *self = model_describe(small_layer);
    FOR_EACH_FAULT (IN_ORDER) {
        poison_layer_outputs(self);
        model_open(self, trial.context);
        model_add_cache(self, trial.context, cache_kinds[ON_HOST]);
        const far_layer_step prompt = step_over(self, 0, LAYER_TOKENS - 1), last = step_over(self, LAYER_TOKENS - 1, 1);
        expect_ok(far_layer_forward(self->layer, &prompt, NULL));
        while (FAILS(far_layer_forward(self->layer, &last, trial.call)))
            ck_assert_int_eq(far_kv_cache_describe(self->cache).position, LAYER_TOKENS - 1);
        judge_if_new(self);
    }
}
END_TEST

/* The stream has taken the tokens by the time that the last projection fails. */
START_TEST(a_layer_keeps_its_stream_whole_or_torn)
{
    test_model *self = model_describe(small_layer);
    far_layer_step step = whole_step(self, 0);
    step.rope = NULL;
    FOR_EACH_FAULT (IN_ORDER) {
        poison_layer_outputs(self);
        model_open(self, trial.context);
        step.stream = model_stream(self, trial.context, LAYER_TOKENS);
        while (FAILS(far_layer_forward(self->layer, &step, trial.call))) {
            const far_status status = far_layer_forward(self->layer, &step, &(far_call){.prepare = true});
            if (status == FAR_OK)
                continue;
            expect_invalid(status, "halfway");
            ck_assert(!trial.was_refused);
            far_stream_cache_reset(step.stream);
        }
        ck_assert_int_eq(far_stream_cache_tokens(step.stream), LAYER_TOKENS);
        judge_if_new(self);
    }
}
END_TEST

PART_SUITE(layer_faults)
{
    if (suite_lacks_clblast(suite))
        return;
    add_test(suite, a_layer_is_made_and_run);
    add_test(suite, a_layer_keeps_its_cache_whole);
    add_test(suite, a_layer_keeps_its_stream_whole_or_torn);
}

/* Files, and the search. */

/* The file must be as it was, with nothing left beside it. */
static void expect_only_file(const char *folder, const char *path, const char *contents)
{
    DIR *listing = opendir(folder);
    int files = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        files += entry->d_name[0] != '.';
    closedir(listing);
    ck_assert_int_eq(files, 1);
    ck_assert_str_eq(read_file(path, NULL), contents);
}

static bool same_entry(far_head_entry a, far_head_entry b)
{
    return a.kind == b.kind && a.vertical == b.vertical && a.slash == b.slash && a.score == b.score;
}

static void destroy_file(void *file) { far_pattern_file_destroy(file); }

START_TEST(a_pattern_file_is_edited_saved_and_loaded)
{
    enum { LAYER = 11, HEAD = 3 };
    const far_head_entry entry = {FAR_VERTICAL_SLASH, 30, 800, 0.12345678901234566};
    const char *folder = temporary_folder(), *path = format("%s/patterns.json", folder);
    FOR_EACH_FAULT (IN_ORDER) {
        far_pattern_file **files = test_memory(2, sizeof(far_pattern_file *));
        defer(destroy_file, &files[0]);
        defer(destroy_file, &files[1]);
        write_file(path, "old", 3);

        while (FAILS(far_pattern_file_create(&files[0])))
            ck_assert_ptr_null(files[0]);
        while (FAILS(far_pattern_file_extend(files[0], 2)))
            ck_assert_int_eq(far_pattern_file_layers(files[0]), 0);
        while (FAILS(far_pattern_file_set(files[0], LAYER, HEAD, &entry)))
            ck_assert_int_eq(far_pattern_file_layers(files[0]), 2);
        while (FAILS(far_pattern_file_save(files[0], path)))
            expect_only_file(folder, path, "old");
        while (FAILS(far_pattern_file_load(path, &files[1])))
            ck_assert_ptr_null(files[1]);

        far_head_entry loaded = {0};
        far_pattern patterns[HEAD + 1];
        PERSIST(far_pattern_file_get(files[1], LAYER, HEAD, &loaded));
        PERSIST(far_layer_patterns(files[1], LAYER, COUNT(patterns), NULL, patterns));
        ck_assert(same_entry(loaded, entry) && patterns[HEAD].offsets == entry.slash);
        ck_assert_int_eq(far_pattern_file_layers(files[1]), LAYER + 1);
    }
}
END_TEST

static size_t tuned_classes(far_tuning_entry *first)
{
    size_t count = 0;
    expect_ok(far_tuning_get(trial.context, first, first != NULL, &count));
    return count;
}

START_TEST(a_tuning_is_set_saved_and_loaded)
{
    const char *folder = temporary_folder(), *path = format("%s/tuning.json", folder);
    FOR_EACH_FAULT (IN_ORDER) {
        far_tuning_entry entry = {{FAR_PATH_GENERIC, FAR_ROLE_PROMPT, FAR_F16, 64, 64}}, loaded = {0};
        write_file(path, "old", 3);
        PERSIST(far_tuning_candidates(trial.context, &entry.kernel, &entry.shape, 1, &(size_t){0}));
        while (FAILS(far_tuning_set(trial.context, &entry, 1)))
            ck_assert_uint_eq(tuned_classes(NULL), 0);
        while (FAILS(far_tuning_save(trial.context, path)))
            expect_only_file(folder, path, "old");
        expect_ok(far_tuning_set(trial.context, NULL, 0));
        while (FAILS(far_tuning_load(trial.context, path)))
            ck_assert_uint_eq(tuned_classes(NULL), 0);
        ck_assert_uint_eq(tuned_classes(&loaded), 1);
        ck_assert(memcmp(&loaded, &entry, sizeof entry) == 0);
    }
}
END_TEST

/* Every candidate covers so short a prompt, so on any rung none misses an element, and the first wins. */
START_TEST(patterns_are_searched)
{
    const test_problem p = problem_create((test_case){"search", 20, 20, .heads = 1, .v.gain = 0.1F});
    const far_search search = {p.call.q, p.call.k, p.call.v, .method = FAR_SEARCH_V2};
    FOR_EACH_FAULT (IN_ORDER) {
        far_search_result result = {0};
        while (FAILS(far_search_layer(trial.context, &search, &result)))
            ck_assert_int_eq(result.candidate_count, 0);
        ck_assert(same_entry(result.best, (far_head_entry){FAR_STREAMING, 100, 800, 0}));
        for (int i = 0; i < result.candidate_count; i++)
            ck_assert_double_eq(result.candidates[i].score, 0);
    }
}
END_TEST

PART_SUITE(search_faults)
{
    add_test(suite, a_pattern_file_is_edited_saved_and_loaded);
    add_test(suite, a_tuning_is_set_saved_and_loaded);
    add_test(suite, patterns_are_searched);
}

/* All that the headers let threads share, in use at once. tests/sanitize_threads.sh runs this under ThreadSanitizer.
 * Check and the tests' own memory serve one thread, so a worker calls only the library, and is judged afterwards. */
#include "support/batch_harness.h"
#include "support/model.h"

#include <farattn/patterns.h>
#include <pthread.h>
#include <runtime/error.h>
#include <stdio.h>

enum { ROUNDS = 8 };

typedef struct worker {
    far_status (*work)(const struct worker *self);
    far_context *context;
    const void *subject;

    int round;
    pthread_t thread;
    pthread_barrier_t *start;
    char failure[FAR_MESSAGE_SIZE];
} worker;

static void *run_rounds(void *argument)
{
    worker *self = argument;
    pthread_barrier_wait(self->start);
    for (; self->round < ROUNDS && !self->failure[0]; self->round++)
        if (self->work(self) != FAR_OK)
            snprintf(self->failure, sizeof self->failure, "round %d: %s", self->round, far_error_message());
    return NULL;
}

static void run_together(worker *workers, int count)
{
    pthread_barrier_t start;
    ck_assert_int_eq(pthread_barrier_init(&start, NULL, (unsigned)count), 0);
    for (worker *w = workers; w < workers + count; w++) {
        w->start = &start;
        ck_assert_int_eq(pthread_create(&w->thread, NULL, run_rounds, w), 0);
    }
    for (int i = 0; i < count; i++)
        pthread_join(workers[i].thread, NULL);
    pthread_barrier_destroy(&start);
    for (int i = 0; i < count; i++)
        ck_assert_msg(!workers[i].failure[0], "worker %d, %s", i, workers[i].failure);
}

/* One context. */

static far_status attend_and_wait(const worker *self)
{
    cl_event done = NULL;
    FAR_TRY(far_attend(self->context, self->subject, &(far_call){.done = &done}));
    const cl_int code = clWaitForEvents(1, &done);
    clReleaseEvent(done);
    return far_opencl(code, "wait for a call");
}

static far_status attend_in_stages(const worker *self)
{
    const far_attention *whole = self->subject, stage = without_outputs(*whole);
    far_state state;
    FAR_TRY(far_state_alloc(self->context, whole->out.shape, &state));
    FAR_TRY(far_stages_begin(self->context, &state, NULL));
    FAR_TRY(far_stages_append(self->context, &state, &stage, NULL));
    FAR_TRY(far_stages_finish(self->context, &state, &whole->out, &whole->lse, NULL));
    far_state_free(&state);
    return far_finish(self->context);
}

static far_status copy_there_and_back(const worker *self)
{
    const float sent = (float)self->round + 1;
    float fetched = 0;
    far_tensor tensor;
    FAR_TRY(far_tensor_alloc(self->context, self->round % 2 ? FAR_F32 : FAR_F16, SHAPE(1, 1, 1, 1), &tensor));
    FAR_TRY(far_tensor_upload(self->context, &tensor, FAR_F32, &sent));
    FAR_TRY(far_tensor_download(self->context, &tensor, FAR_F32, &fetched));
    far_tensor_free(&tensor);
    FAR_REQUIRE(fetched == sent, "%g came back as %g", sent, fetched);
    return FAR_OK;
}

/* Every call reads the tuning, but none here has this class, so no kernel is built for it. */
static far_status retune(const worker *self)
{
    far_tuning_entry entry = {{FAR_PATH_GENERIC, FAR_ROLE_PROMPT, FAR_F32, 32, 32}};
    const size_t wanted = (size_t)self->round % 2;
    size_t count = 0;
    FAR_TRY(far_tuning_candidates(self->context, &entry.kernel, &entry.shape, 1, &count));
    FAR_TRY(far_tuning_set(self->context, &entry, wanted));
    FAR_TRY(far_tuning_get(self->context, &entry, 1, &count));
    FAR_REQUIRE(count == wanted, "the tuning has %zu entries, not %zu", count, wanted);
    return FAR_OK;
}

static far_status make_a_mistake(const worker *self)
{
    const far_attention *call = self->subject;
    char cause[32];
    snprintf(cause, sizeof cause, "sinks is %d", (int)call->sinks);
    FAR_REQUIRE(far_attend(self->context, call, NULL) == FAR_INVALID, "the call was not refused");
    FAR_TRY(far_finish(self->context)); /* time for another thread to fail */
    FAR_REQUIRE(strstr(far_error_message(), cause), "the message is not this thread's: %s", far_error_message());
    return FAR_OK;
}

/* The context is new, so its kernels, tables and scratch also come into being under contention. */
static void share_a_context(queue_order order, far_path path)
{
    cl_command_queue queue = own_queue(order);
    if (!queue)
        return;
    far_context *context = context_on(queue, (int)path, NULL);
    const test_problem problems[] = {problem_create(prefill), problem_create(split_decode),
                                     problem_create((test_case){"another step", 2, 9000, .heads = 1}),
                                     problem_create(mixed_heads), problem_create((test_case){"staged", 70, 90})};
    const test_batch batch = batch_create(served_batch);
    blank_outputs(&batch);
    far_attention mistakes[] = {problems->call, problems->call};
    mistakes[0].sinks = -1;
    mistakes[1].sinks = -2;

    worker workers[] = {
        {attend_and_wait, context, &problems[0].call},
        {attend_and_wait, context, &problems[1].call},
        {attend_and_wait, context, &problems[2].call},
        {attend_and_wait, context, &problems[3].call},
        {attend_in_stages, context, &problems[4].call},
        {attend_and_wait, context, &batch.whole.call},
        {copy_there_and_back, context},
        {retune, context},
        {make_a_mistake, context, &mistakes[0]},
        {make_a_mistake, context, &mistakes[1]},
    };
    run_together(workers, COUNT(workers));
    for (int i = 0; i < COUNT(problems); i++)
        judge(context, &problems[i], problems[i].spec.name);
    judge_batch(path, &batch, 1, "the batch");
}

START_TEST(threads_share_a_context) { share_a_context(IN_ORDER, (far_path)_i); }
END_TEST

START_TEST(threads_share_an_out_of_order_queue) { share_a_context(OUT_OF_ORDER, FAR_PATH_AUTO); }
END_TEST

enum { PROMPT = 150, TOKENS = PROMPT + ROUNDS - 1 };

static int64_t tokens_in(int round) { return round == 0 ? PROMPT : 1; }

static far_status converse(const worker *self)
{
    FAR_TRY(try_next(self->subject, tokens_in(self->round), NULL));
    return far_finish(self->context);
}

START_TEST(caches_share_a_context)
{
    cl_command_queue queue = own_queue((queue_order)_i);
    if (!queue)
        return;
    far_context *context = context_on(queue, FAR_PATH_AUTO, NULL);
    static const int kinds[] = {GROWING, SPANNING, ON_HOST, ON_HOST_IN_PIECES};
    conversation conversations[COUNT(kinds)];
    worker workers[COUNT(kinds)];
    for (int i = 0; i < COUNT(kinds); i++) {
        conversations[i] = usual_conversation(context, cache_kinds[kinds[i]], TOKENS);
        workers[i] = (worker){converse, context, &conversations[i]};
    }
    run_together(workers, COUNT(workers));
    for (int i = 0; i < COUNT(kinds); i++)
        judge_conversation(&conversations[i], PROMPT);
}
END_TEST

/* Layers. */

static test_model *describe_model(const char *name)
{
    return model_describe(
        (layer_case){{name, TOKENS, TOKENS, {.causal = true}, .heads = 6, .kv_heads = 3}, .rotates = true});
}

static far_status forward_all(const worker *self)
{
    const test_model *model = self->subject;
    const far_layer_step step = whole_step(model, 0);
    FAR_TRY(far_layer_forward(model->layer, &step, NULL));
    FAR_REQUIRE(far_layer_describe(model->layer).working_bytes > 0, "the layer has no working memory");
    return FAR_OK;
}

static far_status forward_next(const worker *self)
{
    const test_model *model = self->subject;
    const far_layer_step step = step_over(model, far_kv_cache_describe(model->cache).position, tokens_in(self->round));
    return far_layer_forward(model->layer, &step, NULL);
}

typedef struct streamed {
    const test_model *model;
    far_stream_cache *stream;
} streamed;

static far_status stream_next(const worker *self)
{
    const streamed *s = self->subject;
    const far_layer_step own = step_over(s->model, far_stream_cache_tokens(s->stream), tokens_in(self->round));
    const far_layer_step step = {own.x, own.y, .attention.lse = own.attention.lse, .stream = s->stream};
    return far_layer_forward(s->model->layer, &step, NULL);
}

static far_status forward_in_a_new_layer(const worker *self)
{
    test_model model = *(const test_model *)self->subject;
    FAR_TRY(far_layer_create(self->context, &model.options, &model.layer));
    const far_status status = forward_all(&(worker){.subject = &model});
    far_layer_destroy(&model.layer);
    return status;
}

/* Models of one name have the same weights, so the first's layer serves the second's tokens. */
START_TEST(threads_share_a_layer_and_its_memory)
{
    if (lacks_clblast())
        return;
    far_context *context = rig.contexts[FAR_PATH_AUTO];
    test_model *models[] = {describe_model("shared"), describe_model("shared"), describe_model("cached"),
                            describe_model("streamed"), describe_model("fleeting")};
    model_open(models[0], context);
    models[1]->layer = models[0]->layer;
    model_open(models[2], context);
    model_add_cache(models[2], context, cache_kinds[ON_HOST]);
    model_open(models[3], context);
    const streamed stream = {models[3], model_stream(models[3], context, TOKENS)};

    worker workers[] = {{forward_all, context, models[0]},
                        {forward_all, context, models[1]},
                        {forward_next, context, models[2]},
                        {stream_next, context, &stream},
                        {forward_in_a_new_layer, context, models[4]}};
    run_together(workers, COUNT(workers));
    for (int i = 0; i < COUNT(models); i++)
        judge_model(models[i], 0);
}
END_TEST

/* Each clearing costs the other thread a build, so there is only one. */
static far_status clear_clblast_once(const worker *self)
{
    return self->round == 0 ? forward_in_a_new_layer(self) : FAR_OK;
}

/* CLBlast's cache belongs to the process, and a context's last layer clears it while another's are at work. */
START_TEST(layers_on_several_contexts_leave_each_other_alone)
{
    if (lacks_clblast())
        return;
    test_model *models[] = {describe_model("lasting"), describe_model("fleeting")};
    worker workers[] = {{forward_all, context_on(own_queue(IN_ORDER), FAR_PATH_AUTO, NULL), models[0]},
                        {clear_clblast_once, context_on(own_queue(IN_ORDER), FAR_PATH_AUTO, NULL), models[1]}};
    model_open(models[0], workers[0].context);
    run_together(workers, COUNT(workers));
    for (int i = 0; i < COUNT(models); i++) {
        expect_ok(far_finish(workers[i].context));
        judge_model(models[i], 0);
    }
}
END_TEST

/* Several contexts. */

typedef struct own_context_job {
    far_context_options options;
    test_problem problem;
} own_context_job;

static far_status attend_in_a_new_context(const worker *self)
{
    const own_context_job *job = self->subject;
    cl_device_id best = NULL;
    far_context *context = NULL;
    FAR_TRY(far_device_best(CL_DEVICE_TYPE_ALL, &best));
    FAR_TRY(far_context_create(&job->options, &context));
    const far_status status = attend_and_wait(&(worker){.context = context, .subject = &job->problem.call});
    far_context_destroy(&context);
    return status;
}

static void count_warning(void *count, far_log_level level, const char *message)
{
    (void)message;
    *(int *)count += level <= FAR_LOG_WARNING;
}

START_TEST(contexts_come_and_go_around_an_empty_folder)
{
    enum { THREADS = 3 };
    const char *folder = temporary_folder();
    own_context_job jobs[THREADS];
    worker workers[THREADS];
    int warnings[THREADS] = {0};
    for (int i = 0; i < THREADS; i++) {
        jobs[i] = (own_context_job){
            {own_queue(IN_ORDER), .cache_folder = folder, .log = count_warning, .user = &warnings[i]},
            problem_create((test_case){format("context %d", i), 4, 4}),
        };
        workers[i] = (worker){attend_in_a_new_context, .subject = &jobs[i]};
    }
    run_together(workers, THREADS);
    for (int i = 0; i < THREADS; i++) {
        ck_assert_int_eq(warnings[i], 0);
        expect_attention(jobs[i].problem.spec.name, &jobs[i].problem, 1);
    }
}
END_TEST

/* Pattern files. */

typedef struct shared_file {
    far_pattern_file *file;
    const char *path;
} shared_file;

enum { LISTED_HEAD = 2, LISTED_WINDOW = 77 };

static far_status find_listed_head(const far_pattern_file *file)
{
    far_pattern patterns[LISTED_HEAD + 1];
    FAR_TRY(far_layer_patterns(file, 0, COUNT(patterns), NULL, patterns));
    FAR_REQUIRE(patterns[LISTED_HEAD].window == LISTED_WINDOW, "the listed head has another window");
    return FAR_OK;
}

static far_status read_save_and_load(const worker *self)
{
    const shared_file *shared = self->subject;
    far_pattern_file *loaded = NULL;
    FAR_TRY(find_listed_head(shared->file));
    FAR_TRY(far_pattern_file_save(shared->file, shared->path));
    FAR_TRY(far_pattern_file_load(shared->path, &loaded));
    const far_status status = find_listed_head(loaded);
    far_pattern_file_destroy(&loaded);
    return status;
}

static void destroy_file(void *shared) { far_pattern_file_destroy(&((shared_file *)shared)->file); }

START_TEST(threads_share_a_pattern_file_and_its_path)
{
    shared_file *shared = test_copy(&(shared_file){.path = format("%s/file.json", temporary_folder())}, sizeof *shared);
    expect_ok(far_pattern_file_create(&shared->file));
    defer(destroy_file, shared);
    expect_ok(far_pattern_file_set(shared->file, 0, LISTED_HEAD, &(far_head_entry){FAR_STREAMING, 4, LISTED_WINDOW}));
    const worker reader = {read_save_and_load, .subject = shared};
    worker workers[] = {reader, reader, reader};
    run_together(workers, COUNT(workers));
}
END_TEST

SUITE("threads")
{
    add_on_paths(suite, threads_share_a_context);
    add_test(suite, threads_share_an_out_of_order_queue);
    add_rows(suite, caches_share_a_context, QUEUE_ORDERS);
    add_test(suite, threads_share_a_layer_and_its_memory);
    add_test(suite, layers_on_several_contexts_leave_each_other_alone);
    add_test(suite, contexts_come_and_go_around_an_empty_folder);
    add_test(suite, threads_share_a_pattern_file_and_its_path);
}

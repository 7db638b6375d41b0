/* The StreamingLLM cache, against its position rule in float64. */
#include "support/harness.h"
#include "support/shim.h"
#include "support/trials.h"

#include <farattn/stream_cache.h>
#include <math.h>

enum { MAX_CUTS = 8 };

/* A whole stream, whose problem has a query for each key, and a cache for it. */
typedef struct stream {
    test_problem problem;
    far_stream_options options;
    far_stream_cache *cache;
    reference_rope rope;
} stream;

static void destroy_cache(void *resource)
{
    far_stream_cache *cache = resource;
    far_stream_cache_destroy(&cache);
}

static void open_cache(stream *self, far_context *context)
{
    expect_ok(far_stream_cache_create(context, &self->options, &self->cache));
    defer(destroy_cache, self->cache);
}

/* The cache's type and shape default to the inputs'. */
static stream describe_stream(test_case inputs, int64_t tokens, far_stream_options options)
{
    inputs.queries = inputs.keys = tokens;
    stream self = {problem_create(inputs)};
    const test_case *s = &self.problem.spec;
    self.options = (far_stream_options){options.type ? options.type : s->type,
                                        s->batch,
                                        s->heads,
                                        s->kv_heads,
                                        s->dim,
                                        s->v_dim,
                                        options.sinks,
                                        options.window,
                                        options.rope,
                                        options.scale,
                                        options.piece};
    self.rope = reference_rope_of(&options.rope, s->dim);
    return self;
}

/* 4 sinks and a ring of 30, in pieces of 16. */
static stream small_stream(far_context *context, int64_t tokens)
{
    stream self =
        describe_stream((test_case){"small"}, tokens, (far_stream_options){.sinks = 4, .window = 30, .piece = 16});
    open_cache(&self, context);
    return self;
}

static far_stream_step step_of(const stream *self, int64_t first, int64_t count)
{
    const far_attention *whole = &self->problem.call;
    far_stream_step step = {whole->q, whole->k, whole->v, whole->out, whole->lse};
    far_tensor *tensors[] = {&step.q, &step.k, &step.v, &step.out, &step.lse};
    for (int i = 0; i < COUNT(tensors); i++)
        if (tensors[i]->type != FAR_NO_TYPE)
            *tensors[i] = far_tensor_slice(*tensors[i], FAR_TOKENS, first, count);
    return step;
}

static far_status try_next(const stream *self, int64_t count, const far_call *call)
{
    const far_stream_step step = step_of(self, far_stream_cache_tokens(self->cache), count);
    return far_stream_cache_step(self->cache, &step, call);
}

static far_report feed(const stream *self, int64_t count, far_call call)
{
    far_report report = {0};
    call.report = &report;
    const int64_t before = far_stream_cache_tokens(self->cache);
    expect_ok(try_next(self, count, &call));
    ck_assert_int_eq(far_stream_cache_tokens(self->cache), before + (call.prepare ? 0 : count));
    return report;
}

static int64_t tokens_left(const stream *self)
{
    return self->problem.spec.keys - far_stream_cache_tokens(self->cache);
}

static void feed_the_rest(const stream *self) { feed(self, tokens_left(self), (far_call){0}); }

/* The position rule: how far behind the query at `t` the key at `j` appears, or -1 if it is not seen. */
static int64_t apparent_distance(const far_stream_options *o, int64_t t, int64_t j)
{
    if (j > t)
        return -1;
    if (t - j < o->window)
        return t - j;
    return j < o->sinks ? o->window + o->sinks - 1 - j : -1;
}

/* Plain RoPE, with the query in the last slot and each key that far behind it. Leaves `seen` and `key_ids` filled. */
static reference_row expected_row(const stream *self, int64_t head, int64_t t, bool *seen, int32_t *key_ids)
{
    const int64_t last_slot = self->options.sinks + self->options.window - 1;
    for (int64_t j = 0; j < self->problem.spec.keys; j++) {
        const int64_t distance = apparent_distance(&self->options, t, j);
        seen[j] = distance >= 0;
        key_ids[j] = (int32_t)(last_slot - distance);
    }
    far_attention attention = self->problem.call;
    attention.scale = self->options.scale;
    attention.rerope = &(far_rerope){INT64_MAX, {FAR_SET(last_slot), .constant = true}};

    reference_stage stage = stage_of(&self->problem, head / self->options.heads, head % self->options.heads, t);
    stage.attention = &attention;
    stage.seen = seen;
    stage.rerope = (reference_rerope){&self->rope, t, .key_ids = key_ids};
    return reference_attend(&stage, 1, t);
}

static double bound_of(const stream *self)
{
    far_attention stored = self->problem.call;
    stored.k.type = self->options.type;
    return fmax(reference_bound(&self->problem.call), reference_bound(&stored));
}

/* The reference is slow, so the heads take turns: each token is judged in one of them. */
static void judge_from(const stream *self, int64_t first)
{
    const test_problem *p = &self->problem;
    const int64_t tokens = p->spec.keys, heads = p->spec.batch * p->spec.heads;
    bool *seen = test_memory((size_t)tokens, sizeof *seen);
    int32_t *key_ids = test_memory((size_t)tokens, sizeof *key_ids);
    array_read(&p->out);
    array_read(&p->lse);
    for (int64_t t = first; t < tokens; t++) {
        const int64_t head = t % heads, row = head * tokens + t;
        const reference_row expected = expected_row(self, head, t, seen, key_ids);
        const double error = reference_error(&expected, p->out.values + row * p->spec.v_dim);
        const double lse_error = p->spec.without_lse ? 0 : fabs(p->lse.values[row] - expected.lse);
        ck_assert_msg(error <= bound_of(self) && lse_error <= bound_of(self),
                      "%s: token %d of head %d errs by %g, and its lse by %g", p->spec.name, (int)t, (int)head, error,
                      lse_error);
    }
    expect_inputs_untouched(p);
}

#define SIZES(sink_count, width) .sinks = (sink_count), .window = (width)

static const struct stream_case {
    test_case inputs;
    int64_t tokens;
    far_stream_options options;
    int64_t cuts[MAX_CUTS]; /* the lengths of the steps, over and over */
} streams[] = {
    {{"token by token"}, 150, {SIZES(4, 60)}, {1}},
    {{"one chunk of several laps"}, 400, {SIZES(4, 100)}, {400}},
    {{"chunks that drift round the ring"}, 300, {SIZES(4, 70)}, {9}},
    {{"chunks of one lap"}, 260, {SIZES(4, 64)}, {68, 64, 64, 64}},
    {{"uneven chunks"}, 600, {SIZES(70, 130)}, {3, 126, 1, 1, 68, 1, 2, 200}},
    {{"small pieces"}, 200, {SIZES(5, 50), .piece = 7}, {120, 1}},
    {{"pieces of one token"}, 40, {SIZES(2, 10), .piece = 1}, {25}},
    {{"no sinks"}, 200, {SIZES(0, 40)}, {1, 50, 1, 7}},
    {{"more sinks than window"}, 130, {SIZES(80, 5)}, {4, 1, 1, 30}},
    {{"a window of one"}, 20, {SIZES(3, 1)}, {1, 6}},
    {{"a stream that never fills the window"}, 90, {SIZES(4, 1000)}, {80, 1}},
    {{"batches and groups", .batch = 2, .heads = 6, .kv_heads = 2},
     200,
     {SIZES(4, 50), .scale = FAR_SET(0.05)},
     {70, 1}},
    {{"packed qkv without lse", .packed_qkv = true, .without_lse = true}, 120, {SIZES(4, 30)}, {50, 1}},
    {{"f32 stored as f16", .type = FAR_F32}, 120, {FAR_F16, SIZES(4, 30)}, {50, 1}},
    {{"f32 with a narrow v", .type = FAR_F32, .v_dim = 32}, 120, {SIZES(4, 30)}, {50, 1}},
    {{"bf16", .type = FAR_BF16}, 120, {SIZES(4, 30)}, {50, 1}},
    {{"partial interleaved yarn"}, 120, {SIZES(4, 30), .rope = {32, true, FAR_ROPE_YARN, 500, 4, 64}}, {50, 1}},
};

static void run_stream(const void *row, far_path path)
{
    const struct stream_case *c = row;
    stream self = describe_stream(c->inputs, c->tokens, c->options);
    open_cache(&self, rig.contexts[path]);

    const far_tensor stored = {.type = self.options.type, .shape = {1, 1, c->tokens, self.options.dim}};
    if (!path_takes_attention(path, &(far_attention){.k = stored, .v = stored})) {
        expect_refusal(try_next(&self, c->tokens, NULL), FAR_UNSUPPORTED, far_path_name(path));
        expect_nothing_written(&self.problem);
        return;
    }
    for (int cut = 0; tokens_left(&self); cut = cut + 1 < MAX_CUTS && c->cuts[cut + 1] ? cut + 1 : 0) {
        const int64_t count = c->cuts[cut] < tokens_left(&self) ? c->cuts[cut] : tokens_left(&self);
        ck_assert_int_eq(feed(&self, count, (far_call){0}).path, path);
    }
    judge_from(&self, 0);
}

static void store_only(const stream *self, far_stream_step step)
{
    expect_ok(far_stream_cache_step(self->cache, &(far_stream_step){.k = step.k, .v = step.v}, NULL));
}

START_TEST(tokens_may_be_stored_without_queries)
{
    const stream self = small_stream(rig.contexts[_i], 120);
    store_only(&self, step_of(&self, 0, 100));
    expect_nothing_written(&self.problem);
    feed_the_rest(&self);
    judge_from(&self, 100);
}
END_TEST

/* Tokens that are evicted unseen leave no trace, so the reference need not hold the million in the middle. */
START_TEST(a_long_stream_stays_exact)
{
    stream self =
        describe_stream((test_case){"long", .type = FAR_F32, .v_dim = 32}, 1100, (far_stream_options){SIZES(4, 1000)});
    open_cache(&self, rig.contexts[FAR_PATH_AUTO]);
    const far_stream_step start = step_of(&self, 0, 1090), end = step_of(&self, 1090, 9),
                          last = step_of(&self, 1099, 1);
    for (int i = 0; i < 1000; i++)
        store_only(&self, start);
    expect_ok(far_stream_cache_step(self.cache, &end, NULL));
    expect_ok(far_stream_cache_step(self.cache, &last, NULL));
    ck_assert_int_eq(far_stream_cache_tokens(self.cache), 1090010);
    judge_from(&self, 1090);
}
END_TEST

START_TEST(a_reset_forgets_everything)
{
    stream self = small_stream(rig.contexts[_i], 80);
    stream spoilt = describe_stream((test_case){"spoilt"}, 80, self.options);
    spoilt.cache = self.cache;
    array_poison(&spoilt.problem.k);
    array_poison(&spoilt.problem.v);
    feed_the_rest(&spoilt);

    far_stream_cache_reset(self.cache);
    feed(&self, 1, (far_call){0});
    feed(&self, 9, (far_call){0});
    feed_the_rest(&self);
    judge_from(&self, 0);
}
END_TEST

static void expect_only_launches(int launches)
{
    ck_assert_int_eq(shim_count(SHIM_LAUNCH), launches);
    ck_assert_int_eq(shim_count(SHIM_BUFFER) + shim_count(SHIM_BUILD), 0);
    ck_assert_int_eq(shim_count(SHIM_WAIT) + shim_count(SHIM_FINISH), 0);
}

START_TEST(a_running_stream_only_enqueues)
{
    const stream self = small_stream(rig.contexts[_i], 1000);
    feed(&self, 100, (far_call){0});
    feed(&self, 1, (far_call){0});

    shim_reset();
    int launches = 0;
    for (int i = 0; i < 200; i++)
        launches += feed(&self, 1, (far_call){0}).launches;
    ck_assert_int_eq(launches, 1000); /* five each: K, V, two rotations of Q, and the attention */
    launches += feed(&self, tokens_left(&self), (far_call){0}).launches;
    expect_only_launches(launches);
    judge_from(&self, 0);
}
END_TEST

START_TEST(a_prepared_step_changes_nothing)
{
    const stream self = small_stream(fresh_context((far_context_options){.cache_folder = rig.kernel_cache}, NULL), 100);
    const far_report plan = feed(&self, 100, (far_call){.prepare = true});
    expect_nothing_written(&self.problem);

    shim_reset();
    ck_assert(same_kernel(feed(&self, 100, (far_call){0}), plan));
    expect_only_launches(plan.launches);
    judge_from(&self, 0);
}
END_TEST

/* So many keys that a lone query splits them, which takes scratch. */
START_TEST(the_callers_scratch_is_used)
{
    if (lacks_splitting())
        return;
    stream self = describe_stream((test_case){"scratch", .heads = 1}, 20001, (far_stream_options){SIZES(0, 20000)});
    open_cache(&self, rig.contexts[FAR_PATH_AUTO]);
    store_only(&self, step_of(&self, 0, 20000));
    const uint64_t bytes = feed(&self, 1, (far_call){.prepare = true}).scratch_bytes;
    ck_assert_uint_gt(bytes, 0);
    expect_invalid(try_next(&self, 1, &(far_call){.scratch = buffer_create(rig.opencl, 0, bytes - 1)}), "scratch");
    feed(&self, 1, (far_call){.scratch = buffer_create(rig.opencl, 0, bytes)});
    judge_from(&self, 20000);
}
END_TEST

/* K arrives only after the steps are made, and by way of another queue: a step that does not wait reads NaN. */
START_TEST(steps_keep_their_events)
{
    cl_command_queue queue = own_queue((queue_order)_i);
    if (!queue)
        return;
    const stream self = small_stream(context_on(queue, FAR_PATH_AUTO, NULL), 100);

    const int64_t counts[] = {0, 1, 80, 0, 1, 18};
    for (int i = 0; i < COUNT(counts); i++) {
        cl_event gate = user_event(), done = NULL;
        array_poison(&self.problem.k);
        feed(&self, counts[i], (far_call){&gate, 1, &done});
        release_event_later(done);
        expect_cl(clFlush(queue));
        array_write(&self.problem.k);
        ck_assert(is_pending(done));
        expect_cl(clSetUserEventStatus(gate, CL_COMPLETE));
        expect_cl(clWaitForEvents(1, &done));
    }
    judge_from(&self, 0);
}
END_TEST

/* Of plain RoPE with base 100, which is not the default. */
static far_rope make_tables(int64_t rows, int64_t dim)
{
    const test_array cosines = array_create("cos", FAR_F32, SHAPE(1, 1, rows, dim / 2), PADDED);
    const test_array sines = array_create("sin", FAR_F32, SHAPE(1, 1, rows, dim / 2), PADDED);
    for (int64_t row = 0, at = 0; row < rows; row++)
        for (int64_t pair = 0; pair < dim / 2; pair++, at++) {
            const double angle = (double)row * pow(100, -2.0 * (double)pair / (double)dim);
            cosines.values[at] = (float)cos(angle);
            sines.values[at] = (float)sin(angle);
        }
    array_write(&cosines);
    array_write(&sines);
    return (far_rope){.cos = cosines.tensor, .sin = sines.tensor};
}

START_TEST(a_stream_ends_with_its_tables)
{
    stream self = describe_stream((test_case){"tables"}, 100, (far_stream_options){SIZES(4, 30), .rope.base = 100});
    self.options.rope = make_tables(100, self.options.dim);
    open_cache(&self, rig.contexts[_i]);
    feed(&self, 50, (far_call){0});

    const far_stream_step one_too_many = step_of(&self, 0, 51), any = step_of(&self, 0, 1);
    expect_invalid(far_stream_cache_step(self.cache, &one_too_many, NULL), "tables");
    feed_the_rest(&self);
    expect_invalid(far_stream_cache_step(self.cache, &any, NULL), "tables");
    judge_from(&self, 0);
}
END_TEST

static void expect_bad_options(far_stream_options options, const char *cause)
{
    far_stream_cache *cache = NULL;
    expect_invalid(far_stream_cache_create(rig.contexts[FAR_PATH_AUTO], &options, &cache), cause);
    ck_assert_ptr_null(cache);
}

START_TEST(bad_options_are_refused)
{
    static const struct {
        const char *cause;
        far_stream_options options;
    } rows[] = {
        {"type", {FAR_I32, 1, 4, 2, 64, SIZES(4, 8)}},
        {"batch", {FAR_F16, 0, 4, 2, 64, SIZES(4, 8)}},
        {"divide", {FAR_F16, 1, 4, 3, 64, SIZES(4, 8)}},
        {"dim", {FAR_F16, 1, 4, 2, FAR_MAX_DIM + 2, SIZES(4, 8)}},
        {"sinks", {FAR_F16, 1, 4, 2, 64, SIZES(-1, 8)}},
        {"window", {FAR_F16, 1, 4, 2, 64, SIZES(4, 0)}},
        {"window", {FAR_F16, 1, 4, 2, 64, SIZES(4, INT64_MAX)}},
        {"piece", {FAR_F16, 1, 4, 2, 64, SIZES(4, 8), .piece = -1}},
        {"scale", {FAR_F16, 1, 4, 2, 64, SIZES(4, 8), .scale = FAR_SET(NAN)}},
        {"even", {FAR_F16, 1, 4, 2, 64, SIZES(4, 8), .rope.width = 31}},
        {"xPos", {FAR_F16, 1, 4, 2, 64, SIZES(4, 8), .rope.xpos_base = 512}},
        {"dynamic", {FAR_F16, 1, 4, 2, 64, SIZES(4, 8), .rope.scaling = FAR_ROPE_DYNAMIC}},
    };
    for (int i = 0; i < COUNT(rows); i++)
        expect_bad_options(rows[i].options, rows[i].cause);
    expect_bad_options((far_stream_options){FAR_F16, 1, 4, 2, 64, SIZES(4, 8), make_tables(11, 64)}, "tables");
}
END_TEST

static void expect_bad_step(const stream *self, far_stream_step step, const far_call *call, const char *cause)
{
    const int64_t tokens = far_stream_cache_tokens(self->cache);
    shim_reset();
    expect_invalid(far_stream_cache_step(self->cache, &step, call), cause);
    ck_assert_int_eq(shim_count(SHIM_LAUNCH), 0);
    ck_assert_int_eq(far_stream_cache_tokens(self->cache), tokens);
}

START_TEST(a_refused_step_leaves_the_cache_whole)
{
    const stream self = small_stream(rig.contexts[_i], 100);
    feed(&self, 50, (far_call){0});
    const far_stream_step s = step_of(&self, 50, 50), shorter = step_of(&self, 50, 49), earlier = step_of(&self, 1, 50);
    far_tensor overrunning = s.v, half_lse = s.lse;
    /* Only its last piece leaves the buffer. */
    overrunning.buffer =
        buffer_create(rig.opencl, 0, s.v.offset + 2 * (size_t)(s.v.strides[FAR_HEADS] + 49 * s.v.strides[FAR_TOKENS]));
    half_lse.type = FAR_F16;

    expect_bad_step(&self, (far_stream_step){s.q, s.k, shorter.v, s.out}, NULL, "v has tokens 49");
    expect_bad_step(&self, (far_stream_step){far_tensor_slice(s.q, FAR_HEADS, 0, 1), s.k, s.v, s.out}, NULL,
                    "q has heads 1");
    expect_bad_step(&self, (far_stream_step){s.q, far_tensor_slice(s.k, FAR_DIM, 0, 32), s.v, s.out}, NULL,
                    "k has dim 32");
    expect_bad_step(&self, (far_stream_step){s.q, s.k, s.v}, NULL, "out is missing");
    expect_bad_step(&self, (far_stream_step){.k = s.k, .v = s.v, .out = s.out}, NULL, "q is missing");
    expect_bad_step(&self, (far_stream_step){s.q, s.k, overrunning, s.out}, NULL, "v reaches past");
    expect_bad_step(&self, (far_stream_step){s.q, s.k, s.v, s.out, half_lse}, NULL, "lse");
    expect_bad_step(&self, (far_stream_step){s.q, s.k, s.v, s.q}, NULL, "overlaps");
    expect_bad_step(&self, (far_stream_step){s.q, s.k, s.v, earlier.v}, NULL, "overlaps");
    expect_bad_step(&self, s, &(far_call){.wait_count = 1}, "wait");
    expect_bad_step(&self, s, &(far_call){.done = &(cl_event){NULL}, .prepare = true}, "done");
    feed_the_rest(&self);
    judge_from(&self, 0);
}
END_TEST

/* A step that tears the cache must say so at the next, and the stream then starts again. */
static void stream_through_faults(const stream *self, int64_t step_tokens)
{
    while (tokens_left(self)) {
        const int64_t before = far_stream_cache_tokens(self->cache);
        if (!FAILS(try_next(self, step_tokens, trial.call)))
            continue;
        ck_assert_int_eq(far_stream_cache_tokens(self->cache), before);
        const far_status status = try_next(self, step_tokens, &(far_call){.prepare = true});
        if (status == FAR_OK)
            continue;
        expect_invalid(status, "halfway");
        ck_assert(!trial.was_refused);
        far_stream_cache_reset(self->cache);
    }
}

/* The first step fills the ring, and the second evicts what its own first queries see. */
START_TEST(every_fault_leaves_the_cache_whole_or_torn)
{
    enum { SINKS = 4, WINDOW = 16, STEP = SINKS + WINDOW };
    stream self = describe_stream((test_case){"faults", .heads = 1}, (int64_t)2 * STEP,
                                  (far_stream_options){SIZES(SINKS, WINDOW)});
    FOR_EACH_FAULT (IN_ORDER) {
        poison_outputs(&self.problem);
        while (FAILS(far_stream_cache_create(trial.context, &self.options, &self.cache)))
            ck_assert_ptr_null(self.cache);
        defer(destroy_cache, self.cache);
        stream_through_faults(&self, STEP);
        if (IS_NEW_RESULT(&self.problem.out, &self.problem.lse))
            judge_from(&self, 0);
    }
}
END_TEST

START_TEST(every_fault_leaves_the_tables_to_their_owner)
{
    const far_stream_options options = {FAR_F16, 1, 4, 2, 64, SIZES(4, 8), make_tables(12, 64)};
    FOR_EACH_FAULT (IN_ORDER) {
        far_stream_cache *cache = NULL;
        PERSIST(far_stream_cache_create(trial.context, &options, &cache));
        far_stream_cache_destroy(&cache);
    }
}
END_TEST

SUITE("stream_cache")
{
    for (int i = 0; i < COUNT(streams); i++)
        add_row_on_paths(suite, streams[i].inputs.name, run_stream, &streams[i]);
    add_on_paths(suite, tokens_may_be_stored_without_queries);
    add_test(suite, a_long_stream_stays_exact);
    add_on_paths(suite, a_reset_forgets_everything);
    add_on_paths(suite, a_running_stream_only_enqueues);
    add_test(suite, a_prepared_step_changes_nothing);
    add_test(suite, the_callers_scratch_is_used);
    add_rows(suite, steps_keep_their_events, QUEUE_ORDERS);
    add_on_paths(suite, a_stream_ends_with_its_tables);
    add_test(suite, bad_options_are_refused);
    add_on_paths(suite, a_refused_step_leaves_the_cache_whole);
    add_test(suite, every_fault_leaves_the_cache_whole_or_torn);
    add_test(suite, every_fault_leaves_the_tables_to_their_owner);
}

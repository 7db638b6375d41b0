/* Tensors that reach past 2^31 elements and 4 GiB must give the bits that small ones do. */
#include "support/batch_harness.h"
#include "support/writing.h"

static const uint64_t gibibyte = UINT64_C(1) << 30, margin = 16 << 20;

enum { MAX_TENSORS = 8, MAX_OUTPUTS = 3 };

/* An operation whose tensors a test may replace. Both lists end in NULL. */
typedef struct subject {
    far_status (*run)(far_context *context, void *arguments);
    far_context *context;
    void *arguments;
    far_tensor *tensors[MAX_TENSORS + 1];
    const test_array *outputs[MAX_OUTPUTS + 1];
} subject;

static void poison_results(const subject *s)
{
    for (const test_array *const *output = s->outputs; *output; output++)
        array_poison(*output);
}

static void run(const subject *s)
{
    expect_ok(s->run(s->context, s->arguments));
    expect_ok(far_finish(s->context));
}

static void run_as_given(const subject *s)
{
    poison_results(s);
    run(s);
    for (const test_array *const *output = s->outputs; *output; output++)
        array_read(*output);
}

static void expect_same_outputs(const subject *s, const char *after)
{
    for (const test_array *const *output = s->outputs; *output; output++)
        expect_same_bits(*output, after);
}

static bool is_output(const subject *s, const far_tensor *tensor)
{
    const test_array *const *output = s->outputs;
    while (*output && (*output)->tensor.buffer != tensor->buffer)
        output++;
    return *output;
}

static size_t row_offset(const far_tensor *tensor, int64_t row)
{
    int64_t elements = 0;
    for (int axis = FAR_TOKENS; axis >= 0; row /= tensor->shape[axis--])
        elements += row % tensor->shape[axis] * stride_of(tensor, axis);
    return tensor->offset + far_type_bytes(tensor->type, elements);
}

/* By plain OpenCL. */
static void copy_rows(const far_tensor *to, const far_tensor *from)
{
    const int64_t *shape = from->shape;
    cl_int code = CL_SUCCESS;
    for (int64_t row = 0; row < shape[FAR_BATCH] * shape[FAR_HEADS] * shape[FAR_TOKENS] && !code; row++)
        code = clEnqueueCopyBuffer(rig.queue, from->buffer, to->buffer, row_offset(from, row), row_offset(to, row),
                                   far_type_bytes(from->type, shape[FAR_DIM]), 0, NULL, NULL);
    expect_cl(code);
}

/* The same shape in `arena`, with the last index of one axis just past `reach` bytes. */
static far_tensor spread_out(far_tensor tensor, int far_axis, cl_mem arena, uint64_t reach)
{
    enum { UNIT = 32 }; /* elements, which keep a row of any type aligned */
    int64_t packed = (tensor.shape[FAR_DIM] + UNIT - 1) / UNIT * UNIT;
    for (int axis = FAR_TOKENS; axis >= 0; axis--) {
        tensor.strides[axis] = packed;
        packed *= axis == far_axis ? 1 : tensor.shape[axis];
    }
    const int64_t units = (int64_t)(reach / far_type_bytes(tensor.type, UNIT));
    tensor.strides[far_axis] = (units / (tensor.shape[far_axis] - 1) + 1) * UNIT;
    tensor.strides[FAR_DIM] = 1;
    tensor.buffer = arena;
    tensor.offset = 0;
    return tensor;
}

/* Spreads each tensor along each axis in turn. Only its rows are touched, so that costs a CPU little memory. It takes
 * 8 GiB to pass 2^31 elements of f32, and 2^32 of f16. */
static void expect_any_strides(const subject *s)
{
    const uint64_t reach = rig.info.max_buffer_bytes >= 8 * gibibyte + margin ? 8 * gibibyte : 4 * gibibyte;
    if (skip_unless(rig.info.max_buffer_bytes >= reach + margin, "the device has no buffers of over 4 GiB"))
        return;
    cl_mem arena = buffer_create(rig.opencl, CL_MEM_READ_WRITE, (size_t)(reach + margin));
    run_as_given(s);
    for (int i = 0; s->tensors[i]; i++)
        for (int axis = 0; axis < FAR_DIM; axis++) {
            far_tensor *tensor = s->tensors[i];
            const far_tensor given = *tensor;
            if (given.shape[axis] < 2)
                continue;
            poison_results(s);
            *tensor = spread_out(given, axis, arena, reach);
            copy_rows(tensor, &given);
            run(s);
            if (is_output(s, &given))
                copy_rows(&given, tensor);
            *tensor = given;
            expect_same_outputs(s, format("spreading tensor %d along axis %d", i, axis));
        }
}

static void free_tensor(void *tensor) { far_tensor_free(tensor); }

/* Repeats a batch of one until the result, which is the first tensor, really has over 2^31 elements. That takes a
 * CPU minutes, so such rows are for GPU_PATHS. */
static void expect_any_batch(const subject *s)
{
    if (skip_unless(rig.info.max_buffer_bytes >= 16 * gibibyte,
                    "the device has no room for a result of 4 GiB and its scratch"))
        return;
    run_as_given(s);
    const far_tensor one = *s->tensors[0];
    const int64_t batch = (INT64_C(1) << 31) / far_tensor_elements(&one) + 2;
    for (int i = 1; s->tensors[i]; i++) {
        s->tensors[i]->shape[FAR_BATCH] = batch;
        s->tensors[i]->strides[FAR_BATCH] = 0;
    }
    far_tensor *all = test_memory(1, sizeof *all);
    const int64_t *shape = SHAPE(batch, one.shape[FAR_HEADS], one.shape[FAR_TOKENS], one.shape[FAR_DIM]);
    expect_ok(far_tensor_alloc(s->context, one.type, shape, all));
    defer(free_tensor, all);
    *s->tensors[0] = *all;

    const int64_t checked[] = {0, batch / 2, batch - 2, batch - 1};
    far_tensor items[COUNT(checked)];
    poison_results(s);
    for (int i = 0; i < COUNT(checked); i++) {
        items[i] = far_tensor_slice(*all, FAR_BATCH, checked[i], 1);
        copy_rows(&items[i], &one);
    }
    run(s);
    for (int i = 0; i < COUNT(checked); i++) {
        copy_rows(&one, &items[i]);
        expect_same_outputs(s, format("being item %d", (int)checked[i]));
    }
}

static far_status run_attention(far_context *context, void *call) { return far_attend(context, call, NULL); }

static void spread_attention(const void *row, far_path path)
{
    test_problem p = problem_create(*(const test_case *)row);
    far_attention *a = &p.call;
    attend_and_judge(rig.contexts[path], &p);
    subject s = {run_attention, rig.contexts[path], a, {&a->q, &a->k, &a->v, &a->out, &a->lse}, {&p.out, &p.lse}};
    if (p.matrix.name)
        s = (subject){run_attention, s.context, a, {&a->bias, &a->mask, &a->matrix}, {&p.out, &p.matrix}};
    expect_any_strides(&s);
}

/* A context of its own, as the scratch is large too. */
static void repeat_attention(const void *row, far_path path)
{
    test_case spec = *(const test_case *)row;
    spec.batch = 1;
    spec.without_lse = true;
    test_problem p = problem_create(spec);
    far_attention *a = &p.call;
    far_context *context = context_on(rig.queue, (int)path, NULL);
    expect_any_batch(&(subject){run_attention, context, a, {&a->out, &a->q, &a->k, &a->v}, {&p.out}});
}

static void add_attention(Suite *suite, const test_case *spec)
{
    add_row_within(suite, spec->reach, format("%s, spread", spec->name), spread_attention, spec);
    add_row_within(suite, GPU_PATHS, format("%s, repeated", spec->name), repeat_attention, spec);
}

static const test_case prompt = {"a prompt", 70, 130, {.causal = true}, .batch = 2, .heads = 4, .kv_heads = 2};
static const test_case step = {"a step", 1, 600, .batch = 2, .heads = 4, .kv_heads = 2};

START_TEST(pages_and_their_lists_are_spread)
{
    test_batch b = batch_create((batch_case){{"pages", .options = {.causal = true}, .heads = 4, .kv_heads = 2},
                                             SEQUENCES({70, 98}, {1, 100}),
                                             PAGES_OF(16)});
    far_attention *a = &b.whole.call;
    attend_and_judge_batch(rig.contexts[_i], &b);
    expect_any_strides(&(subject){run_attention,
                                  rig.contexts[_i],
                                  a,
                                  {&a->q, &a->k, &a->v, &a->out, &b.lists->page_table, &b.lists->k_lengths},
                                  {&b.whole.out, &b.whole.lse}});
}
END_TEST

typedef struct staged {
    far_attention stage;
    far_state state;
    far_tensor out, scores;
} staged;

static far_status run_stages(far_context *context, void *arguments)
{
    staged *s = arguments;
    expect_ok(far_stages_begin(context, &s->state, NULL));
    for (int i = 0; i < 2; i++)
        expect_ok(far_stages_append(context, &s->state, &s->stage, NULL));
    expect_ok(far_stages_finish(context, &s->state, &s->out, NULL, NULL));
    return far_stages_scores(context, &s->state, &s->stage, &s->scores, NULL);
}

START_TEST(a_state_and_key_scores_are_spread)
{
    const test_problem p = problem_create((test_case){"stage", 70, 70, .batch = 2});
    const test_state state = state_create(&p, PADDED);
    const test_array scores = scores_create(&p, PADDED);
    staged s = {without_outputs(p.call), state.state, p.call.out, scores.tensor};
    expect_any_strides(&(subject){run_stages,
                                  rig.contexts[_i],
                                  &s,
                                  {&s.state.m, &s.state.l, &s.state.o, &s.out, &s.scores, &s.stage.q, &s.stage.k},
                                  {&p.out, &scores, &state.o}});
}
END_TEST

static far_status run_rotation(far_context *context, void *call) { return far_rotate(context, call, NULL); }
static far_status run_norm(far_context *context, void *call) { return far_normalise(context, call, NULL); }
static far_status run_write(far_context *context, void *call) { return far_write_kv(context, call, NULL); }
static far_status run_projection(far_context *context, void *call) { return far_linear(context, call, NULL); }

/* The tests below take one of these by `_i`. */
enum { SPREAD_OUT, REPEATED, WAYS };

static int64_t batch_for(int way) { return way == REPEATED ? 1 : 2; }

static void expect_large(int way, const subject *s) { (way == REPEATED ? expect_any_batch : expect_any_strides)(s); }

START_TEST(a_rotation_is_large)
{
    const int64_t *shape = SHAPE(batch_for(_i), 3, 37, 64);
    const test_array x = normal_array("x", FAR_F16, shape, PADDED, "large");
    const test_array out = array_create("out", FAR_F16, shape, PADDED);
    far_rotation r = {x.tensor, out.tensor};
    expect_large(_i, &(subject){run_rotation, rig.contexts[FAR_PATH_AUTO], &r, {&r.out, &r.x}, {&out}});
}
END_TEST

START_TEST(a_norm_is_large)
{
    const int64_t *shape = SHAPE(batch_for(_i), 3, 37, 64);
    const test_array x = normal_array("x", FAR_F16, shape, PADDED, "large");
    const test_array out = array_create("out", FAR_F16, shape, PADDED);
    far_normalisation n = {x.tensor, out.tensor};
    expect_large(_i, &(subject){run_norm, rig.contexts[FAR_PATH_AUTO], &n, {&n.out, &n.x}, {&out}});
}
END_TEST

START_TEST(a_write_is_large)
{
    test_write w = write_create((write_case){"large", HALVES, .batch = batch_for(_i)});
    far_kv_write *c = &w.call;
    c->v = c->v_cache = (far_tensor){0};
    expect_large(_i, &(subject){run_write, rig.contexts[FAR_PATH_AUTO], c, {&c->k_cache, &c->k}, {&w.k.cache}});
}
END_TEST

START_TEST(quantised_pages_are_written_far_apart)
{
    test_write w = write_create((write_case){"pages", BLOCKS, .page_size = 4});
    far_kv_write *c = &w.call;
    expect_any_strides(&(subject){run_write,
                                  rig.contexts[FAR_PATH_AUTO],
                                  c,
                                  {&c->k, &c->v, &c->k_cache, &c->v_cache, &c->slots},
                                  {&w.k.cache, &w.v.cache}});
}
END_TEST

static void project(const void *row, far_path path)
{
    const int way = *(const int *)row;
    const test_array x = normal_array("x", FAR_F16, SHAPE(batch_for(way), 1, 130, 72), PADDED, "large");
    const test_array weight = normal_array("weight", FAR_F16, SHAPE(1, 1, 136, 72), PADDED, "large");
    const test_array y = array_create("y", FAR_F16, SHAPE(batch_for(way), 1, 130, 136), PADDED);
    far_projection p = {x.tensor, weight.tensor, .y = y.tensor};
    far_tensor *spread_weight = way == SPREAD_OUT ? &p.weight : NULL;
    expect_large(way, &(subject){run_projection, rig.contexts[path], &p, {&p.y, &p.x, spread_weight}, {&y}});
}

PART_SUITE(large)
{
    add_attention(suite, &prompt);
    add_row_on_paths(suite, "a step, spread", spread_attention, &step);
    add_on_paths(suite, pages_and_their_lists_are_spread);
}

PART_SUITE(large_options)
{
    static const test_case masked = {
        "masks and a matrix", 70, 130, .batch = 2, .bias = {FAR_F16}, .mask = {FAR_BOOL, SOME_KEYS},
        .matrix = {FAR_F32}};
    add_row_on_paths(suite, masked.name, spread_attention, &masked);
}

PART_SUITE(large_operations)
{
    static const int ways[] = {SPREAD_OUT, REPEATED};
    const int rows = reaches(GPU_PATHS, FAR_PATH_AUTO) ? WAYS : 1;
    add_on_paths(suite, a_state_and_key_scores_are_spread);
    add_rows(suite, a_rotation_is_large, rows);
    add_rows(suite, a_norm_is_large, rows);
    add_rows(suite, a_write_is_large, rows);
    add_test(suite, quantised_pages_are_written_far_apart);
    add_row_within(suite, TENSOR_CORE_PATHS, "a projection, spread", project, &ways[SPREAD_OUT]);
    add_row_within(suite, TENSOR_CORE_PATHS, "a projection, repeated", project, &ways[REPEATED]);
}

static const test_case patterns[] = {
    {"ReRoPE", 70, 130, {.causal = true}, .batch = 2, .kv_heads = 1, .rerope = {40}, .reach = FAST_PATHS},
    {"lines and blocks", 130, 194, .batch = 2, .sparse = {{{ESTIMATED(70, 55)}, {SELECTED(2)}}}, .reach = FAST_PATHS},
};

PART_SUITE(large_patterns)
{
    for (int i = 0; i < COUNT(patterns); i++)
        add_attention(suite, &patterns[i]);
}

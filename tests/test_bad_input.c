/* Every bad argument gets an error that names it, and nothing is written. */
#include "support/refused.h"
#include "support/shim.h"

#include <math.h>

static const test_case valid = {"valid", 6, 6, .batch = 2, .heads = 4, .kv_heads = 2};

START_TEST(shapes_that_disagree)
{
    const test_problem p = problem_create(valid);
    REFUSED("k", a.k.shape[FAR_BATCH] = 1);
    REFUSED("k", a.k.shape[FAR_DIM] = 32);
    REFUSED("v", a.v.shape[FAR_BATCH] = 1);
    REFUSED("v", a.v.shape[FAR_HEADS] = 1);
    REFUSED("v", a.v.shape[FAR_TOKENS] = 5);
    REFUSED("heads", a.q.shape[FAR_HEADS] = a.out.shape[FAR_HEADS] = a.lse.shape[FAR_HEADS] = 3);
    REFUSED("heads", a.k.shape[FAR_HEADS] = a.v.shape[FAR_HEADS] = 0);
    for (int axis = 0; axis < FAR_AXES; axis++) {
        REFUSED("out", a.out.shape[axis]--);
        REFUSED("lse", a.lse.shape[axis]--);
    }
}
END_TEST

/* Broadcasting lets a small buffer stand for any size. */
static void stretch(far_tensor *tensor, int axis, int64_t size)
{
    tensor->shape[axis] = size;
    tensor->strides[axis] = 0;
}

START_TEST(sizes_past_the_limits)
{
    const test_problem p = problem_create(valid);
    REFUSED("dim", a.q.shape[FAR_DIM] = a.k.shape[FAR_DIM] = 0);
    REFUSED("576", stretch(&a.q, FAR_DIM, FAR_MAX_DIM + 1), stretch(&a.k, FAR_DIM, FAR_MAX_DIM + 1));
    REFUSED("k", stretch(&a.k, FAR_TOKENS, FAR_MAX_TOKENS + 1), stretch(&a.v, FAR_TOKENS, FAR_MAX_TOKENS + 1));

    const test_problem wide = problem_create((test_case){"wide values", 2, 2, .v_dim = FAR_MAX_DIM + 1});
    expect_invalid_attention(&wide, &wide.call, "576");
}
END_TEST

/* Gives every tensor of the call this size along an axis. */
static void stretch_all(far_attention *a, int axis, int64_t size)
{
    far_tensor *tensors[] = {&a->q, &a->k, &a->v, &a->out, &a->lse};
    for (int i = 0; i < COUNT(tensors); i++)
        stretch(tensors[i], axis, size);
}

static void stretch_keys(far_attention *a)
{
    stretch(&a->k, FAR_TOKENS, FAR_MAX_TOKENS);
    stretch(&a->v, FAR_TOKENS, FAR_MAX_TOKENS);
}

START_TEST(products_past_the_limits_are_refused_at_once)
{
    const test_problem p = problem_create(valid);
    const test_problem leaky = problem_create((test_case){"leaky", 1, 1, .heads = 8, .rerope = {4, .leak = 2}});
    shim_reset();
    REFUSED("rows", stretch_all(&a, FAR_TOKENS, FAR_MAX_ROWS / 8 + 1));
    REFUSED("2^48", stretch_all(&a, FAR_BATCH, (1 << 17) + 1), stretch_keys(&a));

    far_attention call = leaky.call;
    stretch_keys(&call);
    expect_refusal(far_attend(CONTEXT, &call, NULL), FAR_OUT_OF_MEMORY, "2^38");
    expect_nothing_written(&leaky);
    ck_assert_int_eq(shim_count(SHIM_BUILD) + shim_count(SHIM_BUFFER) + shim_count(SHIM_LAUNCH), 0);
}
END_TEST

static void release_context(void *context) { clReleaseContext(context); }

static cl_context foreign_context(void)
{
    cl_context context = clCreateContext(NULL, 1, &rig.device, NULL, NULL, NULL);
    ck_assert_ptr_nonnull(context);
    defer(release_context, context);
    return context;
}

static cl_mem buffer_like(const far_tensor *tensor, cl_context context, cl_mem_flags flags)
{
    size_t bytes = 0;
    expect_cl(clGetMemObjectInfo(tensor->buffer, CL_MEM_SIZE, sizeof bytes, &bytes, NULL));
    return buffer_create(context, flags, bytes);
}

static const char *const tensor_names[] = {"q", "k", "v", "out", "lse"};

static far_tensor *tensor_of(far_attention *call, int index)
{
    return (far_tensor *[]){&call->q, &call->k, &call->v, &call->out, &call->lse}[index];
}

START_TEST(malformed_tensors)
{
    test_problem p = problem_create(valid);
    cl_context foreign = foreign_context();
    for (int i = 0; i < COUNT(tensor_names); i++) {
        const char *name = tensor_names[i];
        const far_tensor good = *tensor_of(&p.call, i);
        REFUSED(name, tensor_of(&a, i)->buffer = NULL);
        REFUSED(name, tensor_of(&a, i)->buffer = buffer_like(&good, foreign, CL_MEM_READ_WRITE));
        REFUSED(name, tensor_of(&a, i)->type = (far_type)99);
        REFUSED(name, tensor_of(&a, i)->type = FAR_I32);
        REFUSED(name, tensor_of(&a, i)->type = FAR_BOOL);
        REFUSED(name, tensor_of(&a, i)->offset++);
        REFUSED(name, tensor_of(&a, i)->offset = UINT64_MAX - 3);
        REFUSED(name, tensor_of(&a, i)->shape[FAR_TOKENS] = -1);
        REFUSED(name, tensor_of(&a, i)->strides[FAR_TOKENS] = -1);
        REFUSED(name, tensor_of(&a, i)->strides[FAR_BATCH] = 1 << 20);
        REFUSED(name, tensor_of(&a, i)->strides[FAR_BATCH] = INT64_MAX);
        REFUSED(name, tensor_of(&a, i)->strides[FAR_TOKENS] = INT64_C(1) << 62);
        REFUSED(name, *tensor_of(&a, i) = far_tensor_slice(good, FAR_TOKENS, 1, valid.keys));
        REFUSED(name, *tensor_of(&a, i) = far_tensor_slice(good, FAR_TOKENS, -1, valid.keys));
    }
    REFUSED("q", a.q = (far_tensor){0});
    REFUSED("v", a.v = (far_tensor){0});
    REFUSED("out", a.out = (far_tensor){0});
    REFUSED("lse", a.lse.type = FAR_F16);
    REFUSED("out", a.out.buffer = buffer_like(&a.out, rig.opencl, CL_MEM_READ_ONLY));
    REFUSED("k", a.k.buffer = buffer_like(&a.k, rig.opencl, CL_MEM_WRITE_ONLY));
}
END_TEST

START_TEST(a_tensor_one_element_past_its_buffer)
{
    test_problem p = problem_create(valid);
    const size_t bytes = (size_t)far_tensor_elements(&p.call.k) * far_type_size(FAR_F16);
    memset(p.call.k.strides, 0, sizeof p.call.k.strides);
    p.call.k.offset = 0;
    p.call.k.buffer = buffer_create(rig.opencl, CL_MEM_READ_WRITE, bytes);
    REFUSED("buffer", a.k.offset += far_type_size(FAR_F16));

    expect_ok(far_tensor_upload(CONTEXT, &p.call.k, FAR_F32, p.k.values));
    attend_and_judge(CONTEXT, &p);
}
END_TEST

START_TEST(outputs_that_overlap)
{
    test_case spec = valid;
    spec.kv_heads = spec.heads;
    spec.q.layout = SUB_BUFFER;
    const test_problem p = problem_create(spec);
    REFUSED("overlaps", a.out = a.q);
    REFUSED("overlaps", a.out = a.k);
    REFUSED("overlaps", a.out = a.v, a.out.offset += far_type_size(FAR_F16));
    REFUSED("overlaps", a.lse.buffer = a.out.buffer);
    REFUSED("overlaps", a.lse.buffer = a.k.buffer);
    REFUSED("out", a.out.strides[FAR_TOKENS] = 0);
    REFUSED("out", a.out.strides[FAR_TOKENS] = 63);
    REFUSED("lse", a.lse.strides[FAR_HEADS] = 0);

    far_tensor by_parent = p.call.q;
    size_t origin = 0;
    expect_cl(
        clGetMemObjectInfo(p.call.q.buffer, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof(cl_mem), &by_parent.buffer, NULL));
    expect_cl(clGetMemObjectInfo(p.call.q.buffer, CL_MEM_OFFSET, sizeof origin, &origin, NULL));
    by_parent.offset += origin;
    REFUSED("overlaps", a.out = by_parent);
}
END_TEST

START_TEST(options_out_of_range)
{
    const test_problem p = problem_create(valid);
    REFUSED("scale", a.scale.value = NAN);
    REFUSED("scale", a.scale.value = INFINITY);
    REFUSED("scale", a.scale.value = 1e300);
    REFUSED("window", a.window.value = -1);
    REFUSED("window_left", a.window_left.value = -2);
    REFUSED("window_right", a.window_right.value = -2);
    REFUSED("sinks", a.sinks = -1);
    REFUSED("sinks", a.sinks = 4);
    REFUSED("sinks", a.sinks = 4, a.window.value = 2, a.complement = true);
    REFUSED("complement", a.complement = true);
}
END_TEST

START_TEST(bad_calls)
{
    const test_problem p = problem_create(valid);
    cl_context foreign = foreign_context();
    cl_event done = NULL, none = NULL, foreign_event = clCreateUserEvent(foreign, NULL);
    release_event_later(foreign_event);
    expect_cl(clSetUserEventStatus(foreign_event, CL_COMPLETE));

    expect_invalid(far_attend(NULL, &p.call, NULL), "context");
    expect_invalid(far_attend(CONTEXT, NULL, NULL), "attention");
    expect_invalid(far_attend(CONTEXT, &p.call, &(far_call){.wait_count = 1}), "wait");
    expect_invalid(far_attend(CONTEXT, &p.call, &(far_call){.wait = &none, .wait_count = 1}), "wait");
    expect_invalid(far_attend(CONTEXT, &p.call, &(far_call){.wait = &foreign_event, .wait_count = 1}), "wait");
    expect_invalid(far_attend(CONTEXT, &p.call, &(far_call){.prepare = true, .done = &done}), "done");
    ck_assert_ptr_null(done);
    expect_nothing_written(&p);

    const test_problem split = problem_create(split_decode);
    cl_mem foreign_scratch = buffer_like(&split.call.k, foreign, CL_MEM_READ_WRITE);
    expect_invalid(far_attend(CONTEXT, &split.call, &(far_call){.scratch = foreign_scratch}), "scratch");
    expect_invalid(far_attend(CONTEXT, &split.call, &(far_call){.scratch = split.call.k.buffer}), "scratch");
    expect_nothing_written(&split);
}
END_TEST

START_TEST(a_finished_state_takes_nothing_more)
{
    const test_problem p = problem_create(valid);
    const far_attention stage = without_outputs(p.call);
    test_state finished = state_create(&p, PADDED), open = state_create(&p, PADDED);
    finished.state.finished = true;

    expect_invalid(far_stages_append(CONTEXT, &finished.state, &stage, NULL), "finished");
    expect_invalid(far_stages_finish(CONTEXT, &finished.state, &p.call.out, NULL, NULL), "finished");
    expect_invalid(far_stages_merge(CONTEXT, &finished.state, &open.state, NULL), "finished");
    expect_invalid(far_stages_merge(CONTEXT, &open.state, &finished.state, NULL), "finished");
    expect_state_untouched(&finished);
    expect_state_untouched(&open);
    expect_nothing_written(&p);
}
END_TEST

/* Applies the changes to copies `s`, `a` and `scores` of valid arguments, then makes the call. */
#define STAGE_REFUSED(cause, operation, ...) \
    do { \
        s = guarded.state, a = without_outputs(p.call), scores = guarded_scores.tensor; \
        __VA_ARGS__; \
        expect_invalid(operation, cause); \
        ck_assert(!s.finished); \
    } while (0)

START_TEST(bad_stage_arguments)
{
    const test_problem p = problem_create(valid), longer = problem_create((test_case){"longer", 7, 6});
    const test_state guarded = state_create(&p, PADDED), other = state_create(&longer, PADDED);
    const test_array guarded_scores = scores_create(&p, PADDED);
    far_state s;
    far_attention a;
    far_tensor scores;

    STAGE_REFUSED("state", far_stages_begin(CONTEXT, NULL, NULL), (void)0);
    STAGE_REFUSED("state.m", far_stages_begin(CONTEXT, &s, NULL), s.m.type = FAR_F16);
    STAGE_REFUSED("state.l", far_stages_begin(CONTEXT, &s, NULL), s.l.shape[FAR_TOKENS]--);
    STAGE_REFUSED("state.o", far_stages_begin(CONTEXT, &s, NULL), s.o.buffer = NULL);
    STAGE_REFUSED("overlaps", far_stages_begin(CONTEXT, &s, NULL), s.l = s.m);

    STAGE_REFUSED("stage", far_stages_append(CONTEXT, &s, NULL, NULL), (void)0);
    STAGE_REFUSED("state", far_stages_append(CONTEXT, &s, &a, NULL), a.q.shape[FAR_TOKENS]--);
    STAGE_REFUSED("state", far_stages_append(CONTEXT, &s, &a, NULL), a.v.shape[FAR_DIM] = 32);
    STAGE_REFUSED("overlaps", far_stages_append(CONTEXT, &s, &a, NULL), a.q = s.o);
    STAGE_REFUSED("lse", far_stages_append(CONTEXT, &s, &a, NULL), a.lse = p.call.lse);
    STAGE_REFUSED("out", far_stages_append(CONTEXT, &s, &a, NULL), a.out = longer.call.out);

    STAGE_REFUSED("other", far_stages_merge(CONTEXT, &s, NULL, NULL), (void)0);
    STAGE_REFUSED("other", far_stages_merge(CONTEXT, &s, &other.state, NULL), (void)0);
    STAGE_REFUSED("overlaps", far_stages_merge(CONTEXT, &s, &s, NULL), (void)0);

    STAGE_REFUSED("out", far_stages_finish(CONTEXT, &s, NULL, NULL, NULL), (void)0);
    STAGE_REFUSED("out", far_stages_finish(CONTEXT, &s, &longer.call.out, NULL, NULL), (void)0);
    STAGE_REFUSED("lse", far_stages_finish(CONTEXT, &s, &p.call.out, &longer.call.lse, NULL), (void)0);
    STAGE_REFUSED("overlaps", far_stages_finish(CONTEXT, &s, &p.call.out, &s.m, NULL), (void)0);

    STAGE_REFUSED("scores", far_stages_scores(CONTEXT, &s, &a, NULL, NULL), (void)0);
    STAGE_REFUSED("scores", far_stages_scores(CONTEXT, &s, &a, &scores, NULL), scores.type = FAR_F16);
    STAGE_REFUSED("scores", far_stages_scores(CONTEXT, &s, &a, &scores, NULL), scores.shape[FAR_HEADS] = 2);
    STAGE_REFUSED("overlaps", far_stages_scores(CONTEXT, &s, &a, &scores, NULL), scores = s.l);
    STAGE_REFUSED("state", far_stages_scores(CONTEXT, &other.state, &a, &scores, NULL), (void)0);

    expect_state_untouched(&guarded);
    expect_untouched(&guarded_scores);
    expect_nothing_written(&p);
    expect_nothing_written(&longer);
}
END_TEST

START_TEST(bad_transfers_and_allocations)
{
    const test_array array = array_create("tensor", FAR_F16, SHAPE(1, 2, 3, 4), PADDED);
    const far_tensor outside = far_tensor_slice(array.tensor, FAR_DIM, 2, 3);
    expect_invalid(far_tensor_upload(CONTEXT, &array.tensor, FAR_F32, NULL), "host");
    expect_invalid(far_tensor_upload(CONTEXT, &array.tensor, FAR_NO_TYPE, array.values), "host_type");
    expect_invalid(far_tensor_upload(CONTEXT, &outside, FAR_F32, array.values), "tensor");
    expect_invalid(far_tensor_download(CONTEXT, NULL, FAR_F32, array.values), "tensor");
    expect_invalid(far_tensor_download(NULL, &array.tensor, FAR_F32, array.values), "context");
    expect_invalid(far_convert(FAR_NO_TYPE, array.values, FAR_F32, &(float){1}, 1), "to_type");
    expect_invalid(far_convert(FAR_F16, array.values, FAR_F32, NULL, 1), "from");
    expect_untouched(&array);

    far_tensor made = {0};
    far_state state = {0};
    expect_invalid(far_tensor_alloc(CONTEXT, FAR_NO_TYPE, SHAPE(1, 1, 1, 1), &made), "type");
    expect_invalid(far_tensor_alloc(CONTEXT, FAR_F16, SHAPE(1, -1, 1, 1), &made), "shape");
    expect_refusal(far_tensor_alloc(CONTEXT, FAR_F16, SHAPE(INT64_MAX, 2, 2, 2), &made), FAR_OUT_OF_MEMORY, "bytes");
    expect_refusal(far_tensor_alloc(CONTEXT, FAR_F32, SHAPE(1, 1, 1 << 29, 512), &made), FAR_OUT_OF_MEMORY, "bytes");
    expect_invalid(far_state_alloc(CONTEXT, SHAPE(1, -1, 1, 1), &state), "shape");
    ck_assert(made.buffer == NULL && state.m.buffer == NULL && state.o.buffer == NULL);
}
END_TEST

static void refuse_context(far_context_options options, const char *cause)
{
    far_context *context = NULL;
    options.queue = rig.queue;
    expect_invalid(far_context_create(&options, &context), cause);
    ck_assert_ptr_null(context);
}

START_TEST(bad_context_options)
{
    refuse_context((far_context_options){.path = FAR_PATH_COUNT}, "path");
    refuse_context((far_context_options){.cache_folder = ""}, "cache_folder");
    refuse_context((far_context_options){.profiling = true}, "profiling");
    expect_invalid(far_context_create(NULL, NULL), "context");
    expect_invalid(far_finish(NULL), "context");
    expect_invalid(far_device_describe(rig.device, NULL), "info");
    expect_invalid(far_device_list(NULL, 0, NULL), "count");
}
END_TEST

SUITE("bad_input")
{
    add_test(suite, shapes_that_disagree);
    add_test(suite, sizes_past_the_limits);
    add_test(suite, products_past_the_limits_are_refused_at_once);
    add_test(suite, malformed_tensors);
    add_test(suite, a_tensor_one_element_past_its_buffer);
    add_test(suite, outputs_that_overlap);
    add_test(suite, options_out_of_range);
    add_test(suite, bad_calls);
    add_test(suite, a_finished_state_takes_nothing_more);
    add_test(suite, bad_stage_arguments);
    add_test(suite, bad_transfers_and_allocations);
    add_test(suite, bad_context_options);
}

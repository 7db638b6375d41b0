#include "ops/request.h"

#include "engine/view.h"
#include "ops/band.h"
#include "runtime/convert.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

static far_status add_operand(far_request *request, const char *name, const far_tensor *tensor, int access)
{
    far_operand *operand = &request->operands[request->operand_count];
    FAR_TRY(far_operand_check(request->submission.context, name, tensor, access, operand));
    FAR_TRY(far_operand_apart_from(operand, request->operands));
    request->operand_count++;
    return FAR_OK;
}

static far_status add_scratch(far_request *request, cl_mem scratch)
{
    size_t size = 0;
    const cl_int code = clGetMemObjectInfo(scratch, CL_MEM_SIZE, sizeof size, &size, NULL);
    FAR_TRY(far_shortage(code, "describe the scratch"));
    FAR_REQUIRE(code == CL_SUCCESS, "scratch is no OpenCL buffer");
    const far_tensor whole = {.buffer = scratch, .type = FAR_F32, .shape = {1, 1, 1, (int64_t)(size / sizeof(float))}};
    FAR_TRY(add_operand(request, "scratch", &whole, FAR_READ | FAR_WRITE));
    FAR_REQUIRE(!request->operands[0].misalignment || size < sizeof(float), "scratch must start on a 16-byte boundary");
    return FAR_OK;
}

far_status far_request_open(far_request *request, far_context *context, const far_call *call)
{
    request->task =
        (far_task){.params = {.grid = {.q_group = 1, .k_group = 1}, .v_scale = 1, .lse_unit = (float)M_LN2}};
    request->operand_count = 0;
    FAR_TRY(far_submission_open(&request->submission, context, call));
    const far_status status = call && call->scratch ? add_scratch(request, call->scratch) : FAR_OK;
    return status == FAR_OK ? FAR_OK : far_request_close(request, status);
}

far_status far_request_close(far_request *request, far_status status)
{
    return far_submission_close(&request->submission, status);
}

bool far_tensor_is_given(const far_tensor *tensor) { return tensor && (tensor->type != FAR_NO_TYPE || tensor->buffer); }

static far_status check_range(const char *name, const far_tensor *tensor, int axis, int64_t low, int64_t high)
{
    const int64_t size = tensor->shape[axis];
    FAR_REQUIRE(size >= low && size <= high,
                "%s has %s %" PRId64 " in its shape, and the limits are %" PRId64 " to %" PRId64, name,
                far_axis_names[axis], size, low, high);
    return FAR_OK;
}

static far_status check_limits(const char *name, const far_tensor *tensor)
{
    FAR_REQUIRE(far_tensor_is_given(tensor), "%s is missing: it has no type and no buffer", name);
    FAR_TRY(check_range(name, tensor, FAR_BATCH, 0, FAR_MAX_ROWS));
    FAR_TRY(check_range(name, tensor, FAR_HEADS, 0, FAR_MAX_ROWS));
    FAR_TRY(check_range(name, tensor, FAR_TOKENS, 0, FAR_MAX_TOKENS));
    return check_range(name, tensor, FAR_DIM, 1, FAR_MAX_DIM);
}

static far_status check_row_count(const char *name, const int64_t shape[FAR_AXES])
{
    const int64_t sequences = shape[FAR_BATCH] * shape[FAR_HEADS];
    FAR_REQUIRE(sequences <= FAR_MAX_ROWS && sequences * shape[FAR_TOKENS] <= FAR_MAX_ROWS,
                "%s has %" PRId64 " x %" PRId64 " x %" PRId64 " rows, and the limit is %" PRId64, name,
                shape[FAR_BATCH], shape[FAR_HEADS], shape[FAR_TOKENS], FAR_MAX_ROWS);
    return FAR_OK;
}

far_status far_request_rows(far_request *request, const char *name, const far_tensor *tensor)
{
    FAR_TRY(check_limits(name, tensor));
    FAR_TRY(check_row_count(name, tensor->shape));
    far_grid *grid = &request->task.params.grid;
    memcpy(request->rows, tensor->shape, sizeof request->rows);
    grid->batches = (int)tensor->shape[FAR_BATCH];
    grid->heads = (int)tensor->shape[FAR_HEADS];
    grid->queries = (int)tensor->shape[FAR_TOKENS];
    return FAR_OK;
}

far_status far_request_check(far_request *request, const far_tensor *tensor, const far_expected *expected,
                             far_binding *binding)
{
    const char *name = expected->name;
    FAR_REQUIRE(far_tensor_is_given(tensor), "%s is missing: it has no type and no buffer", name);
    for (int axis = 0; axis < FAR_AXES; axis++)
        FAR_REQUIRE(tensor->shape[axis] == expected->shape[axis] ||
                        (tensor->shape[axis] == 1 && expected->broadcasts[axis]),
                    "%s has %s %" PRId64 " in its shape, which must be %" PRId64 "%s to agree with %s", name,
                    far_axis_names[axis], tensor->shape[axis], expected->shape[axis],
                    expected->broadcasts[axis] ? ", or 1," : "", expected->shape_from);
    const bool is_number =
        far_type_is_float(tensor->type) || (expected->may_be_quantised && far_type_is_quantised(tensor->type));
    const char *numbers = expected->may_be_quantised ? "f32, f16, bf16, e4m3, e5m2, q8_0 or q4_0" : "f32, f16 or bf16";
    FAR_REQUIRE(expected->type ? tensor->type == expected->type : is_number, "%s has type %s (%d); it must be %s", name,
                far_type_name(tensor->type), (int)tensor->type,
                expected->type ? far_type_name(expected->type) : numbers);
    if (expected->access & FAR_WRITE)
        FAR_TRY(check_row_count(name, tensor->shape));
    FAR_TRY(add_operand(request, name, tensor, expected->access));

    const far_operand *operand = &request->operands[request->operand_count - 1];
    *binding = (far_binding){operand->tensor.buffer, far_operand_view(operand)};
    return FAR_OK;
}

far_status far_request_add(far_request *request, const far_tensor *tensor, const far_expected *expected)
{
    far_binding binding;
    FAR_TRY(far_request_check(request, tensor, expected, &binding));
    far_task_bind(&request->task, expected->slot, binding.buffer, binding.view);
    return FAR_OK;
}

far_status far_request_add_rows(far_request *request, const far_tensor *tensor, int64_t width, far_expected expected)
{
    memcpy(expected.shape, request->rows, sizeof request->rows);
    expected.shape[FAR_DIM] = width;
    expected.shape_from = "the rest of the call";
    return far_request_add(request, tensor, &expected);
}

static bool is_same_view(far_tensor a, far_tensor b)
{
    return a.buffer == b.buffer && a.offset == b.offset && a.type == b.type &&
           !memcmp(a.shape, b.shape, sizeof a.shape) && far_tensor_fill_strides(&a) && far_tensor_fill_strides(&b) &&
           !memcmp(a.strides, b.strides, sizeof a.strides);
}

far_status far_request_add_x_and_out(far_request *request, const far_tensor *x, const far_tensor *out)
{
    const bool in_place = !far_tensor_is_given(out) || is_same_view(*x, *out);
    const int64_t width = x->shape[FAR_DIM];
    FAR_TRY(far_request_add_rows(request, x, width,
                                 (far_expected){FAR_SLOT_X, "x", in_place ? FAR_READ | FAR_WRITE : FAR_READ}));
    if (!in_place)
        return far_request_add_rows(request, out, width, (far_expected){FAR_SLOT_OUT, "out", FAR_WRITE});
    far_task *task = &request->task;
    far_task_bind(task, FAR_SLOT_OUT, task->buffers[FAR_SLOT_X], task->params.views[FAR_SLOT_X]);
    return FAR_OK;
}

far_status far_request_add_result(far_request *request, const far_tensor *out, const far_tensor *lse, int64_t width)
{
    FAR_TRY(far_request_add_rows(request, out, width, (far_expected){FAR_SLOT_OUT, "out", FAR_WRITE}));
    if (!far_tensor_is_given(lse))
        return FAR_OK;
    return far_request_add_rows(request, lse, 1, (far_expected){FAR_SLOT_LSE, "lse", FAR_WRITE, .type = FAR_F32});
}

static far_status set_scale(far_request *request, const far_attention *attention)
{
    const double scale =
        FAR_IS_SET(attention->scale) ? attention->scale.value : 1 / sqrt((double)attention->q.shape[FAR_DIM]);
    FAR_REQUIRE(fabs(scale * M_LOG2E) <= FLT_MAX, "scale is %g; it must be finite in f32", scale);
    float k_scale = 1;
    FAR_TRY(far_fp8_scale("k_scale", attention->k_scale, attention->k.type, &k_scale));
    FAR_REQUIRE(fabs(scale * k_scale * M_LOG2E) <= FLT_MAX, "scale times k_scale is %g; it must be finite in f32",
                scale * k_scale);
    request->task.params.scale = (float)(scale * k_scale * M_LOG2E);
    return FAR_OK;
}

/* Broadcasts and loose bounds make any number possible. Within this one, sizes in the scratch fit in 64 bits. */
static far_status check_key_count(const far_grid *grid)
{
    FAR_REQUIRE((int64_t)grid->batches * grid->heads * grid->keys <= INT64_C(1) << 48,
                "batch x heads x keys is %d x %d x %d, and the limit is 2^48", grid->batches, grid->heads, grid->keys);
    return FAR_OK;
}

far_status far_request_add_scoring(far_request *request, const far_attention *attention)
{
    const far_tensor *q = &attention->q, *k = &attention->k;
    FAR_TRY(far_request_rows(request, "q", q));
    FAR_TRY(check_limits("k", k));
    const int64_t heads = q->shape[FAR_HEADS], kv_heads = k->shape[FAR_HEADS], keys = k->shape[FAR_TOKENS];
    FAR_REQUIRE(heads == 0 || (kv_heads > 0 && heads % kv_heads == 0),
                "q has %" PRId64 " heads, which must be a multiple of the %" PRId64 " heads of k", heads, kv_heads);
    request->task.params.grid.keys = (int)keys;
    request->task.params.grid.k_group = heads ? (int)(heads / kv_heads) : 1;

    FAR_TRY(far_request_add_rows(request, q, q->shape[FAR_DIM], (far_expected){FAR_SLOT_Q, "q", FAR_READ}));
    far_expected expected = {FAR_SLOT_K, "k",
                             FAR_READ,   {q->shape[FAR_BATCH], kv_heads, keys, q->shape[FAR_DIM]},
                             "q",        .may_be_quantised = true};
    if (attention->sequences) {
        FAR_TRY(far_request_add_sequences(request, attention));
        expected.shape[FAR_BATCH] = k->shape[FAR_BATCH];
    }
    FAR_TRY(check_key_count(&request->task.params.grid));
    FAR_TRY(far_request_add(request, k, &expected));
    FAR_TRY(far_request_add_storage(request, attention, FAR_SLOT_K));
    FAR_TRY(set_scale(request, attention));
    FAR_REQUIRE(!attention->sparse || !attention->rerope, "sparse and rerope are both set");
    FAR_TRY(far_request_add_score_options(request, attention));
    request->task.is_invariant = attention->batch_invariant;
    return far_add_band(&request->task, attention);
}

far_status far_request_add_values(far_request *request, const far_attention *attention)
{
    const far_tensor *v = &attention->v;
    const int64_t *k = attention->k.shape;
    FAR_TRY(check_limits("v", v));
    const far_expected expected = {FAR_SLOT_V, "v",
                                   FAR_READ,   {k[FAR_BATCH], k[FAR_HEADS], k[FAR_TOKENS], v->shape[FAR_DIM]},
                                   "k",        .may_be_quantised = true};
    FAR_TRY(far_request_add(request, v, &expected));
    FAR_TRY(far_request_add_storage(request, attention, FAR_SLOT_V));
    float scale = 1;
    FAR_TRY(far_fp8_scale("v_scale", attention->v_scale, v->type, &scale));
    request->task.params.v_scale = scale * request->task.matrix.weight_scale;
    return FAR_OK;
}

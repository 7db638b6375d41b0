#include "engine/linear.h"
#include "engine/utility.h"
#include "ops/band.h"
#include "ops/request.h"

#include <farattn/linear.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>

static const double default_epsilon = 1e-5; /* PyTorch's, and MPT's */

static far_status check_width(const char *name, const far_tensor *tensor, int axis)
{
    FAR_REQUIRE(far_tensor_is_given(tensor), "%s is missing: it has no type and no buffer", name);
    FAR_REQUIRE(tensor->shape[axis] >= 1 && tensor->shape[axis] <= FAR_MAX_WIDTH,
                "%s has %s %" PRId64 " in its shape, and the limits are 1 to %" PRId64, name, far_axis_names[axis],
                tensor->shape[axis], FAR_MAX_WIDTH);
    return FAR_OK;
}

/* Rows here may be far longer than a head's. */
static far_status take_rows(far_request *request, const far_tensor *x)
{
    FAR_TRY(check_width("x", x, FAR_DIM));
    far_tensor rows = *x;
    rows.shape[FAR_DIM] = 1;
    return far_request_rows(request, "x", &rows);
}

static far_status take_clip(double clip, float *limit)
{
    FAR_REQUIRE(clip >= 0, "clip is %g; it must be positive, or 0 for none", clip);
    *limit = clip == 0 || clip > FLT_MAX ? INFINITY : (float)clip;
    return FAR_OK;
}

/* An optional row, for all heads or for each. */
static far_status add_parameter(far_request *request, const far_tensor *tensor, int64_t width, far_expected expected)
{
    expected.access = FAR_READ;
    expected.shape[FAR_BATCH] = expected.shape[FAR_TOKENS] = 1;
    expected.shape[FAR_HEADS] = request->rows[FAR_HEADS];
    expected.shape[FAR_DIM] = width;
    expected.broadcasts[FAR_HEADS] = request->rows[FAR_HEADS] != 1;
    expected.shape_from = "a row of the result";
    return far_tensor_is_given(tensor) ? far_request_add(request, tensor, &expected) : FAR_OK;
}

static far_status project(far_request *request, const far_projection *projection)
{
    FAR_REQUIRE(projection, "projection is NULL");
    const far_tensor *x = &projection->x, *weight = &projection->weight;
    FAR_TRY(take_rows(request, x));
    FAR_REQUIRE(x->shape[FAR_HEADS] == 1, "x has heads %" PRId64 " in its shape, which must be 1", x->shape[FAR_HEADS]);
    FAR_TRY(check_width("weight", weight, FAR_TOKENS));
    const int64_t inputs = x->shape[FAR_DIM], outputs = weight->shape[FAR_TOKENS];

    FAR_TRY(far_request_add_rows(request, x, inputs, (far_expected){FAR_SLOT_X, "x", FAR_READ}));
    const far_expected matrix = {
        FAR_SLOT_WEIGHT, "weight", FAR_READ, {1, 1, outputs, inputs}, "x, as [1, 1, outputs, inputs]"};
    FAR_TRY(far_request_add(request, weight, &matrix));
    FAR_TRY(add_parameter(request, &projection->bias, outputs, (far_expected){FAR_SLOT_BIAS, "bias"}));
    FAR_TRY(far_request_add_rows(request, &projection->y, outputs, (far_expected){FAR_SLOT_OUT, "y", FAR_WRITE}));

    FAR_TRY(take_clip(projection->clip, &request->task.params.of.projecting.clip));
    return far_engine_project(&request->submission, &request->task);
}

far_status far_linear(far_context *context, const far_projection *projection, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return far_request_close(&request, project(&request, projection));
}

static far_status set_norm(far_normalising *normalising, const far_normalisation *normalisation)
{
    const far_norm norm = normalisation->norm;
    const double epsilon = FAR_IS_SET(normalisation->epsilon) ? normalisation->epsilon.value : default_epsilon;
    FAR_REQUIRE((unsigned)norm <= FAR_NO_NORM, "norm is %d; it must be a far_norm", (int)norm);
    FAR_REQUIRE(epsilon >= 0 && epsilon <= FLT_MAX, "epsilon is %g; it must be at least 0, and finite in f32", epsilon);
    FAR_REQUIRE(norm != FAR_NO_NORM || !FAR_IS_SET(normalisation->epsilon), "epsilon is %g, but FAR_NO_NORM has none",
                epsilon);
    *normalising = (far_normalising){.width = (int)normalisation->x.shape[FAR_DIM],
                                     .centres = norm == FAR_LAYER_NORM,
                                     .scales = norm != FAR_NO_NORM,
                                     .epsilon = (float)epsilon};
    return take_clip(normalisation->clip, &normalising->clip);
}

static far_status normalise(far_request *request, const far_normalisation *normalisation)
{
    FAR_REQUIRE(normalisation, "normalisation is NULL");
    const far_normalisation *n = normalisation;
    const int64_t width = n->x.shape[FAR_DIM];
    FAR_TRY(take_rows(request, &n->x));
    FAR_TRY(far_request_add_x_and_out(request, &n->x, &n->out));
    FAR_TRY(add_parameter(request, &n->input_bias, width, (far_expected){FAR_SLOT_INPUT_BIAS, "input_bias"}));
    FAR_TRY(add_parameter(request, &n->weight, width, (far_expected){FAR_SLOT_WEIGHT, "weight"}));
    FAR_TRY(add_parameter(request, &n->bias, width, (far_expected){FAR_SLOT_BIAS, "bias"}));
    FAR_TRY(set_norm(&request->task.params.of.normalising, n));
    return far_task_has_rows(&request->task) ? far_utility_normalise(&request->submission, &request->task) : FAR_OK;
}

far_status far_normalise(far_context *context, const far_normalisation *normalisation, const far_call *call)
{
    far_request request;
    FAR_TRY(far_request_open(&request, context, call));
    return far_request_close(&request, normalise(&request, normalisation));
}

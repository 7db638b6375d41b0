#include "tensor_file.h"

#include <math.h>
#include <string.h>

static far_type nearest_type(npy_type type)
{
    if (type == NPY_BOOL)
        return FAR_BOOL;
    return type == NPY_FLOAT16 ? FAR_F16 : FAR_F32;
}

/* An infinity made by rounding would turn whole rows into NaN, with no sign of why. In a mask, though, -inf
 * only hides a key, as so low a number was meant to. */
static outcome refuse_overflow(const tensor_file *self, far_type type, bool is_mask)
{
    /* Halfway between each type's largest value and the next power of two. */
    static const double rounds_to_infinity[] = {
        [FAR_F32] = 0x1.ffffffp127, [FAR_F16] = 0x1.ffep15, [FAR_BF16] = 0x1.ffp127};
    const npy_array *array = &self->array;
    if (array->type != NPY_FLOAT32 && array->type != NPY_FLOAT64)
        return DONE;

    const int64_t count = npy_elements(array);
    for (int64_t i = 0; i < count; i++) {
        const double value =
            array->type == NPY_FLOAT64 ? ((const double *)array->data)[i] : (double)((const float *)array->data)[i];
        if (isfinite(value) && (is_mask ? value : fabs(value)) >= rounds_to_infinity[type])
            return REFUSE("%s: holds %g, which is too large for %s", self->path, value, far_type_name(type));
    }
    return DONE;
}

/* Converts between float32 and float64, which the library does not know. */
static outcome change_precision(npy_array *array, npy_type type)
{
    const int64_t count = npy_elements(array);
    void *converted = allocate(count, npy_type_size(type));
    if (!converted)
        return FAILED;
    for (int64_t i = 0; i < count; i++)
        if (type == NPY_FLOAT64)
            ((double *)converted)[i] = (double)((const float *)array->data)[i];
        else
            ((float *)converted)[i] = (float)((const double *)array->data)[i];
    npy_free(array);
    array->data = converted;
    array->type = type;
    return DONE;
}

outcome tensor_file_read(tensor_file *self, far_type type, far_tensor *described)
{
    npy_array *array = &self->array;
    TRY(npy_read(self->path, array));
    if (array->type != NPY_FLOAT16 && array->type != NPY_FLOAT32 && array->type != NPY_FLOAT64)
        return REFUSE("%s: holds %s, not float16, float32 or float64", self->path, npy_type_name(array->type));
    if (array->rank != FAR_AXES)
        return REFUSE("%s: has %d axes, not the 4 of [batch, heads, tokens, dim]", self->path, array->rank);

    self->saved_as = array->type;
    *described = (far_tensor){.type = type != FAR_NO_TYPE ? type : nearest_type(array->type)};
    memcpy(described->shape, array->shape, sizeof described->shape);
    TRY(refuse_overflow(self, described->type, false));
    return array->type == NPY_FLOAT64 ? change_precision(array, NPY_FLOAT32) : DONE;
}

outcome tensor_file_upload(const tensor_file *self, far_context *context, const far_tensor *tensor)
{
    return from_library(far_tensor_upload(context, tensor, nearest_type(self->array.type), self->array.data));
}

outcome mask_file_read(tensor_file *self, far_attention *attention)
{
    npy_array *array = &self->array;
    if (!self->path)
        return DONE;
    TRY(npy_read(self->path, array));
    if (array->type == NPY_INT32 || array->type == NPY_INT64)
        return REFUSE("%s: holds %s, not bool, float16, float32 or float64", self->path, npy_type_name(array->type));
    if (array->rank > FAR_AXES)
        return REFUSE("%s: has %d axes, more than the 4 of [batch, heads, queries, keys]", self->path, array->rank);

    far_tensor *described = array->type == NPY_BOOL ? &attention->mask : &attention->bias;
    *described = (far_tensor){.type = nearest_type(array->type), .shape = {1, 1, 1, 1}};
    for (int axis = 0; axis < array->rank; axis++)
        described->shape[FAR_AXES - array->rank + axis] = array->shape[axis];
    TRY(refuse_overflow(self, described->type, true));
    return array->type == NPY_FLOAT64 ? change_precision(array, NPY_FLOAT32) : DONE;
}

outcome mask_file_upload(const tensor_file *self, far_context *context, const far_attention *attention)
{
    if (!self->path)
        return DONE;
    return tensor_file_upload(self, context, self->array.type == NPY_BOOL ? &attention->mask : &attention->bias);
}

static outcome download(npy_array *array, npy_type type, far_context *context, const far_tensor *tensor)
{
    array->type = type == NPY_FLOAT64 ? NPY_FLOAT32 : type;
    array->data = allocate(npy_elements(array), npy_type_size(array->type));
    if (!array->data)
        return FAILED;
    TRY(from_library(far_tensor_download(context, tensor, nearest_type(type), array->data)));
    return type == NPY_FLOAT64 ? change_precision(array, type) : DONE;
}

outcome tensor_file_write(FILE *file, npy_type type, int rank, far_context *context, const far_tensor *tensor)
{
    npy_array array = {.rank = rank};
    memcpy(array.shape, tensor->shape, sizeof tensor->shape);
    const outcome result = download(&array, type, context, tensor);
    if (result == DONE)
        npy_write(file, &array);
    npy_free(&array);
    return result;
}

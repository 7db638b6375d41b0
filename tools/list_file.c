#include "list_file.h"

#include <inttypes.h>

/* A value that int32 cannot hold is out of range for any call, and must not wrap round into it. */
static outcome narrow(npy_array *array)
{
    const int64_t count = npy_elements(array), *wide = array->data;
    int32_t *narrowed = allocate(count, sizeof *narrowed);
    if (!narrowed)
        return FAILED;
    for (int64_t i = 0; i < count; i++)
        narrowed[i] = wide[i] >= 0 && wide[i] <= INT32_MAX ? (int32_t)wide[i] : -1;
    npy_free(array);
    array->data = narrowed;
    array->type = NPY_INT32;
    return DONE;
}

static outcome read_integers(list_file *self, int rank, const char *axes)
{
    npy_array *array = &self->array;
    const bool may_be_mask = rank == FAR_AXES;
    TRY(npy_read(self->path, array));
    if (array->type != NPY_INT32 && array->type != NPY_INT64 && !(may_be_mask && array->type == NPY_BOOL))
        return REFUSE("%s: holds %s, not %sint32 or int64", self->path, npy_type_name(array->type),
                      may_be_mask ? "bool, " : "");
    if (array->rank != rank)
        return REFUSE("%s: has %d axes, not the %d of %s", self->path, array->rank, rank, axes);
    return DONE;
}

static outcome read_lists(list_file *self, int rank, const char *axes, const far_tensor *q, far_tensor *described)
{
    npy_array *array = &self->array;
    TRY(read_integers(self, rank, axes));
    const int64_t *shape = array->shape, batch = q->shape[FAR_BATCH], heads = q->shape[FAR_HEADS];
    if (shape[FAR_BATCH] != batch || shape[FAR_HEADS] != heads)
        return REFUSE("%s: its batch and heads are %" PRId64 " and %" PRId64 ", but Q's are %" PRId64 " and %" PRId64,
                      self->path, shape[FAR_BATCH], shape[FAR_HEADS], batch, heads);
    *described = (far_tensor){.type = array->type == NPY_BOOL ? FAR_BOOL : FAR_I32,
                              .shape = {batch, heads, rank == FAR_AXES ? shape[FAR_TOKENS] : 1, shape[rank - 1]}};
    return array->type == NPY_INT64 ? narrow(array) : DONE;
}

outcome list_file_read_lines(list_file *self, const far_tensor *q, far_tensor *described)
{
    return self->path ? read_lists(self, FAR_AXES - 1, "[batch, heads, count]", q, described) : DONE;
}

outcome list_file_read_blocks(list_file *self, const far_tensor *q, far_tensor *described)
{
    return self->path ? read_lists(self, FAR_AXES, "[batch, heads, query blocks, count]", q, described) : DONE;
}

outcome list_file_read_lengths(list_file *self, const far_tensor *k)
{
    npy_array *array = &self->array;
    const int64_t batch = k->shape[FAR_BATCH], keys = k->shape[FAR_TOKENS];
    if (!self->path)
        return DONE;
    TRY(read_integers(self, 1, "[batch]"));
    if (array->shape[0] != batch)
        return REFUSE("%s: has %" PRId64 " lengths, but K's batch is %" PRId64, self->path, array->shape[0], batch);
    for (int64_t item = 0; item < batch; item++) {
        const int64_t length =
            array->type == NPY_INT64 ? ((const int64_t *)array->data)[item] : ((const int32_t *)array->data)[item];
        if (length < 0 || length > keys)
            return REFUSE("%s: the length of item %" PRId64 " is %" PRId64 ", not from 0 to K's %" PRId64 " tokens",
                          self->path, item, length, keys);
    }
    return array->type == NPY_INT64 ? narrow(array) : DONE;
}

outcome list_file_upload(const list_file *self, far_context *context, const far_tensor *tensor)
{
    return self->path ? from_library(far_tensor_upload(context, tensor, tensor->type, self->array.data)) : DONE;
}

#include "search_capture.h"

#include "options.h"
#include "search_fingerprint.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LAYER_PREFIX "layer-"

/* The N of a path that ends in layer-N, or -1. */
static int64_t layer_named_by(const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    const char *name = basename(copy);
    if (strncmp(name, LAYER_PREFIX, strlen(LAYER_PREFIX)) != 0)
        return -1;
    const char *number = name + strlen(LAYER_PREFIX);
    int64_t layer = -1;
    return scan_integer(&number, &layer) && !*number && layer >= 0 ? layer : -1;
}

static outcome add_capture(capture_list *self, const char *folder)
{
    const int64_t layer = layer_named_by(folder);
    if (layer > FAR_MAX_FILE_INDEX)
        return REFUSE("%s: a layer must be from 0 to %d", folder, FAR_MAX_FILE_INDEX);
    const capture *same = capture_of_layer(self, layer);
    if (same)
        return REFUSE("%s and %s are both layer %" PRId64, same->folder, folder, layer);

    capture *items = realloc(self->items, (self->count + 1) * sizeof *items);
    if (!items)
        return FAIL("no host memory for the list of layers");
    self->items = items;
    capture *added = &items[self->count++];
    *added = (capture){.layer = layer};
    snprintf(added->folder, sizeof added->folder, "%s", folder);
    return DONE;
}

static int is_layer(const struct dirent *entry) { return layer_named_by(entry->d_name) >= 0; }

static outcome add_captures_in(capture_list *self, const char *parent)
{
    struct dirent **entries = NULL;
    const int count = scandir(parent, &entries, is_layer, alphasort);
    if (count < 0)
        return REFUSE("%s: %s", parent, strerror(errno));
    outcome result = count > 0 ? DONE : REFUSE("%s is not named layer-N, and holds no such folder", parent);
    for (int i = 0; i < count; i++) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s/%s", parent, entries[i]->d_name);
        if (result == DONE)
            result = add_capture(self, folder);
        free(entries[i]);
    }
    free(entries);
    return result;
}

static int by_layer(const void *a, const void *b)
{
    return (int)(((const capture *)a)->layer - ((const capture *)b)->layer);
}

outcome capture_list_find(capture_list *self, char *const *operands, int count)
{
    for (int i = 0; i < count; i++)
        TRY(layer_named_by(operands[i]) >= 0 ? add_capture(self, operands[i]) : add_captures_in(self, operands[i]));
    if (self->count == 0)
        return REFUSE("no folder is given; see `farattn search --help`");
    qsort(self->items, self->count, sizeof *self->items, by_layer);
    return DONE;
}

void capture_list_free(capture_list *self) { free(self->items); }

const capture *capture_of_layer(const capture_list *self, int64_t layer)
{
    for (size_t i = 0; i < self->count; i++)
        if (self->items[i].layer == layer)
            return &self->items[i];
    return NULL;
}

static far_tensor *tensor_of(captured_layer *layer, int index)
{
    far_tensor *const tensors[CAPTURED_TENSORS] = {&layer->search.q, &layer->search.k, &layer->search.v};
    return tensors[index];
}

static outcome require_finite(const tensor_file *file)
{
    const uint16_t half_exponent = 0x7c00;
    const npy_array *array = &file->array;
    const int64_t count = npy_elements(array);
    for (int64_t i = 0; i < count; i++)
        if (array->type == NPY_FLOAT16 ? (((const uint16_t *)array->data)[i] & half_exponent) == half_exponent
                                       : !isfinite(((const float *)array->data)[i]))
            return REFUSE("%s: holds a NaN or an infinity", file->path);
    return DONE;
}

static uint64_t fingerprint_of(captured_layer *layer)
{
    const far_optional_real *scale = &layer->search.scale;
    uint64_t sum = fingerprint_add(EMPTY_FINGERPRINT, &scale->value, scale->set ? sizeof scale->value : 0);
    for (int i = 0; i < CAPTURED_TENSORS; i++) {
        const far_tensor *tensor = tensor_of(layer, i);
        const npy_array *array = &layer->files[i].array;
        sum = fingerprint_add(sum, &tensor->type, sizeof tensor->type);
        sum = fingerprint_add(sum, tensor->shape, sizeof tensor->shape);
        sum = fingerprint_add(sum, array->data, (size_t)npy_elements(array) * npy_type_size(array->type));
    }
    return sum;
}

outcome capture_read(capture *self, far_type type, captured_layer *layer)
{
    for (int i = 0; i < CAPTURED_TENSORS; i++) {
        snprintf(layer->paths[i], sizeof layer->paths[i], "%s/%c.npy", self->folder, "qkv"[i]);
        layer->files[i].path = layer->paths[i];
        TRY(tensor_file_read(&layer->files[i], type, tensor_of(layer, i)));
        TRY(require_finite(&layer->files[i]));
    }
    if (far_search_check(&layer->search) != FAR_OK)
        return REFUSE("%s: %s", self->folder, far_error_message());
    self->fingerprint = fingerprint_of(layer);
    return DONE;
}

outcome captured_layer_upload(captured_layer *self, far_context *context)
{
    for (int i = 0; i < CAPTURED_TENSORS; i++) {
        const far_tensor described = *tensor_of(self, i);
        TRY(from_library(far_tensor_alloc(context, described.type, described.shape, tensor_of(self, i))));
        TRY(tensor_file_upload(&self->files[i], context, tensor_of(self, i)));
        npy_free(&self->files[i].array);
    }
    return DONE;
}

void captured_layer_free(captured_layer *self)
{
    for (int i = 0; i < CAPTURED_TENSORS; i++) {
        npy_free(&self->files[i].array);
        far_tensor_free(tensor_of(self, i));
    }
}

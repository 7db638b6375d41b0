/* The inputs of a search: folders named layer-N with q.npy, k.npy and v.npy, as tools/capture.py saves them. */
#ifndef SEARCH_CAPTURE_H
#define SEARCH_CAPTURE_H

#include "tensor_file.h"

#include <farattn/search.h>
#include <limits.h>

typedef struct capture {
    char folder[PATH_MAX];
    int64_t layer;
    uint64_t fingerprint; /* of all that its result depends on, but the method; set by capture_read() */
} capture;

typedef struct capture_list {
    capture *items; /* by ascending layer */
    size_t count;
} capture_list;

/* Each operand is a layer's folder, or holds some. Free the list whatever the outcome. */
outcome capture_list_find(capture_list *self, char *const *operands, int count);
void capture_list_free(capture_list *self);

/* NULL if there is none. */
const capture *capture_of_layer(const capture_list *self, int64_t layer);

enum { CAPTURED_TENSORS = 3 };

/* One layer in memory. It starts as zeros but for the search's options. Free it whatever the outcome. */
typedef struct captured_layer {
    far_search search;
    tensor_file files[CAPTURED_TENSORS];
    char paths[CAPTURED_TENSORS][PATH_MAX + sizeof "/q.npy"];
} captured_layer;

/* Reads and checks the files, for tensors of `type`, or if that is FAR_NO_TYPE, of their own. */
outcome capture_read(capture *self, far_type type, captured_layer *layer);

/* Moves the layer from the host to the device. */
outcome captured_layer_upload(captured_layer *self, far_context *context);
void captured_layer_free(captured_layer *self);

#endif

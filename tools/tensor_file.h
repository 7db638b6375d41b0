/* Between .npy files and tensors. */
#ifndef TENSOR_FILE_H
#define TENSOR_FILE_H

#include "npy.h"

#include <farattn/attention.h>

/* A file of floats [batch, heads, tokens, dim], or a mask. */
typedef struct tensor_file {
    const char *path;
    npy_type saved_as;
    npy_array array; /* float64 is narrowed to float32 */
} tensor_file;

/* Reads `path`, and describes a tensor for it: of `type`, or if that is FAR_NO_TYPE, of the type nearest the file's.
 * Values too large for that type are refused. Free the array whatever the outcome. */
outcome tensor_file_read(tensor_file *self, far_type type, far_tensor *described);

outcome tensor_file_upload(const tensor_file *self, far_context *context, const far_tensor *tensor);

/* Likewise for a file that broadcasts to [batch, heads, queries, keys]. Booleans become the attention's mask, and
 * floats its bias. Without a path these two do nothing. */
outcome mask_file_read(tensor_file *self, far_attention *attention);
outcome mask_file_upload(const tensor_file *self, far_context *context, const far_attention *attention);

/* Writes the tensor as an array of a float type, with its first `rank` axes. The others have length 1. */
outcome tensor_file_write(FILE *file, npy_type type, int rank, far_context *context, const far_tensor *tensor);

#endif

/* Between .npy files and tensors. */
#ifndef TENSOR_FILE_H
#define TENSOR_FILE_H

#include "npy.h"

#include <farattn/tensor.h>

/* A file of floats [batch, heads, tokens, dim]. */
typedef struct tensor_file {
    const char *path;
    npy_type saved_as;
    npy_array array; /* float64 is narrowed to float32 */
} tensor_file;

/* Reads `path`, and describes a tensor for it: of `type`, or if that is FAR_NO_TYPE, of the type nearest the file's.
 * Values too large for that type are refused. Free the array whatever the outcome. */
outcome tensor_file_read(tensor_file *self, far_type type, far_tensor *described);

outcome tensor_file_upload(const tensor_file *self, far_context *context, const far_tensor *tensor);

/* Writes the tensor as an array of a float type, with its first `rank` axes. The others have length 1. */
outcome tensor_file_write(FILE *file, npy_type type, int rank, far_context *context, const far_tensor *tensor);

#endif

/* .npy files that list the keys or blocks of every head, or the length of every item. */
#ifndef LIST_FILE_H
#define LIST_FILE_H

#include "npy.h"

#include <farattn/tensor.h>

/* Without a path there is no file, and these functions do nothing. Free the array whatever the outcome. */
typedef struct list_file {
    const char *path;
    npy_array array; /* int64 is narrowed to int32 */
} list_file;

/* Read `path` and describe a tensor for it, whose batch and heads are those of `q`. Lines are integers
 * [batch, heads, count]. Blocks are integers [batch, heads, query blocks, count], or a boolean mask of that rank. */
outcome list_file_read_lines(list_file *self, const far_tensor *q, far_tensor *described);
outcome list_file_read_blocks(list_file *self, const far_tensor *q, far_tensor *described);

/* Reads `path`: integers [batch], from 0 to the tokens of `k`. They stay on the host. */
outcome list_file_read_lengths(list_file *self, const far_tensor *k);

outcome list_file_upload(const list_file *self, far_context *context, const far_tensor *tensor);

#endif

/* NumPy's .npy files, formats 1 to 3. */
#ifndef NPY_H
#define NPY_H

#include "outcome.h"

#include <stdio.h>

enum { NPY_MAX_RANK = 8 };

typedef enum npy_type { NPY_BOOL, NPY_INT32, NPY_INT64, NPY_FLOAT16, NPY_FLOAT32, NPY_FLOAT64, NPY_TYPES } npy_type;

/* In memory an array is always in C order and the host's byte order. */
typedef struct npy_array {
    npy_type type;
    int rank;
    int64_t shape[NPY_MAX_RANK];
    void *data;
} npy_array;

/* NumPy's name, such as "float32". */
const char *npy_type_name(npy_type type);
size_t npy_type_size(npy_type type);
int64_t npy_elements(const npy_array *array);

/* Allocates no more than twice the file's size. Free the array whatever the outcome. */
outcome npy_read(const char *path, npy_array *array);
void npy_free(npy_array *array);

/* A failure shows in ferror(). */
void npy_write(FILE *file, const npy_array *array);

#endif

/* The farattn tool, run as a user would, on files that are written here with none of its code. */
#ifndef TESTS_TOOL_H
#define TESTS_TOOL_H

#include "harness.h"
#include "process.h"

#include <jansson.h>

enum { BATCH = 2, HEADS = 4, KV_HEADS = 2, DIM = 64 };

#define RUN "run --q q --k k --v v --out out "
#define HEADER(descr, shape) "{'descr': " descr ", 'fortran_order': False, 'shape': " shape ", }"

typedef struct npy_style {
    const char *descr;
    bool fortran;
    int version;
} npy_style;

extern const npy_style plain;

/* The tool runs in the latest folder, and file names are relative to it. */
void enter_new_folder(void);
const char *path_of(const char *name);

/* The shell splits `arguments`. */
process tool(const char *arguments);
process tool_on_device(const char *arguments);

/* The one object that `bench --json` must print. */
json_t *bench_json(const char *arguments);
double json_figure(const json_t *object, const char *key);

typedef struct bad_command {
    const char *arguments, *cause;
} bad_command;

/* Requires an error that names its cause, keeps the earlier output and leaves no file behind. */
process expect_error(const char *arguments, int status, const char *cause);

void write_npy(const char *name, int version, const char *header, const void *data, size_t bytes);

/* Enters a new folder with the files q, k and v, whose elements values_from() gives. */
void save_inputs(npy_style style, size_t queries, size_t keys);
float *values_from(char tensor, size_t first, size_t count);

/* Requires a file of this type with BATCH x HEADS rows of `queries`, and returns its values. */
float *load(const char *name, const char *descr, int queries, bool has_dim);

#endif

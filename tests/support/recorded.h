/* Files in the folder of outside test vectors. Paths are relative to it. */
#ifndef TESTS_RECORDED_H
#define TESTS_RECORDED_H

#include "array.h"

#include <jansson.h>
#include <npy.h>

/* Returns true if it has skipped the running test for want of the folder. */
bool lacks_data(void);

json_t *recorded_json(const char *path);
const npy_array *recorded_file(const char *path);

/* The file's elements on the device, in a shape that holds as many. Integers become i32. */
test_array recorded_array(const char *name, const npy_array *file, const int64_t shape[FAR_AXES]);

#endif

#include "recorded.h"

#include "rig.h"
#include "suite.h"

bool lacks_data(void) { return skip_unless(settings.data, "the option test_data names no folder"); }

static void release_json(void *json) { json_decref(json); }
static void release_file(void *file) { npy_free(file); }

json_t *recorded_json(const char *path)
{
    json_t *json = json_load_file(format("%s/%s", settings.data, path), 0, NULL);
    ck_assert_msg(json, "cannot read %s", path);
    defer(release_json, json);
    return json;
}

const npy_array *recorded_file(const char *path)
{
    npy_array *file = test_memory(1, sizeof *file);
    defer(release_file, file);
    ck_assert_msg(npy_read(format("%s/%s", settings.data, path), file) == DONE, "cannot read %s", path);
    return file;
}

test_array recorded_array(const char *name, const npy_array *file, const int64_t shape[FAR_AXES])
{
    static const far_type types[NPY_TYPES] = {[NPY_BOOL] = FAR_BOOL,
                                              [NPY_INT32] = FAR_I32,
                                              [NPY_INT64] = FAR_I32,
                                              [NPY_FLOAT16] = FAR_F16,
                                              [NPY_FLOAT32] = FAR_F32};
    const far_type type = types[file->type];
    const test_array array = array_create(name, type, shape, PADDED);
    const int64_t count = npy_elements(file);
    ck_assert_int_eq(far_tensor_elements(&array.tensor), count);

    if (file->type == NPY_INT64)
        for (int64_t i = 0; i < count; i++)
            array.entries[i] = (int32_t)((const int64_t *)file->data)[i];
    else if (file->type == NPY_BOOL)
        for (int64_t i = 0; i < count; i++)
            array.entries[i] = ((const unsigned char *)file->data)[i];
    else
        expect_ok(far_convert(type == FAR_I32 ? FAR_I32 : FAR_F32, array.values, type, file->data, (size_t)count));
    array_write(&array);
    return array;
}

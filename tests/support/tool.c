#include "tool.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

const npy_style plain = {"<f4", false, 1};
static const char *folder;

void enter_new_folder(void) { folder = temporary_folder(); }

const char *path_of(const char *name) { return format("%s/%s", folder, name); }

process tool(const char *arguments)
{
    char *program = realpath(settings.tool, NULL);
    ck_assert_msg(program != NULL, "%s is not built", settings.tool);
    defer(free, program);
    const char *script =
        format("export POCL_CACHE_DIR=\"$(realpath -m \"$POCL_CACHE_DIR\")\"; cd \"$1\" && \"$0\" %s", arguments);
    return run_process(COMMAND("sh", "-c", script, program, folder));
}

process tool_on_device(const char *arguments)
{
    return tool(format("%s --device %s", arguments, rig.info.type & CL_DEVICE_TYPE_GPU ? "gpu" : "cpu"));
}

/* Multiples of 1/32 below 2, which every float type holds exactly. */
static float value_at(char tensor, size_t index)
{
    const uint32_t mixed = ((uint32_t)index + (uint32_t)tensor * 7919) * 2654435761U;
    return (float)((mixed ^ mixed >> 13) * 2654435761U >> 25) / 32 - 2;
}

void write_npy(const char *name, int version, const char *header, const void *data, size_t bytes)
{
    FILE *file = fopen(path_of(name), "wb");
    ck_assert_ptr_nonnull(file);
    fprintf(file, "\x93NUMPY%c%c", version, 0);
    for (int i = 0; i < (version == 1 ? 2 : 4); i++)
        fputc((int)((strlen(header) + 1) >> 8 * i & 0xff), file);
    fprintf(file, "%s\n", header);
    fwrite(data, 1, bytes, file);
    ck_assert_int_eq(fclose(file), 0);
}

static void encode(unsigned char *to, const char *descr, float value)
{
    const size_t size = (size_t)(descr[2] - '0');
    unsigned char little_endian[8];
    if (size == 8)
        memcpy(little_endian, &(double){value}, size);
    else
        expect_ok(far_convert(size == 2 ? FAR_F16 : FAR_F32, little_endian, FAR_F32, &value, 1));
    for (size_t i = 0; i < size; i++)
        to[i] = little_endian[descr[0] == '<' ? i : size - 1 - i];
}

static void save(const char *name, npy_style style, size_t heads, size_t tokens)
{
    const size_t count = BATCH * heads * tokens * DIM, size = (size_t)(style.descr[2] - '0');
    unsigned char *data = test_memory(count, size);
    for (size_t i = 0; i < count; i++) {
        const size_t d = i % DIM, t = i / DIM % tokens, h = i / DIM / tokens % heads, b = i / DIM / tokens / heads;
        const size_t place = style.fortran ? ((d * tokens + t) * heads + h) * BATCH + b : i;
        encode(data + place * size, style.descr, value_at(name[0], i));
    }
    const char *header = format("{'descr': '%s', 'fortran_order': %s, 'shape': (%d, %zu, %zu, %d), }  ", style.descr,
                                style.fortran ? "True" : "False", BATCH, heads, tokens, DIM);
    write_npy(name, style.version, header, data, count * size);
}

void save_inputs(npy_style style, size_t queries, size_t keys)
{
    enter_new_folder();
    save("q", style, HEADS, queries);
    save("k", style, KV_HEADS, keys);
    save("v", style, KV_HEADS, keys);
}

float *load(const char *name, const char *descr, int queries, bool has_dim)
{
    size_t bytes = 0;
    const char *file = read_file(path_of(name), &bytes), *header = file + 10, *data = strchr(header, '\n') + 1;
    ck_assert_mem_eq(file, "\x93NUMPY\1\0", 8);
    ck_assert_int_eq((unsigned char)file[8] + 256 * file[9], data - header);
    ck_assert_int_eq((data - file) % 64, 0);
    expect_contains(header, format("'%s', 'fortran_order': False, 'shape': (%d, %d, %d, %s)", descr, BATCH, HEADS,
                                   queries, has_dim ? format("%d, ", DIM) : ""));

    const size_t count = (size_t)queries * BATCH * HEADS * (has_dim ? DIM : 1), size = (size_t)(descr[2] - '0');
    ck_assert_uint_eq(bytes, (size_t)(data - file) + count * size);
    float *values = test_memory(count, sizeof(float));
    if (size != 8)
        expect_ok(far_convert(FAR_F32, values, size == 2 ? FAR_F16 : FAR_F32, data, count));
    for (size_t i = 0; size == 8 && i < count; i++)
        values[i] = (float)((const double *)(const void *)data)[i];
    return values;
}

float *values_from(char tensor, size_t first, size_t count)
{
    float *values = test_memory(count, sizeof(float));
    for (size_t i = 0; i < count; i++)
        values[i] = value_at(tensor, first + i);
    return values;
}

static int count_files(void)
{
    DIR *listing = opendir(folder);
    ck_assert_ptr_nonnull(listing);
    int count = 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

process expect_error(const char *arguments, int status, const char *cause)
{
    write_file(path_of("out"), "earlier", 7);
    const int files = count_files();
    const process ended = tool(arguments);
    ck_assert_msg(ended.status == status, "`%s` ended with %d: %s", arguments, ended.status, ended.errors);
    expect_contains(ended.errors, cause);
    ck_assert_str_eq(read_file(path_of("out"), NULL), "earlier");
    ck_assert_int_eq(count_files(), files);
    return ended;
}

static void release_json(void *object) { json_decref(object); }

json_t *bench_json(const char *arguments)
{
    const process ended = tool_on_device(format("bench --json %s", arguments));
    expect_success(ended);
    json_t *object = json_loads(ended.output, 0, NULL);
    ck_assert_msg(object != NULL, "not JSON: %s", ended.output);
    defer(release_json, object);
    return object;
}

double json_figure(const json_t *object, const char *key)
{
    ck_assert_msg(json_is_number(json_object_get(object, key)), "%s is missing", key);
    return json_number_value(json_object_get(object, key));
}

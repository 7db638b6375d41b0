#include "model/whole_file.h"
#include "runtime/error.h"

#include <errno.h>
#include <farattn/tuning_file.h>
#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { VERSION = 1, MAX_FILE_BYTES = 1 << 20 }; /* some thousands of entries */

static const char format_name[] = "farattn-tuning";

typedef const char *namer(int value);
static const char *path_name(int value) { return far_path_name((far_path)value); }
static const char *role_name(int value) { return far_role_name((far_role)value); }
static const char *type_name(int value) { return far_type_name((far_type)value); }

static far_status read_name(const char *key, const char *text, namer *name_of, int first, int last, int *value)
{
    char allowed[128] = "";
    for (*value = first; *value <= last; ++*value) {
        if (strcmp(text, name_of(*value)) == 0)
            return FAR_OK;
        const size_t used = strlen(allowed);
        snprintf(allowed + used, sizeof allowed - used, "%s%s", used ? ", " : "", name_of(*value));
    }
    return FAR_FAIL(FAR_INVALID, "%s is \"%s\", but must be one of %s", key, far_excerpt_of(text).text, allowed);
}

static far_status read_number(const json_t *object, const char *key, int *value)
{
    const json_t *number = json_object_get(object, key);
    const double real = json_number_value(number); /* some programs write 64 as 64.0 */
    FAR_REQUIRE(number, "%s is missing", key);
    FAR_REQUIRE(json_is_number(number) && real >= 0 && real <= INT_MAX && real == (int)real,
                "%s must be a whole number from 0 to %d", key, INT_MAX);
    *value = (int)real;
    return FAR_OK;
}

static far_status read_shape(const json_t *tile, far_path path, far_shape *shape)
{
    FAR_REQUIRE(json_is_object(tile), "tile must be an object");
    int knob = 0;
    for (; far_knob_name(path, knob); knob++)
        FAR_TRY(read_number(tile, far_knob_name(path, knob), &shape->knobs[knob]));
    FAR_REQUIRE(json_object_size(tile) == (size_t)knob, "tile has %zu members, but the %s path has %d knobs",
                json_object_size(tile), far_path_name(path), knob);
    return FAR_OK;
}

static far_status read_entry(json_t *object, far_tuning_entry *entry)
{
    const char *path_text = NULL, *role_text = NULL, *type_text = NULL;
    json_t *tile = NULL, *number = NULL;
    json_error_t error;
    FAR_REQUIRE(json_unpack_ex(object, &error, JSON_STRICT, "{ss ss ss so so so}", "path", &path_text, "role",
                               &role_text, "type", &type_text, "dim", &number, "v_dim", &number, "tile", &tile) == 0,
                "it must have the strings path, role and type, and dim, v_dim and tile: %s",
                far_excerpt_of(error.text).text);
    int path = 0, role = 0, type = 0;
    FAR_TRY(read_name("path", path_text, path_name, FAR_PATH_GENERIC, FAR_PATH_COUNT - 1, &path));
    FAR_TRY(read_name("role", role_text, role_name, 0, FAR_ROLE_COUNT - 1, &role));
    FAR_TRY(read_name("type", type_text, type_name, FAR_F32, FAR_Q4_0, &type));
    entry->kernel = (far_kernel_class){(far_path)path, (far_role)role, (far_type)type};
    FAR_TRY(read_number(object, "dim", &entry->kernel.dim));
    FAR_TRY(read_number(object, "v_dim", &entry->kernel.v_dim));
    return read_shape(tile, entry->kernel.path, &entry->shape);
}

static far_status apply_entries(far_context *context, const json_t *list, far_tuning_entry *entries)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        FAR_REQUIRE(read_entry(json_array_get(list, i), &entries[i]) == FAR_OK, "entry %zu: %s", i,
                    far_error_message());
    return far_tuning_set(context, entries, json_array_size(list));
}

/* The version comes first, as a later one may have other members. */
static far_status check_heading(far_context *context, json_t *root, json_t **list)
{
    const char *format = json_string_value(json_object_get(root, "format")), *device = NULL, *platform = NULL;
    FAR_REQUIRE(format && strcmp(format, format_name) == 0, "not a tuning file: it lacks \"format\": \"%s\"",
                format_name);
    int version = 0;
    FAR_TRY(read_number(root, "version", &version));
    FAR_REQUIRE(version == VERSION, "its version is %d, and this library reads version %d; run `farattn tune` again",
                version, VERSION);

    json_t *number = NULL;
    json_error_t error;
    FAR_REQUIRE(json_unpack_ex(root, &error, JSON_STRICT, "{ss so ss ss so}", "format", &format, "version", &number,
                               "device", &device, "platform", &platform, "entries", list) == 0,
                "it must have the strings device and platform, and entries: %s", far_excerpt_of(error.text).text);
    FAR_REQUIRE(json_is_array(*list), "entries must be an array");

    far_device_info own;
    FAR_TRY(far_device_describe(far_context_device(context), &own));
    FAR_REQUIRE(strcmp(device, own.name) == 0 && strcmp(platform, own.platform) == 0,
                "it was tuned for \"%s\" (%.40s), not for \"%s\" (%s); run `farattn tune` on this device",
                far_excerpt_of(device).text, far_excerpt_of(platform).text, own.name, own.platform);
    return FAR_OK;
}

static far_status apply(far_context *context, json_t *root)
{
    json_t *list = NULL;
    FAR_TRY(check_heading(context, root, &list));
    far_tuning_entry *entries = calloc(json_array_size(list) + 1, sizeof *entries);
    const far_status status = entries ? apply_entries(context, list, entries) : FAR_NO_HOST_MEMORY();
    free(entries);
    return status;
}

/* Strict unpacking takes a member that it has no memory to note for one that is unknown. */
static far_status apply_unless_short(far_context *context, json_t *root)
{
    errno = 0;
    const far_status status = apply(context, root);
    return status == FAR_INVALID && errno == ENOMEM ? FAR_NO_HOST_MEMORY() : status;
}

far_status far_tuning_load(far_context *context, const char *path)
{
    FAR_REQUIRE(context && path, "context and path must not be NULL");
    json_t *root = NULL;
    far_status status = far_read_json(path, MAX_FILE_BYTES, NULL, &root);
    if (status == FAR_OK)
        status = apply_unless_short(context, root);
    json_decref(root);
    return far_in_file(path, status);
}

/* These give NULL if memory runs out, which makes json_pack() fail in turn. */
static json_t *pack_shape(far_path path, far_shape shape)
{
    json_t *tile = json_object();
    for (int knob = 0; far_knob_name(path, knob); knob++)
        if (json_object_set_new(tile, far_knob_name(path, knob), json_integer(shape.knobs[knob])) != 0) {
            json_decref(tile);
            return NULL;
        }
    return tile;
}

static json_t *pack_entries(const far_tuning_entry *entries, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        const far_kernel_class *c = &entries[i].kernel;
        json_t *entry = json_pack("{ss ss ss si si so}", "path", far_path_name(c->path), "role", far_role_name(c->role),
                                  "type", far_type_name(c->type), "dim", c->dim, "v_dim", c->v_dim, "tile",
                                  pack_shape(c->path, entries[i].shape));
        if (json_array_append_new(list, entry) != 0) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static far_status write_entries(far_context *context, far_tuning_entry *entries, size_t capacity, const char *path)
{
    size_t count = 0;
    far_device_info own;
    FAR_TRY(far_tuning_get(context, entries, capacity, &count));
    FAR_REQUIRE(count <= capacity, "another thread changed the tuning meanwhile");
    FAR_TRY(far_device_describe(far_context_device(context), &own));

    json_t *root = json_pack("{ss si ss ss so}", "format", format_name, "version", VERSION, "device", own.name,
                             "platform", own.platform, "entries", pack_entries(entries, count));
    const far_status status = far_write_json(path, root, JSON_INDENT(2));
    json_decref(root);
    return status;
}

far_status far_tuning_save(far_context *context, const char *path)
{
    FAR_REQUIRE(context && path, "context and path must not be NULL");
    size_t count = 0;
    FAR_TRY(far_tuning_get(context, NULL, 0, &count));
    far_tuning_entry *entries = calloc(count + 1, sizeof *entries);
    const far_status status = entries ? write_entries(context, entries, count, path) : FAR_NO_HOST_MEMORY();
    free(entries);
    return far_in_file(path, status);
}

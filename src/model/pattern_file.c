#include "model/pattern_file.h"

#include "model/head_entry.h"
#include "model/whole_file.h"
#include "runtime/error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_FILE_BYTES = 16 << 20 }; /* 50 times the largest of MInference's */

typedef struct head_key {
    char text[24];
} head_key;

static head_key key_of(int64_t head)
{
    head_key key;
    snprintf(key.text, sizeof key.text, "%" PRId64, head);
    return key;
}

static int64_t head_of(const char *key) { return strtoll(key, NULL, 10); }

/* Says where a failure happened, in front of its message. */
static far_status in_head(int64_t layer, const char *key, far_status status)
{
    return status == FAR_OK ? FAR_OK
                            : FAR_FAIL(status, "layer %" PRId64 ", head %s: %s", layer, far_excerpt_of(key).text,
                                       far_error_message());
}

/* One spelling only, so that "01" cannot repeat "1". */
static far_status check_key(const char *key)
{
    const int64_t head = head_of(key);
    FAR_REQUIRE(head >= 0 && head <= FAR_MAX_FILE_INDEX && strcmp(key, key_of(head).text) == 0,
                "a head must be a plain decimal number from 0 to %d", FAR_MAX_FILE_INDEX);
    return FAR_OK;
}

static far_status check_layers(json_t *layers)
{
    FAR_REQUIRE(json_is_array(layers), "a pattern file must be an array with one object for each layer");
    for (size_t layer = 0; layer < json_array_size(layers); layer++) {
        json_t *heads = json_array_get(layers, layer);
        FAR_REQUIRE(json_is_object(heads), "layer %zu must be an object that maps heads to entries", layer);
        for (void *head = json_object_iter(heads); head; head = json_object_iter_next(heads, head)) {
            const char *key = json_object_iter_key(head);
            FAR_TRY(in_head((int64_t)layer, key, check_key(key)));
            FAR_TRY(in_head((int64_t)layer, key, far_entry_normalize(json_object_iter_value(head))));
        }
    }
    return FAR_OK;
}

/* Jansson stops just after a repeated key. Closing the text there, with a null, shows which layer and head it is. */
static void locate_repeated_head(const char *text, int length)
{
    json_t *closed = json_sprintf("%.*s:null}]", length, text);
    json_t *layers = json_loads(json_string_value(closed), 0, NULL);
    const size_t last = json_array_size(layers) - 1;
    json_t *heads = json_array_get(layers, last);
    for (void *head = json_object_iter(heads); head; head = json_object_iter_next(heads, head))
        if (json_is_null(json_object_iter_value(head)))
            in_head((int64_t)last, json_object_iter_key(head), FAR_FAIL(FAR_INVALID, "the head is listed twice"));
    json_decref(layers);
    json_decref(closed);
}

/* Takes over `layers`. */
static far_status make_file(const char *name, json_t *layers, far_pattern_file **file)
{
    const size_t name_size = strlen(name) + 1;
    far_pattern_file *made = layers ? malloc(sizeof *made + name_size) : NULL;
    if (!made) {
        json_decref(layers);
        return FAR_NO_HOST_MEMORY();
    }
    made->layers = layers;
    memcpy(made->name, name, name_size);
    *file = made;
    return FAR_OK;
}

far_status far_pattern_file_create(far_pattern_file **file)
{
    FAR_REQUIRE(file, "file must not be NULL");
    return make_file("the new pattern file", json_array(), file);
}

far_status far_pattern_file_load(const char *path, far_pattern_file **file)
{
    FAR_REQUIRE(path && file, "path and file must not be NULL");
    json_t *layers = NULL;
    far_status status = far_read_json(path, MAX_FILE_BYTES, locate_repeated_head, &layers);
    if (status == FAR_OK)
        status = check_layers(layers);
    if (status == FAR_OK)
        return make_file(path, layers, file);
    json_decref(layers);
    return far_in_file(path, status);
}

void far_pattern_file_destroy(far_pattern_file **file)
{
    if (!file || !*file)
        return;
    json_decref((*file)->layers);
    free(*file);
    *file = NULL;
}

far_status far_pattern_file_save(const far_pattern_file *file, const char *path)
{
    FAR_REQUIRE(file && path, "file and path must not be NULL");
    return far_in_file(path, far_write_json(path, file->layers, 0));
}

int64_t far_pattern_file_layers(const far_pattern_file *file)
{
    return file ? (int64_t)json_array_size(file->layers) : 0;
}

int64_t far_pattern_file_heads(const far_pattern_file *file, int64_t layer)
{
    if (layer < 0 || layer >= far_pattern_file_layers(file))
        return 0;
    json_t *heads = json_array_get(file->layers, (size_t)layer);
    int64_t count = 0;
    for (void *head = json_object_iter(heads); head; head = json_object_iter_next(heads, head)) {
        const int64_t index = head_of(json_object_iter_key(head));
        count = index < count ? count : index + 1;
    }
    return count;
}

far_status far_pattern_file_check_layer(const far_pattern_file *file, int64_t layer)
{
    const int64_t layers = far_pattern_file_layers(file);
    FAR_REQUIRE(layer >= 0 && layer < layers,
                "%s: layer %" PRId64 " is not in the file, whose layers number %" PRId64 " and count from 0",
                file->name, layer, layers);
    return FAR_OK;
}

far_status far_pattern_file_get(const far_pattern_file *file, int64_t layer, int64_t head, far_head_entry *entry)
{
    FAR_REQUIRE(file && entry, "file and entry must not be NULL");
    FAR_TRY(far_pattern_file_check_layer(file, layer));
    const head_key key = key_of(head);
    FAR_TRY(far_in_file(file->name, in_head(layer, key.text, check_key(key.text))));
    const json_t *listed = json_object_get(json_array_get(file->layers, (size_t)layer), key.text);
    *entry = far_default_entry;
    return listed ? far_entry_read(listed, entry) : FAR_OK;
}

/* For an edit that ran out of memory. */
static far_status take_back(far_pattern_file *file, int64_t layers)
{
    while (far_pattern_file_layers(file) > layers)
        json_array_remove(file->layers, json_array_size(file->layers) - 1);
    return FAR_NO_HOST_MEMORY();
}

far_status far_pattern_file_extend(far_pattern_file *file, int64_t layers)
{
    FAR_REQUIRE(file, "file must not be NULL");
    FAR_REQUIRE(layers >= 0 && layers <= FAR_MAX_FILE_INDEX + 1, "layers is %" PRId64 ", but must be from 0 to %d",
                layers, FAR_MAX_FILE_INDEX + 1);
    const int64_t before = far_pattern_file_layers(file);
    while (far_pattern_file_layers(file) < layers)
        if (json_array_append_new(file->layers, json_object()) != 0)
            return take_back(file, before);
    return FAR_OK;
}

static far_status set_entry(far_pattern_file *file, int64_t layer, const char *key, const far_head_entry *entry)
{
    FAR_REQUIRE(layer >= 0 && layer <= FAR_MAX_FILE_INDEX, "a layer must be from 0 to %d", FAR_MAX_FILE_INDEX);
    FAR_TRY(check_key(key));
    json_t *json = NULL;
    FAR_TRY(far_entry_write(entry, &json));
    const int64_t before = far_pattern_file_layers(file);
    json_t *heads =
        far_pattern_file_extend(file, layer + 1) == FAR_OK ? json_array_get(file->layers, (size_t)layer) : NULL;
    /* Without `heads` this fails too, and frees `json`. */
    return json_object_set_new(heads, key, json) == 0 ? FAR_OK : take_back(file, before);
}

far_status far_pattern_file_set(far_pattern_file *file, int64_t layer, int64_t head, const far_head_entry *entry)
{
    FAR_REQUIRE(file && entry, "file and entry must not be NULL");
    const head_key key = key_of(head);
    return far_in_file(file->name, in_head(layer, key.text, set_entry(file, layer, key.text, entry)));
}

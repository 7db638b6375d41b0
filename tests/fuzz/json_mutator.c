/* Nearly every change to the bytes of a JSON text ends in the parser. So most mutations here change one value of the
 * tree instead, and reach the checks that follow. */
#include "fuzz.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const odd_values[] = {
    "null", "true", "[]",  "{}",   "\"\"",  "-1",         "0",          "1",
    "3",    "16",   "576", "-0.0", "1e308", "2147483648", "4294967360", "9223372036854775807",
};

static size_t below(unsigned *seed, size_t count) { return (size_t)rand_r(seed) % count; }

static json_t *replacement(const json_t *old, unsigned *seed)
{
    if (json_is_integer(old) && below(seed, 2)) {
        const json_int_t small = json_integer_value(old) % 4096;
        return json_integer(below(seed, 2) ? small * 2 : small / 2);
    }
    if (json_is_string(old) && below(seed, 2)) {
        char text[64] = "";
        snprintf(text, sizeof text, "%s", json_string_value(old));
        json_t *changed = json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, strlen(text), sizeof text));
        return changed ? changed : json_null();
    }
    return json_loads(odd_values[below(seed, COUNT(odd_values))], JSON_DECODE_ANY, NULL);
}

static size_t size_of(const json_t *value) { return json_array_size(value) + json_object_size(value); }

static const char *key_at(json_t *object, size_t index)
{
    void *member = json_object_iter(object);
    for (; index > 0; index--)
        member = json_object_iter_next(object, member);
    return json_object_iter_key(member);
}

/* Walks down at random, and then removes, repeats or replaces a child. */
static void mutate(json_t *parent, unsigned *seed)
{
    while (size_of(parent) > 0) {
        const size_t index = below(seed, size_of(parent)), action = below(seed, 8);
        const char *key = json_is_object(parent) ? key_at(parent, index) : NULL;
        json_t *child = key ? json_object_get(parent, key) : json_array_get(parent, index);
        if (size_of(child) > 0 && below(seed, 8)) {
            parent = child;
            continue;
        }
        if (action == 0)
            key ? json_object_del(parent, key) : json_array_remove(parent, index);
        else if (action == 1)
            key ? json_object_set(parent, odd_values[below(seed, COUNT(odd_values))], child)
                : json_array_append(parent, child);
        else
            key ? json_object_set_new(parent, key, replacement(child, seed))
                : json_array_set_new(parent, index, replacement(child, seed));
        return;
    }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    json_t *root = below(&seed, 3) ? json_loadb((const char *)data, size, 0, NULL) : NULL;
    if (!root)
        return LLVMFuzzerMutate(data, size, capacity);
    mutate(root, &seed);
    const size_t needed = json_dumpb(root, (char *)data, capacity, JSON_COMPACT);
    json_decref(root);
    return needed < capacity ? needed : capacity;
}

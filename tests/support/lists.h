/* Seeded lists of columns, offsets or blocks. */
#ifndef TESTS_LISTS_H
#define TESTS_LISTS_H

#include "array.h"

typedef enum list_style {
    CHOSEN,    /* none is given: the library estimates or selects */
    LISTED,    /* `entries` */
    STEPPED,   /* `first`, and on in steps of `step` */
    SCATTERED, /* from `first` up, at random: unsorted, at times repeated, and different in each list */
    CLUSTERED, /* likewise, but in runs of near neighbours */
    HOSTILE,   /* scattered, among repeats and entries that are negative or too large */
} list_style;

typedef struct list_recipe {
    list_style style;
    int64_t count;
    int32_t first, step;
    array_layout layout;
    int32_t entries[8];
} list_recipe;

/* clang-format off */
#define LIST(...) {LISTED, sizeof (int[]){__VA_ARGS__} / sizeof(int), .entries = {__VA_ARGS__}}
#define EMPTY_LIST {LISTED, 0}
/* clang-format on */

/* Fills each row of an i32 array and sends it to the device. Sensible entries lie below `limit`. */
void fill_lists(const test_array *lists, const list_recipe *recipe, int64_t limit, const char *seed);

/* A bool array, `width` wide, that is true at the entries of the lists. */
test_array mask_of(const test_array *lists, int64_t width, array_layout layout);

#endif

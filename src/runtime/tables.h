/* Small constant tables on the device, which are found again, so that a warm call uploads nothing. A table's buffer
 * belongs to the context, and lasts at least until the next lookup. */
#ifndef FAR_TABLES_H
#define FAR_TABLES_H

#include "runtime/context.h"

/* How to work out a table. Keys are compared as bytes, so they must have no padding. */
typedef struct far_table_recipe {
    void (*fill)(void *contents, const void *key, size_t key_size);
    const void *key;
    size_t key_size, size;
} far_table_recipe;

far_status far_table_by_recipe(far_context *context, const far_table_recipe *recipe, cl_mem *buffer);

/* For contents that are at hand, and so are their own key. */
far_status far_table_buffer(far_context *context, const void *contents, size_t size, cl_mem *buffer);

void far_tables_release(far_context *context);

#endif

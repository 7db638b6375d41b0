#include "runtime/tables.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TABLES = 256 }; /* one for each layer of a few large models */

typedef struct far_table {
    struct far_table *next; /* used less recently */
    cl_mem buffer;
    far_table_recipe recipe;
    unsigned char key[];
} far_table;

static void release_from(far_table **link)
{
    while (*link) {
        far_table *table = *link;
        *link = table->next;
        clReleaseMemObject(table->buffer);
        free(table);
    }
}

static far_status upload(const far_context *context, const far_table_recipe *recipe, cl_mem *buffer)
{
    void *contents = malloc(recipe->size);
    if (!contents)
        return FAR_NO_HOST_MEMORY();
    recipe->fill(contents, recipe->key, recipe->key_size);
    const far_status status = far_buffer_create(context, "a table", recipe->size, contents, buffer);
    free(contents);
    return status;
}

static far_status make(const far_context *context, const far_table_recipe *recipe, far_table **table)
{
    far_table *made = malloc(sizeof *made + recipe->key_size);
    if (!made)
        return FAR_NO_HOST_MEMORY();
    *made = (far_table){.recipe = *recipe};
    made->recipe.key = memcpy(made->key, recipe->key, recipe->key_size);
    const far_status status = upload(context, recipe, &made->buffer);
    if (status == FAR_OK)
        *table = made;
    else
        free(made);
    return status;
}

static bool is_same(const far_table_recipe *a, const far_table_recipe *b)
{
    return a->fill == b->fill && a->key_size == b->key_size && memcmp(a->key, b->key, a->key_size) == 0;
}

far_status far_table_by_recipe(far_context *context, const far_table_recipe *recipe, cl_mem *buffer)
{
    far_table **link = &context->tables;
    for (int passed = 1; *link && !is_same(&(*link)->recipe, recipe); passed++) {
        if (passed == MAX_TABLES)
            release_from(link);
        else
            link = &(*link)->next;
    }
    far_table *table = *link;
    if (table)
        *link = table->next;
    else
        FAR_TRY(make(context, recipe, &table));
    table->next = context->tables;
    context->tables = table;
    *buffer = table->buffer;
    return FAR_OK;
}

static void copy_key(void *contents, const void *key, size_t key_size) { memcpy(contents, key, key_size); }

far_status far_table_buffer(far_context *context, const void *contents, size_t size, cl_mem *buffer)
{
    return far_table_by_recipe(context, &(far_table_recipe){copy_key, contents, size, size}, buffer);
}

void far_tables_release(far_context *context) { release_from(&context->tables); }

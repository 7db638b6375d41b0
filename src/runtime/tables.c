#include "runtime/tables.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TABLES = 256 }; /* one for each layer of a few large models */

typedef struct far_table {
    struct far_table *next; /* used less recently */
    cl_mem buffer;
    size_t size;
    unsigned char contents[];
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

static far_status upload(const far_context *context, const void *contents, size_t size, far_table **table)
{
    far_table *made = malloc(sizeof *made + size);
    if (!made)
        return FAR_NO_HOST_MEMORY();
    *made = (far_table){.size = size};
    memcpy(made->contents, contents, size);
    const far_status status = far_buffer_create(context, "a table", size, contents, &made->buffer);
    if (status == FAR_OK)
        *table = made;
    else
        free(made);
    return status;
}

far_status far_table_buffer(far_context *context, const void *contents, size_t size, cl_mem *buffer)
{
    far_table **link = &context->tables;
    for (int passed = 1; *link && ((*link)->size != size || memcmp((*link)->contents, contents, size) != 0); passed++) {
        if (passed == MAX_TABLES)
            release_from(link);
        else
            link = &(*link)->next;
    }
    far_table *table = *link;
    if (table)
        *link = table->next;
    else
        FAR_TRY(upload(context, contents, size, &table));
    table->next = context->tables;
    context->tables = table;
    *buffer = table->buffer;
    return FAR_OK;
}

void far_tables_release(far_context *context) { release_from(&context->tables); }

/* The linker's --wrap sends the program's own allocations here, and leaves those of shared libraries alone. */
#include "shim_ledger.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp): the linker chooses these names */
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size), *__wrap_realloc(void *block, size_t size);
char *__real_strdup(const char *text), *__wrap_strdup(const char *text);
void __real_free(void *block), __wrap_free(void *block);

static bool refuses(const char *function)
{
    if (shim_intercept(SHIM_ALLOCATION, function) == CL_SUCCESS)
        return false;
    errno = ENOMEM;
    return true;
}

void *__wrap_malloc(size_t size) { return refuses("malloc") ? NULL : shim_made(HELD_HOST_BLOCKS, __real_malloc(size)); }

void *__wrap_calloc(size_t count, size_t size)
{
    return refuses("calloc") ? NULL : shim_made(HELD_HOST_BLOCKS, __real_calloc(count, size));
}

void *__wrap_realloc(void *block, size_t size)
{
    if (refuses("realloc"))
        return NULL;
    return block ? __real_realloc(block, size) : shim_made(HELD_HOST_BLOCKS, __real_realloc(NULL, size));
}

char *__wrap_strdup(const char *text)
{
    return refuses("strdup") ? NULL : shim_made(HELD_HOST_BLOCKS, __real_strdup(text));
}

void __wrap_free(void *block)
{
    shim_hold(HELD_HOST_BLOCKS, -(block != NULL));
    __real_free(block);
}

void *shim_own_memory(size_t size) { return __real_malloc(size); }

/* Jansson's lexer does not notice when the buffer of a token cannot double, and in 2.14 then overruns its heap. */
static void *allocate_for_jansson(size_t size)
{
    const bool may_be_token = size >= 32 && size <= 256 && (size & (size - 1)) == 0;
    return may_be_token ? shim_made(HELD_HOST_BLOCKS, __real_malloc(size)) : __wrap_malloc(size);
}

__attribute__((constructor)) static void wrap_jansson(void) { json_set_alloc_funcs(allocate_for_jansson, __wrap_free); }
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

/* Resources that last until the running test ends, so that a test frees nothing and may fail at any point. Those made
 * outside a test last until the program ends. */
#ifndef TESTS_LIFETIME_H
#define TESTS_LIFETIME_H

#include <stddef.h>

/* Releases run in reverse order. */
void defer(void (*release)(void *), void *resource);

size_t deferred_count(void);
void release_down_to(size_t count);

/* Zeroed memory. */
void *test_memory(size_t count, size_t size);
void *test_copy(const void *original, size_t size);

char *format(const char *pattern, ...) __attribute__((format(printf, 1, 2)));

/* A new, empty folder. */
const char *temporary_folder(void);

#endif

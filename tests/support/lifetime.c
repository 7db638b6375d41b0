#include "lifetime.h"

#include "settings.h"

#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct deferred {
    void (*release)(void *);
    void *resource;
    struct deferred *earlier;
} deferred;

static deferred *latest;
static size_t pending;

static void *or_abort(void *resource)
{
    if (!resource) {
        perror("farattn-tests");
        abort();
    }
    return resource;
}

void defer(void (*release)(void *), void *resource)
{
    deferred *entry = or_abort(malloc(sizeof *entry));
    *entry = (deferred){release, resource, latest};
    latest = entry;
    pending++;
}

size_t deferred_count(void) { return pending; }

void release_down_to(size_t count)
{
    for (; pending > count; pending--) {
        deferred *entry = latest;
        latest = entry->earlier;
        entry->release(entry->resource);
        free(entry);
    }
}

void *test_memory(size_t count, size_t size)
{
    void *memory = or_abort(calloc(count ? count : 1, size));
    defer(free, memory);
    return memory;
}

void *test_copy(const void *original, size_t size) { return memcpy(test_memory(size, 1), original, size); }

char *format(const char *pattern, ...)
{
    va_list values;
    va_start(values, pattern);
    const size_t size = (size_t)vsnprintf(NULL, 0, pattern, values) + 1;
    va_end(values);

    char *text = test_memory(size, 1);
    va_start(values, pattern);
    vsnprintf(text, size, pattern, values);
    va_end(values);
    return text;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_tree(void *path) { nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

const char *temporary_folder(void)
{
    char *path = or_abort(mkdtemp(format("%s/temporary-XXXXXX", settings.folder)));
    defer(remove_tree, path);
    return path;
}

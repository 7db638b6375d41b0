#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void fail(const char *expectation, const char *file, int line)
{
    printf("%s:%d: expected %s\nThe library's latest message: %s\n", file, line, expectation, far_error_message());
    fflush(stdout);
    abort();
}

static char path[32];

static void remove_file(void) { remove(path); }

const char *as_file(const void *data, size_t size)
{
    if (!path[0]) {
        snprintf(path, sizeof path, "input-%d", (int)getpid());
        atexit(remove_file);
    }
    remove_file(); /* some file systems wait for the disk when a file is truncated */
    FILE *file = fopen(path, "wb");
    EXPECT(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
    return path;
}

/* A file that appears whole or not at all: it is written under a temporary name beside its own, then renamed. Devices
 * and pipes, such as /dev/null, are written in place. */
#ifndef OUTPUT_FILE_H
#define OUTPUT_FILE_H

#include "outcome.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

typedef struct output_file {
    const char *name;      /* as the user gave it */
    char target[PATH_MAX]; /* with links resolved, so that renaming replaces the file and keeps a link to it */
    bool exists;
    struct stat existing;
    char temporary[PATH_MAX + 16];
    FILE *stream;
} output_file;

/* Checks that the file could be written, and touches nothing. */
outcome output_file_plan(output_file *self, const char *name);

/* Whether writing would replace the existing file `name`, or the other planned file, under any of their names. */
bool output_file_replaces(const output_file *self, const char *name);
bool output_files_collide(const output_file *self, const output_file *other);

/* Open, write to the stream, close, publish. Discard in any case: it removes whatever was not published. */
outcome output_file_open(output_file *self);
outcome output_file_close(output_file *self);
outcome output_file_publish(output_file *self);
void output_file_discard(output_file *self);

#endif

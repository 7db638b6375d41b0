#include "output_file.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static outcome cannot_write(const output_file *self, int error, outcome kind)
{
    notify("cannot write %s: %s", self->name, strerror(error));
    return kind;
}

static bool written_in_place(const output_file *self) { return self->exists && !S_ISREG(self->existing.st_mode); }

static outcome resolve_new_file(output_file *self)
{
    char for_folder[PATH_MAX], for_base[PATH_MAX], folder[PATH_MAX];
    snprintf(for_folder, sizeof for_folder, "%s", self->name);
    snprintf(for_base, sizeof for_base, "%s", self->name);
    if (self->name[strlen(self->name) - 1] == '/')
        return cannot_write(self, EISDIR, BAD_INPUT);
    if (!realpath(dirname(for_folder), folder) || access(folder, W_OK) != 0)
        return cannot_write(self, errno, BAD_INPUT);
    if (snprintf(self->target, sizeof self->target, "%s/%s", folder, basename(for_base)) >= PATH_MAX)
        return cannot_write(self, ENAMETOOLONG, BAD_INPUT);
    return DONE;
}

outcome output_file_plan(output_file *self, const char *name)
{
    *self = (output_file){.name = name};
    self->exists = stat(name, &self->existing) == 0;
    if (!self->exists)
        return errno == ENOENT ? resolve_new_file(self) : cannot_write(self, errno, BAD_INPUT);
    if (S_ISDIR(self->existing.st_mode))
        return cannot_write(self, EISDIR, BAD_INPUT);
    if (access(name, W_OK) != 0 || (!written_in_place(self) && !realpath(name, self->target)))
        return cannot_write(self, errno, BAD_INPUT);
    return DONE;
}

bool output_file_replaces(const output_file *self, const char *name)
{
    struct stat other;
    return self->exists && stat(name, &other) == 0 && other.st_dev == self->existing.st_dev &&
           other.st_ino == self->existing.st_ino;
}

bool output_files_collide(const output_file *self, const output_file *other)
{
    return self->exists ? output_file_replaces(self, other->name) : strcmp(self->target, other->target) == 0;
}

/* What writing in place would have left. */
static mode_t permissions(const output_file *self)
{
    const mode_t mask = umask(0);
    umask(mask);
    return self->exists ? self->existing.st_mode & 0777 : 0666 & ~mask;
}

outcome output_file_open(output_file *self)
{
    if (written_in_place(self)) {
        self->stream = fopen(self->name, "wb");
        return self->stream ? DONE : cannot_write(self, errno, FAILED);
    }

    const int folder_length = (int)(strrchr(self->target, '/') - self->target);
    snprintf(self->temporary, sizeof self->temporary, "%.*s/.farattn-XXXXXX", folder_length, self->target);
    const int descriptor = mkstemp(self->temporary);
    if (descriptor < 0) {
        self->temporary[0] = '\0';
        return cannot_write(self, errno, FAILED);
    }
    fchmod(descriptor, permissions(self)); /* some file systems have none to set */
    self->stream = fdopen(descriptor, "wb");
    if (self->stream)
        return DONE;
    const outcome result = cannot_write(self, errno, FAILED);
    close(descriptor);
    return result;
}

outcome output_file_close(output_file *self)
{
    const bool written = !ferror(self->stream), closed = fclose(self->stream) == 0;
    self->stream = NULL;
    return written && closed ? DONE : cannot_write(self, errno, FAILED);
}

outcome output_file_publish(output_file *self)
{
    if (self->temporary[0] && rename(self->temporary, self->target) != 0)
        return cannot_write(self, errno, FAILED);
    self->temporary[0] = '\0';
    return DONE;
}

void output_file_discard(output_file *self)
{
    if (self->stream)
        fclose(self->stream);
    if (self->temporary[0])
        unlink(self->temporary);
    *self = (output_file){0};
}

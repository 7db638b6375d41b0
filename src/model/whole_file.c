#include "model/whole_file.h"

#include "runtime/error.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static far_status cannot(const char *action)
{
    char cause[128] = "";
    strerror_r(errno, cause, sizeof cause);
    return FAR_FAIL(FAR_INVALID, "cannot %s: %s", action, cause);
}

far_status far_in_file(const char *name, far_status status)
{
    return status == FAR_OK ? FAR_OK : FAR_FAIL(status, "%s: %s", name, far_error_message());
}

far_excerpt far_excerpt_of(const char *text)
{
    far_excerpt shown = {""};
    for (size_t used = 0; *text && used + sizeof "\\xff" <= sizeof shown.text; text++)
        used += (size_t)snprintf(shown.text + used, sizeof shown.text - used,
                                 *text >= ' ' && *text <= '~' ? "%c" : "\\x%02x", (unsigned char)*text);
    return shown;
}

static far_status read_file(const char *path, size_t limit, char *bytes, size_t *size)
{
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return cannot("read");
    *size = fread(bytes, 1, limit, stream);
    const far_status status = ferror(stream) ? cannot("read") : FAR_OK;
    fclose(stream);
    FAR_REQUIRE(*size < limit, "the file is too large: the limit is %zu bytes", limit - 1);
    return status;
}

static far_status parse(const char *text, size_t size, far_repeat_explainer *explain, json_t **root)
{
    static const char byte_order_mark[] = {'\xEF', '\xBB', '\xBF'};
    if (size >= sizeof byte_order_mark && memcmp(text, byte_order_mark, sizeof byte_order_mark) == 0) {
        text += sizeof byte_order_mark;
        size -= sizeof byte_order_mark;
    }
    json_error_t error;
    errno = 0;
    *root = json_loadb(text, size, JSON_REJECT_DUPLICATES, &error);
    if (*root)
        return FAR_OK;
    if (!error.text[0] || errno == ENOMEM) /* Jansson blames some of those on the text */
        return FAR_NO_HOST_MEMORY();
    far_set_message("line %d, column %d: not valid UTF-8 JSON: %s", error.line, error.column,
                    far_excerpt_of(error.text).text);
    if (explain && json_error_code(&error) == json_error_duplicate_key)
        explain(text, error.position);
    return FAR_INVALID;
}

far_status far_read_json(const char *path, size_t limit, far_repeat_explainer *explain, json_t **root)
{
    char *text = malloc(limit); /* only the pages that are filled cost memory */
    size_t size = 0;
    far_status status = text ? read_file(path, limit, text, &size) : FAR_NO_HOST_MEMORY();
    if (status == FAR_OK)
        status = parse(text, size, explain, root);
    free(text);
    return status;
}

/* Unlike mkstemp(), this leaves the permissions to the umask. */
static int create_beside(const char *path, char *name, size_t size)
{
    for (int attempt = 0;; attempt++) {
        snprintf(name, size, "%s.%d.tmp", path, attempt);
        const int file = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file >= 0 || errno != EEXIST)
            return file;
    }
}

static far_status replace_file(const char *path, const char *text)
{
    char resolved[PATH_MAX], temporary[PATH_MAX + 16];
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    FAR_REQUIRE(!exists || S_ISREG(old.st_mode), "cannot write: it is not a regular file");
    const char *target = exists ? realpath(path, resolved) : path;
    const int file = target ? create_beside(target, temporary, sizeof temporary) : -1;
    if (file < 0)
        return cannot("write");

    if (exists)
        fchmod(file, old.st_mode & 0777); /* some file systems have none to set */
    const bool replaced = dprintf(file, "%s\n", text) >= 0 && fsync(file) == 0 && rename(temporary, target) == 0;
    const far_status status = replaced ? FAR_OK : cannot("write");
    close(file);
    if (!replaced)
        unlink(temporary);
    return status;
}

/* json_dumps() leaves out what it finds no memory for in a key, and reports success. */
far_status far_write_json(const char *path, const json_t *root, size_t flags)
{
    const size_t size = json_dumpb(root, NULL, 0, flags);
    char *text = size ? calloc(size + 1, 1) : NULL;
    const far_status status =
        text && json_dumpb(root, text, size, flags) == size ? replace_file(path, text) : FAR_NO_HOST_MEMORY();
    free(text);
    return status;
}

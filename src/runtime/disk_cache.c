/* A file is a checksum of the rest, then the whole key as text, then the binary. It is named by the key's hash. */
#include "runtime/disk_cache.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* 64-bit FNV-1a. */
static uint64_t hash(const char *bytes, size_t size)
{
    uint64_t sum = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size; i++)
        sum = (sum ^ (unsigned char)bytes[i]) * UINT64_C(0x100000001b3);
    return sum;
}

/* The library's version stands for the build options and the edits made to a binary. */
static bool make_key_and_path(const far_context *context, const char *source, far_text *key, far_text *path)
{
    const far_device_info *info = &context->device.info;
    far_text_print(key, "farattn %s\n%s\n%s\n%s\n%zu\n%s", FAR_VERSION, info->platform, info->name, info->driver,
                   strlen(source), source);
    if (key->failed)
        return false;
    far_text_print(path, "%s/%016" PRIx64 ".kernel", context->options.cache_folder, hash(key->bytes, key->size));
    return !path->failed;
}

static bool read_file(const char *path, far_text *contents)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        return false;
    char block[BUFSIZ];
    for (size_t size; (size = fread(block, 1, sizeof block, file)) > 0;)
        far_text_add(contents, block, size);
    fclose(file);
    return !contents->failed;
}

static bool is_intact(const far_text *file, const far_text *key)
{
    uint64_t checksum = 0;
    if (file->size <= sizeof checksum + key->size)
        return false;
    memcpy(&checksum, file->bytes, sizeof checksum);
    const char *rest = file->bytes + sizeof checksum;
    return checksum == hash(rest, file->size - sizeof checksum) && memcmp(rest, key->bytes, key->size) == 0;
}

bool far_disk_cache_load(const far_context *context, const char *source, far_text *binary)
{
    far_text key = {0}, path = {0}, file = {0};
    if (make_key_and_path(context, source, &key, &path) && read_file(path.bytes, &file)) {
        const size_t head = sizeof(uint64_t) + key.size;
        if (is_intact(&file, &key))
            far_text_add(binary, file.bytes + head, file.size - head);
        else
            far_log(context, FAR_LOG_WARNING, "the cache file %s is damaged, and will be rebuilt", path.bytes);
    }
    free(key.bytes);
    free(path.bytes);
    free(file.bytes);
    return binary->size > 0;
}

/* Failures show when the file is made. */
static void make_parent_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

/* Renaming a finished file into place keeps other processes from ever seeing a part of one. */
static bool write_atomically(const char *path, char *temporary, const far_text *contents)
{
    const int file = mkstemp(temporary);
    if (file < 0)
        return false;
    const uint64_t checksum = hash(contents->bytes, contents->size);
    const bool written = write(file, &checksum, sizeof checksum) == sizeof checksum &&
                         write(file, contents->bytes, contents->size) == (ssize_t)contents->size;
    if (close(file) == 0 && written && rename(temporary, path) == 0)
        return true;
    const int cause = errno;
    unlink(temporary);
    errno = cause;
    return false;
}

void far_disk_cache_store(const far_context *context, const char *source, const far_text *binary)
{
    far_text contents = {0}, path = {0}, temporary = {0};
    bool stored = make_key_and_path(context, source, &contents, &path);
    if (stored) {
        far_text_add(&contents, binary->bytes, binary->size);
        far_text_print(&temporary, "%s.XXXXXX", path.bytes);
        make_parent_folders(path.bytes);
        stored = !contents.failed && !temporary.failed && write_atomically(path.bytes, temporary.bytes, &contents);
    }
    if (!stored) {
        char cause[128] = "";
        strerror_r(errno, cause, sizeof cause);
        far_log(context, FAR_LOG_WARNING, "cannot write to the cache folder %s: %s", context->options.cache_folder,
                cause);
    }
    free(contents.bytes);
    free(path.bytes);
    free(temporary.bytes);
}

/* Files that are read or replaced in one piece. Messages give the cause, and leave the file's name to the caller. */
#ifndef FAR_WHOLE_FILE_H
#define FAR_WHOLE_FILE_H

#include <farattn/base.h>

/* Puts the file's name in front of a failure's message. */
far_status far_in_file(const char *name, far_status status);

/* Reads a text file or pipe of less than `limit` bytes, without its byte order mark. The caller frees `bytes`, after a
 * failure too. */
far_status far_read_file(const char *path, size_t limit, char **bytes, size_t *size);

/* Writes the text and a line end beside `path`, then renames. A link to the file and its permissions are kept. */
far_status far_replace_file(const char *path, const char *text);

#endif

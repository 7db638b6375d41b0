/* Files that are read or replaced in one piece. Messages give the cause, and leave the file's name to the caller. */
#ifndef FAR_WHOLE_FILE_H
#define FAR_WHOLE_FILE_H

#include <farattn/base.h>

#include <jansson.h>

/* Puts the file's name in front of a failure's message. */
far_status far_in_file(const char *name, far_status status);

/* The start of some text from a file, for a message. Bytes that are not plain ASCII are spelt out, so that none reaches
 * a terminal as a command, and a name that only looks right shows why it is not. */
typedef struct far_excerpt {
    char text[128];
} far_excerpt;

far_excerpt far_excerpt_of(const char *text);

/* May replace the message about a repeated key, which ends the first `length` bytes of the text. */
typedef void far_repeat_explainer(const char *text, int length);

/* Parses a file or pipe of less than `limit` bytes, after any byte order mark. `explain` may be NULL. */
far_status far_read_json(const char *path, size_t limit, far_repeat_explainer *explain, json_t **root);

/* Writes the JSON and a line end beside `path`, then renames. A link to the file and its permissions are kept. `flags`
 * are Jansson's, and a NULL `root` stands for a lack of memory. */
far_status far_write_json(const char *path, const json_t *root, size_t flags);

#endif

/* Tuning files, which `farattn tune` writes. Part of libfarattn-model; docs/tuning.md has the format. */
#ifndef FARATTN_TUNING_FILE_H
#define FARATTN_TUNING_FILE_H

#include <farattn/tuning.h>

/* Replaces the context's tuning by the file's. A file that is damaged, of another version, or made for another device
 * is FAR_INVALID, and changes nothing. */
FAR_API far_status far_tuning_load(far_context *context, const char *path);

/* Writes the context's tuning. The file is replaced whole or not at all. */
FAR_API far_status far_tuning_save(far_context *context, const char *path);

#endif

/* Program binaries kept in the context's cache folder. The cache only saves time, so its failures are just logged. */
#ifndef FAR_DISK_CACHE_H
#define FAR_DISK_CACHE_H

#include "runtime/context.h"
#include "runtime/text.h"

/* Fills `binary` with what was stored for this source by the same driver for the same device, if it is intact. */
bool far_disk_cache_load(const far_context *context, const char *source, far_text *binary);

void far_disk_cache_store(const far_context *context, const char *source, const far_text *binary);

#endif

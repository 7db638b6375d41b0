/* Small constant tables on the device, found again by their contents, so that a warm call uploads nothing. */
#ifndef FAR_TABLES_H
#define FAR_TABLES_H

#include "runtime/context.h"

/* The buffer belongs to the context, and lasts at least until the next lookup. */
far_status far_table_buffer(far_context *context, const void *contents, size_t size, cl_mem *buffer);

void far_tables_release(far_context *context);

#endif

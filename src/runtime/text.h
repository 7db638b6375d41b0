/* Text that grows, for assembling kernel source. */
#ifndef FAR_TEXT_H
#define FAR_TEXT_H

#include "runtime/error.h"

/* Starts zeroed; the owner frees `bytes`. After a failed allocation it stays `failed`, so one check at the end does. */
typedef struct far_text {
    char *bytes;
    size_t size; /* without the terminating zero */
    bool failed;
} far_text;

void far_text_add(far_text *text, const char *bytes, size_t size);
FAR_PRINTF(2) void far_text_print(far_text *text, const char *format, ...);

#endif

#include "runtime/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Lengthens the text and returns where the new bytes go, or NULL. */
static char *extend(far_text *text, size_t size)
{
    char *grown = text->failed ? NULL : realloc(text->bytes, text->size + size + 1);
    text->failed = !grown;
    if (!grown)
        return NULL;
    text->bytes = grown;
    text->size += size;
    grown[text->size] = 0;
    return grown + text->size - size;
}

void far_text_add(far_text *text, const char *bytes, size_t size)
{
    char *end = extend(text, size);
    if (end)
        memcpy(end, bytes, size);
}

void far_text_print(far_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    char *end = extend(text, size);
    if (!end)
        return;
    va_start(arguments, format);
    vsnprintf(end, size + 1, format, arguments);
    va_end(arguments);
}

/* 64-bit FNV-1a, by which a search knows its inputs and results again. */
#ifndef SEARCH_FINGERPRINT_H
#define SEARCH_FINGERPRINT_H

#include <stddef.h>
#include <stdint.h>

#define EMPTY_FINGERPRINT UINT64_C(0xcbf29ce484222325)

static inline uint64_t fingerprint_add(uint64_t fingerprint, const void *bytes, size_t size)
{
    for (const unsigned char *byte = bytes; size > 0; size--)
        fingerprint = (fingerprint ^ *byte++) * UINT64_C(0x100000001b3);
    return fingerprint;
}

#endif

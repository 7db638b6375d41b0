/* Options that choose the keys a query sees. Both attention and key scores run all of them. */
#ifndef TESTS_MASKS_H
#define TESTS_MASKS_H

#include <farattn/attention.h>

typedef struct named_mask {
    const char *name;
    far_attention options;
} named_mask;

extern const named_mask masks[];
extern const int mask_count;

#endif

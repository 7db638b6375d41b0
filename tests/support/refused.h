#ifndef TESTS_REFUSED_H
#define TESTS_REFUSED_H

#include "harness.h"

/* Applies the changes to `a`, a copy of the call of problem `p`. */
#define REFUSED(cause, ...) \
    do { \
        far_attention a = p.call; \
        __VA_ARGS__; \
        expect_invalid_attention(&p, &a, cause); \
    } while (0)

#endif

/* The tool's own kernels, which make inputs, measure the device and serve the unfused baseline. */
#ifndef KERNELS_H
#define KERNELS_H

#include "runner.h"

typedef struct argument {
    size_t size; /* 0 ends a list */
    const void *value;
} argument;

typedef struct kernel_call {
    const char *name;
    size_t items, group;          /* the group shrinks to the device's limit, and the items grow to fill the last one */
    const argument *arguments[2]; /* one list, and optionally another */
    double *enqueue_ms;           /* optional: receives what the arguments and the enqueue cost the host */
} kernel_call;

/* Builds the kernels on first use. The launch is timed as the library's are. */
outcome launch_kernel(runner *on, const kernel_call *call);

#endif

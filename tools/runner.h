/* The device and library context that a command works on. */
#ifndef RUNNER_H
#define RUNNER_H

#include "options.h"

#include <farattn/context.h>

typedef struct runner_settings {
    const char *device, *cache_folder;
    far_path path;
    bool verbose;
} runner_settings;

/* Its settings are a runner_settings. */
extern const option_spec runner_options[];

/* The first and last kernel of one call. Both are NULL if it needed none. */
typedef struct launch_span {
    cl_event first, last;
} launch_span;

typedef struct runner {
    runner_settings settings;
    far_device_info device;
    far_context *context;
    cl_command_queue queue; /* in order, with event timing */
    far_path path;          /* that the context forces */
    launch_span *recording; /* if set, receives the launches */
    cl_kernel fill_normal;  /* built on first use */
} runner;

/* Starts from a zeroed runner with its settings filled. Close it whatever the outcome, and never move it. */
outcome runner_open(runner *self);
void runner_close(runner *self);

/* Forces a path on later calls. Tensors stay valid. */
outcome runner_force_path(runner *self, far_path path);

/* Sets every bit of a buffer whose size is a multiple of 2, which makes NaNs of every float type. */
outcome runner_overwrite(const runner *self, cl_mem buffer, size_t bytes);

void launch_span_release(launch_span *span);

#endif

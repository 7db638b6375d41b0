/* The device and library context that a command works on. */
#ifndef RUNNER_H
#define RUNNER_H

#include "launch_log.h"
#include "options.h"

typedef struct runner_settings {
    const char *device, *cache_folder, *tuning_file;
    far_path path;
    bool verbose;
} runner_settings;

/* Its settings are a runner_settings. */
extern const option_spec runner_options[];

typedef struct runner {
    runner_settings settings;
    far_device_info device;
    far_context *context;
    cl_command_queue queue; /* in order, with event timing */
    far_path path;          /* that the context forces */
    launch_log timed;       /* the latest runs that were timed */
    bool recording;         /* launches go to that log */
    bool checks_few_rows;   /* of each result, where many are judged */
    cl_program kernels;     /* the tool's own, built on first use */
} runner;

/* Starts from a zeroed runner with its settings filled. Close it whatever the outcome, and never move it. */
outcome runner_open(runner *self);
void runner_close(runner *self);

/* The context's tuning, with room for one more entry. The caller frees it. */
outcome runner_copy_tuning(const runner *self, far_tuning_entry **entries, size_t *count);

/* Forces a path on later calls. Tensors and the tuning stay valid. */
outcome runner_force_path(runner *self, far_path path);

/* Sets every bit of a buffer, which makes NaNs of every float type. */
outcome runner_overwrite(const runner *self, cl_mem buffer, size_t bytes);

/* Times a command of the tool's own as a launch, and releases its event. */
void runner_record(runner *self, const char *name, cl_event event);

/* clEnqueueCopyBuffer(), timed as a launch is. */
outcome runner_copy(runner *self, cl_mem to, cl_mem from, size_t bytes);

#endif

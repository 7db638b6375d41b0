/* A context binds the library to one command queue, and holds its compiled kernels and scratch memory.
 *
 * Threads may share a context: calls lock it while they enqueue. Calls on one context run on the device in the order
 * in which they were made, on an out-of-order queue too. */
#ifndef FARATTN_CONTEXT_H
#define FARATTN_CONTEXT_H

#include <farattn/device.h>

typedef struct far_context far_context;

typedef enum far_log_level {
    FAR_LOG_ERROR,   /* a call failed; the text is that of far_error_message() */
    FAR_LOG_WARNING, /* a step down the fallback ladder, or a cache file that could not be used */
    FAR_LOG_INFO,    /* a kernel was built or loaded */
    FAR_LOG_DEBUG,   /* compiler output */
} far_log_level;

/* One kernel that a call enqueued. Retain the event to keep it beyond the callback. */
typedef struct far_launch {
    const char *kernel;
    cl_event event;
    const struct far_tuning_entry *tile; /* its class and shape; NULL if it cannot be tuned, or is a fallback */
} far_launch;

enum { FAR_USUAL_LAUNCH_MS = 1000 }; /* half of what a display's watchdog allows */

/* Some drivers time all that one flush hands them, so a call flushes after each such share of max_launch_ms. */
#define FAR_UNFLUSHED_SHARE 0.125

typedef struct far_context_options {
    /* The app's own queue, which the context retains. Without one the context makes an in-order queue on `device`, or
     * on the best device, with event timing if `profiling`; with one, those two must agree with it or be left out. */
    cl_command_queue queue;
    cl_device_id device;
    bool profiling;

    /* Runs attention on this path alone. A call that it cannot take is then FAR_UNSUPPORTED. */
    far_path path;

    /* A folder, created if missing, that keeps compiled kernels between runs. Processes may share it. Its files are
     * code that the driver will run, so it must be as private as the app. */
    const char *cache_folder;

    /* Callbacks run on the calling thread, perhaps with the context locked: they must not call the library. */
    void (*log)(void *user, far_log_level level, const char *message);
    void (*on_launch)(void *user, const far_launch *launch);
    void *user;

    /* Long work is cut into launches that take no longer than this, by a cautious estimate from the device's facts.
     * That changes no bit, except in CLBlast's products. 0 means FAR_USUAL_LAUNCH_MS, and INFINITY lifts the limit. */
    double max_launch_ms;
} far_context_options;

/* `options` may be NULL. */
FAR_API far_status far_context_create(const far_context_options *options, far_context **context);

/* Frees the context and clears the handle, which may be NULL already. Work that is enqueued still completes. */
FAR_API void far_context_destroy(far_context **context);

/* The OpenCL objects in use, valid as long as the context. */
FAR_API cl_command_queue far_context_queue(const far_context *context);
FAR_API cl_context far_context_opencl(const far_context *context);
FAR_API cl_device_id far_context_device(const far_context *context);

/* The f32 operations of a matrix product that fit in max_launch_ms, by the same estimate: for cutting work of your own.
 */
FAR_API double far_context_launch_flops(const far_context *context);

/* Waits for the queue, and reports bad input that only the device could see, and a failure during execution if the
 * driver makes it known. Only a call's `done` event is sure to show that. */
FAR_API far_status far_finish(far_context *context);

/* How a call was carried out, or for a prepared call, how it will be. */
typedef struct far_report {
    far_path path;            /* FAR_PATH_AUTO if no attention kernel was needed */
    int tile_rows, tile_keys; /* of one work-group */
    int launches;
    uint64_t scratch_bytes;
} far_report;

/* The last argument of every operation; NULL takes the defaults. Operations enqueue their work and return. */
typedef struct far_call {
    const cl_event *wait; /* the work starts after these */
    cl_uint wait_count;
    cl_event *done; /* on success receives an event for the end of the work, which the caller releases */

    /* Checks the arguments, compiles the kernels and reserves the scratch, but enqueues nothing, so `done` must be
     * NULL. The same call then runs without compiling or allocating. */
    bool prepare;

    /* The caller's scratch, of at least the report's `scratch_bytes`, in place of the context's pool. */
    cl_mem scratch;

    far_report *report;
} far_call;

#endif

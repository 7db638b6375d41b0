/* The device under test. Nearly all contexts stand on one queue, since an OpenCL context is slow to make on a GPU, and
 * so any of them can use any test's buffers. */
#ifndef TESTS_RIG_H
#define TESTS_RIG_H

#include <check.h>
#include <farattn/farattn.h>

typedef struct test_rig {
    cl_device_id device;
    far_device_info info;
    cl_context opencl;
    cl_command_queue queue;
    const char *kernel_cache; /* NULL where it would cost time */
    bool tests_path[FAR_PATH_COUNT];
    far_context *contexts[FAR_PATH_COUNT]; /* shared by all tests: automatic, and forced onto each path of the device */
} test_rig;

extern test_rig rig;

#define CONTEXT (rig.contexts[FAR_PATH_AUTO])

/* Prints the device and paths, or why there are none. */
bool rig_open(void);

bool is_pocl(const far_device_info *info);

/* What a context's callbacks have been told. */
typedef struct journal {
    int messages[FAR_LOG_DEBUG + 1];
    char latest[FAR_LOG_DEBUG + 1][512];
    int launches;
} journal;

/* A context of the test's own that has built nothing yet. It is on the rig's queue unless the options name a queue or a
 * device, and reports to `notes` if given. */
far_context *fresh_context(far_context_options options, journal *notes);

/* The same on a queue and a path, which may be a test's `_i`, with the rig's cache of kernels. */
far_context *context_on(cl_command_queue queue, int path, journal *notes);

typedef enum queue_order { IN_ORDER, OUT_OF_ORDER, QUEUE_ORDERS } queue_order;

/* A queue of the test's own. NULL means that it has skipped the running test, as the device has none of that order. */
cl_command_queue own_queue(queue_order order);

/* An event that the test sets. Should the test fail first, it is set then, so that the queue drains. */
cl_event user_event(void);
bool is_pending(cl_event event);

cl_mem buffer_create(cl_context context, cl_mem_flags flags, size_t bytes);

void release_buffer_later(cl_mem buffer);
void release_event_later(cl_event event);

#define expect_status(call, expected) \
    do { \
        const far_status status_ = (call); \
        ck_assert_msg(status_ == (expected), "%s gave \"%s\", not \"%s\": %s", #call, far_status_name(status_), \
                      far_status_name(expected), status_ == FAR_OK ? "no error" : far_error_message()); \
    } while (0)

#define expect_ok(call) expect_status(call, FAR_OK)
#define expect_cl(call) ck_assert_int_eq(call, CL_SUCCESS)

#endif

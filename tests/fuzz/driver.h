/* An OpenCL that compiles nothing, runs nothing and has no memory behind its buffers. It takes the loader's place, so a
 * call goes through all of the library's checks and planning in microseconds, at any size and for any device. Its
 * objects are heap blocks, so AddressSanitizer sees a use after their release. */
#ifndef FUZZ_DRIVER_H
#define FUZZ_DRIVER_H

#include <farattn/context.h>

typedef enum mock_device { MOCK_CPU, MOCK_GPU, MOCK_SM_75, MOCK_SM_86, MOCK_SM_90, MOCK_DEVICES } mock_device;

/* One context at a time. NULL if the library refuses the options, and then it needs no closing. */
far_context *mock_open(mock_device device, far_context_options options, bool out_of_order);

/* Destroys the context, releases what mock_buffer() and mock_event() gave, and fails if any object is left. */
void mock_close(far_context **context);

cl_mem mock_buffer(cl_mem_flags flags, size_t bytes);
cl_event mock_event(void);

/* Kernels, copies and fills on the context's queue so far. */
int mock_commands(void);

/* A valid call may have millions of pieces. After some thousands the driver is out of memory, so that the search goes
 * on. */
bool mock_gave_up(void);

#endif

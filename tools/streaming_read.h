/* The yardstick of a decode: a kernel that only reads. */
#ifndef STREAMING_READ_H
#define STREAMING_READ_H

#include "storage.h"

/* Reads the whole of both buffers in one launch. */
outcome streaming_read(runner *on, const kv_pair *allocated);

/* The yardstick of a launch. */
outcome do_nothing(runner *on, cl_mem buffer, double *enqueue_ms);

#endif

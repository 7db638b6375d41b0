/* Buffers in the host's memory, pinned so that the device's copy engine reaches them at the speed of the bus. */
#ifndef FAR_MODEL_KV_HOST_MEMORY_H
#define FAR_MODEL_KV_HOST_MEMORY_H

#include <farattn/context.h>

far_status far_host_buffer_create(far_context *context, size_t bytes, cl_mem *buffer);

#endif

/* A caller's tensor, checked against its buffer and against the call's other tensors. */
#ifndef FAR_OPERAND_H
#define FAR_OPERAND_H

#include "abi.h"
#include "runtime/context.h"

#include <farattn/tensor.h>

/* By kernels, which must respect a buffer's flags, or by the host. */
typedef enum far_access { FAR_READ = 1, FAR_WRITE = 2, FAR_HOST_WRITE = 4 } far_access;

typedef struct far_operand {
    const char *name;
    int access;
    unsigned misalignment; /* of the first element, from a multiple of 16 bytes */
    far_tensor tensor;     /* with explicit strides, which are 0 along axes of one element */
    cl_mem root;           /* the buffer, or the parent of a sub-buffer */
    uint64_t start;        /* in the root */
    uint64_t bytes;        /* from the first element to the end of the last; 0 if there are none */
} far_operand;

/* Checks the type, shape, strides and buffer. `access` is a set of far_access. */
far_status far_operand_check(const far_context *context, const char *name, const far_tensor *tensor, int access,
                             far_operand *operand);

/* Checks that an operand overlaps none before it in the array that starts at `first`, where either is written. */
far_status far_operand_apart_from(const far_operand *operand, const far_operand *first);

/* The kernels' view of the operand. */
far_view far_operand_view(const far_operand *operand);

/* Checks a pool of pages in vLLM's layout for K or for V, and rewrites the view that far_operand_view() gave. */
far_status far_vllm_view(const char *name, const far_tensor *pages, bool values, far_view *view);

/* Checks the scale of a tensor of this type. It is 1 if the option is not set. */
far_status far_fp8_scale(const char *name, far_optional_real option, far_type type, float *scale);

/* Checks that rows of `dim` elements cut no block. */
far_status far_check_whole_blocks(const char *name, far_type type, int64_t dim);

/* Writes out the strides of a tensor that leaves them all zero. Returns false if they overflow. */
bool far_tensor_fill_strides(far_tensor *tensor);

extern const char *const far_axis_names[FAR_AXES];

#endif

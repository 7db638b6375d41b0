/* Tensors: views of OpenCL buffers. A far_tensor is a plain value that owns nothing, unless far_tensor_alloc() made it.
 */
#ifndef FARATTN_TENSOR_H
#define FARATTN_TENSOR_H

#include <farattn/context.h>

typedef enum far_type {
    FAR_NO_TYPE = 0, /* marks an optional tensor as absent */
    FAR_F32,
    FAR_F16,
    FAR_BF16,
    FAR_I32,  /* for lists */
    FAR_BOOL, /* for masks: one byte, true unless zero */

    /* For K and V alone. */
    FAR_E4M3, /* fp8 without infinities, up to 448 */
    FAR_E5M2, /* fp8 with them, up to 57344 */
    FAR_Q8_0, /* ggml's blocks of 32 elements in 34 bytes */
    FAR_Q4_0, /* and in 18 */
} far_type;

/* Indices into a shape or its strides. */
enum { FAR_BATCH, FAR_HEADS, FAR_TOKENS, FAR_DIM, FAR_AXES };

/* Element (b, h, t, d) lies `offset` bytes plus b, h, t and d strides into `buffer`. The axes always have this order:
 * token-major memory, packed QKV and a transposed K differ only in their strides. Inputs may broadcast with a stride of
 * zero. A tensor without elements needs no buffer.
 *
 * In q8_0 and q4_0, shape and strides still count elements. The dim and the other axes' strides are then multiples of
 * 32, the dim's stride is 1, and the offset is even. */
typedef struct far_tensor {
    cl_mem buffer;
    uint64_t offset; /* bytes, a multiple of the element's size */
    far_type type;
    int64_t shape[FAR_AXES];
    int64_t strides[FAR_AXES]; /* elements, never negative; all zero means packed, in the order of the axes */
} far_tensor;

/* Bytes an element, or 0 for what is no type and for q8_0 and q4_0, whose elements have no bytes of their own. */
FAR_API size_t far_type_size(far_type type);

/* The bytes of `count` packed elements of any type, in whole blocks where it has them. It is 0 for what is no type or a
 * negative count, and SIZE_MAX if it overflows. */
FAR_API size_t far_type_bytes(far_type type, int64_t count);

/* "f32", "f16", "bf16", "i32", "bool", "e4m3", "e5m2", "q8_0", "q4_0" or "none". */
FAR_API const char *far_type_name(far_type type);

FAR_API int64_t far_tensor_elements(const far_tensor *tensor);

/* The view of `count` indices along `axis`, from `first`. A range outside the tensor, or one that cuts a block, gives a
 * view that calls refuse. */
FAR_API far_tensor far_tensor_slice(far_tensor tensor, int axis, int64_t first, int64_t count);

/* Makes a packed tensor with undefined contents. */
FAR_API far_status far_tensor_alloc(far_context *context, far_type type, const int64_t shape[FAR_AXES],
                                    far_tensor *tensor);

/* Releases the tensor's buffer, if any, and clears it. Work that is enqueued still completes. */
FAR_API void far_tensor_free(far_tensor *tensor);

enum { FAR_MAX_NAMED_TENSORS = 16 };

typedef struct far_named_tensor {
    const char *name;         /* for the message */
    const far_tensor *tensor; /* may be NULL or absent */
    bool is_written;
} far_named_tensor;

/* Checks what an operation would: that each tensor lies within its buffer, and that one which is written overlaps no
 * other. It is for operations that are made of several calls, none of which sees all the tensors. */
FAR_API far_status far_tensors_apart(far_context *context, const far_named_tensor *tensors, size_t count);

/* Copy between a tensor of any strides and a packed host array of its shape, converting the type. They run after the
 * context's earlier calls, and return when the copy is complete. A host array of blocks needs a dim of stride 1. */
FAR_API far_status far_tensor_upload(far_context *context, const far_tensor *tensor, far_type host_type,
                                     const void *host);
FAR_API far_status far_tensor_download(far_context *context, const far_tensor *tensor, far_type host_type, void *host);

/* Converts `count` elements on the host, rounding to nearest even. Float types convert to each other, and to and from
 * the quantised types: fp8 saturates and has no scale here, and blocks must be whole. The arrays must not overlap. */
FAR_API far_status far_convert(far_type to_type, void *to, far_type from_type, const void *from, size_t count);

#endif

/* Products in f32 by CLBlast. A build without it has gemm_absent.c in place of gemm_clblast.c. */
#ifndef FAR_MODEL_GEMM_H
#define FAR_MODEL_GEMM_H

#include <farattn/context.h>

/* CLBlast indexes with an int, and its temporary buffer holds padded copies of all three matrices. */
#define FAR_GEMM_MAX_WEIGHTS (INT64_C(1) << 30)
#define FAR_GEMM_MAX_ACTIVATIONS (INT64_C(1) << 28)

/* y = x weight^T, none of them empty. All are packed, and x and y start their buffers. */
typedef struct far_gemm {
    cl_command_queue queue;
    size_t rows, inputs, outputs;
    cl_mem x, weight, y;
    size_t weight_offset; /* in elements */
    cl_mem temporary;
} far_gemm;

/* FAR_UNSUPPORTED without CLBlast. */
far_status far_gemm_available(void);

/* Builds the product's program, and says how large `temporary` must be. */
far_status far_gemm_prepare(const far_gemm *gemm, size_t *temporary_bytes);

far_status far_gemm_enqueue(const far_gemm *gemm, cl_event after, cl_event *done);

/* Releases CLBlast's programs, which keep their OpenCL contexts alive. It can only release those of all contexts. */
void far_gemm_forget(void);

#endif

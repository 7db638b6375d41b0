#include "model/gemm.h"
#include "runtime/error.h"

far_status far_gemm_available(void)
{
    return FAR_FAIL(FAR_UNSUPPORTED, "the tensor cores do not take the layer's projections, and libfarattn-model was "
                                     "built without CLBlast");
}

far_status far_gemm_prepare(const far_gemm *gemm, size_t *temporary_bytes)
{
    (void)gemm;
    *temporary_bytes = 0;
    return far_gemm_available();
}

far_status far_gemm_enqueue(const far_gemm *gemm, cl_event after, cl_event *done)
{
    (void)gemm;
    (void)after;
    *done = NULL;
    return far_gemm_available();
}

void far_gemm_forget(void) {}

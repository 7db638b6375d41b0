/* Always in f32: many devices lack CLBlast's half precision, and on the others it also sums in 16 bits. */
#include "model/gemm.h"
#include "runtime/error.h"

#include <clblast_c.h>
#include <pthread.h>
#include <stdlib.h>

#define X_TIMES_TRANSPOSED CLBlastLayoutRowMajor, CLBlastTransposeNo, CLBlastTransposeYes

/* CLBlast's cache belongs to the process, and fails the second of two threads that build the same program. Any product
 * may build, as another context may have cleared the cache since it was prepared. */
static pthread_mutex_t building = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t first_build = PTHREAD_ONCE_INIT;

far_status far_gemm_available(void) { return FAR_OK; }

static far_status clblast_status(CLBlastStatusCode code, const char *action)
{
    if (code == CLBlastSuccess)
        return FAR_OK;
    const bool lacks_memory = code == CLBlastTempBufferAllocFailure || code == CLBlastOpenCLOutOfHostMemory;
    return FAR_FAIL(lacks_memory ? FAR_OUT_OF_MEMORY : FAR_DEVICE_ERROR, "CLBlast could not %s: status %d", action,
                    (int)code);
}

/* GEMM would pad a lone row to a whole tile, and take six times as long on a CPU. */
static bool is_vector(const far_gemm *g) { return g->rows == 1; }

static CLBlastStatusCode multiply(far_gemm g, cl_event *done)
{
    if (is_vector(&g))
        return CLBlastSgemv(CLBlastLayoutRowMajor, CLBlastTransposeNo, g.outputs, g.inputs, 1, g.weight,
                            g.weight_offset, g.inputs, g.x, 0, 1, 0, g.y, 0, 1, &g.queue, done);
    return CLBlastSgemmWithTempBuffer(X_TIMES_TRANSPOSED, g.rows, g.outputs, g.inputs, 1, g.x, 0, g.inputs, g.weight,
                                      g.weight_offset, g.inputs, 0, g.y, 0, g.outputs, &g.queue, done, g.temporary);
}

static CLBlastStatusCode multiply_in_turn(far_gemm g, cl_event *done)
{
    pthread_mutex_lock(&building);
    const CLBlastStatusCode code = multiply(g, done);
    pthread_mutex_unlock(&building);
    return code;
}

static void clear_cache(void) { CLBlastClearCache(); }

/* CLBlast's own destructor would release the programs of undestroyed layers after the driver has shut down. */
static void clear_cache_at_exit(void) { atexit(clear_cache); }

/* A routine builds its program before it looks at the sizes, and FillCache() would build every routine. */
static far_status build(far_gemm without_outputs)
{
    without_outputs.outputs = 0;
    const CLBlastStatusCode code = multiply_in_turn(without_outputs, NULL);
    pthread_once(&first_build, clear_cache_at_exit);
    return code == CLBlastInvalidDimension ? FAR_OK : clblast_status(code, "build its kernels");
}

far_status far_gemm_prepare(const far_gemm *gemm, size_t *temporary_bytes)
{
    far_gemm g = *gemm;
    *temporary_bytes = 0;
    FAR_TRY(build(g));
    if (is_vector(&g))
        return FAR_OK;
    FAR_TRY(
        clblast_status(CLBlastSGemmTempBufferSize(X_TIMES_TRANSPOSED, g.rows, g.outputs, g.inputs, 0, g.inputs,
                                                  g.weight_offset, g.inputs, 0, g.outputs, &g.queue, temporary_bytes),
                       "size its temporary buffer"));
    if (*temporary_bytes / sizeof(float) > INT32_MAX)
        return FAR_FAIL(FAR_UNSUPPORTED,
                        "a weight has %zu outputs and %zu inputs, which CLBlast pads past 2^31 elements", g.outputs,
                        g.inputs);
    return FAR_OK;
}

/* CLBlast takes no wait list. */
static far_status hold_back(cl_command_queue queue, cl_event event)
{
    return far_opencl(clEnqueueBarrierWithWaitList(queue, 1, &event, NULL), "enqueue a barrier");
}

/* GEMV multiplies what y held by its beta of zero, which keeps a NaN. */
static far_status clear_y(const far_gemm *gemm, cl_event after)
{
    const float zero = 0;
    cl_event cleared = NULL;
    FAR_TRY(far_opencl(clEnqueueFillBuffer(gemm->queue, gemm->y, &zero, sizeof zero, 0, gemm->outputs * sizeof zero, 1,
                                           &after, &cleared),
                       "fill a buffer"));
    const far_status status = hold_back(gemm->queue, cleared);
    clReleaseEvent(cleared);
    return status;
}

far_status far_gemm_enqueue(const far_gemm *gemm, cl_event after, cl_event *done)
{
    FAR_TRY(is_vector(gemm) ? clear_y(gemm, after) : hold_back(gemm->queue, after));
    return clblast_status(multiply_in_turn(*gemm, done), "enqueue a product");
}

void far_gemm_forget(void)
{
    pthread_mutex_lock(&building);
    clear_cache();
    pthread_mutex_unlock(&building);
}

/* Attention inside an app that has its own OpenCL queue, buffers and layout. Nothing is copied or rearranged. */
#include "example.h"

enum { HEADS = 4, TOKENS = 300, DIM = 64, WIDTH = HEADS * DIM };

/* The app keeps a token's Q, K and V in one row, as a fused projection writes them. */
static cl_half host_qkv[TOKENS][3][WIDTH];

/* Part `part` of a buffer whose rows hold `parts`. The axes keep their order, and the strides give the layout. */
static far_tensor view(cl_mem buffer, int64_t part, int64_t parts)
{
    return (far_tensor){
        .buffer = buffer,
        .offset = (uint64_t)part * WIDTH * sizeof(cl_half),
        .type = FAR_F16,
        .shape = {1, HEADS, TOKENS, DIM},
        .strides = {[FAR_HEADS] = DIM, [FAR_TOKENS] = parts * WIDTH, [FAR_DIM] = 1},
    };
}

static void check_opencl(cl_int code) { require(code == CL_SUCCESS, "an OpenCL call failed"); }

int main(void)
{
    /* What the app has already. */
    const size_t count = sizeof host_qkv / sizeof(cl_half);
    float *numbers = random_floats((int64_t)count);
    check(far_convert(FAR_F16, host_qkv, FAR_F32, numbers, count));
    free(numbers);

    cl_int code;
    cl_device_id device;
    check(far_device_best(CL_DEVICE_TYPE_ALL, &device));
    cl_context opencl = clCreateContext(NULL, 1, &device, NULL, NULL, &code);
    check_opencl(code);
    cl_command_queue queue = clCreateCommandQueue(opencl, device, 0, &code);
    check_opencl(code);
    cl_mem qkv = clCreateBuffer(opencl, CL_MEM_READ_ONLY, sizeof host_qkv, NULL, &code);
    check_opencl(code);
    cl_mem out = clCreateBuffer(opencl, CL_MEM_READ_WRITE, sizeof host_qkv / 3, NULL, &code);
    check_opencl(code);

    /* At start-up: bind the library to the queue, and compile the call's kernels ahead of their use. */
    far_context *context;
    check(far_context_create(&(far_context_options){.queue = queue}, &context));
    const far_attention attention = {
        .q = view(qkv, 0, 3), .k = view(qkv, 1, 3), .v = view(qkv, 2, 3), .out = view(out, 0, 1), .causal = true};
    far_report report;
    check(far_attend(context, &attention, &(far_call){.prepare = true, .report = &report}));

    /* For each request: events order the call among the app's commands, as an out-of-order queue would need. */
    cl_event written, attended;
    check_opencl(clEnqueueWriteBuffer(queue, qkv, CL_FALSE, 0, sizeof host_qkv, host_qkv, 0, NULL, &written));
    check(far_attend(context, &attention, &(far_call){.wait = &written, .wait_count = 1, .done = &attended}));
    check_opencl(clWaitForEvents(1, &attended));
    clReleaseEvent(written);
    clReleaseEvent(attended);

    verify_causal(context, attention.q, attention.k, attention.v, attention.out);
    printf("The %s path read the app's packed QKV in place, and agrees with the host.\n", far_path_name(report.path));

    far_context_destroy(&context);
    clReleaseMemObject(qkv);
    clReleaseMemObject(out);
    clReleaseCommandQueue(queue);
    clReleaseContext(opencl);
}

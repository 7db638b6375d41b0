#include "runtime/kernel.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

far_kernel *far_kernel_find(const far_context *context, const void *key, size_t key_size)
{
    far_kernel *kernel = context->kernels;
    while (kernel && (kernel->key_size != key_size || memcmp(kernel->key, key, key_size) != 0))
        kernel = kernel->next;
    return kernel;
}

static far_status check_threads(size_t threads, uint64_t limit)
{
    if (threads > limit)
        return FAR_FAIL(FAR_UNSUPPORTED, "it needs a work-group of %zu, and the limit is %" PRIu64, threads, limit);
    return FAR_OK;
}

static far_status query_kernel(const far_context *context, cl_kernel handle, cl_kernel_work_group_info query,
                               size_t size, void *value)
{
    return far_opencl(clGetKernelWorkGroupInfo(handle, context->device.id, query, size, value, NULL),
                      "describe the kernel");
}

/* Some drivers enqueue a kernel that does not fit, and then crash. */
static far_status check_limits(const far_context *context, const far_kernel *kernel)
{
    size_t max_threads = 0;
    cl_ulong local_bytes = 0;
    FAR_TRY(query_kernel(context, kernel->handle, CL_KERNEL_WORK_GROUP_SIZE, sizeof max_threads, &max_threads));
    FAR_TRY(query_kernel(context, kernel->handle, CL_KERNEL_LOCAL_MEM_SIZE, sizeof local_bytes, &local_bytes));
    if (local_bytes > context->device.info.local_bytes)
        return FAR_FAIL(FAR_UNSUPPORTED, "it needs %" PRIu64 " bytes of local memory, and the device has %" PRIu64,
                        (uint64_t)local_bytes, context->device.info.local_bytes);
    return check_threads(kernel->threads, max_threads);
}

static far_status build(const far_context *context, const far_recipe *recipe, far_kernel *kernel)
{
    FAR_TRY(check_threads(recipe->threads, context->device.info.max_work_group));
    cl_program program = NULL;
    FAR_TRY(far_program_build(context, recipe, &program));
    cl_int code = CL_SUCCESS;
    kernel->handle = clCreateKernel(program, recipe->entry, &code);
    clReleaseProgram(program);
    const far_status created = far_opencl(code, "create the kernel");
    if (created != FAR_OK)
        return created == FAR_OUT_OF_MEMORY ? created : FAR_UNSUPPORTED;

    /* NVIDIA advertises less than it runs, and refuses to build what really does not fit. */
    return recipe->is_ptx ? FAR_OK : check_limits(context, kernel);
}

static void release_handle(far_kernel *kernel)
{
    if (kernel->handle)
        clReleaseKernel(kernel->handle);
    kernel->handle = NULL;
}

far_status far_kernel_add(far_context *context, const void *key, size_t key_size, const far_recipe *recipe,
                          far_kernel **kernel)
{
    far_kernel *made = malloc(sizeof *made + key_size);
    if (!made)
        return FAR_NO_HOST_MEMORY();
    *made = (far_kernel){.next = context->kernels, .name = recipe->entry, .threads = recipe->threads};
    snprintf(made->description, sizeof made->description, "%s", recipe->description);
    made->key_size = key_size;
    memcpy(made->key, key, key_size);

    const far_status status = build(context, recipe, made);
    if (status == FAR_UNSUPPORTED || (status == FAR_OUT_OF_MEMORY && !made->handle)) {
        far_kernel_refuse(context, made, status == FAR_UNSUPPORTED);
    } else if (status != FAR_OK) {
        release_handle(made);
        free(made);
        return status;
    }
    *kernel = context->kernels = made;
    return FAR_OK;
}

void far_kernel_refuse(const far_context *context, far_kernel *kernel, bool for_good)
{
    if (for_good)
        release_handle(kernel);
    kernel->refused = true;
    kernel->is_hopeless = for_good;
    snprintf(kernel->refusal, sizeof kernel->refusal, "%s", far_error_message());
    far_log(context, FAR_LOG_WARNING, "stepping down from %s: %s", kernel->description, kernel->refusal);
}

void far_kernels_pardon(far_context *context)
{
    for (far_kernel **link = &context->kernels; *link;) {
        far_kernel *kernel = *link;
        if (kernel->handle || kernel->is_hopeless) {
            kernel->refused = kernel->is_hopeless;
            link = &kernel->next;
        } else {
            *link = kernel->next;
            free(kernel);
        }
    }
}

void far_kernels_forgive(far_context *context, far_status status)
{
    if (status != FAR_OK)
        far_kernels_pardon(context);
}

void far_kernels_release(far_context *context)
{
    while (context->kernels) {
        far_kernel *kernel = context->kernels;
        context->kernels = kernel->next;
        release_handle(kernel);
        free(kernel);
    }
}

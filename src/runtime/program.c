#include "runtime/program.h"

#include "runtime/disk_cache.h"
#include "runtime/retarget.h"

#include <stdlib.h>

/* No fast-math options: they let the compiler assume that there are no infinities, and masks are made of them.
 * No warnings, which some drivers print to the app's standard error. */
static const char *build_options(const far_recipe *recipe)
{
    return recipe->is_opencl_3 ? "-cl-std=CL3.0 -cl-uniform-work-group-size -w" : "-cl-std=CL1.2 -w";
}

static void log_compiler_output(const far_context *context, cl_program program)
{
    size_t size = 0;
    cl_device_id device = context->device.id;
    if (!context->options.log || clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size))
        return;
    char *output = calloc(size + 1, 1);
    if (output && !clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, size, output, NULL) && output[0] &&
        output[1])
        context->options.log(context->options.user, FAR_LOG_DEBUG, output);
    free(output);
}

/* Drivers refuse a program with all kinds of codes, so any counts as that, unless it may pass. */
static far_status refusal_for(cl_int code) { return far_is_shortage(code) ? FAR_OUT_OF_MEMORY : FAR_UNSUPPORTED; }

/* Builds a program just created, or releases it. */
static far_status build(const far_context *context, const far_recipe *recipe, cl_program created, cl_program *program)
{
    const cl_int code = clBuildProgram(created, 1, &context->device.id, build_options(recipe), NULL, NULL);
    log_compiler_output(context, created);
    if (far_opencl(code, "build the kernel") != FAR_OK) {
        clReleaseProgram(created);
        return refusal_for(code);
    }
    *program = created;
    return FAR_OK;
}

static far_status build_source(const far_context *context, const far_recipe *recipe, cl_program *program)
{
    cl_int code = CL_SUCCESS;
    const char *source = recipe->source;
    cl_program created = clCreateProgramWithSource(context->opencl, 1, &source, NULL, &code);
    FAR_TRY(far_opencl(code, "create a program"));
    return build(context, recipe, created, program);
}

static far_status build_binary(const far_context *context, const far_recipe *recipe, const far_text *binary,
                               cl_program *program)
{
    cl_int code = CL_SUCCESS;
    const unsigned char *bytes = (const unsigned char *)binary->bytes;
    cl_program created =
        clCreateProgramWithBinary(context->opencl, 1, &context->device.id, &binary->size, &bytes, NULL, &code);
    if (far_opencl(code, "load a program binary") != FAR_OK)
        return refusal_for(code);
    return build(context, recipe, created, program);
}

static far_status query_program(cl_program program, cl_program_info query, size_t size, void *value)
{
    return far_opencl(clGetProgramInfo(program, query, size, value, NULL), "read a program binary");
}

/* A program has one binary for each device of the app's OpenCL context; ours is the one that was built. */
static far_status read_binary(const far_context *context, cl_program program, far_text *binary)
{
    enum { MAX_DEVICES = 64 };
    cl_device_id devices[MAX_DEVICES] = {0};
    size_t sizes[MAX_DEVICES] = {0};
    char *binaries[MAX_DEVICES] = {0};
    cl_uint count = 0;
    FAR_TRY(query_program(program, CL_PROGRAM_NUM_DEVICES, sizeof count, &count));
    FAR_TRY(query_program(program, CL_PROGRAM_DEVICES, sizeof devices, devices));
    FAR_TRY(query_program(program, CL_PROGRAM_BINARY_SIZES, count * sizeof *sizes, sizes));

    cl_uint ours = 0;
    while (ours < count && devices[ours] != context->device.id)
        ours++;
    if (ours == count || sizes[ours] == 0)
        return FAR_FAIL(FAR_UNSUPPORTED, "the driver gives no program binary");
    binary->size = sizes[ours];
    binary->bytes = binaries[ours] = calloc(binary->size + 1, 1);
    if (!binary->bytes)
        return FAR_NO_HOST_MEMORY();
    return query_program(program, CL_PROGRAM_BINARIES, count * sizeof *binaries, binaries);
}

/* Also leaves the retargeted PTX in `binary`. */
static far_status build_for_sm_90a(const far_context *context, const far_recipe *recipe, far_text *binary,
                                   cl_program *program)
{
    cl_program plain = NULL;
    FAR_TRY(build_source(context, recipe, &plain));
    far_text ptx = {0};
    far_status status = read_binary(context, plain, &ptx);
    clReleaseProgram(plain);
    if (status == FAR_OK) {
        far_retarget_sm_90a(ptx.bytes, binary);
        far_text_add(binary, "", 1); /* the driver counts the terminating zero */
        status = binary->failed ? FAR_NO_HOST_MEMORY() : build_binary(context, recipe, binary, program);
    }
    free(ptx.bytes);
    return status;
}

static bool load_cached(const far_context *context, const far_recipe *recipe, cl_program *program)
{
    far_text binary = {0};
    bool loaded = far_disk_cache_load(context, recipe->source, &binary);
    if (loaded && build_binary(context, recipe, &binary, program) != FAR_OK) {
        far_log(context, FAR_LOG_WARNING, "the cached %s will be rebuilt: %s", recipe->description,
                far_error_message());
        loaded = false;
    }
    free(binary.bytes);
    return loaded;
}

far_status far_program_build(const far_context *context, const far_recipe *recipe, cl_program *program)
{
    const bool caching = context->options.cache_folder != NULL;
    if (caching && load_cached(context, recipe, program)) {
        far_log(context, FAR_LOG_INFO, "loaded %s", recipe->description);
        return FAR_OK;
    }

    far_text binary = {0};
    const far_status status =
        recipe->sm_90a ? build_for_sm_90a(context, recipe, &binary, program) : build_source(context, recipe, program);
    if (status == FAR_OK) {
        far_log(context, FAR_LOG_INFO, "built %s", recipe->description);
        if (caching && (binary.size || read_binary(context, *program, &binary) == FAR_OK))
            far_disk_cache_store(context, recipe->source, &binary);
    }
    free(binary.bytes);
    return status;
}

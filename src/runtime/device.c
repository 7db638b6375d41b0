#include "runtime/device.h"

#include "runtime/error.h"
#include "runtime/numbers.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* From cl_nv_device_attribute_query; other vendors refuse the query. */
enum { NV_COMPUTE_CAPABILITY_MAJOR = 0x4000, NV_COMPUTE_CAPABILITY_MINOR = 0x4001 };

/* That of CUDA 12.5. Earlier ones take a tensor map's strides in another unit, so a kernel's check would read astray.
 */
enum { FIRST_HOPPER_DRIVER = 555 };

enum { MAX_PLATFORMS = 32, MAX_DEVICES = 256, MAX_NAME = 1024, MAX_EXTENSIONS = 8192 };

const char *far_path_name(far_path path)
{
    static const char *const names[FAR_PATH_COUNT] = {"auto", "generic", "cpu", "mma", "hopper"};
    return (unsigned)path < FAR_PATH_COUNT ? names[path] : "unknown";
}

static far_status find_nvidia_architecture(cl_device_id id, int *sm)
{
    cl_uint major = 0, minor = 0;
    cl_int code = clGetDeviceInfo(id, NV_COMPUTE_CAPABILITY_MAJOR, sizeof major, &major, NULL);
    if (code == CL_SUCCESS)
        code = clGetDeviceInfo(id, NV_COMPUTE_CAPABILITY_MINOR, sizeof minor, &minor, NULL);
    *sm = code == CL_SUCCESS ? (int)(10 * major + minor) : 0;
    return far_shortage(code, "describe the device");
}

/* What a driver's worker threads get unless they ask for more. */
static size_t default_stack_bytes(void)
{
    size_t bytes = 0;
    pthread_attr_t defaults;
    if (pthread_attr_init(&defaults) == 0) {
        pthread_attr_getstacksize(&defaults, &bytes);
        pthread_attr_destroy(&defaults);
    }
    return bytes;
}

/* A driver's compiler may take the processor for an older one, so only CPUID tells. */
static bool host_has_bf16_dots(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

/* What OpenCL leaves to a device, and the kernels rely on. */
typedef struct {
    char version[MAX_NAME];
    cl_bool has_compiler, is_little_endian;
    size_t argument_bytes;
} basics;

static const char *shortcoming_of(const basics *device)
{
    const size_t length = strlen("OpenCL 1.x ");
    if (!strncmp(device->version, "OpenCL 1.0 ", length) || !strncmp(device->version, "OpenCL 1.1 ", length))
        return "its OpenCL is older than 1.2";
    if (!device->has_compiler)
        return "its driver has no compiler";
    if (!device->is_little_endian)
        return "it is not little-endian";
    return device->argument_bytes < FAR_ARGUMENT_BYTES ? "its kernels take less than 1024 bytes of arguments" : NULL;
}

static far_subgroups subgroups_of(cl_device_id id, const basics *device)
{
    char names[MAX_EXTENSIONS + 2] = " "; /* each between spaces */
    if (clGetDeviceInfo(id, CL_DEVICE_EXTENSIONS, MAX_EXTENSIONS, names + 1, NULL) != CL_SUCCESS)
        return FAR_NO_SUBGROUPS;
    names[strlen(names)] = ' ';
    if (strstr(names, " cl_intel_subgroups "))
        return FAR_INTEL_SUBGROUPS;
    const bool is_opencl_3 = !strncmp(device->version, "OpenCL 3.", strlen("OpenCL 3."));
    return is_opencl_3 && strstr(names, " cl_khr_subgroup_shuffle ") ? FAR_KHR_SUBGROUPS : FAR_NO_SUBGROUPS;
}

far_status far_device_query(cl_device_id id, far_device *device)
{
    *device = (far_device){.id = id};
    far_device_info *info = &device->info;
    char name[MAX_NAME] = "", driver[MAX_NAME] = "", vendor[MAX_NAME] = "", platform_name[MAX_NAME] = "";
    basics basic = {0};
    size_t max_work_group = 0;
    const struct {
        cl_device_info query;
        void *value;
        size_t size;
    } facts[] = {
        {CL_DEVICE_NAME, name, sizeof name},
        {CL_DRIVER_VERSION, driver, sizeof driver},
        {CL_DEVICE_VENDOR, vendor, sizeof vendor},
        {CL_DEVICE_VENDOR_ID, &device->vendor_id, sizeof device->vendor_id},
        {CL_DEVICE_PLATFORM, &device->platform, sizeof(cl_platform_id)},
        {CL_DEVICE_VERSION, basic.version, sizeof basic.version},
        {CL_DEVICE_COMPILER_AVAILABLE, &basic.has_compiler, sizeof basic.has_compiler},
        {CL_DEVICE_ENDIAN_LITTLE, &basic.is_little_endian, sizeof basic.is_little_endian},
        {CL_DEVICE_MAX_PARAMETER_SIZE, &basic.argument_bytes, sizeof basic.argument_bytes},
        {CL_DEVICE_TYPE, &info->type, sizeof info->type},
        {CL_DEVICE_MAX_COMPUTE_UNITS, &info->compute_units, sizeof info->compute_units},
        {CL_DEVICE_MAX_WORK_GROUP_SIZE, &max_work_group, sizeof max_work_group},
        {CL_DEVICE_LOCAL_MEM_SIZE, &info->local_bytes, sizeof info->local_bytes},
        {CL_DEVICE_GLOBAL_MEM_SIZE, &info->memory_bytes, sizeof info->memory_bytes},
        {CL_DEVICE_MAX_MEM_ALLOC_SIZE, &info->max_buffer_bytes, sizeof info->max_buffer_bytes},
        {CL_DEVICE_MAX_CLOCK_FREQUENCY, &device->clock_mhz, sizeof device->clock_mhz},
        {CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT, &device->float_lanes, sizeof device->float_lanes},
        {CL_DEVICE_HOST_UNIFIED_MEMORY, &device->shares_host_memory, sizeof device->shares_host_memory},
    };
    for (size_t i = 0; i < FAR_COUNT(facts); i++)
        FAR_TRY(far_opencl(clGetDeviceInfo(id, facts[i].query, facts[i].size, facts[i].value, NULL),
                           "describe the device"));
    FAR_TRY(far_opencl(clGetPlatformInfo(device->platform, CL_PLATFORM_NAME, sizeof platform_name, platform_name, NULL),
                       "name the platform"));

    snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1, name);
    snprintf(info->driver, sizeof info->driver, "%.*s", (int)sizeof info->driver - 1, driver);
    snprintf(info->platform, sizeof info->platform, "%.*s", (int)sizeof info->platform - 1, platform_name);
    info->max_work_group = max_work_group;
    device->shortcoming = shortcoming_of(&basic);
    if (device->shortcoming)
        return FAR_OK;

    info->has_path[FAR_PATH_AUTO] = info->has_path[FAR_PATH_GENERIC] = true;
    info->has_path[FAR_PATH_CPU] = (info->type & CL_DEVICE_TYPE_CPU) != 0;
    device->stack_bytes = info->has_path[FAR_PATH_CPU] ? default_stack_bytes() : SIZE_MAX;
    device->subgroups = subgroups_of(id, &basic);
    device->has_bf16_dots = info->has_path[FAR_PATH_CPU] && device->shares_host_memory && host_has_bf16_dots();
    if (strstr(platform_name, "NVIDIA"))
        FAR_TRY(find_nvidia_architecture(id, &device->sm));
    info->has_path[FAR_PATH_MMA] = device->sm >= 75;
    info->has_path[FAR_PATH_HOPPER] = device->sm == 90 && strtol(driver, NULL, 10) >= FIRST_HOPPER_DRIVER;
    snprintf(device->vendor, sizeof device->vendor, "%.*s", (int)sizeof device->vendor - 1,
             device->sm ? "NVIDIA" : vendor);
    if (device->sm)
        snprintf(device->architecture, sizeof device->architecture, "sm_%d", device->sm);
    else if (info->has_path[FAR_PATH_CPU])
        snprintf(device->architecture, sizeof device->architecture, "%u lanes", device->float_lanes);
    return FAR_OK;
}

far_status far_device_describe(cl_device_id device, far_device_info *info)
{
    FAR_REQUIRE(device && info, "%s is NULL", device ? "info" : "device");
    far_device facts;
    FAR_TRY(far_device_query(device, &facts));
    *info = facts.info;
    return FAR_OK;
}

/* A platform without devices, or with a broken driver, must not hide the others. But a passing lack of memory must not
 * send an app to another device. */
static far_status zero_if_failed(cl_int code, cl_uint *answer)
{
    if (code != CL_SUCCESS)
        *answer = 0;
    return far_lacks_memory(code) ? far_opencl(code, "list the devices") : FAR_OK;
}

far_status far_device_list(cl_device_id *devices, size_t capacity, size_t *count)
{
    FAR_REQUIRE(count && (devices || !capacity), "%s is NULL", count ? "devices" : "count");
    *count = 0;

    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint platform_count = 0;
    FAR_TRY(zero_if_failed(clGetPlatformIDs(MAX_PLATFORMS, platforms, &platform_count), &platform_count));
    for (cl_uint p = 0; p < platform_count && p < MAX_PLATFORMS; p++) {
        cl_device_id found[MAX_DEVICES];
        cl_uint found_count = 0;
        FAR_TRY(zero_if_failed(clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, MAX_DEVICES, found, &found_count),
                               &found_count));
        for (cl_uint d = 0; d < found_count && d < MAX_DEVICES; d++) {
            cl_bool available = CL_FALSE;
            FAR_TRY(zero_if_failed(clGetDeviceInfo(found[d], CL_DEVICE_AVAILABLE, sizeof available, &available, NULL),
                                   &available));
            if (available && (*count)++ < capacity)
                devices[*count - 1] = found[d];
        }
    }
    if (*count == 0)
        return FAR_FAIL(FAR_NO_DEVICE, "OpenCL offers no device: install a GPU driver, or PoCL to run on the CPU");
    return FAR_OK;
}

/* The class in the high half, so that it always decides first. */
static uint64_t rank(const far_device *device)
{
    const uint64_t class = !(device->info.type & CL_DEVICE_TYPE_GPU) ? 1 : device->shares_host_memory ? 2 : 3;
    return class << 32 | (uint64_t)device->info.compute_units * device->clock_mhz;
}

far_status far_device_best(cl_device_type types, cl_device_id *device)
{
    FAR_REQUIRE(device, "device is NULL");
    cl_device_id all[MAX_DEVICES];
    size_t count = 0;
    FAR_TRY(far_device_list(all, MAX_DEVICES, &count));

    uint64_t best = 0;
    for (size_t i = 0; i < count && i < MAX_DEVICES; i++) {
        far_device candidate;
        const far_status status = far_device_query(all[i], &candidate);
        if (status == FAR_OUT_OF_MEMORY)
            return status;
        if (status == FAR_OK && !candidate.shortcoming && candidate.info.type & types && rank(&candidate) > best) {
            best = rank(&candidate);
            *device = all[i];
        }
    }
    if (!best)
        return FAR_FAIL(FAR_NO_DEVICE, "none of the %zu OpenCL devices is usable and has the type asked for", count);
    return FAR_OK;
}

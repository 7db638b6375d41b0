#include "settings.h"

#include "lifetime.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

test_settings settings;

static const char *variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);
    return value && *value ? value : fallback;
}

static bool read_device_type(const char *name)
{
    settings.device_type = !strcmp(name, "gpu")   ? CL_DEVICE_TYPE_GPU
                           : !strcmp(name, "cpu") ? CL_DEVICE_TYPE_CPU
                           : !strcmp(name, "any") ? CL_DEVICE_TYPE_ALL
                                                  : 0;
    if (!settings.device_type)
        fprintf(stderr, "FARATTN_TEST_DEVICE is \"%s\", but must be gpu, cpu or any\n", name);
    return settings.device_type != 0;
}

static bool want_path(const char *name)
{
    for (far_path path = FAR_PATH_GENERIC; path < FAR_PATH_COUNT; path++)
        if (!strcmp(name, far_path_name(path)))
            return settings.wants_path[path] = true;
    fprintf(stderr, "FARATTN_TEST_PATHS holds \"%s\", which is no path\n", name);
    return false;
}

static bool read_paths(const char *list)
{
    settings.names_paths = *list != '\0';
    for (far_path path = FAR_PATH_GENERIC; path < FAR_PATH_COUNT; path++)
        settings.wants_path[path] = !settings.names_paths;
    for (const char *name = strtok(format("%s", list), ","); name; name = strtok(NULL, ","))
        if (!want_path(name))
            return false;
    return true;
}

/* A program that was found through PATH is not told where. */
static const char *own_path(const char *started_as)
{
    char *path = realpath("/proc/self/exe", NULL);
    defer(free, path);
    return path ? path : started_as;
}

bool settings_read(const char *program)
{
    settings.program = own_path(program);
    settings.folder = dirname(format("%s", settings.program));
    settings.tool = variable("FARATTN_TEST_TOOL", format("%s/../tools/farattn", settings.folder));
    settings.data = variable("FARATTN_TEST_DATA", TEST_DATA[0] ? TEST_DATA : NULL);
    settings.kernel_cache = variable("FARATTN_TEST_CACHE", format("%s/kernel-cache", settings.folder));
    settings.thorough = variable("FARATTN_TEST_THOROUGH", NULL) != NULL;
    settings.sm = (unsigned)strtoul(variable("FARATTN_TEST_SM", "0"), NULL, 10);
    settings.seed = strtoull(variable("FARATTN_TEST_SEED", "0"), NULL, 0);

    /* PoCL offers no device unless it can write its cache, which is under the home folder by default. */
    setenv("POCL_CACHE_DIR", format("%s/pocl-cache", settings.folder), false);

    return read_device_type(variable("FARATTN_TEST_DEVICE", "any")) && read_paths(variable("FARATTN_TEST_PATHS", ""));
}

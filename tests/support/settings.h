/* What the environment chooses; docs/testing.md lists the variables. Files are found relative to the program, so that a
 * build folder works on another machine. */
#ifndef TESTS_SETTINGS_H
#define TESTS_SETTINGS_H

#include <farattn/device.h>

typedef struct test_settings {
    const char *program, *folder; /* this executable, and where it lies */
    const char *tool;             /* the farattn executable */
    const char *data;             /* the folder of outside test vectors, or NULL */
    const char *kernel_cache;
    cl_device_type device_type;
    bool wants_path[FAR_PATH_COUNT];
    bool names_paths; /* if so, the device must have every path that is wanted */
    bool thorough;    /* ignores the reach of cases */
    uint64_t seed;
    unsigned sm; /* unless 0, an NVIDIA device claims this architecture */
} test_settings;

extern test_settings settings;

/* Prints what is wrong if it returns false. */
bool settings_read(const char *program);

#endif

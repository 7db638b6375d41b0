/* A context's kernels, each built once and found again by a key. Refusals are remembered in the same list. */
#ifndef FAR_KERNEL_H
#define FAR_KERNEL_H

#include "runtime/program.h"

#include <farattn/tuning.h>

typedef struct far_kernel {
    struct far_kernel *next;
    cl_kernel handle; /* NULL if it was not built, or can never run */
    bool refused;
    bool is_hopeless;        /* refused for good */
    bool proven;             /* has computed a known answer */
    far_tuning_entry tile;   /* as the ladder last chose it; without a path if far_launch has none */
    uint32_t null_arguments; /* a bit for each buffer that is known to be set to NULL */
    const char *name;
    size_t threads;
    char description[128];
    char refusal[FAR_MESSAGE_SIZE];
    size_t key_size;
    unsigned char key[];
} far_kernel;

far_kernel *far_kernel_find(const far_context *context, const void *key, size_t key_size);

/* Builds and lists a kernel. One that the device cannot run is listed too, as refused, and so is one that the driver
 * lacks the memory to build, as a smaller one may pass. */
far_status far_kernel_add(far_context *context, const void *key, size_t key_size, const far_recipe *recipe,
                          far_kernel **kernel);

/* Marks a kernel as refused, for the reason in the thread's message, and logs it. */
void far_kernel_refuse(const far_context *context, far_kernel *kernel, bool for_good);

/* Gives the kernels that were not refused for good another chance. For when a ladder has no rung left, as the cause
 * may pass: a driver that is short of resources refuses every kernel alike. */
void far_kernels_pardon(far_context *context);

/* Takes the status of a ladder that only built kernels for later calls. Its failure must not become theirs. */
void far_kernels_forgive(far_context *context, far_status status);

void far_kernels_release(far_context *context);

#endif

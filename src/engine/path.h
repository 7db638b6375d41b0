/* What the host must know of a path: the calls that it takes, its tiles and its files. */
#ifndef FAR_PATH_H
#define FAR_PATH_H

#include "engine/variant.h"

enum { FAR_MAX_RUNGS = 6 };

typedef struct far_path_rules {
    /* Why the path cannot take a task, or NULL. Paths that take every task leave this out. */
    const char *(*objection)(const far_task *task, const far_device *device);

    /* Optional: whether the next path is faster for a task, so that this one takes it only if forced. */
    bool (*defers)(const far_task *task);

    /* Settles what the path decides for itself, and erases distinctions that it does not make, which saves builds. */
    void (*adjust)(far_variant *variant, const far_task *task, const far_device *device);

    /* Writes the tiles to try, fastest first. Returns how many. */
    int (*rungs)(const far_device *device, const far_variant *variant, far_tiles rungs[FAR_MAX_RUNGS]);

    /* Each list ends in NULL. The shared files go between the first two: see docs/architecture.md. */
    const char *const *layout_files, *const *kernel_files;
    const char *const *step_files; /* if steps have kernel files of their own */

    bool persistent;   /* launch only as many work-groups as fill the device, and let them draw items */
    bool merges_steps; /* its kernels for steps need no cl/merge_parts.cl */
    bool needs_proof;  /* see proof.h */
} far_path_rules;

/* For the tensor-core paths: see FUSE_SCALE in cl/softmax.cl. */
bool far_can_fuse_scale(const far_task *task);

extern const far_path_rules far_generic_path, far_cpu_path, far_mma_path, far_hopper_path;
extern const far_path_rules *const far_paths[FAR_PATH_COUNT];

#endif

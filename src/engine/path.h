/* What the host must know of a path: the calls that it takes, its tiles and its files. */
#ifndef FAR_PATH_H
#define FAR_PATH_H

#include "engine/variant.h"

#include <farattn/tuning.h>

enum { FAR_MAX_FALLBACKS = 4 };

/* One free number of a tile, and the values that tuning may give it. */
typedef struct far_knob {
    const char *name;
    const int *values;
    int count;
} far_knob;

/* clang-format off */
#define FAR_KNOB(name, ...) {name, (const int[]){__VA_ARGS__}, sizeof((int[]){__VA_ARGS__}) / sizeof(int)}
/* clang-format on */

/* The shapes for some hardware: a device's name, its architecture, its vendor, or "default", of which the first that
 * has a row counts. Add a row only for what has been measured. */
typedef struct far_built_in {
    const char *hardware; /* NULL ends a table */
    far_shape (*choose)(const far_device *device, const far_variant *variant);
} far_built_in;

/* The tile of these walks is part of their patterns' definition. */
static inline bool far_walk_is_sparse(int walk) { return walk > FAR_WALK_BAND_BY_HEAD; }

typedef struct far_path_rules {
    /* Why the path cannot take a task, or NULL. Paths that take every task leave this out. */
    const char *(*objection)(const far_task *task, const far_device *device);

    /* Optional: whether the next path is faster for a task, so that this one takes it only if forced. */
    bool (*defers)(const far_task *task, const far_device *device);

    /* Settles what the path decides for itself, and erases distinctions that it does not make, which saves builds. */
    void (*adjust)(far_variant *variant, const far_task *task, const far_device *device);

    far_knob knobs[FAR_MAX_KNOBS]; /* the first is never 0 */
    const far_built_in *built_ins;

    /* Works out the rest of a tile. It must take every setting of the knobs. */
    far_tiles (*complete)(const far_device *device, const far_variant *variant, far_shape shape);

    /* Why a setting of the knobs is no candidate for tuning, or NULL. src/ops/tuning.c has what all paths share. */
    const char *(*misfit)(const far_device *device, const far_variant *variant, far_shape shape);

    /* Writes ever smaller tiles, for a driver that refuses the built-in one. Returns how many. */
    int (*fallbacks)(const far_device *device, const far_variant *variant, far_tiles tiles[FAR_MAX_FALLBACKS]);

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

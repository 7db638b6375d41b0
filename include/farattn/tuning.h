/* Tiles that replace the built-in ones on a context. `farattn tune` finds them, and tuning_file.h keeps them in a file.
 * docs/tuning.md explains each path's knobs. */
#ifndef FARATTN_TUNING_H
#define FARATTN_TUNING_H

#include <farattn/tensor.h>

/* What a kernel does. A step has at most 16 rows for each KV head. */
typedef enum far_role {
    FAR_ROLE_PROMPT, /* dense, under a window, or streaming */
    FAR_ROLE_STEP,
    FAR_ROLE_REROPE_PROMPT,
    FAR_ROLE_REROPE_STEP,
    FAR_ROLE_SPARSE,     /* over lines or blocks */
    FAR_ROLE_KEY_SCORES, /* its class has Q's type, and a v_dim of 0 */
    FAR_ROLE_COUNT,
} far_role;

/* "prompt", "step", "rerope-prompt", "rerope-step", "sparse" or "key-scores". */
FAR_API const char *far_role_name(far_role role);

/* The kernels that share a tile, whatever their layouts, pages and options. */
typedef struct far_kernel_class {
    far_path path;
    far_role role;
    far_type type; /* of K */
    int dim, v_dim;
} far_kernel_class;

enum { FAR_MAX_KNOBS = 6 };

/* The free numbers of a path's tile. Those past the path's last knob are 0. */
typedef struct far_shape {
    int knobs[FAR_MAX_KNOBS];
} far_shape;

/* NULL past the path's last knob. */
FAR_API const char *far_knob_name(far_path path, int knob);

typedef struct far_tuning_entry {
    far_kernel_class kernel;
    far_shape shape;
} far_tuning_entry;

/* Lists the shapes that a class may take on the context's device. Writes up to `capacity` of them, and their full
 * number to `count`. A class that the device never runs is FAR_INVALID. */
FAR_API far_status far_tuning_candidates(const far_context *context, const far_kernel_class *kernel, far_shape *shapes,
                                         size_t capacity, size_t *count);

/* Replaces the context's tuning by a copy of the entries, each of which must be a candidate of a class of its own.
 * Should the driver refuse one's kernel, the built-in tile takes over. Calls that were prepared must be prepared again.
 */
FAR_API far_status far_tuning_set(far_context *context, const far_tuning_entry *entries, size_t count);

/* Writes up to `capacity` of the context's entries, and their full number to `count`. */
FAR_API far_status far_tuning_get(far_context *context, far_tuning_entry *entries, size_t capacity, size_t *count);

#endif

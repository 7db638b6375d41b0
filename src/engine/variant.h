/* All that is fixed when a kernel is built. Lengths, masks, scales and head counts are not, so they never recompile. */
#ifndef FAR_VARIANT_H
#define FAR_VARIANT_H

#include "engine/engine.h"
#include "engine/source.h"

#include <farattn/tensor.h>

typedef enum far_loop { FAR_LOOP_ATTEND, FAR_LOOP_KEY_SCORES, FAR_LOOP_LINE_SUMS, FAR_LOOP_MATRIX } far_loop;

/* One rung of the ladder: the shape of a work-group's work. */
typedef struct far_tiles {
    int threads;
    int blocks, block_rows, keys;
    int per_unit;               /* work-groups that fill a compute unit */
    int streams_alone;          /* whether one of them can keep up with the memory, and so leave fewer parts to merge */
    int stages, q_in_registers; /* the tensor-core paths only */
    int copies_out;             /* hopper only */
    int tall, deep, stage_pitches[2], spare_pitch; /* mma only */
    int strip_sums, bf16_dots;                     /* cpu only */
    int subgroups;                                 /* generic only: a far_subgroups */
} far_tiles;

/* All ints, so that variants compare as bytes. */
typedef struct far_variant {
    int loop, path, walk;
    int for_steps, planned, paged;
    far_tiles tiles;
    far_format q, k, v, out, o;
    int sure_options, possible_options; /* of far_scoring */
    int bias_type;                      /* or 0 to leave it to run time */
    int fuses_scale;
    int has_small_blocks;        /* see far_task_has_small_blocks() */
    int v_in_k, v_in_octets, sm; /* mma only */
} far_variant;

/* The variant for a task, but for its tiles. */
far_variant far_variant_of(far_loop loop, far_path path, const far_task *task, const far_device *device);

/* The scratch in which a work-item can pause, or 0 if the kernel's items cannot: see cl/feed.cl. */
int far_paused_bytes(const far_variant *variant);

void far_define_format(far_text *source, const char *name, far_format format);

/* Assembles the variant's kernel from the files in cl/. */
void far_variant_source(const far_variant *variant, far_text *source);

/* Finds or builds the variant's kernel. If the device has refused it, the status is FAR_UNSUPPORTED. */
far_status far_variant_kernel(far_context *context, const far_variant *variant, far_kernel **kernel);

#endif

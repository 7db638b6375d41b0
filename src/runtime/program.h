/* From kernel source to a built program, through the disk cache. */
#ifndef FAR_PROGRAM_H
#define FAR_PROGRAM_H

#include "runtime/context.h"

typedef struct far_recipe {
    const char *description; /* for the log */
    const char *source;
    const char *entry;
    size_t threads; /* of a work-group */
    bool is_ptx;    /* whether it is written for NVIDIA */
    bool sm_90a;    /* see retarget.h */
    bool is_opencl_3;
} far_recipe;

/* FAR_UNSUPPORTED means that the compiler refused this program, and may take a simpler one. */
far_status far_program_build(const far_context *context, const far_recipe *recipe, cl_program *program);

#endif

/* The few bytes that kernels keep between launches: see FAR_WORKSPACE_HEAD in cl/abi.h. */
#ifndef FAR_WORKSPACE_H
#define FAR_WORKSPACE_H

#include "runtime/submission.h"

far_status far_workspace_create(const far_context *context, cl_mem *workspace);

/* The context's own, made on first use. */
far_status far_workspace_get(far_context *context, cl_mem *workspace);

/* Likewise, for a kernel that may report a fault in it. */
far_status far_workspace_for_faults(far_submission *submission, cl_mem *workspace);

#endif

/* A kernel that rests on undocumented driver behaviour must compute a known answer before it sees a caller's data. */
#ifndef FAR_PROOF_H
#define FAR_PROOF_H

#include "engine/variant.h"

/* Marks the kernel as proven, or as refused, which is FAR_UNSUPPORTED. It waits on a queue of its own, as the app's
 * may be held up by an event that the app has yet to complete. */
far_status far_prove(far_context *context, far_kernel *kernel, const far_variant *variant);

#endif

/* NVIDIA's OpenCL compiler targets sm_90, but wgmma and its companions need sm_90a, and no option asks for it. The
 * driver's program binary is PTX text, though, which it will load again after an edit. So kernels write those
 * instructions as marked PTX comments, and this uncovers them. NVIDIA documents none of it. */
#ifndef FAR_RETARGET_H
#define FAR_RETARGET_H

#include "runtime/text.h"

/* Appends the edited PTX to `edited`. */
void far_retarget_sm_90a(const char *ptx, far_text *edited);

#endif

/* The baseline of a fused call: CLBlast, a softmax in memory and CLBlast again, in f32 and a KV head at a time. */
#ifndef UNFUSED_H
#define UNFUSED_H

#include "runner.h"

#include <farattn/attention.h>

/* The owner allocates and frees the tensors. */
typedef struct unfused {
    far_tensor q, k, v, out;
    far_tensor scores;    /* of some of a group's queries */
    far_tensor temporary; /* CLBlast's, which grows as it needs */
} unfused;

/* CLBlast's kernels index with an int. */
#define UNFUSED_MAX_ELEMENTS INT32_MAX

unfused unfused_describe(const far_attention *a);

/* Widens K and V, as a cache would hold them, and so no part of the time. */
outcome unfused_store(const unfused *self, const far_attention *a, const runner *on);

/* `a` has no option but the scale and those that make a band. */
outcome unfused_enqueue(unfused *self, const far_attention *a, runner *on);

/* Releases the programs that CLBlast keeps, while the driver is still there. */
void unfused_forget(void);

#endif

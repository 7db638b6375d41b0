/* What the pre-passes of the sparse patterns and of ReRoPE start from: a description of the sequences, and a copy of
 * K and V if those are stored in a way that the pre-passes cannot read. Both lie in the call's held scratch. */
#ifndef FAR_PRELUDE_H
#define FAR_PRELUDE_H

#include "engine/engine.h"

/* Turns the task into one that reads the prelude's results, and adds those to the `taken` bytes. */
void far_prelude_lay_out(const far_context *context, far_task *task, bool copies_keys, int64_t *taken);

/* Gives such a task its scratch. */
void far_prelude_bind(far_task *task, cl_mem scratch);

/* `given` is the task as it was. */
far_status far_prelude_run(far_submission *submission, const far_task *given, const far_task *task);

#endif

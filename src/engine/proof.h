/* A kernel that rests on undocumented driver behaviour must compute a known answer before it sees a caller's data. */
#ifndef FAR_PROOF_H
#define FAR_PROOF_H

#include "engine/variant.h"

/* Of each tensor of an exercise. They go on past its tokens, as the second loop reads whole tiles of totals. */
enum { FAR_EXERCISE_ROWS = 512 };

typedef float far_element(int token, int column);

typedef struct far_filling {
    far_format format;
    far_element *element; /* or NULL for NaN */
} far_filling;

/* A problem of one head, whose output has `params.grid.queries` rows of whole numbers. */
typedef struct far_exercise {
    far_params params; /* but for the views */
    far_filling tensors[FAR_VIEW_COUNT];
    far_element *answer;
    far_status (*launch)(far_submission *submission, far_kernel *kernel, const void *variant, const far_task *task);
    const void *variant;
} far_exercise;

/* Marks the kernel as proven, or as refused, which is FAR_UNSUPPORTED. It waits on a queue of its own, as the app's
 * may be held up by an event that the app has yet to complete. */
far_status far_prove_by(far_context *context, far_kernel *kernel, const far_exercise *exercise);

/* Likewise for an attention kernel, by an exercise that suits it. */
far_status far_prove(far_context *context, far_kernel *kernel, const far_variant *variant);

#endif

/* Kernels that belong to no path. All but the rotation and a GPU's write and norm take their formats at run time, so
 * one build of each serves every call, and have a short ladder of work-group sizes. */
#ifndef FAR_UTILITY_H
#define FAR_UTILITY_H

#include "engine/engine.h"

typedef enum far_utility {
    FAR_MERGE,
    FAR_MERGE_PARTS,
    FAR_SUM_PARTS,
    FAR_PLAN,
    FAR_GATHER_KEYS,
    FAR_SUMMARISE_MASKS,
    FAR_CLEAR_MATRIX,
    FAR_SUM_DIAGONALS,
    FAR_CHOOSE_LINES,
    FAR_TRACE_SPANS,
    FAR_PLAN_BLOCKS,
    FAR_PICK_COLUMNS,
    FAR_MARK_LINES,
    FAR_POOL_BLOCKS,
    FAR_CHOOSE_BLOCKS,
    FAR_CHOOSE_KEYS,
    FAR_WRITE_KV,
    FAR_LIST_POSITIONS,
    FAR_ROTATE,
    FAR_NORMALISE,
} far_utility;

/* Launches a kernel on this many pieces of work for each of the task's heads. With `max_groups`, the
 * work-groups loop. */
far_status far_utility_run(far_submission *submission, far_utility utility, const far_task *task, int64_t pieces,
                           int64_t max_groups);

/* Likewise for pieces that do not go by heads. */
far_status far_utility_run_flat(far_submission *submission, far_utility utility, const far_task *task, int64_t pieces);

/* Builds a kernel, if the device can, without launching it. */
void far_utility_build(const far_submission *submission, far_utility utility);

/* Launches the rotation, which is built for the formats of the task's Q and output, and for the pairing. */
far_status far_utility_rotate(far_submission *submission, const far_task *task, int width, bool interleaved);

/* Launches cl/cache/write.cl, which a GPU builds for the formats of K, V and their caches. */
far_status far_utility_write_kv(far_submission *submission, const far_task *task);

/* Launches cl/linear/normalise.cl, which a GPU builds for the types of x and the output if all rows are aligned. */
far_status far_utility_normalise(far_submission *submission, const far_task *task);

#endif

/* Rotation, and ReRoPE, which is up to three rotations and one walk. */
#ifndef FAR_ROTATION_H
#define FAR_ROTATION_H

#include "engine/angles.h"
#include "engine/engine.h"

/* A checked far_rope. */
typedef struct far_turner {
    far_rope rope; /* with its width filled in, which is 0 for a plain copy */
    far_binding cos, sin;
    int64_t limit; /* of positions */
} far_turner;

/* Checked far_positions. */
typedef struct far_placing {
    far_track track;
    far_binding ids;
} far_placing;

/* Rotates the task's Q into its output, for the grid's batches, heads and queries. The task's far_positioning may ask
 * for log-n scaling and for only the near tokens. There is a stance for each output; with the caller's tables, the
 * first is the tokens' own, and the second a constant one. */
far_status far_engine_rotate(far_submission *submission, const far_task *task, const far_turner *turner,
                             const far_placing *placing, const far_stance *stances);

typedef struct far_rerope_task {
    int64_t window;
    far_placing queries, keys;
    bool queries_follow_offset; /* in a ragged batch, each sequence's own is added to their positions */
    far_turner turner;
    double leak;
    int64_t log_n_length;
    far_binding distant_q, distant_k; /* if the caller has rotated already */
} far_rerope_task;

far_status far_engine_attend_rerope(far_submission *submission, const far_task *task, const far_rerope_task *rerope);

/* Binds a tensor of ids, if there is one, with the workspace in which a bad id is reported. */
far_status far_bind_ids(far_submission *submission, far_task *task, int slot, const far_binding *ids);

#endif

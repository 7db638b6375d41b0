/* A far_rope's frequencies, as the rotation kernel's table. */
#ifndef FAR_ANGLES_H
#define FAR_ANGLES_H

#include "abi.h"
#include "runtime/context.h"

#include <farattn/rope.h>

/* A token at position p turns as if it stood at rate * p + shift. */
typedef struct far_stance {
    double rate, shift;
    bool is_key;
    bool meets_unturned; /* its partner is not rotated at all, so this side carries the gains of both */
} far_stance;

/* low_turns and high_turns, or their defaults. */
typedef struct far_ramp {
    double low, high;
} far_ramp;

far_ramp far_angles_ramp(const far_rope *rope);

/* The context's table, with width / 2 pairs for each of one or two stances. `rope` is checked, and has its width filled
 * in. */
far_status far_angles_table(far_context *context, const far_rope *rope, const far_stance *stances, int stance_count,
                            cl_mem *table);

#endif

/* Checking a far_rope and far_positions. */
#ifndef FAR_ROPE_OPTIONS_H
#define FAR_ROPE_OPTIONS_H

#include "engine/rotation.h"
#include "ops/request.h"

far_status far_request_add_rope(far_request *request, const far_rope *rope, int64_t dim, far_turner *turner);

/* Whether any field is filled in. */
bool far_rope_is_given(const far_rope *rope);

typedef struct far_positions_role {
    const char *name, *ids_name; /* as the caller's code spells them */
    int64_t tokens;
    int64_t limit;
} far_positions_role;

far_status far_request_add_positions(far_request *request, const far_positions *positions,
                                     const far_positions_role *role, far_placing *placing);

#endif

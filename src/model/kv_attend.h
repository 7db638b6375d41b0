/* A step's attention over a cache's tokens. */
#ifndef FAR_MODEL_KV_ATTEND_H
#define FAR_MODEL_KV_ATTEND_H

#include "model/kv_cursor.h"

/* Attends from the query heads of the cursor's heads, and stores those of their new tokens that it comes by. `step`
 * is for the stored heads `step_heads`. */
far_status far_kv_attend(far_kv_cursor *cursor, const far_attention *step, far_range step_heads);

/* `call` over these rows, with the cache's scales if they have its types. */
far_attention far_kv_over_rows(const far_kv_cache_options *options, far_attention call, far_kv_rows rows);

#endif

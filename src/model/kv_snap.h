/* SnapKV: which of a prompt's tokens each query head keeps. */
#ifndef FAR_MODEL_KV_SNAP_H
#define FAR_MODEL_KV_SNAP_H

#include "model/kv_cache.h"

/* Completes and checks the cache's options for SnapKV, and if it is on, makes what it needs throughout. */
far_status far_kv_snap_open(far_kv_cache *cache);
void far_kv_snap_close(far_kv_cache *cache);

far_status far_kv_snap_check_step(const far_kv_cache *cache, const far_attention *step, bool compresses);

/* The memory for choosing among a step's tokens. */
far_status far_kv_snap_borrow(far_kv_cache *cache, const far_attention *step);
void far_kv_snap_give_back(far_kv_cache *cache);

/* Attends over the whole prompt, and fills `kept` for the step's query heads, which start at `first_head`. */
far_status far_kv_snap_choose(far_kv_cache *cache, far_chain *chain, const far_attention *step, int64_t first_head);

#endif

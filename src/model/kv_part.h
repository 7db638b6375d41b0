/* Part of an attention call as a call of its own. Every option of far_attention that goes by a head, a query or a key
 * must be known here. */
#ifndef FAR_MODEL_KV_PART_H
#define FAR_MODEL_KV_PART_H

#include "model/kv_rows.h"

#include <farattn/rope.h>
#include <farattn/sparse.h>

/* What a call is cut along. The other axes of its tensors are FAR_UNCUT. */
typedef enum far_cut { FAR_UNCUT, FAR_CUT_HEADS, FAR_CUT_KV_HEADS, FAR_CUT_QUERIES, FAR_CUT_KEYS, FAR_CUTS } far_cut;

typedef struct far_extent {
    far_range along[FAR_CUTS];
} far_extent;

/* `call` points to the others, so a part cannot be copied. */
typedef struct far_part {
    far_attention call;
    far_sparse sparse;
    far_rerope rerope;
} far_part;

/* `whole` has the extent `all`, from zero, whatever its k and v say. They are left for the caller to replace. Unless
 * the part has all the queries and keys, no option may have FAR_NEEDS_ALL_KEYS. */
far_status far_part_of(const far_attention *whole, const far_extent *all, const far_extent *own, far_part *part);

/* The start of some keys, as far as they can make a part. */
far_range far_keys_in_part(const far_attention *whole, far_range keys);

/* The keys that some queries may see: at most those in `sinks` and in `band`, which comes later and is not empty. */
typedef struct far_seen_keys {
    far_range sinks, band;
} far_seen_keys;

far_seen_keys far_keys_seen_by(const far_attention *whole, const far_extent *all, far_range queries);

#endif

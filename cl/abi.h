/* What the host hands to a kernel. Both compile this file, and every struct in it is free of padding. */
#ifndef FAR_ABI_H
#define FAR_ABI_H

#if defined(__OPENCL_VERSION__) || defined(__OPENCL_C_VERSION__)
typedef long far_long;
enum { FAR_F32 = 1, FAR_F16, FAR_BF16 }; /* far_type */
#else
#include <stdint.h>
typedef int64_t far_long;
#endif

/* A kernel's buffers, in the order of its arguments. */
enum {
    FAR_SLOT_Q,
    FAR_SLOT_K,
    FAR_SLOT_V,
    FAR_SLOT_OUT,
    FAR_SLOT_LSE,
    FAR_SLOT_M,
    FAR_SLOT_L,
    FAR_SLOT_O,
    FAR_VIEW_COUNT,
    FAR_SLOT_WORKSPACE = FAR_VIEW_COUNT,
    FAR_SLOT_COUNT,

    /* The merge kernel has no Q, K and V, and takes the states that it adds in their place. */
    FAR_SLOT_PART_M = FAR_SLOT_Q,
    FAR_SLOT_PART_L = FAR_SLOT_K,
    FAR_SLOT_PART_O = FAR_SLOT_V,
};

/* How a tensor's rows can be read. Each member implies those before it. */
enum {
    FAR_STRIDED,
    FAR_CONTIGUOUS,
    FAR_ALIGNED, /* every row starts on a 16-byte boundary */
};

/* The workspace starts with the ticket counter of persistent kernels. Each work-group's own bytes follow. */
enum { FAR_WORKSPACE_HEAD = 128, FAR_WORKSPACE_PER_GROUP = 4 * 128 };

typedef struct far_format {
    int type; /* 0 if the tensor is absent */
    int layout;
    int width; /* elements a row */
} far_format;

typedef struct far_view {
    far_long offset, batch_stride, head_stride, token_stride, dim_stride; /* bytes */
    far_format format;
    int group; /* head h of the result uses head h / group of this tensor */
} far_view;

/* How a launch is cut into work items. An item is a few blocks of rows, and one part of the keys. A block's row r is
 * token r / pack of head r % pack, so that heads which share their keys also share the tiles loaded for them. */
typedef struct far_grid {
    int batches, heads, queries, keys;
    int items;
    int pack, pack_reciprocal; /* 2^16 / pack, rounded up */
    int block_tokens;
    int ranks;   /* items that cover one unit, a unit being a sequence's pack of heads and a part of its keys */
    int reverse; /* whether the last rows of a unit cost most, and so go first */
    int section, last_section; /* units whose items are issued together, rank by rank */
    int unused;

    /* Part p starts at key first_key + p * part_keys, but the first at 0. Its rows go to batch p * batches + b of the
     * state. The merge kernel adds that many states, stacked in the same way. */
    int parts, first_key, part_keys;
} far_grid;

/* Row i sees key j if low <= j - i <= high. The first `sink_keys` keys are exempt from `low`, and the first `sink_rows`
 * rows from `high`, which keeps a band a band when rows and keys change places. */
typedef struct far_band {
    int low, high;
    int sink_keys, sink_rows;
} far_band;

typedef struct far_params {
    far_view views[FAR_VIEW_COUNT];
    far_grid grid;
    far_band band;
    float scale;    /* times log2(e): exponents are base 2 */
    float lse_unit; /* ln 2 for a natural lse, 1 for base 2 */
    int reads_state, writes_state;
} far_params;

#endif

/* What the host hands to a kernel. Both compile this file, and every struct in it is free of padding. */
#ifndef FAR_ABI_H
#define FAR_ABI_H

#if defined(__OPENCL_VERSION__) || defined(__OPENCL_C_VERSION__)
typedef long far_long;
enum { FAR_F32 = 1, FAR_F16, FAR_BF16, FAR_I32, FAR_BOOL, FAR_E4M3, FAR_E5M2, FAR_Q8_0, FAR_Q4_0 }; /* far_type */
#else
#include <farattn/tensor.h>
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
    FAR_SLOT_BIAS,
    FAR_SLOT_OTHER_K,      /* for segments with `other` set */
    FAR_SLOT_OTHER_Q_OR_V, /* likewise: no pattern has both */
    FAR_VIEW_COUNT,
    FAR_SLOT_WORKSPACE = FAR_VIEW_COUNT,
    FAR_SLOT_TABLE,
    FAR_SLOT_SCRATCH,
    FAR_SLOT_PLAN, /* scratch for the plan, the parts and the masks */
    FAR_SLOT_PAGE_TABLE,
    FAR_SLOT_SLOPES,
    FAR_SLOT_SINK_LOGITS,
    FAR_SLOT_COUNT,

    /* The merge kernel has no Q, K and V, and takes the state that it adds in their place. */
    FAR_SLOT_ADDED_M = FAR_SLOT_Q,
    FAR_SLOT_ADDED_L = FAR_SLOT_K,
    FAR_SLOT_ADDED_O = FAR_SLOT_V,

    /* Nor has the plan kernel. */
    FAR_SLOT_Q_STARTS = FAR_SLOT_Q,
    FAR_SLOT_K_STARTS = FAR_SLOT_K,
    FAR_SLOT_K_LENGTHS = FAR_SLOT_V,
    FAR_SLOT_Q_OFFSETS = FAR_SLOT_BIAS,

    /* Nor has the kernel that summarises the masks. */
    FAR_SLOT_MASK = FAR_SLOT_Q,
    FAR_SLOT_PREFIX = FAR_SLOT_K,
    FAR_SLOT_Q_IDS = FAR_SLOT_M,
    FAR_SLOT_K_IDS = FAR_SLOT_L,

    /* Kernels that make a pattern's lists take the caller's in place of m and l, and write in place of out and lse. */
    FAR_SLOT_GIVEN = FAR_SLOT_M,
    FAR_SLOT_GIVEN_OFFSETS = FAR_SLOT_L,
    FAR_SLOT_CHOSEN = FAR_SLOT_OUT,
    FAR_SLOT_CHOSEN_OFFSETS = FAR_SLOT_LSE,

    /* Rotation turns Q into the output. */
    FAR_SLOT_SECOND_OUT = FAR_SLOT_OTHER_Q_OR_V,
    FAR_SLOT_COS = FAR_SLOT_K,
    FAR_SLOT_SIN = FAR_SLOT_V,
    FAR_SLOT_IDS = FAR_SLOT_M,
    FAR_SLOT_KEY_IDS = FAR_SLOT_L,

    /* Writing K and V to their caches, and choosing the keys to write. */
    FAR_SLOT_K_CACHE = FAR_SLOT_OUT,
    FAR_SLOT_V_CACHE = FAR_SLOT_O,
    FAR_SLOT_SLOTS = FAR_SLOT_M,
    FAR_SLOT_PICKS = FAR_SLOT_L,
    FAR_SLOT_SCORES = FAR_SLOT_Q,

    /* Projections and norms. */
    FAR_SLOT_X = FAR_SLOT_Q,
    FAR_SLOT_WEIGHT = FAR_SLOT_K,
    FAR_SLOT_INPUT_BIAS = FAR_SLOT_V,
};

/* How a tensor's rows can be read. The last three are ever stronger kinds of FAR_STRIDED. */
enum {
    FAR_STRIDED,
    FAR_PIECES, /* as aligned pieces of 16 bytes, `dim_stride` apart */
    FAR_CONTIGUOUS,
    FAR_QUADS,   /* every row starts on a multiple of four elements, unless they are in blocks */
    FAR_ALIGNED, /* every row starts on a multiple of far_row_alignment() */
};

enum { FAR_PIECE_BYTES = 16, FAR_LINE_BYTES = 128 }; /* the latter of an NVIDIA GPU's caches */
enum { FAR_QUANT_BLOCK = 32 }; /* elements of q8_0 and q4_0 that share an f16 step, which precedes them */

static inline int far_is_blocked(int type) { return type == FAR_Q8_0 || type == FAR_Q4_0; }

/* Of `width` elements of a float or quantised type. */
static inline int far_row_bytes(int type, int width)
{
    if (far_is_blocked(type))
        return width / FAR_QUANT_BLOCK * (2 + (type == FAR_Q8_0 ? FAR_QUANT_BLOCK : FAR_QUANT_BLOCK / 2));
    return width * (type == FAR_F32 ? 4 : type == FAR_F16 || type == FAR_BF16 ? 2 : 1);
}

/* 16 bytes, or for blocks, whose rows are rarely a multiple of that, as much of it as packed rows have. */
static inline int far_row_alignment(int type, int width)
{
    const int bytes = far_is_blocked(type) ? far_row_bytes(type, width) | 16 : 16;
    return bytes & -bytes;
}

enum { FAR_FP8_NAN = 0x7f }; /* in both formats */

/* What it takes to round an f32 to fp8. A normal number loses `rebias` and its low bits. Floats beside `rounder` lie as
 * far apart as the subnormal numbers, so for those an addition does it. */
typedef struct far_fp8 {
    float largest, smallest_normal, rounder;
    unsigned rebias, dropped_bits;
} far_fp8;

static inline far_fp8 far_fp8_of(int type)
{
    const far_fp8 e4m3 = {448, 0x1p-6F, 0x1p14F, 120U << 23, 20}, e5m2 = {57344, 0x1p-14F, 0x1p7F, 112U << 23, 21};
    return type == FAR_E4M3 ? e4m3 : e5m2;
}

/* Bad input that only the device can see. */
enum { FAR_BAD_POSITION = 1, FAR_BAD_LENGTH = 2, FAR_BAD_PAGE = 4, FAR_BAD_SLOT = 8, FAR_BAD_PICK = 16 };

/* The workspace starts with ints: the ticket counter of persistent kernels, and the set of faults. */
enum { FAR_TICKETS, FAR_FAULTS };

/* Offsets in it, and a size. */
enum {
    FAR_NAN_ROW = 128,                    /* all ones, which is NaN in every type, for the keys of a bad page */
    FAR_ARRIVALS = FAR_NAN_ROW + 9 * 128, /* ints that count the finished parts of a step, and end as zeros */
    FAR_MAX_ARRIVALS = 2048,
    FAR_WORKSPACE_HEAD = FAR_ARRIVALS + 4 * FAR_MAX_ARRIVALS, /* each work-group's own bytes follow */
    FAR_WORKSPACE_PER_GROUP = 6 * 128,
};

typedef struct far_format {
    short type; /* 0 if the tensor is absent */
    short layout;
    int width; /* elements a row */
} far_format;

typedef struct far_view {
    far_long offset, batch_stride, head_stride, token_stride, dim_stride; /* bytes */
    far_format format;
} far_view;

/* Part of the scratch, with `stride` for each of its rows. Both count FAR_ARRAY_UNIT bytes, as do the other offsets in
 * the scratch, which keeps a kernel's arguments within the 1024 bytes that OpenCL guarantees. */
enum { FAR_ARRAY_UNIT = 64 };
typedef struct far_array {
    unsigned offset, stride;
} far_array;

/* How a sequence is cut into work items. An item is a few blocks of rows, and one part of the keys. A unit is a pack of
 * heads and a part. */
typedef struct far_cut {
    int ranks;                       /* items that cover one unit */
    int section, last_section;       /* units whose items are issued together, rank by rank */
    int parts, first_key, part_keys; /* part p starts at key first_key + p * part_keys, but the first at 0 */
} far_cut;

/* A block's row r is token r / pack of head r % pack, so that heads which share their keys also share the tiles loaded
 * for them. */
typedef struct far_grid {
    int batches, heads, queries, keys; /* with a plan, the last two are bounds */
    int q_group, k_group;              /* head h of the result uses head h / group of Q, and of K and V */
    int first_listed, listed_heads;    /* unless 0, the launch covers only these heads: see far_head */
    int items;                         /* of this launch: see far_stint. With a plan, a bound */
    int pack, pack_reciprocal;         /* 2^16 / pack, rounded up */
    int packs_a_key_head;              /* of which the last may be short */
    int block_tokens;
    far_cut cut;

    /* A row for each head, of each token, of each part, of each split sequence: m and l, and o from FAR_PART_HEAD on.
     */
    far_array parts;

    unsigned plan, sequences; /* the latter is 0 without a plan */
} far_grid;

/* One launch's share of long work. Its items count from `first_item`. */
typedef struct far_stint {
    int first_item;
    unsigned paused; /* where its items pause, in the plan's scratch: see cl/feed.cl */
    short segments;  /* after which they do, unless 0 */
    short resumes;   /* whether they have begun in an earlier launch */
} far_stint;

enum { FAR_PART_HEAD = FAR_ARRAY_UNIT / sizeof(float) };

/* A sequence's lengths, and its own `low` and `high` of far_band. */
typedef struct far_sizes {
    int queries, keys, low, high;
} far_sizes;

/* The keys after the last that any query sees may be the unwritten end of a cache, and 0 x NaN is NaN. */
static inline int far_seen_keys(far_sizes of)
{
    const int seen = of.queries + of.high;
    return seen < of.keys ? seen : of.keys;
}

/* For the second loop, whose rows are keys. */
static inline far_sizes far_exchanged(far_sizes of) { return (far_sizes){of.keys, of.queries, -of.high, -of.low}; }

typedef struct far_sequence {
    far_long page_entries; /* the offset of its row of the page table */
    far_sizes sizes;
    int q_first, k_first, other_first,
        out_first;                /* where its token 0 lies in Q, K and V, the other K, and the result */
    int near_low, near_high;      /* its own of far_positioning */
    int q_position;               /* added to those of its queries */
    int first_entry, first_state; /* in the plan's entries, and in tokens of the grid's parts */
    far_cut cut;
    int offset; /* added to that of far_scoring */
} far_sequence;

/* What the device works out for a launch whose sequences differ. The entries follow it: one for each rank of each part
 * of a sequence, which they name. Each stands for an item of every pack. */
typedef struct far_plan {
    int items;
    int split_tokens;
    unsigned split_list;                /* the sequence and token of each of those */
    unsigned arrivals;                  /* as FAR_ARRIVALS, for each pack of each sequence */
    int q_tokens, k_tokens, other_keys; /* in an item of those tensors' batches */
} far_plan;

/* Key j lies in the page of entry 4 j * reciprocal >> (32 + ceil(log2(page_size))). */
typedef struct far_paging {
    int page_size, pages; /* the first is 0 without pages */
    unsigned reciprocal, entry_stride;
} far_paging;

/* Row i sees key j if low <= j - i <= high. The first `sink_keys` keys and the last `dense_rows` rows are exempt from
 * `low`. The first `sink_rows` rows are exempt from `high`, which is what sinks become when rows and keys change
 * places. The sparse patterns are causal, and use only `high`: it is the position of query 0. */
typedef struct far_band {
    int low, high;
    int sink_keys, sink_rows, dense_rows;
} far_band;

enum {
    FAR_MAX_TILE_KEYS = 256, /* of any path. Arrays that are read in whole tiles are padded by this much. */
    FAR_STEP_ROWS = 16,      /* for each KV head, that the kernels for steps hold */
    FAR_ROW_THREADS = 32,    /* that share a row in the kernels that belong to no path */
    FAR_SPARSE_TILE = 64,    /* the rows and keys by which vertical-slash is defined */
    FAR_LAST_QUERIES = 64,   /* from which lines are estimated */
    FAR_FORCED_COLUMNS = 30, /* which the estimate always takes */
    FAR_MIN_STRIP_ROWS = 16, /* of a block whose diagonals are summed: see cl/weights.cl */
    FAR_BLOCKS_TOGETHER = 8, /* query blocks that one work-group scores, sharing its reads of the pooled keys */
};

/* A work-item scores four key blocks at once, as a float4, so their rows are padded. */
static inline int far_padded_key_blocks(int keys, int block_size)
{
    return (keys + 4 * block_size - 1) / (4 * block_size) * 4;
}

/* Where a head's lines or blocks come from. */
enum { FAR_ESTIMATED, FAR_GIVEN, FAR_DILATED };

/* An entry of the table of heads. Nothing in it depends on lengths, so one table serves all calls of a layer. */
typedef struct far_head {
    int listed; /* the head that comes at this place when all are sorted by launch, the costliest of each first */
    int source;
    int sinks, window, dense_rows;
    /* A dilated head has all offsets below `forced_offsets`, and every other one below `offsets`. */
    int columns, offsets, forced_offsets;
    int blocks, force_diagonal;
} far_head;

/* How many offsets a dilated head has. */
static inline int far_dilated_offsets(far_head head, int keys)
{
    const int end = head.offsets < keys ? head.offsets : keys;
    return end <= head.forced_offsets ? end : head.forced_offsets + (end - head.forced_offsets + 1) / 2;
}

/* What the sparse patterns keep in the scratch, a row for each head of each sequence. Lists ascend, and are padded with
 * -1. See cl/select/. */
typedef struct far_sparse_scratch {
    far_array column_sums, strips, diagonal_sums;
    far_array columns, offsets, spans, plans, column_bits, offset_bits;
    far_array pooled_q, pooled_k, block_scores, blocks;
    int strip_rows;
    int max_columns, max_offsets, plan_words;
    int block_size, max_blocks;
} far_sparse_scratch;

/* Of column_bits and of offset_bits. A tile reads three words from any key. */
static inline int far_bitmap_words(int keys) { return keys / 32 + 4; }

/* To divide is to multiply by `power`, a power of two, and then divide by `significand`, which is from 1 to 4. */
typedef struct far_divisor {
    float power, significand, inverse;
} far_divisor;

typedef struct far_writing {
    far_divisor k_scale, v_scale;
    int page_size, slots; /* without pages, the slots are the tokens */
} far_writing;

enum { FAR_ROWS_TOGETHER = 16 }; /* that neighbouring work-items write to vLLM's pages, where tokens lie side by side */

/* SnapKV's selection. */
typedef struct far_keeping {
    far_array pooled;
    int window, pool_reach, max_pool, unused;
} far_keeping;

/* In these two, no clip is an infinite one. */
typedef struct far_projecting {
    float clip;
} far_projecting;

typedef struct far_normalising {
    int width, sharers; /* work-items for a row, at most: a power of two */
    int centres, scales;
    float clip, epsilon;
} far_normalising;

enum { FAR_HELD_CHUNKS = 4 }; /* by a work-item of a norm: 64 bytes in flight from each fill a GPU's memory bus */

/* How one pair turns, as an entry of the rotation's table. Angles are in 2^-64 of a turn, so whole turns overflow and
 * drop out, and no position loses precision. The pair is also multiplied by gain * 2^(slope * (position - center)). */
typedef struct far_pair {
    far_long step, phase;
    float gain, slope;
} far_pair;

/* Token t stands at first + t * step, unless there are ids. Positions from `limit` on are bad. */
typedef struct far_track {
    far_long first, step, limit;
} far_track;

enum {
    FAR_POSITION_GRANULE = 16, /* tokens whose positions' range is recorded */
    FAR_NO_POSITION = -1,      /* what a bad id becomes */
    FAR_HEADS_TOGETHER = 8,    /* that one work-item turns by the same angles */
};

enum { FAR_TURNS_QUERIES, FAR_TURNS_KEYS, FAR_TURNS_OTHER_KEYS, FAR_TURNS_NEAR_KEYS };

/* Rotation, and ReRoPE's near test. */
typedef struct far_positioning {
    far_track track, key_track;
    far_long center;
    far_long table_row; /* of the caller's tables, by which every token turns for the second output */
    float log_n_factor; /* 1 / ln T, or 0 */

    /* With consecutive positions, row i and key j are near if near_low <= j - i <= near_high. */
    int near_low, near_high;

    /* With ids, the scratch has each sequence's positions and their ranges. With `near_queries`, a rotation skips the
     * tokens that are not within `window` of any of that many queries. */
    int window, near_queries;
    int turns; /* with a plan, which of each sequence's tokens a rotation takes */
    far_array q_positions, k_positions, q_ranges, k_ranges;
} far_positioning;

/* What the cuts of one launch have in common: see cl/cut.h. */
typedef struct far_cutter {
    int item_tokens, tile_keys;
    int packs, packs_a_key_head;
    int key_bytes; /* of a row of K and one of V */
    int groups;    /* work-groups that fill the device, or 0 if the keys must not be split */
    short waves;   /* of such groups, that long keys are split into at most */
    short is_invariant;
} far_cutter;

/* Kinds of sequence. Each has launches of its own. A step has one query, or FAR_STEP_ROWS at most. */
enum { FAR_PROMPTS, FAR_STEPS, FAR_SPARSE_PROMPTS };

/* The options of far_planning. */
enum {
    FAR_LINES_UP = 1,          /* without q_offsets, the offset is keys - queries and not 0 */
    FAR_POSITIONS_FOLLOW = 2,  /* the offset moves the queries' positions too */
    FAR_LAST_QUERIES_ONLY = 4, /* for the estimate, whose results go to the scratch */
    FAR_EXCHANGED = 8,
    FAR_KEYS_IN_SCRATCH = 16, /* where each sequence has a batch item of its own */
    FAR_OTHER_LIKE_KEYS = 32,
    FAR_OTHER_FROM_WINDOW = 64, /* the other K starts just before the keys that are near some query */
};

/* The orders of the plan kernel. */
typedef struct far_planning {
    far_long low, high, near_low, near_high; /* for an offset of 0 */
    far_long table_offset, table_stride;
    int sequences, q_tokens, k_tokens, max_queries, max_keys; /* the caller's lists must keep within these */
    short kind, options;
    int sparse_prompts;
    short prefix_unit; /* of which a sparse prompt's prefix is a multiple, or 0 if it has none */
    short step_queries;
    far_cutter cutter; /* without packs, only the sequences are described */
    unsigned split_list, arrivals;
    int extents[3]; /* the last members of far_plan */
} far_planning;

/* The options of far_scoring. */
enum {
    FAR_SOFTCAP = 1,
    FAR_ALIBI = 2,
    FAR_SLOPED_BIAS = 4,
    FAR_DROPOUT = 8,
    FAR_SINK_LOGITS = 16,
    FAR_BIAS = 32,
    FAR_MASK = 64,
    FAR_PREFIX = 128,
    FAR_IDS = 256,
    FAR_STORES_WEIGHTS = 512, /* and not logits, in the score matrix */

    FAR_BOOLEAN_MASKS = FAR_MASK | FAR_PREFIX | FAR_IDS,
    FAR_ANY_MASK = FAR_BOOLEAN_MASKS | FAR_BIAS,
    FAR_CHEAP_OPTIONS = FAR_SINK_LOGITS | FAR_STORES_WEIGHTS, /* which no kernel is specialised for */
    FAR_ALL_OPTIONS = 2 * FAR_STORES_WEIGHTS - 1,
};

/* One f32 for each head, in bytes. */
typedef struct far_by_head {
    far_long offset;
    unsigned batch_stride, head_stride;
} far_by_head;

typedef struct far_scoring {
    far_by_head slopes, sink_logits;
    far_long seed;
    unsigned dropout_threshold; /* a weight is kept if its 32 random bits are at least this */
    float softcap;              /* times log2(e) */
    int options;
    int offset;     /* query i stands at position i + offset */
    unsigned masks; /* where the far_masks lie in the plan's scratch */
    int unused;
} far_scoring;

enum {
    FAR_MAX_OFFSET = 1 << 30, /* of far_scoring, either way */
    FAR_CELL_KEYS = 64,
    FAR_WORD_KEYS = 32 * FAR_CELL_KEYS,
};

/* Rows in the plan's scratch, in FAR_ARRAY_UNIT. A stride is 0 where the rows are alike. */
typedef struct far_mask_rows {
    unsigned offset, batch_stride, head_stride, row_stride;
} far_mask_rows;

/* What cl/masks/summarise.cl makes of the masks and the bias. A cell is the queries that agree but for their last
 * `row_shift` bits, of all the heads of a KV head, by FAR_CELL_KEYS keys. For each 32 cells of a row, one word says
 * which have a pair that is seen, and the next which have one that is hidden or biased. */
typedef struct far_masks {
    far_mask_rows cells, prefix_cells;
    far_mask_rows bits, prefix_bits; /* the bool tensors, a bit a key */
    far_mask_rows q_ids, k_ids;
    int row_shift, cell_rows;
} far_masks;

typedef struct far_params {
    far_view views[FAR_VIEW_COUNT];
    union {
        far_positioning positions;
        far_writing writing;
        far_keeping keeping;
        far_projecting projecting;
        far_normalising normalising;
        far_sparse_scratch sparse;
        far_planning planning;
        far_masks masks;
    } of;
    far_scoring scoring;
    far_grid grid;
    far_band band;
    far_paging paging;
    float v_scale;
    float scale;    /* times log2(e): exponents are base 2 */
    float lse_unit; /* ln 2 for a natural lse, 1 for base 2 */
    short reads_state, writes_state;
    int evicts_keys_first; /* from the cache, in the mma path's steps */
    far_stint stint;
} far_params;

#endif

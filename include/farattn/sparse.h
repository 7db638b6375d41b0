/* Sparse prefill: every head attends through a pattern of its own. docs/sparse.md defines the patterns.
 *
 *     const far_pattern pattern = {FAR_VERTICAL_SLASH, .columns = 1000, .offsets = 6096};
 *     far_attend(context, &(far_attention){q, k, v, out, .sparse = &(far_sparse){&pattern, 1}}, NULL);
 *
 * All patterns are causal. There may be fewer queries than keys, and they are then the last ones. Whatever a pattern
 * must estimate or select is computed on the device, within the call. The structs here need not outlive the call. */
#ifndef FARATTN_SPARSE_H
#define FARATTN_SPARSE_H

#include <farattn/attention.h>

#define FAR_MAX_SPARSE_HEADS 1024

typedef enum far_pattern_kind {
    FAR_DENSE = 0,
    FAR_STREAMING,
    FAR_VERTICAL_SLASH,
    FAR_BLOCK_SPARSE,
    FAR_DILATED_1, /* vertical-slash over fixed lines */
    FAR_DILATED_2,
} far_pattern_kind;

/* "dense", "streaming", "vertical-slash", "block-sparse", "dilated-1" or "dilated-2". */
FAR_API const char *far_pattern_name(far_pattern_kind kind);

/* One head's pattern. The fields of other kinds must be zero. */
typedef struct far_pattern { /* NOLINT(clang-analyzer-optin.performance.Padding): grouped by kind */
    far_pattern_kind kind;

    /* Streaming: a query sees the first `sinks` keys and the `window` keys up to its own. The call's last `dense_rows`
     * queries see all earlier keys. */
    int64_t sinks, window, dense_rows;

    /* Vertical-slash: how many lines to estimate. The budgets are raised to 30 columns and 50 offsets, and cut to the
     * number of keys. The first 30 columns and the first `forced_offsets` offsets (default 100) always come first.
     * With given lines all three are left out. */
    int64_t columns, offsets;
    far_optional_int forced_offsets;

    /* Vertical-slash: attend to the lines alone, not to the 64-key tiles around the offsets. This is for judging lines,
     * as it costs more than dense attention. */
    bool exact;

    /* Block-sparse: each block of queries keeps this many blocks of keys (default 100), its own first if
     * `force_diagonal`. With given blocks both are left out. `block_size` is 64, the default, or 32, which is slower;
     * all heads of a call have the same, and keys - queries must be a multiple of it. */
    int64_t blocks;
    bool force_diagonal;
    int64_t block_size;
} far_pattern;

/* The lines of vertical-slash heads: i32 [batch or 1, heads or 1, 1, any count]. Column j is key j, and offset
 * d is the key d places before the query's own. Lists may be empty or unsorted. Entries that are repeated, negative or
 * too large are ignored. */
typedef struct far_lines {
    far_tensor columns, offsets;
} far_lines;

typedef struct far_sparse {
    const far_pattern *patterns;
    int64_t pattern_count; /* 1 for all heads, or one for each query head */

    /* Optional, both or neither: the lines of the FAR_VERTICAL_SLASH heads, in place of an estimate. */
    far_lines lines;

    /* Optional, at most one: the blocks of the FAR_BLOCK_SPARSE heads, in place of a selection. A list is
     * i32 [batch, heads, query blocks, any count], with the rules of lines. A mask is
     * bool [batch, heads, query blocks, key blocks]. Blocks after a query's own stay unseen. */
    far_tensor block_list, block_mask;

    /* With `sequences`, only fresh prompts take the patterns: those with as many queries as keys. The others are dense.
     * `after_prefix` adds the sequences with more keys and at least two queries, unless block-sparse heads would have a
     * prefix that is no multiple of their block. Unless it is 0, `prompts` leaves all but that many leading sequences
     * dense, and takes the batch's place in the size of the scratch and in the shapes above. */
    bool after_prefix;
    int64_t prompts;
} far_sparse;

/* The most columns and offsets that any of these patterns has with that many keys. */
typedef struct far_line_counts {
    int64_t columns, offsets;
} far_line_counts;

FAR_API far_line_counts far_count_lines(const far_pattern *patterns, int64_t pattern_count, int64_t keys);

/* Writes the lines that far_attend() would use for the vertical-slash and dilated heads of `attention`, whose v, out
 * and lse play no part. Each list ascends and is padded with -1, so it must be at least as long as far_count_lines()
 * says. The lists of other heads are left as they are. */
FAR_API far_status far_estimate_lines(far_context *context, const far_attention *attention, const far_lines *lines,
                                      const far_call *call);

/* Likewise writes the blocks that the block-sparse heads select, as a list of at least min(blocks, key blocks). */
FAR_API far_status far_select_blocks(far_context *context, const far_attention *attention, const far_tensor *block_list,
                                     const far_call *call);

#endif

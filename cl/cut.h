/* How a sequence's work is cut into items. The host does it for a uniform batch, and cl/plan.cl for any other. */
#ifndef FAR_CUT_H
#define FAR_CUT_H

enum {
    /* A shorter part costs more in storing and merging its state than it saves. Batch-invariant parts are cut as if
     * their sequence were alone, so a large batch has many. */
    FAR_MIN_PART_KEYS = 256,
    FAR_MIN_INVARIANT_PART_KEYS = 512,

    /* Parts of this many keys hide their own start and end, so more waves of them only even out the load. */
    FAR_LONG_PART_KEYS = 2048,

    /* The K and V of a section. Small sections keep them in the cache. The last is as large as an H100's L2 can bear,
     * so that it has enough short items to even out the end of the launch. */
    FAR_SECTION_BYTES = 8 << 20,
    FAR_LAST_SECTION_BYTES = 24 << 20,
};

static inline far_long far_bound(far_long x, far_long low, far_long high)
{
    return x < low ? low : x > high ? high : x;
}

static inline int far_ranks(far_cutter by, far_sizes of) { return (of.queries + by.item_tokens - 1) / by.item_tokens; }

static inline int far_first_seen(far_cutter by, far_sizes of)
{
    return of.low > 0 ? of.low / by.tile_keys * by.tile_keys : 0;
}

/* The keys that one of its items walks through, at most. */
static inline int far_item_keys(far_cutter by, far_sizes of)
{
    return (int)far_bound((far_long)of.high - of.low + by.item_tokens, 0, of.keys);
}

/* The keys of all its items together, at most. */
static inline far_long far_work(far_cutter by, far_sizes of)
{
    return (far_long)by.packs * far_ranks(by, of) * far_item_keys(by, of);
}

/* Issuing the longest items of many units first balances the load, as long as their keys stay in the cache. */
static inline int far_section(far_cutter by, far_sizes of, int units, int section_bytes)
{
    const int equal_items = of.low <= -of.queries && of.high >= of.keys;
    const int key_heads = equal_items || !of.keys ? 1 : section_bytes / by.key_bytes / of.keys;
    return (int)far_bound((far_long)(key_heads ? key_heads : 1) * by.packs_a_key_head, 1, units);
}

/* Into how many parts it would split, given the far_work() of the whole launch. Unless they are invariant, the
 * sequences that split then have no more than `waves` x `groups` items between them. */
static inline int far_wanted_parts(far_cutter by, far_sizes of, far_long work)
{
    const int keys = far_item_keys(by, of);
    if (!by.groups || !work)
        return 1;
    if (by.is_invariant)
        return (int)far_bound(keys / FAR_MIN_INVARIANT_PART_KEYS, 0, by.groups / by.packs);
    const far_long waves = far_bound(work / ((far_long)by.groups * FAR_LONG_PART_KEYS), 1, by.waves);
    return (int)far_bound(waves * by.groups * keys / work, 0, keys / FAR_MIN_PART_KEYS);
}

/* `batches` such sequences are cut alike. */
static inline far_cut far_cut_of(far_cutter by, far_sizes of, far_long work, int batches)
{
    far_cut cut = {.ranks = far_ranks(by, of), .parts = 1};
    const int first = far_first_seen(by, of), span = of.keys - first, parts = far_wanted_parts(by, of, work);

    /* Most parts of a narrow window's items would be empty. */
    if (parts > 1 && span > by.tile_keys && 2 * far_item_keys(by, of) >= span) {
        cut.first_key = first;
        cut.part_keys = ((span - 1) / parts / by.tile_keys + 1) * by.tile_keys;
        cut.parts = (span - 1) / cut.part_keys + 1;
    }
    const int units = batches * by.packs * cut.parts;
    cut.section = far_section(by, of, units, FAR_SECTION_BYTES);
    cut.last_section = far_section(by, of, units, FAR_LAST_SECTION_BYTES);
    return cut;
}

#endif

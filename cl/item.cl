/* How a launch's work items divide into blocks of rows and segments of keys. */

/* Up to BLOCK_ROWS rows that walk through the keys together. Tokens and keys count from their sequence's first. */
typedef struct {
    int batch, head, token; /* of the first row */
    int tokens;             /* may be 0 or less in an item's later blocks */
    int part;               /* of the keys, or WHOLE */
    int key_head;
    int key_begin, key_end; /* the block visits the segments that start in this interval */
} block;

enum { WHOLE = -1 };

/* Up to TILE_KEYS neighbouring keys that a block visits in one step. */
typedef struct {
    int first, count;
    int other;   /* whether it comes from the pattern's other tensors */
    short edge;  /* whether some row does not see some slot of the tile, so that the mask must be evaluated */
    short mixed; /* whether the masks hide some pair, or the bias changes one */
    int2 detail; /* for the pattern's mask */
} segment;

INLINE far_sizes sizes_of(const job *j, const block *b) { return sequence_of(j, b->batch).sizes; }

/* The position of the sequence's query 0. */
INLINE int offset_of(const job *j, const block *b) { return j->scoring.offset + sequence_of(j, b->batch).offset; }

/* Of this launch. Past the end of a plan it is negative. */
INLINE int item_count(const job *j)
{
    return j->is_planned ? min(plan_of(j)->items - j->stint.first_item, j->grid.items) : j->grid.items;
}

INLINE uint pack_count(const job *j)
{
    return j->grid.listed_heads ? j->grid.listed_heads
                                : (uint)j->grid.heads / j->grid.k_group * j->grid.packs_a_key_head;
}

INLINE block block_at(const job *j, uint item, int block_index)
{
    const far_grid *grid = &j->grid;
    const uint packs = pack_count(j);
    item += j->stint.first_item;

    /* With a plan, each sequence is like a launch of its own. */
    const uint first_batch = j->is_planned ? plan_entries(j)[item / packs] : 0;
    const uint batches = j->is_planned ? 1 : grid->batches;
    const far_sequence own = sequence_of(j, first_batch);
    const far_cut cut = own.cut;
    item -= own.first_entry * packs;

    const uint late_unit = batches * packs * cut.parts - cut.last_section, any_unit = item / cut.ranks;
    const uint first_unit = any_unit < late_unit ? any_unit - any_unit % cut.section : late_unit;
    const uint section = any_unit < late_unit ? min((uint)cut.section, late_unit - first_unit) : cut.last_section;
    const uint in_section = item - first_unit * cut.ranks, rank = in_section / section;
    const uint unit = first_unit + in_section - rank * section;

    const int sequence = unit / packs, part = (uint)sequence / batches;
    const int row_tile = own.sizes.high < own.sizes.keys ? cut.ranks - 1 - rank : rank; /* the costliest go first */
    block b;
    b.batch = first_batch + sequence - part * batches;
    const uint pack = unit - sequence * packs, listed = listed_head(j, pack);
    b.key_head = listed / (grid->listed_heads ? grid->k_group : grid->packs_a_key_head);
    b.head = grid->listed_heads
                 ? listed
                 : b.key_head * grid->k_group + (pack - b.key_head * grid->packs_a_key_head) * grid->pack;
    b.token = (row_tile * BLOCKS + block_index) * grid->block_tokens;
    b.tokens = min(grid->block_tokens, own.sizes.queries - b.token);
    b.part = cut.parts > 1 ? part : WHOLE;
    b.key_begin = part == 0 ? 0 : cut.first_key + part * cut.part_keys;
    b.key_end = part == cut.parts - 1 ? own.sizes.keys : cut.first_key + (part + 1) * cut.part_keys;
    return b;
}

/* Rows, or vectors of rows, divided by the pack. */
#define TOKEN_IN_BLOCK(j, row) ((row) * (j)->grid.pack_reciprocal >> 16)

INLINE int last_head(const job *j, const block *b) { return (b->key_head + 1) * j->grid.k_group - 1; }

INLINE place place_of(const job *j, const block *b, int row)
{
    const int token = TOKEN_IN_BLOCK(j, row), head = b->head + row - token * j->grid.pack;
    return (place){b->batch, min(head, last_head(j, b)), b->token + token,
                   token < b->tokens && head <= last_head(j, b)};
}

/* For persistent kernels, whose work-groups start on the item of their own number and draw a ticket after each item.
 * That makes one ticket an item, and whoever draws the last leaves the counter at zero for the next launch. */
INLINE int draw_item(const job *j)
{
    volatile global int *counter = (volatile global int *)j->workspace + FAR_TICKETS;
    const int ticket = atomic_inc(counter);
    if (ticket == item_count(j) - 1)
        atomic_xchg(counter, 0);
    return (int)get_num_groups(0) + ticket;
}

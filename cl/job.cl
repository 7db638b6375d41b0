/* A launch as a kernel sees it, and how its work items divide into blocks of rows and segments of keys. */

typedef struct {
    tensor q, k, v, out, lse, m, l, o, bias;
    tensor other_k, other_q_or_v;
    global uchar *workspace, *scratch;
    global const far_head *heads;
    far_sparse_scratch sparse;
    far_positioning positions;
    far_grid grid;
    far_band band;
    float scale, lse_unit;
    bool reads_state, writes_state; /* m and l */
    bool writes_o;                  /* in place of the output */
} job;

#define JOB_ARGUMENTS \
    global uchar *q, global uchar *k, global uchar *v, global uchar *out, global uchar *lse, global uchar *m, \
        global uchar *l, global uchar *o, global uchar *bias, global uchar *other_k, global uchar *other_q_or_v, \
        global uchar *workspace, global const void *table, global uchar *scratch, const far_params params

#define DECLARE_JOB(name) \
    job name = {tensor_of(q, params.views[FAR_SLOT_Q]), \
                tensor_of(k, params.views[FAR_SLOT_K]), \
                tensor_of(v, params.views[FAR_SLOT_V]), \
                tensor_of(out, params.views[FAR_SLOT_OUT]), \
                tensor_of(lse, params.views[FAR_SLOT_LSE]), \
                tensor_of(m, params.views[FAR_SLOT_M]), \
                tensor_of(l, params.views[FAR_SLOT_L]), \
                tensor_of(o, params.views[FAR_SLOT_O]), \
                tensor_of(bias, params.views[FAR_SLOT_BIAS]), \
                tensor_of(other_k, params.views[FAR_SLOT_OTHER_K]), \
                tensor_of(other_q_or_v, params.views[FAR_SLOT_OTHER_Q_OR_V]), \
                workspace, \
                scratch, \
                table, \
                params.of.sparse, \
                params.of.positions, \
                params.grid, \
                params.band, \
                params.scale, \
                params.lse_unit, \
                params.reads_state, \
                params.writes_state, \
                params.writes_state && !params.views[FAR_SLOT_OUT].format.type}; \
    specialise(&name)

/* Overwrites the formats with the constants that the kernel was built for, so that branches on them fold away. */
INLINE void specialise(job *j)
{
#ifdef Q_FORMAT
    j->q.format = (far_format){Q_FORMAT};
    j->out.format = (far_format){OUT_FORMAT};
#endif
#ifdef K_FORMAT
    j->k.format = (far_format){K_FORMAT};
    j->v.format = (far_format){V_FORMAT};
    j->o.format = (far_format){O_FORMAT};
#endif
}

/* For far_finish(). */
INLINE void report_fault(const job *j, int fault)
{
    atomic_or((volatile global int *)j->workspace + FAR_FAULTS, fault);
}

/* Up to BLOCK_ROWS rows that walk through the keys together. */
typedef struct {
    int batch, head, token; /* of the first row */
    int tokens;             /* may be 0 or less in an item's later blocks */
    int result_batch;       /* differs from `batch` where the keys are split into parts */
    int key_head;
    int key_begin, key_end; /* the block visits the segments that start in this interval */
} block;

/* Up to TILE_KEYS neighbouring keys that a block visits in one step. */
typedef struct {
    int first, count;
    int other;   /* whether it comes from the pattern's other tensors */
    int edge;    /* whether some row does not see some slot of the tile, so that the mask must be evaluated */
    int2 detail; /* for the pattern's mask */
} segment;

/* The n-th head that a launch covers. */
INLINE int listed_head(const job *j, int n)
{
    return j->grid.listed_heads ? j->heads[j->grid.first_listed + n].listed : n;
}

INLINE global void *array_row(const job *j, far_array array, long row)
{
    return j->scratch + (array.offset + row * array.stride) * FAR_ARRAY_UNIT;
}

INLINE global void *array_at(const job *j, far_array array, int batch, int head)
{
    return array_row(j, array, batch * j->grid.heads + head);
}

INLINE block block_at(const job *j, int item, int block_index)
{
    const far_grid *grid = &j->grid;
    const uint packs = grid->listed_heads ? grid->listed_heads : (uint)grid->heads / grid->pack;
    const uint units = grid->batches * packs * grid->parts;

    const uint late_unit = units - grid->last_section, any_unit = (uint)item / grid->ranks;
    const uint first_unit = any_unit < late_unit ? any_unit - any_unit % grid->section : late_unit;
    const uint section = any_unit < late_unit ? min((uint)grid->section, late_unit - first_unit) : grid->last_section;
    const uint in_section = item - first_unit * grid->ranks, rank = in_section / section;
    const uint unit = first_unit + in_section - rank * section;

    const int sequence = unit / packs, part = (uint)sequence / grid->batches;
    const int row_tile = grid->reverse ? grid->ranks - 1 - rank : rank;
    block b;
    b.batch = sequence - part * grid->batches;
    b.head = listed_head(j, (unit - sequence * packs) * grid->pack);
    b.token = (row_tile * BLOCKS + block_index) * grid->block_tokens;
    b.tokens = min(grid->block_tokens, grid->queries - b.token);
    b.result_batch = sequence;
    b.key_head = (uint)b.head / j->k.group;
    b.key_begin = part == 0 ? 0 : grid->first_key + part * grid->part_keys;
    b.key_end = part == grid->parts - 1 ? grid->keys : grid->first_key + (part + 1) * grid->part_keys;
    return b;
}

/* Rows, or vectors of rows, divided by the pack. */
#define TOKEN_IN_BLOCK(j, row) ((row) * (j)->grid.pack_reciprocal >> 16)

typedef struct {
    int head, token;
    bool live; /* false for the rows that only pad a block */
} place;

INLINE place place_of(const job *j, const block *b, int row)
{
    const int token = TOKEN_IN_BLOCK(j, row);
    return (place){b->head + row - token * j->grid.pack, b->token + token, token < b->tokens};
}

/* For persistent kernels, whose work-groups start on the item of their own number and draw a ticket after each item.
 * That makes one ticket an item, and whoever draws the last leaves the counter at zero for the next launch. */
INLINE int draw_item(const job *j)
{
    volatile global int *counter = (volatile global int *)j->workspace + FAR_TICKETS;
    const int ticket = atomic_inc(counter);
    if (ticket == j->grid.items - 1)
        atomic_xchg(counter, 0);
    return (int)get_num_groups(0) + ticket;
}

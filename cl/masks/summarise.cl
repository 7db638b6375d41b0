/* Writes the far_masks. A work-group takes one word of cells, and each work-item eight keys at a time. The grid's heads
 * are those of the cells, and its k_group is the heads in each. */

#define OCTET 8
#define FOR_OCTETS(key, word, j) \
    for (int key = (word)*FAR_WORD_KEYS + get_local_id(0) * OCTET; \
         key < min(((word) + 1) * FAR_WORD_KEYS, (j)->grid.keys); key += THREADS * OCTET)

/* Enough rows to keep the memory busy, and few enough for a CPU's cache, however they are strided. */
#define ROWS_AT_ONCE 8

/* The part of the tensors that a work-group reads. */
typedef struct {
    int batch, head, word;
    int first_row, rows_end;
} patch;

/* The bit of a key's cell, in the words for seen and for mixed. */
INLINE uint2 cell_bits(int key, bool seen, bool mixed) { return (uint2)(seen, mixed) << key / FAR_CELL_KEYS % 32; }

/* Bit i says whether key + i is below `end`. */
INLINE uint octet_below(int key, int end) { return (1u << clamp(end - key, 0, OCTET)) - 1; }

/* The heads and rows of a patch that differ in a tensor. */
INLINE int heads_of(const job *j, const tensor *t) { return t->head_stride ? j->grid.k_group : 1; }
INLINE int rows_end_of(const tensor *t, const patch *p) { return t->token_stride ? p->rows_end : p->first_row + 1; }

INLINE uint2 summarise_biases(const job *j, global const uchar *row, int key)
{
    const int width = j->bias.format.width;
    const float8 bias = (float8)(load_chunk(&j->bias, row, key), load_chunk(&j->bias, row, key + CHUNK));
    bool seen = false, mixed = min(key + OCTET, j->grid.keys) > width;
    FOR_UNROLLED (i, OCTET) {
        seen |= key + i < width && !is_hiding(((const float *)&bias)[i]);
        mixed |= ((const float *)&bias)[i] != 0.0f;
    }
    return cell_bits(key, seen, mixed);
}

/* A bias that is no mask has soon shown that, and is read no further. */
INLINE uint2 summarise_bias(const job *j, const patch *p)
{
    const int rows_end = rows_end_of(&j->bias, p);
    uint2 cells = 0;
    for (int head = 0; head < heads_of(j, &j->bias); head++)
        for (int first = p->first_row; first < rows_end; first += ROWS_AT_ONCE)
            FOR_OCTETS(key, p->word, j)
            {
                if (cells.x & cells.y & cell_bits(key, true, true).x)
                    continue;
                OVERLAP_LOADS
                for (int row = first; row < min(first + ROWS_AT_ONCE, rows_end); row++)
                    cells |= summarise_biases(j, row_at(&j->bias, p->batch, p->head + head, row), key);
            }
    return cells;
}

INLINE uint load_bools(const tensor *t, global const uchar *row, int key)
{
    uchar8 bytes = 0;
    if (t->format.layout == FAR_ALIGNED && key + OCTET <= t->format.width)
        bytes = *(global const uchar8 *)(row + key);
    else
        for (int i = 0; i < min(OCTET, t->format.width - key); i++)
            ((uchar *)&bytes)[i] = row[(key + i) * t->dim_stride];
    uint bits = 0;
    FOR_UNROLLED (i, OCTET)
        bits |= (((const uchar *)&bytes)[i] != 0) << i;
    return bits;
}

/* Also copies them to `rows`. Patches that share a row of the tensor write the same bits. */
INLINE uint2 summarise_bools(const job *j, const tensor *t, far_mask_rows rows, const patch *p)
{
    uint2 cells = 0;
    for (int head = p->head; head < p->head + heads_of(j, t); head++)
        for (int row = p->first_row; row < rows_end_of(t, p); row++)
            FOR_OCTETS(key, p->word, j)
            {
                const uint real = octet_below(key, j->grid.keys);
                const uint bits = load_bools(t, row_at(t, p->batch, head, row), key) & real;
                ((global uchar *)mask_row(j, rows, p->batch, head, row))[key / OCTET] = bits;
                cells |= cell_bits(key, bits, bits != real);
            }
    return cells;
}

INLINE int id_of(const tensor *ids, int batch, int token) { return *(global const int *)row_at(ids, batch, 0, token); }

/* Goes by the range of the queries' ids. The first patches of each row and column copy the ids. */
INLINE uint2 summarise_ids(const job *j, const far_masks *masks, const patch *p)
{
    global int *q_copies = mask_row(j, masks->q_ids, p->batch, 0, 0);
    global int *k_copies = mask_row(j, masks->k_ids, p->batch, 0, 0);
    int2 range = (int2)(INT_MAX, INT_MIN);
    for (int query = p->first_row; query < p->rows_end; query++) {
        const int id = id_of(query_ids(j), p->batch, query);
        range = (int2)(min(range.x, id), max(range.y, id));
        if (p->word == 0 && query % THREADS == get_local_id(0))
            q_copies[query] = id;
    }
    uint2 cells = 0;
    FOR_OCTETS(first, p->word, j)
    for (int key = first; key < min(first + OCTET, j->grid.keys); key++) {
        const int id = id_of(key_ids(j), p->batch, key);
        cells |= cell_bits(key, id >= range.x && id <= range.y, id != range.x || id != range.y);
        if (p->first_row == 0)
            k_copies[key] = id;
    }
    return cells;
}

/* The union over the work-group. */
INLINE uint2 gather_cells(local uint words[2], uint2 cells)
{
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_local_id(0) == 0)
        words[0] = words[1] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_or(&words[0], cells.x);
    atomic_or(&words[1], cells.y);
    barrier(CLK_LOCAL_MEM_FENCE);
    return (uint2)(words[0], words[1]);
}

INLINE uint2 both(uint2 a, uint2 b) { return (uint2)(a.x & b.x, a.y | b.y); }

KERNEL summarise_masks(JOB_ARGUMENTS)
{
    local uint words[2];
    DECLARE_JOB(j);
    const far_masks masks = params.of.masks;
    const int row_words = DIVIDE_UP(j.grid.keys, FAR_WORD_KEYS);
    const piece own = piece_at(&j, get_group_id(0), masks.cell_rows * row_words, THREADS);
    const int cell_row = own.index / row_words, first_row = cell_row << masks.row_shift;
    const patch p = {own.batch, own.head * j.grid.k_group, own.index % row_words, first_row,
                     min(first_row + (1 << masks.row_shift), j.grid.queries)};

    const uint2 neutral = (uint2)(UINT_MAX, 0);
    uint2 cells = gather_cells(words, has_option(&j, FAR_BIAS) ? summarise_bias(&j, &p) : neutral);
    cells =
        both(cells, gather_cells(words, has_option(&j, FAR_MASK) ? summarise_bools(&j, bool_mask(&j), masks.bits, &p)
                                                                 : neutral));
    cells = both(cells, gather_cells(words, has_option(&j, FAR_IDS) ? summarise_ids(&j, &masks, &p) : neutral));
    const bool takes_prefix = has_option(&j, FAR_PREFIX) && first_row == 0 && own.head == 0;
    const uint2 prefix =
        gather_cells(words, takes_prefix ? summarise_bools(&j, prefix_mask(&j), masks.prefix_bits, &p) : 0);

    if (get_local_id(0) == 0) {
        ((global uint2 *)mask_row(&j, masks.cells, own.batch, own.head, cell_row))[p.word] = cells;
        if (takes_prefix)
            ((global uint2 *)mask_row(&j, masks.prefix_cells, own.batch, 0, 0))[p.word] = prefix;
        if (get_group_id(0) == 0)
            *masks_of(&j) = masks;
    }
    END_DIVERGENCE();
}

/* Stores rows of K and V in their caches. Whatever the type, a piece is one block's worth of columns of both, and each
 * of its SHARERS work-items takes a chunk from either half, as q4_0 packs those two together. The grid's `queries`
 * counts the tokens to write, and its `keys` those of the source. */

#define SHARERS (16 / CHUNK) /* of HALF_BLOCK, which #if cannot read */

#if SHARERS == 1
#define AWAIT_SHARERS()
#else
#define AWAIT_SHARERS() barrier(CLK_LOCAL_MEM_FENCE)
#endif

INLINE const tensor *k_cache(const job *j) { return &j->out; }
INLINE const tensor *v_cache(const job *j) { return &j->o; }
INLINE const tensor *slots(const job *j) { return &j->m; }
INLINE const tensor *picks(const job *j) { return &j->l; }

/* A work-item's part of a row, as it is stored. In q4_0 `low` has all of it. */
typedef struct {
    chunk_bits low, high;
    ushort step;
} share;

typedef struct {
    uint4 blocks[DIVIDE_UP(THREADS / SHARERS * (STEP_BYTES + FAR_QUANT_BLOCK), 16)];
    float2 peaks[THREADS];
} block_memory;

INLINE share load_share(const tensor *t, int batch, int head, int token, int column)
{
    const int type = t->format.type;
    global const uchar *row = row_at(t, batch, head, token);
    share s = {0};
    if (column >= t->format.width)
        return s;
    if (far_is_blocked(type)) {
        global const uchar *block = row + block_offset(type, column), *codes = block + code_offset(type, column);
        s.step = *(global const ushort *)block;
        s.low = fetch_codes(codes);
        if (type == FAR_Q8_0)
            s.high = fetch_codes(codes + HALF_BLOCK);
    } else {
        s.low = load_elements(t, row, column, far_row_bytes(type, 1));
        if (column + HALF_BLOCK < t->format.width)
            s.high = load_elements(t, row, column + HALF_BLOCK, far_row_bytes(type, 1));
    }
    return s;
}

INLINE float block_peak(local float2 *peaks, chunk low, chunk high)
{
    peaks[get_local_id(0)] = (float2)(chunk_peak(low), chunk_peak(high));
    AWAIT_SHARERS();
    local const float2 *shared = peaks + get_local_id(0) / SHARERS * SHARERS;
    float2 halves = shared[0];
    FOR_UNROLLED (i, SHARERS - 1)
        halves = PEAK_OF(halves, shared[i + 1]);
    return PEAK_OF(halves.x, halves.y);
}

INLINE void convert_share(share *s, int from, int to, far_divisor scale, local block_memory *memory)
{
    if (from == to)
        return;
    const chunk low = widen(s->low, from), high = widen(s->high, from);
    if (far_is_blocked(to)) {
        const float step = step_for(block_peak(memory->peaks, low, high), to), inverse = inverse_of_step(step);
        s->step = step_bits(step);
        s->high = codes_of(high, inverse, to);
        s->low = codes_of(low, inverse, to) | (to == FAR_Q4_0 ? s->high << 4 : (chunk_bits)0);
    } else if (is_fp8(to)) {
        s->low = fp8_bits(low, to, scale);
        s->high = fp8_bits(high, to, scale);
    } else {
        s->low = float_bits(low, to);
        s->high = float_bits(high, to);
    }
}

INLINE void copy_word(global uchar *to, local const uchar *from, int bytes)
{
    if (bytes == 16)
        *(global uint4 *)to = *(local const uint4 *)from;
    else if (bytes == 8)
        *(global uint2 *)to = *(local const uint2 *)from;
    else if (bytes == 4)
        *(global uint *)to = *(local const uint *)from;
    else
        *(global ushort *)to = *(local const ushort *)from;
}

/* A block is aligned to two bytes only, and a GPU would send each such store to memory on its own. But a run of 2, 4 or
 * 8 blocks is whole words of 4, 8 or 16 bytes, so its work-items put it together in local memory. */
INLINE void store_blocks(const tensor *t, global uchar *row, int column, int row_pieces, const share *s, bool live,
                         local block_memory *memory)
{
    const int type = t->format.type, block_bytes = far_row_bytes(type, FAR_QUANT_BLOCK), id = get_local_id(0);
    local uchar *block = (local uchar *)memory->blocks + id / SHARERS * block_bytes;
    if (id % SHARERS == 0)
        *(local ushort *)block = s->step;
    stage_codes(block + code_offset(type, column), s->low);
    if (type == FAR_Q8_0)
        stage_codes(block + code_offset(type, column + HALF_BLOCK), s->high);
    AWAIT_SHARERS();

    const int alignment =
        min(far_row_alignment(type, t->format.width), far_row_alignment(type, row_pieces * FAR_QUANT_BLOCK));
    const int word = SHARERS > 1 && t->format.layout == FAR_ALIGNED ? alignment : STEP_BYTES;
    const int writers = word / STEP_BYTES * SHARERS, writer = id % writers, words = block_bytes / STEP_BYTES;
    const int run_start = -(writer / SHARERS) * block_bytes;
    if (live && column < t->format.width)
        for (int i = writer; i < words; i += writers)
            copy_word(row + block_offset(type, column) + run_start + i * word, block + run_start + i * word, word);
}

INLINE void store_share(const tensor *t, global uchar *row, int column, int row_pieces, const share *s, bool live,
                        local block_memory *memory)
{
    const int type = t->format.type;
    if (far_is_blocked(type)) {
        store_blocks(t, row, column, row_pieces, s, live, memory);
    } else if (live && column < t->format.width) {
        store_elements(t, row, column, far_row_bytes(type, 1), s->low);
        if (column + HALF_BLOCK < t->format.width)
            store_elements(t, row, column + HALF_BLOCK, far_row_bytes(type, 1), s->high);
    }
}

INLINE int entry_or(const tensor *list, int batch, int head, int token, int otherwise)
{
    return is_present(list) ? *(global const int *)row_at(list, batch, head, token) : otherwise;
}

INLINE bool may_follow(const job *j, int entry, int end, int fault)
{
    if (entry >= end)
        report_fault(j, fault);
    return entry >= 0 && entry < end;
}

/* Rows count through batch, heads and tokens, so that a step of many sequences fills its work-groups too. */
INLINE void write_piece(const job *j, const far_writing *writing, uint index, local block_memory memory[2])
{
    const int row_pieces = DIVIDE_UP(LARGER(j->k.format.width, j->v.format.width), FAR_QUANT_BLOCK);
    const uint together = k_cache(j)->format.layout == FAR_PIECES ? FAR_ROWS_TOGETHER : 1, run = index / together;
    const uint row = run / row_pieces * together + index % together, sequence = row / j->grid.queries;
    const int batch = sequence / j->grid.heads, head = sequence % j->grid.heads, token = row % j->grid.queries;
    const int column = run % row_pieces * FAR_QUANT_BLOCK + get_local_id(0) % SHARERS * CHUNK;

    const int source = batch < j->grid.batches ? entry_or(picks(j), batch, head, token, token) : -1;
    share keys = {0}, values = {0};
    int slot = -1;
    if (may_follow(j, source, j->grid.keys, FAR_BAD_PICK)) {
        slot = entry_or(slots(j), batch, 0, token, token);
        keys = load_share(&j->k, batch, (uint)head / j->grid.k_group, source, column);
        values = load_share(&j->v, batch, (uint)head / j->grid.k_group, source, column);
    }
    convert_share(&keys, j->k.format.type, k_cache(j)->format.type, writing->k_scale, &memory[0]);
    convert_share(&values, j->v.format.type, v_cache(j)->format.type, writing->v_scale, &memory[1]);

    const bool live = may_follow(j, slot, writing->slots, FAR_BAD_SLOT), paged = live && is_present(slots(j));
    const int page = paged ? (uint)slot / writing->page_size : batch;
    const int place = paged ? slot - page * writing->page_size : token;
    store_share(k_cache(j), row_at(k_cache(j), page, head, place), column, row_pieces, &keys, live, &memory[0]);
    store_share(v_cache(j), row_at(v_cache(j), page, head, place), column, row_pieces, &values, live, &memory[1]);
}

KERNEL write_kv(JOB_ARGUMENTS)
{
    local block_memory memory[2];
    DECLARE_JOB(j);
    const far_writing writing = params.of.writing;
#if SHARERS == 1
    const uint each = DIVIDE_UP(j.grid.items, (uint)get_num_groups(0));
    const uint first = j.stint.first_item * THREADS + get_global_id(0) * each;
    for (uint index = first; index < first + each; index++)
        write_piece(&j, &writing, index, memory);
#else
    write_piece(&j, &writing, work_item(&j) / SHARERS, memory);
    END_DIVERGENCE();
#endif
}

/* How K and V become 16-bit tiles in local memory. Rows that can be copied as they are arrive in a ring of STAGES
 * stages, well ahead of their use; quantised ones are then expanded into the team's spare tile. Any others go there
 * through registers, when they are needed.
 *
 * The host works out the pitches, in bytes: see src/engine/path_mma.c. That of a stage is 0 for rows that pass it by.
 */

#define LINE_BYTES 128
#define K_STAGE_BYTES ROUND_UP(WARP_KEYS *K_STAGE_PITCH, LINE_BYTES)
#define STAGE_BYTES (K_STAGE_BYTES + ROUND_UP(WARP_KEYS * V_STAGE_PITCH, LINE_BYTES))

typedef struct __attribute__((aligned(LINE_BYTES))) {
    uchar bytes[STAGES * STAGE_BYTES + WARP_KEYS * SPARE_PITCH];
} team_memory;

/* Eight floats of padding spread a warp's rows over the banks. */
typedef struct __attribute__((aligned(16))) {
    float o[BLOCK_ROWS][DEEP * WARP_COLUMNS + 8];
    float m[BLOCK_ROWS], l[BLOCK_ROWS];
} team_result;

typedef struct group_memory {
    union {
        team_memory teams[ACROSS];
#if FOR_STEPS
        team_result results[ACROSS];
#endif
    } of;
#if DEEP > 1
    float4 partial_scores[THREADS / 32][OWN_KEYS / 2][32];
#endif
#if SUMS_DIAGONALS
    weights_row weights[BLOCK_ROWS];
#endif
    int is_last_part;
} group_memory;

/* K or V. Everything but the addresses is a constant. */
typedef struct {
    const tensor *kv;
    int columns; /* with the zeros that pad them */
    int stage_pitch;
    local uchar *stage;
    int tile_type, tile_pitch;
    local uchar *tile;
} operand;

INLINE operand operand_of(const tile *t, const job *j, bool is_v)
{
    local uchar *memory = t->path.memory->of.teams[team()].bytes;
    operand o = {.kv = is_v ? &j->v : &j->k,
                 .columns = DEEP * (is_v ? WARP_COLUMNS : WARP_DEPTH),
                 .stage_pitch = is_v ? V_STAGE_PITCH : K_STAGE_PITCH,
                 .stage = memory + t->path.stage * STAGE_BYTES + (is_v ? K_STAGE_BYTES : 0)};
    const int type = o.kv->format.type;
    const bool is_ready = o.stage_pitch && (type == FAR_F16 || type == FAR_BF16);
    o.tile_type = type == FAR_BF16 ? FAR_BF16 : FAR_F16;
    o.tile_pitch = is_ready ? o.stage_pitch : SPARE_PITCH;
    o.tile = is_ready ? o.stage : memory + STAGES * STAGE_BYTES;
    return o;
}

/* Where a row's byte lies in a tile. Rows of whole lines are spread over the banks by the order of their pieces, and
 * not by padding: a copy that straddles two lines of local memory asks the L2 cache twice. */
INLINE uint tile_offset(int pitch, uint row, uint byte)
{
    return row * pitch + (pitch % LINE_BYTES ? byte : byte ^ row % 8 * FAR_PIECE_BYTES);
}

/* The address of such a byte, but a constant multiple of eight rows and of some power of two of bytes further on.
 * Unless warps divide the columns, `byte` is below that power, and one register then serves all those addresses. */
INLINE uint tile_address(local const uchar *tile, int pitch, uint row, uint byte, int rows, int bytes)
{
    const int in_line = bytes % LINE_BYTES, beyond = rows * pitch + bytes - in_line;
    if (DEEP > 1 || pitch % LINE_BYTES)
        return local_address(tile) + tile_offset(pitch, row, byte + in_line) + beyond;
    return ((local_address(tile) + tile_offset(pitch, row, byte)) ^ in_line) + beyond;
}

/* The most bytes that one copy can take of such a row. */
INLINE int copy_unit(far_format format)
{
    const int bytes = far_row_bytes(format.type, format.width) | FAR_PIECE_BYTES;
    return format.layout == FAR_QUADS ? far_row_bytes(format.type, 4) : bytes & -bytes;
}

/* Eight lanes copy a row, so that they cover a whole line of the cache. */
#define COPY_LANES 8
#define COPY_PASSES DIVIDE_UP(WARP_KEYS *COPY_LANES, TEAM_THREADS)

#define PASS_ROWS (TEAM_THREADS / COPY_LANES)

INLINE int copied_row(int pass) { return pass * PASS_ROWS + team_thread() / COPY_LANES; }

INLINE void start_row(const job *j, const operand *o, const block *b, const segment *s, int pass, const spot *spots)
{
    const int row = copied_row(pass);
    const spot at = spots[PAGED ? pass : 0];
    const far_format format = o->kv->format;
    const int unit = copy_unit(format), bytes = far_row_bytes(format.type, format.width);
    const int padded = far_row_bytes(format.type, o->columns), own = team_thread() % COPY_LANES;
    long stride = format.layout == FAR_PIECES ? key_source(j, o->kv, s).dim_stride : unit;
    global const uchar *from = key_row(j, o->kv, b, s, at);
    if (!PAGED)
        from += pass * PASS_ROWS * key_source(j, o->kv, s).token_stride;
    bool read = warp_first_key() + row < s->count;
    if (PAGED && at.item == BAD_PAGE) {
        from = j->workspace + FAR_NAN_ROW;
        stride = unit;
        read &= o->kv == &j->k;
    }
    FOR_UNROLLED (turn, DIVIDE_UP(padded, COPY_LANES * unit)) {
        const int piece = turn * COPY_LANES + own;
        const bool is_real = bytes == padded || piece * unit < bytes;
        if (piece * unit < padded)
            start_copy(tile_address(o->stage, o->stage_pitch, copied_row(pass % 2), own * unit,
                                    pass / 2 * 2 * PASS_ROWS, turn * COPY_LANES * unit),
                       from + (is_real ? piece * stride : 0), unit, read && is_real, j->evicts_keys_first);
    }
}

/* All pages are looked up before any is needed. Only that look-up must keep below the count. */
INLINE void start_rows(const job *j, const operand *k, const operand *v, const block *b, const segment *s)
{
    spot keys[COPY_PASSES], values[COPY_PASSES];
    bool has_bad_page = false;
    FOR_UNROLLED (pass, COPY_PASSES) {
        const int slot = min(warp_first_key() + copied_row(pass), PAGED ? s->count - 1 : INT_MAX);
        keys[pass] = locate_slot(j, k->kv, b, s, slot);
        values[pass] = OTHER_K == OTHER_V ? keys[pass] : locate_slot(j, v->kv, b, s, slot);
        has_bad_page |= PAGED && values[pass].item == BAD_PAGE;
    }
    FOR_UNROLLED (pass, COPY_PASSES)
        if (WARP_KEYS * COPY_LANES % TEAM_THREADS == 0 || copied_row(pass) < WARP_KEYS) {
            if (k->stage_pitch)
                start_row(j, k, b, s, pass, keys);
            if (v->stage_pitch)
                start_row(j, v, b, s, pass, values);
        }
    if (has_bad_page)
        report_fault(j, FAR_BAD_PAGE);
}

/* Whether the team's rows lie in memory just as they will in the stage. Rows of blocks are rarely a multiple of 16
 * bytes, but can then be copied in such pieces all the same. */
INLINE bool is_one_run(const job *j, const operand *o, const block *b, const segment *s, spot first)
{
    const far_format format = o->kv->format;
    if (!o->stage_pitch)
        return true;
    return far_is_blocked(format.type) && o->stage_pitch == far_row_bytes(format.type, format.width) &&
           o->kv->token_stride == o->stage_pitch && (ulong)key_row(j, o->kv, b, s, first) % FAR_PIECE_BYTES == 0;
}

INLINE void start_run(const job *j, const operand *o, const block *b, const segment *s, spot first)
{
    const int bytes = WARP_KEYS * o->stage_pitch;
    global const uchar *from = key_row(j, o->kv, b, s, first) + team_thread() * FAR_PIECE_BYTES;
    const uint to = local_address(o->stage) + team_thread() * FAR_PIECE_BYTES;
    FOR_UNROLLED (pass, DIVIDE_UP(bytes, TEAM_THREADS * FAR_PIECE_BYTES)) {
        const int done = pass * TEAM_THREADS * FAR_PIECE_BYTES;
        if (done + (int)team_thread() * FAR_PIECE_BYTES < bytes)
            start_copy(to + done, from + done, FAR_PIECE_BYTES, true, j->evicts_keys_first);
    }
}

/* Into the tile's current stage. */
INLINE void start_segment(const tile *t, const job *j, const block *b, const segment *s)
{
    const operand k = operand_of(t, j, false), v = operand_of(t, j, true);
    if (far_is_blocked(j->k.format.type) && !OTHER_K && warp_first_key() + WARP_KEYS <= s->count) {
        const spot first = locate_slot(j, k.kv, b, s, warp_first_key());
        const bool in_one_page = !PAGED || (first.item != BAD_PAGE && first.token + WARP_KEYS <= j->paging.page_size);
        if (in_one_page && is_one_run(j, &k, b, s, first) && is_one_run(j, &v, b, s, first)) {
            start_run(j, &k, b, s, first);
            start_run(j, &v, b, s, first);
            return;
        }
    }
    start_rows(j, &k, &v, b, s);
}

/* Neighbouring threads take neighbouring rows, which spreads them over the banks. */
INLINE void expand_stage(const operand *o)
{
    const int type = o->kv->format.type, run = run_columns(type), runs = WARP_KEYS * (o->columns / run);
    FOR_UNROLLED (pass, DIVIDE_UP(runs, TEAM_THREADS)) {
        const uint n = pass * TEAM_THREADS + team_thread(), row = n % WARP_KEYS, column = n / WARP_KEYS * run;
        if (runs % TEAM_THREADS == 0 || n < runs)
            expand_run((local uint4 *)(o->tile + row * o->tile_pitch + 2 * column),
                       (local const uint *)(o->stage + tile_offset(o->stage_pitch, row, far_row_bytes(type, column))),
                       type);
    }
}

/* Likewise, which suits a transposed tensor, and lets a thread keep to one row. */
INLINE void gather_tile(const job *j, const operand *o, const block *b, const segment *s)
{
    enum { ROWS_AT_ONCE = SMALLER(WARP_KEYS, TEAM_THREADS), SHARERS = TEAM_THREADS / ROWS_AT_ONCE };
    FOR_ROLLED (pass, WARP_KEYS / ROWS_AT_ONCE) {
        const int row = pass * ROWS_AT_ONCE + team_thread() % ROWS_AT_ONCE, slot = warp_first_key() + row;
        const spot at = locate_slot(j, o->kv, b, s, min(slot, s->count - 1));
        const bool is_bad = is_in_bad_page(j, at);
        const tensor source = key_source(j, o->kv, s);
        global const uchar *from = key_row(j, o->kv, b, s, (spot){is_bad ? 0 : at.item, at.token});
        OVERLAP_LOADS
        for (int turn = 0; turn < DIVIDE_UP(o->columns, SHARERS * CHUNK); turn++) {
            const int column = (turn * SHARERS + team_thread() / ROWS_AT_ONCE) * CHUNK;
            const chunk x = load_chunk(&source, from, column), unread = is_bad && o->kv == &j->k ? NAN : 0.0f;
            if (column < o->columns)
                *(local ushort4 *)(o->tile + row * o->tile_pitch + 2 * column) =
                    narrow(slot < s->count && !is_bad ? x : unread, o->tile_type);
        }
    }
}

/* The tile of the current segment's K or V. */
INLINE operand take_tile(const tile *t, const job *j, const block *b, const segment *s, bool is_v)
{
    const operand o = operand_of(t, j, is_v && !V_IN_K);
    const int type = o.kv->format.type;
    if ((is_v && V_IN_K) || (o.stage_pitch && type == o.tile_type))
        return o;
    if (is_v)
        sync_team(); /* K may be in the spare tile */
    if (o.stage_pitch)
        expand_stage(&o);
    else
        gather_tile(j, &o, b, s);
    sync_team();
    return o;
}

/* A walk that runs STAGES - 1 segments ahead of the products. */
#define PATH_LOADS_AHEAD
typedef struct {
    walk walk;
    bool has_ended;
    int started;
    segment queue[STAGES]; /* the oldest first; one with no keys stands for none */
} feed;

INLINE feed feed_begin(const job *j, const block *b) { return (feed){walk_begin(j, b)}; }

INLINE bool next_segment(tile *t, const job *j, const block *b, feed *f, segment *s)
{
    /* One barrier can both free the latest stage and publish the next. A lone warp's cost nothing, and it does better
     * to start its copies before it waits. */
    const bool waits_early = TEAM_THREADS > 32 && STAGES > 1 && f->started;
    if (waits_early)
        WAIT_FOR_STAGES(LARGER(STAGES - 2, 0));
    sync_team();
#pragma unroll 1
    do {
        FOR_UNROLLED (i, STAGES - 1)
            f->queue[i] = f->queue[i + 1];
        segment *newest = &f->queue[STAGES - 1];
        f->has_ended = f->has_ended || !next_seen(j, b, &f->walk, newest);
        if (f->has_ended)
            newest->count = 0;
        else
            start_segment(t, j, b, newest);
        end_stage();
        t->path.stage = t->path.stage == STAGES - 1 ? 0 : t->path.stage + 1;
    } while (++f->started < STAGES);
    *s = f->queue[0];

    /* The first copies are under way by now. */
    if (TAKES_Q_IN_LOOP && s->count && t->path.q_source != (OTHER_Q && s->other))
        take_queries(t, j, b, s);
    if (!waits_early) {
        wait_for_oldest_stage();
        sync_team();
    }
    return s->count;
}

/* How K and V become 16-bit tiles in local memory. Rows that can be copied as they are arrive in a ring of STAGES
 * stages, well ahead of their use; quantised ones are then expanded into the team's spare tile. Any others go there
 * through registers, when they are needed. */

/* K or V. Everything but the addresses is a constant. */
typedef struct {
    const tensor *kv;
    int columns; /* with the zeros that pad them */
    int tile_type;
    area stage, tile;
} operand;

INLINE operand operand_of(const tile *t, const job *j, bool is_v)
{
    local uchar *memory = t->path.memory->of.teams[team()].bytes;
    const tensor *kv = is_v ? &j->v : &j->k;
    const int pitch = is_v ? V_STAGE_PITCH : K_STAGE_PITCH,
              tile_type = kv->format.type == FAR_BF16 ? FAR_BF16 : FAR_F16;
    const bool as_page = pitch && kv->format.layout < FAR_CONTIGUOUS, is_ready = pitch && kv->format.type == tile_type;
    local uchar *stage = memory + t->path.stage * STAGE_BYTES + (is_v ? K_STAGE_BYTES : 0);
    return (operand){
        kv,
        DEEP * (is_v ? WARP_COLUMNS : WARP_DEPTH),
        tile_type,
        {stage, pitch, as_page},
        {is_ready ? stage : memory + STAGES * STAGE_BYTES, is_ready ? pitch : SPARE_PITCH, is_ready && as_page}};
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
    global const uchar *from = key_row(j, o->kv, b, s, at);
    if (!PAGED)
        from += pass * PASS_ROWS * key_source(j, o->kv, s).token_stride;
    bool read = warp_first_key() + row < s->count;
    if (PAGED && at.item == BAD_PAGE) {
        from = j->workspace + FAR_NAN_ROW;
        read &= o->kv == &j->k;
    }
    FOR_UNROLLED (turn, DIVIDE_UP(padded, COPY_LANES * unit)) {
        const int byte = (turn * COPY_LANES + own) * unit;
        const bool is_real = bytes == padded || byte < bytes;
        const uint to =
            address_in(o->stage, copied_row(pass % 2), own * unit, pass / 2 * 2 * PASS_ROWS, turn * COPY_LANES * unit);
        if (byte < padded)
            start_copy(to, from + (is_real ? byte : 0), unit, read && is_real ? unit : 0, j->evicts_keys_first);
    }
}

/* In vLLM's pages a line has a piece of each key of K, or a column of V. Neighbouring threads go along it. */
INLINE void start_lines(const job *j, const operand *o, const block *b, const segment *s)
{
    const bool is_k = o->kv == &j->k;
    const far_format format = o->kv->format;
    const int piece_keys = is_k ? 1 : 8, along = 16 / piece_keys, down = TEAM_THREADS / along;
    const int lines = is_k ? far_row_bytes(format.type, format.width) / FAR_PIECE_BYTES : format.width;
    const int padded = o->stage.pitch / along;
    FOR_UNROLLED (sixteen, WARP_KEYS / 16) {
        const int row = 16 * sixteen + team_thread() % along * piece_keys, slot = warp_first_key() + row;
        const spot at = locate_slot(j, o->kv, b, s, min(slot, s->count - 1) & -piece_keys);
        const bool is_bad = is_in_bad_page(j, at);
        const int keys = is_bad && !is_k ? 0 : clamp(s->count - slot, 0, piece_keys);
        global const uchar *from = is_bad ? j->workspace + FAR_NAN_ROW : key_row(j, o->kv, b, s, at);
        const long stride = is_bad ? 0 : o->kv->dim_stride;
        FOR_UNROLLED (pass, DIVIDE_UP(padded, down)) {
            const int line = pass * down + team_thread() / along;
            const bool is_real = lines == padded || line < lines;
            const uint to =
                is_k ? offset_in(o->stage, row, line * FAR_PIECE_BYTES) : octet_offset(o->stage, row / 8, line);
            if (padded % down == 0 || line < padded)
                start_copy(local_address(o->stage.bytes) + to, from + (is_real ? line * stride : 0), FAR_PIECE_BYTES,
                           is_real ? keys * FAR_PIECE_BYTES / piece_keys : 0, j->evicts_keys_first);
        }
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
            if (k->stage.pitch)
                start_row(j, k, b, s, pass, keys);
            if (v->stage.pitch && !v->stage.as_page)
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
    if (!o->stage.pitch)
        return true;
    return far_is_blocked(format.type) && o->stage.pitch == far_row_bytes(format.type, format.width) &&
           o->kv->token_stride == o->stage.pitch && (ulong)key_row(j, o->kv, b, s, first) % FAR_PIECE_BYTES == 0;
}

INLINE void start_run(const job *j, const operand *o, const block *b, const segment *s, spot first)
{
    const int bytes = WARP_KEYS * o->stage.pitch;
    global const uchar *from = key_row(j, o->kv, b, s, first) + team_thread() * FAR_PIECE_BYTES;
    const uint to = local_address(o->stage.bytes) + team_thread() * FAR_PIECE_BYTES;
    FOR_UNROLLED (pass, DIVIDE_UP(bytes, TEAM_THREADS * FAR_PIECE_BYTES)) {
        const int done = pass * TEAM_THREADS * FAR_PIECE_BYTES;
        if (done + (int)team_thread() * FAR_PIECE_BYTES < bytes)
            start_copy(to + done, from + done, FAR_PIECE_BYTES, FAR_PIECE_BYTES, j->evicts_keys_first);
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
    if (k.stage.as_page)
        start_lines(j, &k, b, s);
    else
        start_rows(j, &k, &v, b, s);
    if (v.stage.as_page)
        start_lines(j, &v, b, s);
}

/* Neighbouring threads take neighbouring rows, which spreads them over the banks. */
INLINE void expand_stage(const operand *o)
{
    const int type = o->kv->format.type, run = run_columns(type), runs = WARP_KEYS * (o->columns / run);
    FOR_UNROLLED (pass, DIVIDE_UP(runs, TEAM_THREADS)) {
        const uint n = pass * TEAM_THREADS + team_thread(), row = n % WARP_KEYS, column = n / WARP_KEYS * run;
        if (runs % TEAM_THREADS == 0 || n < runs)
            expand_run((local uint4 *)(o->tile.bytes + row * o->tile.pitch + 2 * column),
                       (local const uint *)(o->stage.bytes + offset_in(o->stage, row, far_row_bytes(type, column))),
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
                *(local ushort4 *)(o->tile.bytes + row * o->tile.pitch + 2 * column) =
                    narrow(slot < s->count && !is_bad ? x : unread, o->tile_type);
        }
    }
}

/* The tile of the current segment's K or V. */
INLINE operand take_tile(const tile *t, const job *j, const block *b, const segment *s, bool is_v)
{
    const operand o = operand_of(t, j, is_v && !V_IN_K);
    const int type = o.kv->format.type;
    if ((is_v && V_IN_K) || (o.stage.pitch && type == o.tile_type))
        return o;
    if (is_v)
        sync_team(); /* K may be in the spare tile */
    if (o.stage.pitch)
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

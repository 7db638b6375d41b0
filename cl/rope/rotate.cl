/* Turns the first WIDTH elements of each row, and copies the rest. A work-item takes a chunk of pairs, or of the rest,
 * in FAR_HEADS_TOGETHER heads, which share the cost of its angles. The grid's `heads` counts such groups, and its
 * `keys` the heads.
 *
 * With two OUTPUTS, the rows are read once and turned in two ways. */

#define PAIRS (WIDTH / 2)
#define PAIR_CHUNKS DIVIDE_UP(PAIRS, CHUNK)
#define ROW_CHUNKS (PAIR_CHUNKS + DIVIDE_UP(DIM - WIDTH, CHUNK))
#define HEADS_IN_FLIGHT (16 / CHUNK) /* enough loads at once to fill a GPU's memory bus */

typedef struct {
    chunk cos, sin;
} turn;

/* Some of a tensor's columns. Field by field, as copying the struct would make NVIDIA's compiler keep it in memory. */
INLINE tensor columns_of(const tensor *t, int first, int width)
{
    const int type = t->format.type, layout = t->format.layout;
    const long stride = layout == FAR_STRIDED ? t->dim_stride : type == FAR_F32 ? 4 : 2;
    return (tensor){t->base + first * stride,
                    t->batch_stride,
                    t->head_stride,
                    t->token_stride,
                    t->dim_stride,
                    {type, first % CHUNK ? SMALLER(layout, FAR_CONTIGUOUS) : layout, width}};
}

INLINE turn turn_from_tables(const job *j, int batch, int row, int pair)
{
    const tensor cosines = columns_of(cos_table(j), 0, PAIRS), sines = columns_of(sin_table(j), 0, PAIRS);
    return (turn){load_chunk(&cosines, row_at(&cosines, batch, 0, row), pair),
                  load_chunk(&sines, row_at(&sines, batch, 0, row), pair)};
}

INLINE turn turn_from_pairs(const job *j, global const far_pair *pairs, long position, int first)
{
    float half_turns[CHUNK], gains[CHUNK];
    FOR_UNROLLED (i, CHUNK) {
        const far_pair pair = pairs[min(first + i, PAIRS - 1)];
        half_turns[i] = (int)(((ulong)position * pair.step + pair.phase) >> 32) * 0x1p-31f;
        gains[i] = pair.slope == 0.0f ? pair.gain : pair.gain * exp2(pair.slope * (position - j->positions.center));
    }
    const chunk angle = WIDE(vload)(0, half_turns), gain = WIDE(vload)(0, gains);
    return (turn){cospi(angle) * gain, sinpi(angle) * gain};
}

/* The two elements of a chunk of pairs. */
typedef struct {
    chunk x, y;
} pairs;

INLINE pairs load_pairs(const tensor *t, spot at, int head, int first)
{
    const tensor low = columns_of(t, 0, INTERLEAVED ? WIDTH : PAIRS), high = columns_of(t, PAIRS, PAIRS);
    global const uchar *row = row_at(&low, at.item, head, at.token);
    if (!INTERLEAVED)
        return (pairs){load_chunk(&low, row, first), load_chunk(&high, row_at(&high, at.item, head, at.token), first)};
    const chunk a = load_chunk(&low, row, 2 * first), b = load_chunk(&low, row, 2 * first + CHUNK);
    return (pairs){(chunk)(a.even, b.even), (chunk)(a.odd, b.odd)};
}

INLINE void store_pairs(const tensor *t, spot at, int head, int first, pairs p)
{
    const tensor low = columns_of(t, 0, INTERLEAVED ? WIDTH : PAIRS), high = columns_of(t, PAIRS, PAIRS);
    global uchar *row = row_at(&low, at.item, head, at.token);
    if (INTERLEAVED) {
        chunk a, b;
        a.even = p.x.lo, a.odd = p.y.lo;
        b.even = p.x.hi, b.odd = p.y.hi;
        store_chunk(&low, row, 2 * first, a);
        store_chunk(&low, row, 2 * first + CHUNK, b);
    } else {
        store_chunk(&low, row, first, p.x);
        store_chunk(&high, row_at(&high, at.item, head, at.token), first, p.y);
    }
}

/* Both have one format. */
INLINE tensor output_of(const job *j, int n)
{
    const tensor *t = n == 0 ? &j->out : &j->other_q_or_v;
    const far_format like = j->out.format;
    return (tensor){t->base,         t->batch_stride, t->head_stride,
                    t->token_stride, t->dim_stride,   {like.type, like.layout, like.width}};
}

/* Where a token is read and written, and where it stands. */
typedef struct {
    spot from, to;
    long position;
} route;

/* In place, a store may alias the next load, so each batch of loads is written out before its stores. */
INLINE void turn_heads(const job *j, route r, int head, int heads_end, int first, const turn by[OUTPUTS])
{
    for (; head < heads_end; head += HEADS_IN_FLIGHT) {
        pairs loaded[HEADS_IN_FLIGHT];
        FOR_UNROLLED (i, HEADS_IN_FLIGHT)
            loaded[i] = load_pairs(&j->q, r.from, min(head + i, heads_end - 1), first);
        FOR_UNROLLED (n, OUTPUTS)
            FOR_UNROLLED (i, HEADS_IN_FLIGHT) {
                const tensor out = output_of(j, n);
                const chunk x = loaded[i].x, y = loaded[i].y, cosine = by[n].cos, sine = by[n].sin;
                if (head + i < heads_end)
                    store_pairs(&out, r.to, head + i, first, (pairs){x * cosine - y * sine, y * cosine + x * sine});
            }
    }
}

INLINE void copy_heads(const job *j, route r, int head, int heads_end, int first, float gain)
{
    const tensor from = columns_of(&j->q, WIDTH, DIM - WIDTH);
    for (; head < heads_end; head += HEADS_IN_FLIGHT) {
        chunk loaded[HEADS_IN_FLIGHT];
        FOR_UNROLLED (i, HEADS_IN_FLIGHT)
            loaded[i] =
                load_chunk(&from, row_at(&from, r.from.item, min(head + i, heads_end - 1), r.from.token), first);
        FOR_UNROLLED (n, OUTPUTS)
            FOR_UNROLLED (i, HEADS_IN_FLIGHT) {
                const tensor out = output_of(j, n), to = columns_of(&out, WIDTH, DIM - WIDTH);
                if (head + i < heads_end)
                    store_chunk(&to, row_at(&to, r.to.item, head + i, r.to.token), first, loaded[i] * gain);
            }
    }
}

INLINE bool is_needed(const job *j, int batch, long position)
{
    if (!j->positions.near_queries)
        return true;
    global const int2 *ranges = array_row(j, j->positions.q_ranges, batch);
    const int queries = j->is_planned ? sequence_of(j, batch).sizes.queries : j->positions.near_queries;
    bool near = false;
    for (int granule = 0; granule * FAR_POSITION_GRANULE < queries; granule++)
        near |=
            ranges[granule].x - position < j->positions.window && position - ranges[granule].y < j->positions.window;
    return near;
}

/* For the n-th token that the launch takes of a sequence. Returns whether there is one. */
INLINE bool find_route(const job *j, int batch, int n, route *r)
{
    if (!j->is_planned) {
        *r = (route){{batch, n}, {batch, n}, position_of(j, position_ids(j), j->positions.track, batch, n)};
        return true;
    }
    const far_sequence own = sequence_of(j, batch);
    const int turns = j->positions.turns;
    if (turns == FAR_TURNS_QUERIES) {
        if (n >= own.sizes.queries || !own.sizes.keys)
            return false;
        const spot at = {batch, own.q_first + n};
        *r = (route){at, at, position_of(j, position_ids(j), query_track(j, &own), batch, n)};
        return true;
    }
    const int key = turns == FAR_TURNS_NEAR_KEYS ? max(own.near_low, 0) + n : n;
    if (key >= own.sizes.keys || (turns == FAR_TURNS_NEAR_KEYS && key >= own.sizes.queries + own.near_high))
        return false;
    *r = (route){locate_key(j, batch, key),
                 {batch, turns == FAR_TURNS_KEYS ? key : own.other_first + key},
                 position_of(j, position_ids(j), j->positions.track, batch, key)};
    if (is_in_bad_page(j, r->from))
        *r = (route){{0, 0}, r->to, FAR_NO_POSITION};
    return true;
}

KERNEL rotate_rows(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const piece p = piece_at(&j, get_group_id(0), j.grid.queries * ROW_CHUNKS, 1);
    route r;
    if (!p.live || !find_route(&j, p.batch, (uint)p.index / ROW_CHUNKS, &r))
        return;
    const int own = (uint)p.index % ROW_CHUNKS;
    const int head = p.head * FAR_HEADS_TOGETHER, heads_end = min(head + FAR_HEADS_TOGETHER, j.grid.keys);
    const long position = r.position;
    if (position != FAR_NO_POSITION && !is_needed(&j, p.batch, position))
        return;

    float gain = position == FAR_NO_POSITION ? NAN : 1.0f;
    if (j.positions.log_n_factor != 0.0f)
        gain *= fmax(1.0f, log((float)(position + 1)) * j.positions.log_n_factor);
    if (WIDTH < DIM && own >= PAIR_CHUNKS) {
        copy_heads(&j, r, head, heads_end, (own - PAIR_CHUNKS) * CHUNK, gain);
        return;
    }
    turn by[OUTPUTS];
    FOR_UNROLLED (n, OUTPUTS) {
        by[n] = HAS_TABLES
                    ? turn_from_tables(&j, p.batch, n == 0 ? max(position, 0L) : j.positions.table_row, own * CHUNK)
                    : turn_from_pairs(&j, (global const far_pair *)table + n * PAIRS, position, own * CHUNK);
        by[n].cos *= gain;
        by[n].sin *= gain;
    }
    turn_heads(&j, r, head, heads_end, own * CHUNK, by);
}

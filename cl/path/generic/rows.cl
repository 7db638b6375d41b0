/* How both shapes of the generic path read rows and end them.
 *
 * A chunk is fetched as it is stored, and unpacked only when it is needed, so that work goes on while it travels. The
 * place of each row is worked out once a tile, by one work-item, as an offset in its tensor. What only pads a tile
 * reads a neighbour, so that no load needs a branch. */

/* Shares out `count` tasks. Where they do not divide, the spare work-items repeat others' stores, as PoCL miscompiles a
 * test that would leave them out. */
#define FOR_TURNS(turn, count) FOR_UNROLLED (turn, DIVIDE_UP(count, THREADS))

INLINE uint task_at(int turn, uint count)
{
    const uint any = turn * THREADS + block_thread();
    return count % THREADS ? any % count : any;
}

INLINE void locate_queries(tile *t, const job *j, const block *b, const segment *s)
{
    const tensor q = query_source(j, s);
    FOR_TURNS (turn, BLOCK_ROWS) {
        const uint row = task_at(turn, BLOCK_ROWS);
        t->memory->q_rows[row] = query_row(j, &q, place_of(j, b, place_of(j, b, row).live ? row : 0)) - q.base;
    }
}

INLINE long key_offset(const job *j, const tensor *kv, const block *b, const segment *s, spot at)
{
    return key_row(j, kv, b, s, (spot){max(at.item, 0), at.token}) - key_source(j, kv, s).base;
}

INLINE void locate_keys(tile *t, const job *j, const block *b, const segment *s)
{
    FOR_TURNS (turn, TILE_KEYS) {
        const int seat = task_at(turn, TILE_KEYS), slot = slot_in(seat), real = min(slot, s->count - 1);
        const spot key = locate_slot(j, &j->k, b, s, real), value = locate_slot(j, &j->v, b, s, real);
        t->memory->k_rows[seat] = key_offset(j, &j->k, b, s, key);
        t->memory->v_rows[seat] = LOOP_ATTEND ? key_offset(j, &j->v, b, s, value) : 0;
        t->memory->kept_bits[seat] = is_in_bad_page(j, value) || slot != real ? 0 : UINT_MAX;
    }
}

/* As in load_key_at(), a key in a bad page scores NaN. Slots past the count are masked. */
INLINE void spoil_bad_pages(tile *t)
{
    FOR_KEYS (k)
        FOR_ROWS (r)
            t->scores[k][r] = PAGED && !t->memory->kept_bits[own_seat(k)] ? NAN : t->scores[k][r];
}

/* Whether a chunk of small elements is one aligned access, whose words can stay as they are. */
INLINE bool comes_packed(const tensor *t)
{
    return t->format.type != FAR_F32 && is_vector_aligned(t) && t->format.width % CHUNK == 0;
}

/* Columns come in spans, of which the last may reach past the width. */
INLINE bool is_inside(const tensor *t, int column, int span)
{
    return t->format.width % span == 0 || column < t->format.width;
}

INLINE uint4 fetch(const tensor *t, long offset, int any_column, int span)
{
    const int type = t->format.type, column = is_inside(t, any_column, span) ? any_column : 0;
    global const uchar *row = t->base + offset;
    if (far_is_blocked(type)) {
        global const uchar *block = row + block_offset(type, column);
        global const ushort *codes = (global const ushort *)(block + code_offset(type, column));
        return (uint4)(codes[0], codes[1], *(global const ushort *)block, 0);
    }
    if (!comes_packed(t))
        return load_bits(t, row, column, far_row_bytes(type, 1));
    global const uchar *at = row + byte_offset(t, column * far_row_bytes(type, 1));
    return is_fp8(type) ? (uint4)(*(global const uint *)at) : (*(global const uint2 *)at).xyxy;
}

INLINE float2 widen_pair(uint word, int type)
{
    return type == FAR_F16 ? vload_half2(0, (const half *)&word) : as_float2((uint2)(word << 16, word & 0xffff0000u));
}

/* Clear bits are zero in every type. */
INLINE chunk unpack(const tensor *t, uint4 fetched, int column, int span)
{
    const int type = t->format.type;
    const uint4 words = is_inside(t, column, span) ? fetched : 0;
    if (far_is_blocked(type))
        return dequantise(words.z, as_uchar4(words.x | words.y << 16), type, column);
    if (!comes_packed(t))
        return widen(words, type);
    return is_fp8(type) ? widen_fp8(as_uchar4(words.x), type)
                        : (chunk)(widen_pair(words.x, type), widen_pair(words.y, type));
}

/* What pads a tile or lies in a bad page is zero: its weight is zero, but 0 x NaN would poison the sum. */
INLINE chunk unpack_value(const tile *t, const job *j, uint4 fetched, int seat, int column)
{
    return unpack(&j->v, fetched & t->memory->kept_bits[seat], column, CHUNK);
}

INLINE void tile_begin(tile *t, const job *j, const block *b)
{
    t->q_source = -1;
    FOR_ROWS (r)
        t->scale[r] = j->scale;
    FOR_UNROLLED (c, HELD_CHUNKS)
        FOR_UNROLLED (r, HELD_ROWS)
            t->o[c][r] = 0.0f;
}

INLINE void store_rows(float4 (*o)[OWN_ROWS], const softmax *sm, const job *j, const block *b)
{
    row_end ends[OWN_ROWS];
    FOR_ROWS (r) {
        const place p = place_of(j, b, own_row(r));
        if (p.live) {
            ends[r] = block_row_close(j, b, p, sm->m[r], sm->l[r]);
            FOR_UNROLLED (own, OWN_CHUNKS)
                row_store(j, &ends[r], (own * ACROSS + across()) * CHUNK, o[own][r], false);
        }
    }
    barrier(CLK_GLOBAL_MEM_FENCE);
    FOR_ROWS (r)
        if (place_of(j, b, own_row(r)).live && leads_row())
            row_store_summary(j, &ends[r]);
    END_DIVERGENCE();
}

/* The cpu path's products for steps. With few rows, most lanes of cl/path/cpu/tile.cl would idle, so here a vector runs
 * along the head dim, and K and V go from memory straight into the sums. Only the scores have a lane for each row. */

/* A pass keeps STRIP_SUMS sums in registers: this many rows, by as many keys or chunks of V as that leaves. */
#define STRIP_ROWS 4
#define STRIP_WIDTH (STRIP_SUMS / STRIP_ROWS)

INLINE void tile_begin(tile *t, const job *j, const block *b)
{
    t->live_rows = b->tokens * j->grid.pack;
    t->q_source = -1;
    t->scale[0] = j->scale;
    FOR_KEYS (k)
        t->scores[k][0] = 0.0f;
    FOR_ROLLED (row, BLOCK_ROWS)
        FOR_ROLLED (c, V_DIM_CHUNKS)
            t->o[row][c] = 0.0f;
}

INLINE void take_queries(tile *t, const job *j, const block *b, const segment *s)
{
    t->q_source = OTHER_Q && s->other;
    FOR_ROLLED (row, ROUND_UP(t->live_rows, STRIP_ROWS))
        FOR_ROLLED (c, DIM_CHUNKS)
            t->q[row][c] = load_query(j, b, s, row, c * CHUNK);
}

/* Adds neighbouring lanes, and packs the sums of a before those of b. */
INLINE float16 fold(float16 a, float16 b)
{
#if defined(__AVX512F__) && HAS_BUILTIN(__builtin_ia32_vpermi2varps512)
    /* Told these lanes, the compiler splits the vectors for its slow horizontal additions. */
    int16 even = 2 * own_row(0);
    __asm__("" : "+v"(even));
    return __builtin_ia32_vpermi2varps512(a, even, b) + __builtin_ia32_vpermi2varps512(a, even + 1, b);
#else
    return (float16)(a.even, b.even) + (float16)(a.odd, b.odd);
#endif
}

/* Lane i is the sum of the lanes of sums[i]. */
INLINE float16 sum_lanes(float16 sums[STRIP_SUMS])
{
    FOR_UNROLLED (round, 4)
        FOR_UNROLLED (i, STRIP_SUMS / 2)
            sums[i] = fold(sums[2 * i], sums[2 * i + 1]);
    return sums[0];
}

/* Slots past the count repeat the last key, and are masked. */
INLINE void score_strip(tile *t, const job *j, const block *b, const segment *s, int slot, int row)
{
    spot keys[STRIP_WIDTH];
    float16 sums[STRIP_SUMS];
    FOR_UNROLLED (i, STRIP_WIDTH)
        keys[i] = spot_of(t, j, &j->k, b, s, min(slot + i, s->count - 1));
    FOR_UNROLLED (i, STRIP_SUMS)
        sums[i] = 0.0f;
#pragma unroll 2
    for (int c = 0; c < DIM_CHUNKS; c++)
        FOR_UNROLLED (i, STRIP_WIDTH) {
            const chunk key = load_key_at(j, &j->k, b, s, keys[i], c * CHUNK);
            FOR_UNROLLED (r, STRIP_ROWS)
                sums[i * STRIP_ROWS + r] += t->q[row + r][c] * key;
        }
    const float16 scores = sum_lanes(sums);
    FOR_UNROLLED (i, STRIP_WIDTH)
        *four_scores(t, slot + i, row) = ((const float4 *)&scores)[i];
}

/* The memory is kept busy throughout: with V while K is read, and with K while V is. Rows go to the outer caches, which
 * can wait for more of them at once, a tile or so before their use. */
INLINE void prefetch_ahead(const job *j, const tensor *kv, const block *b, const segment *s, int slot)
{
    if (s->first + slot < b->key_end)
        prefetch_row(kv, key_row(j, kv, b, s, locate_slot(j, kv, b, s, slot)), false);
}

INLINE void tile_score(tile *t, const job *j, const block *b, const segment *s)
{
    if (t->q_source != (OTHER_Q && s->other))
        take_queries(t, j, b, s);
    locate_segment(t, j, b, s);
    for (int slot = 0; slot < s->count; slot += STRIP_WIDTH) {
        FOR_UNROLLED (i, STRIP_WIDTH)
            prefetch_ahead(j, &j->v, b, s, TILE_KEYS + slot + i);
        for (int row = 0; row < t->live_rows; row += STRIP_ROWS)
            score_strip(t, j, b, s, slot, row);
    }
}

/* It also prefetches the keys from slot `*ahead` on, one for every `pace` values. */
INLINE void accumulate_strip(tile *t, lanes rescale, const job *j, const block *b, const segment *s, int row, int first,
                             int pace, int *ahead)
{
    float16 sums[STRIP_SUMS];
    FOR_UNROLLED (i, STRIP_SUMS)
        sums[i] = 0.0f;
    for (int slot = 0, waited = 0; slot < s->count; slot++) {
        if (++waited >= pace) {
            prefetch_ahead(j, &j->k, b, s, (*ahead)++);
            waited = 0;
        }
        const spot at = spot_of(t, j, &j->v, b, s, slot);
        FOR_UNROLLED (i, STRIP_WIDTH) {
            const chunk value = load_key_at(j, &j->v, b, s, at, (first + i) * CHUNK);
            FOR_UNROLLED (r, STRIP_ROWS)
                sums[i * STRIP_ROWS + r] += ((const float *)t->scores[slot])[row + r] * value;
        }
    }
    FOR_UNROLLED (i, STRIP_WIDTH)
        FOR_UNROLLED (r, STRIP_ROWS)
            if (first + i < V_DIM_CHUNKS) {
                chunk *o = &t->o[row + r][first + i];
                *o = *o * ((const float *)&rescale)[row + r] + sums[i * STRIP_ROWS + r];
            }
}

INLINE void tile_accumulate(tile *t, bool raised, const lanes rescale[OWN_ROWS], const job *j, const block *b,
                            const segment *s)
{
    const int strips = DIVIDE_UP(t->live_rows, STRIP_ROWS) * DIVIDE_UP(V_DIM_CHUNKS, STRIP_WIDTH);
    int ahead = 2 * TILE_KEYS;
    for (int first = 0; first < V_DIM_CHUNKS; first += STRIP_WIDTH)
        for (int row = 0; row < t->live_rows; row += STRIP_ROWS)
            accumulate_strip(t, rescale[0], j, b, s, row, first, strips, &ahead);
}

INLINE void tile_store(tile *t, const softmax *sm, const job *j, const block *b)
{
    FOR_ROLLED (row, t->live_rows)
        store_row(sm, j, b, row, t->o[row], 1);
}

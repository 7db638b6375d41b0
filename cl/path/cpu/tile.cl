/* The cpu path's products. Both multiply vectors of rows by single elements of K or V, which are first widened into a
 * small array that stays in the L1 cache. */

/* Keys, or columns of V, in one pass. With four vectors of rows that is 16 sums in registers, and 16 FMAs to 8 loads.
 */
#define STRIP 4

typedef struct {
    lanes at[STRIP][OWN_ROWS];
} strip;

/* at[i][r] = the sum over n < depth of rows[n][r] * elements[i * across + n * along] */
INLINE strip multiply_strip(lanes rows[][OWN_ROWS], int depth, const float *elements, int across, int along)
{
    strip sums;
    FOR_UNROLLED (i, STRIP)
        FOR_ROWS (r)
            sums.at[i][r] = 0.0f;
#pragma unroll 2
    for (int n = 0; n < depth; n++)
        FOR_UNROLLED (i, STRIP)
            FOR_ROWS (r)
                sums.at[i][r] += rows[n][r] * elements[i * across + n * along];
    return sums;
}

INLINE void tile_begin(tile *t, const job *j, const block *b)
{
    FOR_ROLLED (row, BLOCK_ROWS)
        FOR_ROLLED (c, DIVIDE_UP(DIM, CHUNK)) {
            const chunk x = load_query(j, b, row, c * CHUNK);
            FOR_UNROLLED (i, CHUNK)
                ((float *)t->q[c * CHUNK + i])[row] = ((const float *)&x)[i];
        }
    FOR_ROLLED (column, ROUND_UP(V_DIM, CHUNK))
        FOR_ROWS (r)
            t->o[column][r] = 0.0f;
    FOR_ROWS (r)
        t->scale[r] = j->scale;
}

INLINE void tile_score(tile *t, const job *j, const block *b, const segment *s)
{
    FOR_ROLLED (step, TILE_KEYS / STRIP) {
        chunk keys[STRIP][DIVIDE_UP(DIM, CHUNK)];
        FOR_UNROLLED (i, STRIP)
            for (int c = 0; c < DIVIDE_UP(DIM, CHUNK); c++)
                keys[i][c] = load_key(j, &j->k, b, s, step * STRIP + i, c * CHUNK);
        const strip scores = multiply_strip(t->q, DIM, (const float *)keys, ROUND_UP(DIM, CHUNK), 1);
        FOR_UNROLLED (i, STRIP)
            FOR_ROWS (r)
                t->scores[step * STRIP + i][r] = scores.at[i][r];
    }
}

INLINE void tile_accumulate(tile *t, const lanes rescale[OWN_ROWS], const job *j, const block *b, const segment *s)
{
    FOR_ROLLED (c, DIVIDE_UP(V_DIM, CHUNK)) {
        chunk values[TILE_KEYS];
        for (int slot = 0; slot < TILE_KEYS; slot++)
            values[slot] = load_key(j, &j->v, b, s, slot, c * CHUNK);
        FOR_ROLLED (step, DIVIDE_UP(min(CHUNK, V_DIM - c * CHUNK), STRIP)) {
            const strip sums = multiply_strip(t->scores, TILE_KEYS, (const float *)values + step * STRIP, 1, CHUNK);
            FOR_UNROLLED (i, STRIP)
                FOR_ROWS (r) {
                    lanes *o = &t->o[c * CHUNK + step * STRIP + i][r];
                    *o = *o * rescale[r] + sums.at[i][r];
                }
        }
    }
}

INLINE void tile_store(tile *t, const softmax *sm, const job *j, const block *b)
{
    FOR_ROLLED (row, BLOCK_ROWS) {
        const place p = place_of(j, b, row);
        if (!p.live)
            break;
        const row_end end =
            row_close(j, b->result_batch, p.head, p.token, ((const float *)sm->m)[row], ((const float *)sm->l)[row]);
        FOR_ROLLED (c, DIVIDE_UP(V_DIM, CHUNK)) {
            float o[CHUNK];
            FOR_UNROLLED (i, CHUNK)
                o[i] = ((const float *)t->o[c * CHUNK + i])[row];
            row_store(j, &end, c * CHUNK, vload16(0, o), false);
        }
        row_store_summary(j, &end);
    }
}

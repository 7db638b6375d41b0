/* The second loop: with each query's final M = m + log2(l) known, a score becomes its weight at once.
 *
 * The host exchanges Q and K, so a row here is a key and a slot is a query. A key's score is then a row's sum, which
 * needs no atomics. M comes in the lse slot, padded to whole tiles.
 *
 * With SUMS_DIAGONALS there are at most FAR_LAST_QUERIES slots in all, and a block also stores a strip: entry x is the
 * sum of its weights with slot - row = x - (BLOCK_ROWS - 1). A later kernel adds up the strips that a diagonal crosses.
 */

#define STRIP_LENGTH (BLOCK_ROWS + FAR_LAST_QUERIES)
#define OWN_DIAGONALS (SUMS_DIAGONALS ? DIVIDE_UP(STRIP_LENGTH, BLOCK_THREADS) : 1)

typedef struct {
    lanes sums[OWN_ROWS];
    float totals[OWN_KEYS];
    float diagonals[OWN_DIAGONALS];
} weights;

INLINE void weights_begin(weights *w)
{
    FOR_ROWS (r)
        w->sums[r] = 0.0f;
    FOR_UNROLLED (d, OWN_DIAGONALS)
        w->diagonals[d] = 0.0f;
}

/* Apart from weights_add(), so that a path can load these while it multiplies. */
INLINE void weights_fetch_totals(weights *w, const job *j, const block *b, const segment *s)
{
    global const float *totals = scalar_at(&j->lse, b->batch, b->head, max(s->first, 0)) + first_own_key();
    FOR_KEYS (k)
        w->totals[k] = totals[KEY_OFFSET(k)];

    /* The M of a query without keys is -inf, and what pads the queries may be anything. */
    if (s->edge || has_option(j, FAR_ANY_MASK))
        FOR_KEYS (k)
            w->totals[k] = fmax(w->totals[k], NO_MAXIMUM);
}

#if SUMS_DIAGONALS
/* 64 such weights of like size add up exactly. So where attention is uniform, diagonals tie as they should, though the
 * strips group their terms differently. */
INLINE float to_17_bits(float weight) { return as_float((as_uint(weight) + 0x40) & ~0x7fu); }

INLINE void add_diagonals(tile *t, weights *w, const segment *s)
{
    share_weights(t);
    for (int d = 0; d < OWN_DIAGONALS; d++) {
        const int slot_of_row_0 = d * BLOCK_THREADS + block_thread() - (BLOCK_ROWS - 1) - s->first;
        float sum = 0.0f;
        OVERLAP_LOADS
        for (int row = 0; row < BLOCK_ROWS; row++)
            if ((uint)(slot_of_row_0 + row) < TILE_KEYS)
                sum += to_17_bits(shared_weight(t, row, slot_of_row_0 + row));
        w->diagonals[d] += sum;
    }
}

INLINE void store_diagonals(const weights *w, const job *j, const block *b)
{
    global float *strips = array_at(j, j->sparse.strips, b->batch, b->head);
    for (int d = 0; d < OWN_DIAGONALS; d++) {
        const int x = d * BLOCK_THREADS + block_thread();
        if (x < STRIP_LENGTH)
            strips[(long)(b->token / BLOCK_ROWS) * STRIP_LENGTH + x] = w->diagonals[d];
    }
}
#else
INLINE void add_diagonals(tile *t, weights *w, const segment *s) {}
INLINE void store_diagonals(const weights *w, const job *j, const block *b) {}
#endif

/* A query's M, in two terms to subtract in turn. Beside the m of a row that a huge bias hides, log2(l) would be lost.
 */
INLINE float2 total_of(const weights *w, const job *j, const block *b, const segment *s, int k)
{
    if (!has_option(j, FAR_BIAS))
        return (float2)(w->totals[k], 0.0f);
    const int query = clamp(own_key_index(j, b, s, k), 0, sizes_of(j, b).keys - 1);
    const float m = *scalar_at(&j->m, b->batch, b->head, query), l = *scalar_at(&j->l, b->batch, b->head, query);
    return l == 0.0f ? 0.0f : (float2)(m, log2(l));
}

INLINE void weights_add(tile *t, weights *w, const job *j, const block *b, const segment *s, const mask *m)
{
    lanes scale[OWN_ROWS];
    finish_scores(t, j, b, s, m, scale);

    lanes sum[OWN_ROWS];
    FOR_ROWS (r)
        sum[r] = 0.0f;
    FOR_KEYS (k) {
        const float2 total = total_of(w, j, b, s, k);
        FOR_ROWS (r) {
            t->scores[k][r] = fast_exp2(t->scores[k][r] * scale[r] - total.x - total.y);
            sum[r] += t->scores[k][r];
        }
    }
    FOR_ROWS (r)
        w->sums[r] += sum[r];
    add_diagonals(t, w, s);
}

INLINE void weights_store(tile *t, weights *w, const job *j, const block *b)
{
    store_diagonals(w, j, b);
    share_sums(t, w->sums);
    FOR_ROWS (r)
        FOR_UNROLLED (lane, LANES) {
            const lanes_int rows = own_row(r);
            const place p = place_of(j, b, ((const int *)&rows)[lane]);
            global float *to =
                b->part == WHOLE ? scalar_at(&j->out, b->batch, p.head, p.token) : part_of(j, p, b->part);
            if (p.live && leads_row())
                *to = ((const float *)&w->sums[r])[lane];
        }
}

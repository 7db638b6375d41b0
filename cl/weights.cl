/* The second loop: with each query's final M = m + log2(l) known, a score becomes its weight at once.
 *
 * The host exchanges Q and K, so a row here is a key and a slot is a query. A key's score is then a row's sum, which
 * needs no atomics. M comes in the lse slot, padded to whole tiles. */

typedef struct {
    lanes sums[OWN_ROWS];
    float totals[OWN_KEYS];
} weights;

INLINE void weights_begin(weights *w)
{
    FOR_ROWS (r)
        w->sums[r] = 0.0f;
}

/* Apart from weights_add(), so that a path can load these while it multiplies. */
INLINE void weights_fetch_totals(weights *w, const job *j, const block *b, const segment *s)
{
    global const float *totals = scalar_at(&j->lse, b->batch, b->head, max(s->first, 0)) + first_own_key();
    FOR_KEYS (k)
        w->totals[k] = totals[KEY_OFFSET(k)];
}

INLINE void weights_add(tile *t, weights *w, const mask *m)
{
    FOR_KEYS (k)
        FOR_ROWS (r)
            t->scores[k][r] = t->scores[k][r] * t->scale[r] - w->totals[k];
    mask_scores(t, m);

    lanes sum[OWN_ROWS];
    FOR_ROWS (r)
        sum[r] = 0.0f;
    FOR_KEYS (k)
        FOR_ROWS (r)
            sum[r] += fast_exp2(t->scores[k][r]);
    FOR_ROWS (r)
        w->sums[r] += sum[r];
}

INLINE void weights_store(tile *t, weights *w, const job *j, const block *b)
{
    share_sums(t, w->sums);
    FOR_ROWS (r)
        FOR_UNROLLED (lane, LANES) {
            const lanes_int rows = own_row(r);
            const place p = place_of(j, b, ((const int *)&rows)[lane]);
            if (p.live && leads_row())
                *scalar_at(&j->out, b->batch, p.head, p.token) = ((const float *)&w->sums[r])[lane];
        }
}

/* The online softmax over a tile of scores, in base 2, for whatever a path keeps of each row. */

/* The m of a row without keys. Unlike -inf, it can be subtracted from a masked score. */
#define NO_MAXIMUM (-FLT_MAX)

/* A fused score * scale - m is off by the rounding of m. Up to this m that is at most 1/2, which l and o share. */
#define MAX_FUSED_M 0x1p23f

typedef struct {
    lanes m[OWN_ROWS];
    lanes l[OWN_ROWS];       /* this work-item's share, until share_sums() */
    lanes rescale[OWN_ROWS]; /* for o, if the latest update returned true */
    lanes limit[OWN_ROWS];   /* a tile with a larger score needs a new look at m */
} softmax;

INLINE void softmax_begin(softmax *sm)
{
    FOR_ROWS (r) {
        sm->m[r] = NO_MAXIMUM;
        sm->l[r] = 0.0f;
        sm->limit[r] = -INFINITY;
    }
}

INLINE lanes largest_score(const tile *t, int r)
{
    lanes top = -INFINITY;
    FOR_KEYS (k)
        top = larger(top, t->scores[k][r]);
    return top;
}

/* Whether every row can keep its m for this tile. */
INLINE bool is_settled(const tile *t, const softmax *sm, const lanes scale[OWN_ROWS])
{
#if MAXIMUM_SLACK
    bool unsettled = false;
    FOR_ROWS (r)
        unsettled |= score_bound(t, r) * scale[r] > sm->limit[r];
    return !in_any_lane(unsettled);
#else
    return false;
#endif
}

/* Raises m to the tile's maximum, in the rows where that is more than `slack` above it. */
INLINE void raise_maximum(tile *t, softmax *sm, const lanes scale[OWN_ROWS], float slack)
{
    lanes top[OWN_ROWS];
    FOR_ROWS (r)
        top[r] = largest_score(t, r) * scale[r];
    share_maxima(t, top);
    FOR_ROWS (r) {
        const lanes m = top[r] > sm->m[r] + slack ? top[r] : sm->m[r];
        sm->rescale[r] = fast_exp2(sm->m[r] - m);
        sm->l[r] *= sm->rescale[r];
        sm->m[r] = m;
        sm->limit[r] = fabs(m) > MAX_FUSED_M ? -INFINITY : m + slack;
    }
}

/* Scales the scores of the rows whose m is too large to fuse. The others' bits do not depend on them. */
INLINE void unfuse_large_rows(tile *t, const softmax *sm, lanes scale[OWN_ROWS])
{
#if FUSE_SCALE
    bool some = false;
    FOR_ROWS (r)
        some |= fabs(sm->m[r]) > MAX_FUSED_M;
    if (!in_any_lane(some))
        return;
    lanes early[OWN_ROWS];
    FOR_ROWS (r) {
        const bool large = fabs(sm->m[r]) > MAX_FUSED_M;
        early[r] = large ? scale[r] : 1.0f;
        scale[r] = large ? 1.0f : scale[r];
    }
    apply_scale(t, early);
#endif
}

#ifndef PATH_EXPONENTIATES
/* Each row's `sum` comes in as zero. */
INLINE void exponentiate(tile *t, const lanes scale[OWN_ROWS], const lanes *m, lanes sum[OWN_ROWS])
{
    FOR_KEYS (k)
        FOR_ROWS (r) {
            t->scores[k][r] = fast_exp2(t->scores[k][r] * scale[r] - m[r]);
            sum[r] += t->scores[k][r];
        }
}
#endif

/* Turns the tile's q.k into weights relative to m, and adds them to l. Returns whether o must be rescaled.
 *
 * With FUSE_SCALE the scale is positive, and costs nothing: it is applied by the FMA that subtracts m. With a
 * MAXIMUM_SLACK, m may trail the true maximum, so that most tiles need neither the other work-items' maxima nor a
 * rescale. The m of a stored state is always the true one. */
INLINE bool softmax_update(tile *t, softmax *sm, const job *j, const block *b, const segment *s, const mask *m)
{
    lanes scale[OWN_ROWS], sum[OWN_ROWS];
    FOR_ROWS (r)
        sum[r] = 0.0f;
    finish_scores(t, j, b, s, m, scale);

    const bool raises = !is_settled(t, sm, scale);
    if (raises) {
        raise_maximum(t, sm, scale, j->writes_state ? 0.0f : MAXIMUM_SLACK);
        unfuse_large_rows(t, sm, scale);
    }

    /* Each tile is summed from zero, which loses far less to rounding than one running sum. */
    exponentiate(t, scale, sm->m, sum);
    FOR_ROWS (r)
        sm->l[r] += sum[r];
    drop_weights(t, j, b, s);
    return raises;
}

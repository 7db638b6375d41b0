/* From q.k to the scores that the softmax takes: scale, softcap, ALiBi, bias and masks, in that order. */

INLINE mask mask_of(const job *j, const block *b, const segment *s)
{
    mask m;
    m.edge = s->edge;
    if (m.edge)
        FOR_OPTION_ROWS (r)
            FOR_UNROLLED (word, MASK_WORDS)
                m.seen[word][r] =
                    pattern_sees(j, b, s, b->token + TOKEN_IN_BLOCK(j, own_row(r)), word) & masks_see(j, b, s, r, word);
    return m;
}

/* Multiplies the scores by their rows' scales, which leaves those 1. */
INLINE void apply_scale(tile *t, lanes scale[OWN_ROWS])
{
    FOR_KEYS (k)
        FOR_ROWS (r)
            t->scores[k][r] *= scale[r];
    FOR_ROWS (r)
        scale[r] = 1.0f;
}

#ifndef PATH_HAS_TANH
/* Up to here a polynomial gives tanh within 1.2e-7, and from here on the exponentials cancel too little to matter. */
#define SMALL_FOR_TANH 0.4f

INLINE lanes fast_tanh(lanes y)
{
    const lanes z = y * y, e = fast_exp2(-2.0f * M_LOG2E_F * fabs(y));
    return fabs(y) > SMALL_FOR_TANH ? copysign((1.0f - e) / (1.0f + e), y)
                                    : y * (1.0f + z * (-0.333319016f + z * (0.13278018f + z * -0.0478115952f)));
}
#endif

/* Leaves the cap as the rows' scale. */
INLINE void cap_scores(tile *t, const job *j, lanes scale[OWN_ROWS])
{
    FOR_OPTION_ROWS (r) {
        const lanes factor = scale[r] / j->scoring.softcap;
        scale[r] = j->scoring.softcap;
        FOR_KEYS (k)
            t->scores[k][r] = fast_tanh(t->scores[k][r] * factor);
    }
}

/* Distances count from the work-item's first key, so that the near ones are exact at any position. */
INLINE void add_alibi(tile *t, const job *j, const block *b, const segment *s)
{
    const int origin = s->first + first_own_key(), offset = EXCHANGED ? -offset_of(j, b) : offset_of(j, b);
    FOR_OPTION_ROWS (r) {
        lanes slope, distance;
        FOR_LANES(lane)
        {
            const place row = own_place(j, b, r, lane);
            LANE(float, slope, lane) = slope_of(j, row) * -M_LOG2E_F;
            LANE(float, distance, lane) = row.token + offset - origin;
        }
        FOR_KEYS (k)
            t->scores[k][r] += slope * fabs(distance - (float)(own_key_index(j, b, s, k) - origin));
    }
}

/* Leaves in `scale` what each row must still be multiplied by. With FUSE_SCALE that is positive, and no option adds to
 * a score. Without, it is 1. */
INLINE void finish_scores(tile *t, const job *j, const block *b, const segment *s, const mask *m, lanes scale[OWN_ROWS])
{
    FOR_ROWS (r)
        scale[r] = t->scale[r];
    if (has_option(j, FAR_SOFTCAP))
        cap_scores(t, j, scale);
    if (!FUSE_SCALE)
        apply_scale(t, scale);
    if (has_option(j, FAR_ALIBI))
        add_alibi(t, j, b, s);
#if POSITION_IDS
    spoil_scores(t, j, b, s);
#endif
    if (has_option(j, FAR_BIAS) && s->mixed)
        add_bias(t, j, b, s);
    mask_scores(t, m);
}

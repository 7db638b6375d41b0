/* The bias and the masks, pair by pair, in the segments that need it. */

INLINE bool bit_of(const job *j, far_mask_rows rows, pair p)
{
    return ((global const uchar *)mask_row(j, rows, p.batch, p.head, p.query))[(uint)p.key / 8] >> p.key % 8u & 1;
}

INLINE int id_at(const job *j, far_mask_rows ids, int batch, int token)
{
    return ((global const int *)mask_row(j, ids, batch, 0, 0))[token];
}

INLINE bool masks_allow(const job *j, const block *b, const far_masks *masks, pair p)
{
    bool seen = true;
    if (has_option(j, FAR_MASK))
        seen &= bit_of(j, masks->bits, p);
    if (has_option(j, FAR_PREFIX))
        seen &= (p.key <= p.query + offset_of(j, b)) | bit_of(j, masks->prefix_bits, p);
    if (has_option(j, FAR_IDS))
        seen &= id_at(j, masks->q_ids, p.batch, p.query) == id_at(j, masks->k_ids, p.batch, p.key);
    return seen;
}

/* As pattern_sees(), for own row r. Unrolled in full, the loads would take more registers than there are. */
INLINE lanes_int masks_see(const job *j, const block *b, const segment *s, int r, int word)
{
    lanes_int seen = -1;
    if (!has_option(j, FAR_BOOLEAN_MASKS) || !s->mixed)
        return seen;
    const far_masks masks = *masks_of(j);
    FOR_LANES(lane)
    {
        const place row = own_place(j, b, r, lane);
        uint bits = 0;
        OVERLAP_LOADS
        for (int i = 0; i < SMALLER(OWN_KEYS, 32); i++)
            bits |= (uint)masks_allow(j, b, &masks, pair_at(j, b, s, row, 32 * word + i)) << i;
        LANE(int, seen, lane) = bits;
    }
    return seen;
}

/* To scaled scores. */
INLINE void add_bias(tile *t, const job *j, const block *b, const segment *s)
{
    const int width = j->bias.format.width;
    FOR_OPTION_ROWS (r)
        FOR_LANES(lane)
        {
            const place row = own_place(j, b, r, lane);
            const float unit = (has_option(j, FAR_SLOPED_BIAS) ? slope_of(j, row) : 1.0f) * M_LOG2E_F;
            FOR_KEYS (k) {
                const pair p = pair_at(j, b, s, row, k);
                const float bias =
                    load_element(&j->bias, row_at(&j->bias, p.batch, p.head, p.query), min(p.key, width - 1));
                float *score = &LANE(float, t->scores[k][r], lane);
                const bool hides = (p.key >= width) | is_hiding(bias);
                *score = hides ? -INFINITY : *score + bias * unit;
            }
        }
}

/* Dropout. A weight's random bits are a hash of its indices, which docs/scores.md spells out: a strong one for its row,
 * which keys a cheap one for each key. */

typedef OF_LANES(uint) lanes_uint;

/* SplitMix64's step. */
INLINE ulong mix_64(ulong x)
{
    x += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

INLINE lanes_uint random_bits(lanes_uint row_low, lanes_uint row_high, uint key)
{
    lanes_uint x = row_low + key * 0x9e3779b9u;
    x = (x ^ x >> 16) * 0x21f0aaadu;
    return (x ^ x >> 15 ^ row_high) * 0x735a2d97u;
}

/* The kept weights are divided by their share as a part of v_scale. */
INLINE void drop_weights(tile *t, const job *j, const block *b, const segment *s)
{
    if (!has_option(j, FAR_DROPOUT))
        return;
    FOR_OPTION_ROWS (r) {
        lanes_uint low, high;
        FOR_LANES(lane)
        {
            const place row = own_place(j, b, r, lane);
            const ulong hash =
                mix_64(mix_64(mix_64(j->scoring.seed) + row.batch) + upsample((uint)row.head, (uint)row.token));
            LANE(uint, low, lane) = hash;
            LANE(uint, high, lane) = hash >> 32;
        }
        FOR_KEYS (k) {
            const lanes_uint bits = random_bits(low, high, own_key_index(j, b, s, k));
            t->scores[k][r] = bits < j->scoring.dropout_threshold ? (lanes)0.0f : t->scores[k][r];
        }
    }
}

/* Masks, as one bit for each key that a work-item holds: bit i of word w stands for its own key 32 w + i. Patterns
 * build them from keys_below(), and so need not know which keys a path gives to whom. */

#define MASK_WORDS DIVIDE_UP(OWN_KEYS, 32)

typedef struct {
    bool edge; /* if not, all keys are seen, and the bits are not set up */
    lanes_int seen[MASK_WORDS][OWN_ROWS];
} mask;

/* The own keys whose slots are below `slot`, which may lie outside the tile. */
INLINE lanes_int keys_below(lanes_int slot, int word)
{
    const lanes_int count = own_keys_below(slot) - 32 * word;
    return count < 32 ? ~((lanes_int)-1 << max(count, (lanes_int)0)) : -1; /* Oclgrind misreads a scalar bound */
}

/* The own keys whose slots are set in a mask of a tile's slots, which takes a tile of at most 64. */
INLINE lanes_int keys_among(lanes_int low_slots, lanes_int high_slots, int word)
{
    const lanes_int halves[2] = {low_slots >> first_own_key(), high_slots >> first_own_key()};
    lanes_int keys = 0;
    FOR_UNROLLED (i, SMALLER(OWN_KEYS, 32)) {
        const int offset = KEY_OFFSET(32 * word + i);
        keys |= (halves[offset / 32 % 2] >> offset % 32 & 1) << i;
    }
    return keys;
}

INLINE void mask_scores(tile *t, const mask *m)
{
    if (!m->edge)
        return;
    FOR_ROWS (r)
        FOR_KEYS (k) {
            const lanes_int bit = m->seen[k / 32][r] & (int)(1u << k % 32);
            t->scores[k][r] = bit != 0 ? t->scores[k][r] : (lanes)-INFINITY;
        }
}

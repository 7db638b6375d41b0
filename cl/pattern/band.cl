/* The band pattern. */

typedef band_walk walk;

INLINE walk walk_begin(const job *j, const block *b) { return band_begin(j, b); }
INLINE bool walk_next(const job *j, const block *b, walk *w, segment *s) { return band_next(j, b, w, s); }
INLINE void walk_skip_to(walk *w, int key) { band_skip_to(w, key); }

INLINE lanes_int pattern_sees(const job *j, const block *b, const segment *s, lanes_int token, int word)
{
    return band_sees(j, b, s, token, word);
}

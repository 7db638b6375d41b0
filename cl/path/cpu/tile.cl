/* The cpu path's products for prompts. Both multiply vectors of rows by single elements of K or V, which are first
 * gathered as terms into a small array that stays in the L1 cache.
 *
 * They leave stale scores in the vectors that only pad a block, which are never stored, and in the slots past a
 * segment's count, which are masked. */

#if TERM_ELEMENTS == 2
/* Of floats that are bf16 values. */
INLINE float16 terms_of(const float16 elements[TERM_ELEMENTS])
{
    return as_float16(as_uint16(elements[0]) >> 16 | (as_uint16(elements[1]) & 0xffff0000u));
}

/* Assembly, as the builtin's types differ between versions of Clang. */
INLINE lanes add_product(lanes sum, lanes a, lanes b)
{
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

/* Rounds the weights to bf16, and pairs neighbouring keys. An odd count's last one gets a masked slot's zero. */
INLINE void weights_to_terms(tile *t, int terms)
{
    const uint half_a_step = 0x8000;
    FOR_ROLLED (n, terms)
        FOR_ROWS (r) {
            lanes weights[TERM_ELEMENTS];
            FOR_UNROLLED (e, TERM_ELEMENTS)
                weights[e] = as_float16(as_uint16(t->scores[n * TERM_ELEMENTS + e][r]) + half_a_step);
            t->scores[n][r] = terms_of(weights);
        }
}
#else
INLINE float16 terms_of(const float16 elements[TERM_ELEMENTS]) { return elements[0]; }
INLINE lanes add_product(lanes sum, lanes a, lanes b) { return sum + a * b; }
INLINE void weights_to_terms(tile *t, int terms) {}
#endif

/* A term of Q or K takes the same lane of neighbouring chunks. */
#define TERM_SPAN (TERM_ELEMENTS * CHUNK)
#define DIM_TERMS (DIM / TERM_SPAN * CHUNK + SMALLER(DIM % TERM_SPAN, CHUNK))

/* The sums that one pass keeps in registers: `height` vectors of rows, by as many keys or columns of V as that leaves.
 * Sum i belongs to vector i % height and to key or column i / height. */
typedef struct {
    lanes at[STRIP_SUMS];
} strip;

/* A full block takes strips at least four wide, as a square needs the fewest loads: 8 to 16 FMAs. Any other takes one
 * vector at a time, and so can stop at the last live one. */
#define FULL_HEIGHT SMALLER(OWN_ROWS, STRIP_SUMS / 4)

INLINE int live_vectors(const tile *t) { return DIVIDE_UP(t->live_rows, LANES); }
INLINE bool takes_full_height(const tile *t) { return FULL_HEIGHT > 1 && live_vectors(t) == OWN_ROWS; }

/* For vector r from `first` on and column x, the sum over n < depth of rows[n][r] * terms[x * across + n * along]. */
INLINE strip multiply_strip(lanes rows[][OWN_ROWS], int first, int height, int depth, const float *terms, int across,
                            int along)
{
    strip sums;
    FOR_UNROLLED (i, STRIP_SUMS)
        sums.at[i] = 0.0f;
#pragma unroll 2
    for (int n = 0; n < depth; n++)
        FOR_UNROLLED (i, STRIP_SUMS)
            sums.at[i] = add_product(sums.at[i], rows[n][first + i % height], terms[i / height * across + n * along]);
    return sums;
}

/* Each round rotates the bits of an element's index by one, so four of them exchange its row and its column. */
INLINE void transpose(float16 *to, int to_stride, const float16 *from, int from_stride)
{
    float16 square[16];
    FOR_UNROLLED (i, 16)
        square[i] = from[i * from_stride];
    FOR_ROLLED (turn, 4) {
        float16 dealt[16];
        FOR_UNROLLED (i, 8) {
            dealt[i] = (float16)(square[2 * i].even, square[2 * i + 1].even);
            dealt[i + 8] = (float16)(square[2 * i].odd, square[2 * i + 1].odd);
        }
        FOR_UNROLLED (i, 16)
            square[i] = dealt[i];
    }
    FOR_UNROLLED (i, 16)
        to[i * to_stride] = square[i];
}

INLINE void take_queries(tile *t, const job *j, const block *b, const segment *s)
{
    t->q_source = OTHER_Q && s->other;
    FOR_ROLLED (r, live_vectors(t)) {
        chunk queries[TERM_CHUNKS][LANES];
        FOR_ROLLED (lane, LANES)
            FOR_ROLLED (c, TERM_CHUNKS) {
                chunk elements[TERM_ELEMENTS];
                FOR_UNROLLED (e, TERM_ELEMENTS)
                    elements[e] = load_query(j, b, s, r * LANES + lane, c * TERM_SPAN + e * CHUNK);
                queries[c][lane] = terms_of(elements);
            }
        FOR_ROLLED (c, TERM_CHUNKS)
            transpose(&t->q[c * CHUNK][r], OWN_ROWS, queries[c], 1);
    }
}

INLINE void tile_begin(tile *t, const job *j, const block *b)
{
    t->live_rows = b->tokens * j->grid.pack;
    t->q_source = -1;
    FOR_KEYS (k)
        FOR_ROWS (r)
            t->scores[k][r] = 0.0f;
    FOR_ROLLED (column, V_DIM_CHUNKS * CHUNK)
        FOR_ROWS (r)
            t->o[column][r] = 0.0f;
    FOR_ROWS (r)
        t->scale[r] = j->scale;
}

INLINE void prefetch_key(const tile *t, const job *j, const tensor *kv, const block *b, const segment *s, int slot)
{
    if (slot < s->count)
        prefetch_row(kv, key_row(j, kv, b, s, spot_of(t, j, kv, b, s, slot)), true);
}

/* The elements of a term are `slot_step` keys and `column_step` columns apart. */
INLINE chunk read_terms(const tile *t, const job *j, const tensor *kv, const block *b, const segment *s, int slot,
                        int column, int slot_step, int column_step)
{
    chunk elements[TERM_ELEMENTS];
    FOR_UNROLLED (e, TERM_ELEMENTS)
        elements[e] = read_key(t, j, kv, b, s, slot + e * slot_step, column + e * column_step);
    return terms_of(elements);
}

/* Meanwhile it prefetches the next strip's keys, and V, whose walk by columns the hardware would not foresee. */
INLINE void score_strips(tile *t, const job *j, const block *b, const segment *s, int height)
{
    const int width = STRIP_SUMS / height;
    for (int slot = 0; slot < s->count; slot += width) {
        chunk keys[STRIP_SUMS][TERM_CHUNKS];
        FOR_ROLLED (i, width) {
            FOR_ROLLED (c, TERM_CHUNKS)
                keys[i][c] = read_terms(t, j, &j->k, b, s, slot + i, c * TERM_SPAN, 0, CHUNK);
            prefetch_key(t, j, &j->k, b, s, slot + width + i);
            if (LOOP_ATTEND)
                prefetch_key(t, j, &j->v, b, s, slot + i);
        }
        for (int r = 0; r < live_vectors(t); r += height) {
            const strip scores =
                multiply_strip(t->q, r, height, DIM_TERMS, (const float *)keys, TERM_CHUNKS * CHUNK, 1);
            FOR_UNROLLED (i, STRIP_SUMS)
                t->scores[slot + i / height][r + i % height] = scores.at[i];
        }
    }
}

/* A height must be a constant, to keep the sums in registers. */
INLINE void tile_score(tile *t, const job *j, const block *b, const segment *s)
{
    if (t->q_source != (OTHER_Q && s->other))
        take_queries(t, j, b, s);
    locate_segment(t, j, b, s);
    if (takes_full_height(t))
        score_strips(t, j, b, s, FULL_HEIGHT);
    else
        score_strips(t, j, b, s, 1);
}

/* Adds the weighted `values` to chunk c of o. */
INLINE void accumulate_strips(tile *t, const lanes rescale[OWN_ROWS], const chunk *values, int count, int c, int height)
{
    const int width = STRIP_SUMS / height;
    for (int r = 0; r < live_vectors(t); r += height)
        for (int column = 0; column < min(CHUNK, V_DIM - c * CHUNK); column += width) {
            const strip sums = multiply_strip(t->scores, r, height, count, (const float *)values + column, 1, CHUNK);
            FOR_UNROLLED (i, STRIP_SUMS) {
                lanes *o = &t->o[c * CHUNK + column + i / height][r + i % height];
                *o = *o * rescale[r + i % height] + sums.at[i];
            }
        }
}

INLINE void tile_accumulate(tile *t, bool raised, const lanes rescale[OWN_ROWS], const job *j, const block *b,
                            const segment *s)
{
    const int terms = DIVIDE_UP(s->count, TERM_ELEMENTS);
    weights_to_terms(t, terms);
    FOR_ROLLED (c, V_DIM_CHUNKS) {
        chunk values[TILE_KEYS / TERM_ELEMENTS];
        FOR_ROLLED (n, terms)
            values[n] = read_terms(t, j, &j->v, b, s, n * TERM_ELEMENTS, c * CHUNK, 1, 0);
        if (takes_full_height(t))
            accumulate_strips(t, rescale, values, terms, c, FULL_HEIGHT);
        else
            accumulate_strips(t, rescale, values, terms, c, 1);
    }
}

INLINE void tile_store(tile *t, const softmax *sm, const job *j, const block *b)
{
    FOR_ROLLED (r, live_vectors(t)) {
        chunk o[V_DIM_CHUNKS][LANES];
        FOR_ROLLED (c, V_DIM_CHUNKS)
            transpose(o[c], 1, &t->o[c * CHUNK][r], OWN_ROWS);
        FOR_ROLLED (lane, LANES) {
            if (r * LANES + lane < t->live_rows)
                store_row(sm, j, b, r * LANES + lane, &o[0][lane], LANES);
        }
    }
}

/* From q.k to the scores that the softmax takes: scale, bias and mask, in that order. */

INLINE mask mask_of(const job *j, const block *b, const segment *s)
{
    mask m;
    m.edge = s->edge;
    if (m.edge)
        FOR_ROWS (r)
            FOR_UNROLLED (word, MASK_WORDS)
                m.seen[word][r] = pattern_sees(j, b, s, b->token + TOKEN_IN_BLOCK(j, own_row(r)), word);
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

INLINE float load_bias(global const uchar *element)
{
    if (BIAS_TYPE == FAR_F32)
        return *(global const float *)element;
    return BIAS_TYPE == FAR_F16 ? vload_half(0, (global const half *)element)
                                : as_float((uint) * (global const ushort *)element << 16);
}

/* Adds the bias to scaled scores. Rows and slots that only pad the tile read a neighbour's. */
INLINE void add_bias(tile *t, const job *j, const block *b, const segment *s)
{
    if (!BIAS_TYPE)
        return;
    const int first = s->first + first_own_key();
    const far_sizes sizes = sizes_of(j, b);
    FOR_ROWS (r) {
        const lanes_int rows = own_row(r);
        global const uchar *biases[LANES];
        FOR_UNROLLED (lane, LANES) {
            const place p = place_of(j, b, ((const int *)&rows)[lane]);
            biases[lane] = row_at(&j->bias, b->batch, p.head, min(p.token, sizes.queries - 1));
        }
        FOR_KEYS (k) {
            const long key_offset = max(min(first + KEY_OFFSET(k), sizes.keys - 1), 0) * j->bias.dim_stride;
            lanes bias;
            FOR_UNROLLED (lane, LANES)
                ((float *)&bias)[lane] = load_bias(biases[lane] + key_offset);
            t->scores[k][r] += bias * M_LOG2E_F;
        }
    }
}

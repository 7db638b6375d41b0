/* The second loop for the score matrix, in the place of cl/weights.cl. It stores the pairs that are seen into the
 * output, which cl/clear_matrix.cl has filled with what the others get. */

typedef struct {
    lanes m[OWN_ROWS], factor[OWN_ROWS];
} weights;

INLINE void weights_begin(weights *w) {}

INLINE int result_token(const job *j, place row) { return sequence_of(j, row.batch).out_first + row.token; }

INLINE void weights_fetch_totals(weights *w, const job *j, const block *b, const segment *s)
{
    FOR_OPTION_ROWS (r)
        FOR_LANES(lane)
        {
            const place row = own_place(j, b, r, lane);
            const bool is_wanted = row.live && has_option(j, FAR_STORES_WEIGHTS);
            const int token = result_token(j, row);
            LANE(float, w->m[r], lane) = is_wanted ? *scalar_at(&j->m, row.batch, row.head, token) : 0.0f;
            LANE(float, w->factor[r], lane) =
                is_wanted ? j->v_scale / *scalar_at(&j->l, row.batch, row.head, token) : 0.0f;
        }
}

INLINE void store_score(const tensor *matrix, global uchar *row, int key, float score)
{
    global uchar *element = row + key * matrix->dim_stride;
    if (matrix->format.type == FAR_F32)
        *(global float *)element = score;
    else
        *(global ushort *)element = narrow((chunk)score, matrix->format.type).s0;
}

/* A hidden pair is left alone, as ReRoPE may see it in its other walk. */
INLINE void weights_add(tile *t, weights *w, const job *j, const block *b, const segment *s, const mask *m)
{
    lanes scale[OWN_ROWS];
    finish_scores(t, j, b, s, m, scale);
    FOR_OPTION_ROWS (r)
        FOR_KEYS (k) {
            const lanes x = t->scores[k][r] * scale[r];
            const lanes below = x > w->m[r] ? (lanes)0.0f : x - w->m[r]; /* this loop may round x otherwise */
            const lanes weight = x == -INFINITY ? x : fast_exp2(below) * w->factor[r];
            t->scores[k][r] = has_option(j, FAR_STORES_WEIGHTS) ? weight : x * M_LN2_F;
        }
    drop_weights(t, j, b, s);

    FOR_OPTION_ROWS (r)
        FOR_LANES(lane)
        {
            const place row = own_place(j, b, r, lane);
            global uchar *scores = row_at(&j->out, row.batch, row.head, result_token(j, row));
            FOR_KEYS (k) {
                const float score = LANE(float, t->scores[k][r], lane);
                if (row.live && score != -INFINITY && score != unseen_score(j))
                    store_score(&j->out, scores, own_key_index(j, b, s, k), score);
            }
        }
}

INLINE void weights_store(tile *t, weights *w, const job *j, const block *b) {}

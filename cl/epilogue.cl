/* The end of a row: its own m, l and o are joined with those of the state, if the launch reads one, and stored as a
 * result or as a state.
 *
 * The work-items that share a row each call row_close(), and then row_store() for their columns. Once all have closed
 * it, one of them calls row_store_summary(). */

typedef struct {
    int batch, head, token;
    float m, l;
    float own, stored; /* the factors of the row's own o and of the state's */
} row_end;

/* Makes (m, l) cover another's keys too, and gives the factors of the two o. The m of an empty one is ignored. */
INLINE float2 join_maxima(float *m, float *l, float other_m, float other_l)
{
    if (other_l == 0.0f)
        return (float2)(1.0f, 0.0f);
    const float top = *l == 0.0f ? other_m : fmax(*m, other_m);
    const float2 factors = (float2)(*l == 0.0f ? 0.0f : exp2(*m - top), exp2(other_m - top));
    *m = top;
    *l = *l * factors.x + other_l * factors.y;
    return factors;
}

INLINE row_end row_close(const job *j, int batch, int head, int token, float m, float l)
{
    float2 factors = (float2)(1.0f, 0.0f);
    if (j->reads_state)
        factors = join_maxima(&m, &l, *scalar_at(&j->m, batch, head, token), *scalar_at(&j->l, batch, head, token));
    if (!j->writes_o)
        factors *= l == 0.0f ? 0.0f : 1.0f / l;
    return (row_end){batch, head, token, l == 0.0f ? -INFINITY : m, l, factors.x, factors.y};
}

/* Whether rows go straight to the output, as they usually do. */
INLINE bool is_plain_result(const job *j) { return !j->reads_state && !j->writes_o; }

/* `plain` is is_plain_result(), or false: a path that branches on it outside its loop over columns passes a constant.
 */
INLINE void row_store(const job *j, const row_end *e, int column, chunk o, bool plain)
{
    global uchar *state = row_at(&j->o, e->batch, e->head, e->token);
    o *= e->own;
    if (!plain && j->reads_state && e->stored != 0.0f)
        o += load_chunk(&j->o, state, column) * e->stored;
    if (!plain && j->writes_o)
        store_chunk(&j->o, state, column, o);
    else
        store_chunk(&j->out, row_at(&j->out, e->batch, e->head, e->token), column, o);
}

INLINE void row_store_summary(const job *j, const row_end *e)
{
    if (j->writes_state && is_present(&j->m))
        *scalar_at(&j->m, e->batch, e->head, e->token) = e->m;
    if (j->writes_state)
        *scalar_at(&j->l, e->batch, e->head, e->token) = e->l;
    if (is_present(&j->lse))
        *scalar_at(&j->lse, e->batch, e->head, e->token) = (e->m + log2(e->l)) * j->lse_unit;
}

/* The end of a row: its own m, l and o are joined with those of the state, if the launch reads one, and stored as a
 * result or as a state. A row that has seen only a part of its keys is stored as it is, for cl/parts.cl.
 *
 * The work-items that share a row each call row_close(), and then row_store() for their columns. Once all have closed
 * it, one of them calls row_store_summary(). */

typedef struct {
    int batch, head, token; /* in the result */
    float m, l;
    float own, stored; /* the factors of the row's own o and of the state's */
    global float *part;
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

INLINE row_end row_close(const job *j, place at, float m, float l)
{
    const int token = sequence_of(j, at.batch).out_first + at.token;
    float2 factors = (float2)(1.0f, 0.0f);
    if (j->reads_state)
        factors = join_maxima(&m, &l, *scalar_at(&j->m, at.batch, at.head, token),
                              *scalar_at(&j->l, at.batch, at.head, token));
    if (has_option(j, FAR_SINK_LOGITS)) {
        const float logit = for_head(j->sink_logits, j->scoring.sink_logits, 0, at.head) * M_LOG2E_F;
        factors *= join_maxima(&m, &l, logit, logit != -INFINITY).x;
    }
    if (!j->writes_o)
        factors *= l == 0.0f ? 0.0f : 1.0f / l;
    return (row_end){at.batch, at.head, token, l == 0.0f ? -INFINITY : m, l, factors.x, factors.y};
}

INLINE global float *part_of(const job *j, place at, int part)
{
    const far_sequence own = sequence_of(j, at.batch);
    const uint row = (own.first_state + part * own.sizes.queries + at.token) * j->grid.heads + at.head;
    return in_plan(j, j->grid.parts.offset + row * j->grid.parts.stride);
}

/* row_close() for an attention kernel, whose o lacks the scale of V. */
INLINE row_end block_row_close(const job *j, const block *b, place at, float m, float l)
{
    if (b->part != WHOLE)
        return (row_end){.m = m, .l = l, .own = j->v_scale, .part = part_of(j, at, b->part)};
    row_end end = row_close(j, at, m, l);
    end.own *= j->v_scale;
    return end;
}

INLINE int result_width(const job *j) { return j->writes_o ? j->o.format.width : j->out.format.width; }

/* Whether rows go straight to the output, as they usually do. */
INLINE bool is_plain_result(const job *j) { return !j->reads_state && !j->writes_o; }

/* `plain` says that the row is whole and is_plain_result(), or is false: a path that branches on that outside its loop
 * over columns passes a constant. */
INLINE void row_store(const job *j, const row_end *e, int column, chunk o, bool plain)
{
    o *= e->own;
    if (!plain && e->part) {
        const tensor part = {.format = {FAR_F32, FAR_ALIGNED, ROUND_UP(result_width(j), CHUNK)}};
        store_chunk(&part, (global uchar *)(e->part + FAR_PART_HEAD), column, o);
        return;
    }
    global uchar *state = row_at(&j->o, e->batch, e->head, e->token);
    if (!plain && j->reads_state && e->stored != 0.0f)
        o += load_chunk(&j->o, state, column) * e->stored;
    if (!plain && j->writes_o)
        store_chunk(&j->o, state, column, o);
    else
        store_chunk(&j->out, row_at(&j->out, e->batch, e->head, e->token), column, o);
}

INLINE void row_store_summary(const job *j, const row_end *e)
{
    if (e->part) {
        *(global float2 *)e->part = (float2)(e->m, e->l);
        return;
    }
    if (j->writes_state && is_present(&j->m))
        *scalar_at(&j->m, e->batch, e->head, e->token) = e->m;
    if (j->writes_state)
        *scalar_at(&j->l, e->batch, e->head, e->token) = e->l;
    if (is_present(&j->lse))
        *scalar_at(&j->lse, e->batch, e->head, e->token) = (e->m + log2(e->l)) * j->lse_unit;
}

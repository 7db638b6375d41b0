/* A launch as a kernel sees it. */

typedef struct {
    tensor q, k, v, out, lse, m, l, o, bias;
    tensor other_k, other_q_or_v;
    global uchar *workspace, *scratch, *plan, *page_table, *slopes, *sink_logits;
    global const far_head *heads;
    far_sparse_scratch sparse;
    far_positioning positions;
    far_scoring scoring;
    far_grid grid;
    far_stint stint;
    far_band band;
    far_paging paging;
    float scale, v_scale, lse_unit;
    bool evicts_keys_first;
    bool is_planned, is_paged;
    bool reads_state, writes_state; /* m and l */
    bool writes_o;                  /* in place of the output */
} job;

#define JOB_ARGUMENTS \
    global uchar *q, global uchar *k, global uchar *v, global uchar *out, global uchar *lse, global uchar *m, \
        global uchar *l, global uchar *o, global uchar *bias, global uchar *other_k, global uchar *other_q_or_v, \
        global uchar *workspace, global const void *table, global uchar *scratch, global uchar *plan_memory, \
        global uchar *page_table, global uchar *slopes, global uchar *sink_logits, const far_params params

#define DECLARE_JOB(name) \
    job name = {tensor_of(q, params.views[FAR_SLOT_Q]), \
                tensor_of(k, params.views[FAR_SLOT_K]), \
                tensor_of(v, params.views[FAR_SLOT_V]), \
                tensor_of(out, params.views[FAR_SLOT_OUT]), \
                tensor_of(lse, params.views[FAR_SLOT_LSE]), \
                tensor_of(m, params.views[FAR_SLOT_M]), \
                tensor_of(l, params.views[FAR_SLOT_L]), \
                tensor_of(o, params.views[FAR_SLOT_O]), \
                tensor_of(bias, params.views[FAR_SLOT_BIAS]), \
                tensor_of(other_k, params.views[FAR_SLOT_OTHER_K]), \
                tensor_of(other_q_or_v, params.views[FAR_SLOT_OTHER_Q_OR_V]), \
                workspace, \
                scratch, \
                plan_memory, \
                page_table, \
                slopes, \
                sink_logits, \
                table, \
                params.of.sparse, \
                params.of.positions, \
                params.scoring, \
                params.grid, \
                params.stint, \
                params.band, \
                params.paging, \
                params.scale, \
                params.v_scale, \
                params.lse_unit, \
                params.evicts_keys_first, \
                params.grid.sequences != 0, \
                params.paging.page_size != 0, \
                params.reads_state, \
                params.writes_state, \
                params.writes_state && !params.views[FAR_SLOT_OUT].format.type}; \
    specialise(&name)

/* Overwrites the formats with the constants that the kernel was built for, so that branches on them fold away. */
INLINE void specialise(job *j)
{
#ifdef Q_FORMAT
    j->q.format = (far_format){Q_FORMAT};
    j->out.format = (far_format){OUT_FORMAT};
#endif
#ifdef K_FORMAT
    j->k.format = (far_format){K_FORMAT};
    j->v.format = (far_format){V_FORMAT};
    j->o.format = (far_format){O_FORMAT};
#endif
#ifdef SURE_OPTIONS
    j->scoring.options = SURE_OPTIONS | (j->scoring.options & POSSIBLE_OPTIONS);
    if (BIAS_TYPE)
        j->bias.format.type = BIAS_TYPE;
#endif
#ifdef PLANNED
    j->is_planned = PLANNED;
    j->is_paged = PAGED;
#endif
}

INLINE bool has_option(const job *j, int options) { return j->scoring.options & options; }

/* In the score matrix. */
INLINE float unseen_score(const job *j) { return has_option(j, FAR_STORES_WEIGHTS) ? 0.0f : -INFINITY; }

INLINE float for_head(global const uchar *buffer, far_by_head list, int batch, int head)
{
    return *(global const float *)(buffer + list.offset + (long)batch * list.batch_stride +
                                   (long)head * list.head_stride);
}

/* For far_finish(). */
INLINE void report_fault(const job *j, int fault)
{
    atomic_or((volatile global int *)j->workspace + FAR_FAULTS, fault);
}

/* The n-th head that a launch covers. */
INLINE int listed_head(const job *j, int n)
{
    return j->grid.listed_heads ? j->heads[j->grid.first_listed + n].listed : n;
}

INLINE global void *array_row(const job *j, far_array array, long row)
{
    return j->scratch + (array.offset + row * array.stride) * FAR_ARRAY_UNIT;
}

INLINE global void *array_at(const job *j, far_array array, int batch, int head)
{
    return array_row(j, array, batch * j->grid.heads + head);
}

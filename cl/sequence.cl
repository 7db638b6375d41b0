/* Each sequence's own lengths and places: from the plan if the launch has one, and else alike for all. */

/* A row of the result. */
typedef struct {
    int batch, head, token;
    bool live; /* false for the rows that only pad a block */
} place;

INLINE global void *in_plan(const job *j, uint offset)
{
#ifdef __SPIR64__ /* rusticl crashes on copying a struct through a pointer that it can trace back to bytes */
    return (global void *)((uintptr_t)j->plan + (ulong)offset * FAR_ARRAY_UNIT);
#else
    return j->plan + (ulong)offset * FAR_ARRAY_UNIT;
#endif
}

INLINE global far_plan *plan_of(const job *j) { return in_plan(j, j->grid.plan); }
INLINE global int *plan_entries(const job *j) { return in_plan(j, j->grid.plan + 1); }
INLINE global far_sequence *plan_sequences(const job *j) { return in_plan(j, j->grid.sequences); }

INLINE far_sequence sequence_of(const job *j, int batch)
{
    if (j->is_planned)
        return plan_sequences(j)[batch];
    return (far_sequence){.sizes = {j->grid.queries, j->grid.keys, j->band.low, j->band.high},
                          .near_low = j->positions.near_low,
                          .near_high = j->positions.near_high,
                          .cut = j->grid.cut,
                          .first_state = batch * j->grid.cut.parts * j->grid.queries};
}

/* Where a token lies in its tensor: in an item of the batch, or in a page. */
typedef struct {
    int item, token;
} spot;

enum { BAD_PAGE = -1 };

INLINE spot locate_key(const job *j, int batch, int key)
{
    const far_sequence own = sequence_of(j, batch);
    if (!j->is_paged)
        return (spot){batch, own.k_first + key};
    const far_paging *paging = &j->paging;
    const uint entry = mul_hi((uint)key * 4, paging->reciprocal) >> (32 - clz(paging->page_size - 1));
    const uint page = *(global const uint *)(j->page_table + own.page_entries + entry * (long)paging->entry_stride);
    return (spot){page < paging->pages ? page : BAD_PAGE, key - entry * paging->page_size};
}

/* Also tells far_finish(). */
INLINE bool is_in_bad_page(const job *j, spot at)
{
    const bool bad = j->is_paged && at.item == BAD_PAGE;
    if (bad)
        report_fault(j, FAR_BAD_PAGE);
    return bad;
}

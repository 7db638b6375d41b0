/* How the kernels that belong to no path find their tensors, and share out their work. */

/* They have tensors of their own in the slots of attention's: see cl/abi.h. */
INLINE const tensor *added_m(const job *j) { return &j->q; }
INLINE const tensor *added_l(const job *j) { return &j->k; }
INLINE const tensor *added_o(const job *j) { return &j->v; }
INLINE const tensor *q_starts(const job *j) { return &j->q; }
INLINE const tensor *k_starts(const job *j) { return &j->k; }
INLINE const tensor *k_lengths(const job *j) { return &j->v; }
INLINE const tensor *q_offsets(const job *j) { return &j->bias; }
INLINE const tensor *bool_mask(const job *j) { return &j->q; }
INLINE const tensor *prefix_mask(const job *j) { return &j->k; }
INLINE const tensor *query_ids(const job *j) { return &j->m; }
INLINE const tensor *key_ids(const job *j) { return &j->l; }
INLINE const tensor *given_lists(const job *j) { return &j->m; }
INLINE const tensor *given_offsets(const job *j) { return &j->l; }
INLINE const tensor *chosen_lists(const job *j) { return &j->out; }
INLINE const tensor *chosen_offsets(const job *j) { return &j->lse; }
INLINE const tensor *cos_table(const job *j) { return &j->k; }
INLINE const tensor *sin_table(const job *j) { return &j->v; }
INLINE const tensor *position_ids(const job *j) { return &j->m; }
INLINE const tensor *key_position_ids(const job *j) { return &j->l; }

/* Like get_global_id(), but through all launches of long work. */
INLINE ulong work_item(const job *j)
{
    return (ulong)(j->stint.first_item + get_group_id(0)) * THREADS + get_local_id(0);
}

/* One of `each` pieces of work for every head of the launch. */
typedef struct {
    int batch, head, index;
    bool live;
} piece;

/* Each head starts a new work-group, in which `size` work-items do a piece together. */
INLINE piece piece_at(const job *j, uint group, int each, int size)
{
    group += j->stint.first_item;
    const uint together = THREADS / size, groups_a_head = DIVIDE_UP(each, together), sequence = group / groups_a_head;
    const int index = (group - sequence * groups_a_head) * together + get_local_id(0) / size;
    const int heads = j->grid.listed_heads ? j->grid.listed_heads : j->grid.heads;
    return (piece){sequence / heads, listed_head(j, sequence % heads), index, index < each};
}

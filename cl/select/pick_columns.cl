/* Copies the columns' rows of K and V side by side, so that every path loads them as it loads any range. The list's
 * padding becomes zeros, to the end of its tile. ROW_THREADS work-items a column. */

INLINE void pick_row(const job *j, const tensor *from, const tensor *to, const piece *p, int first, int key)
{
    global const uchar *row = row_at(from, p->batch, p->head / j->grid.k_group, first + max(key, 0));
    for (int column = get_local_id(0) % ROW_THREADS * CHUNK; column < to->format.width; column += ROW_THREADS * CHUNK)
        store_chunk(to, row_at(to, p->batch, p->head, p->index), column,
                    key < 0 ? 0.0f : load_chunk(from, row, column));
}

KERNEL pick_columns(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const piece p = piece_at(&j, get_group_id(0), j.sparse.max_columns, ROW_THREADS);
    const far_sequence own = sequence_of(&j, p.batch);
    if (!p.live || !own.sizes.queries)
        return;
    global const int *columns = array_at(&j, j.sparse.columns, p.batch, p.head);
    if (columns[p.index / FAR_SPARSE_TILE * FAR_SPARSE_TILE] < 0)
        return;
    pick_row(&j, &j.k, &j.other_k, &p, own.k_first, columns[p.index]);
    pick_row(&j, &j.v, &j.other_q_or_v, &p, own.k_first, columns[p.index]);
}

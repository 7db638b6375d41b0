/* Copies each sequence's K and V out of their pages or their quantised type, into the other K and V, for the sparse
 * patterns: their ranges start at any key, and they read each key many times. ROW_THREADS work-items a key. The grid's
 * heads are those of K. */

INLINE void gather_row(const tensor *from, const tensor *to, const piece *p, spot at, bool bad, float if_bad)
{
    global const uchar *row = row_at(from, max(at.item, 0), p->head, at.token);
    for (int column = get_local_id(0) % ROW_THREADS * CHUNK; column < to->format.width; column += ROW_THREADS * CHUNK)
        store_chunk(to, row_at(to, p->batch, p->head, p->index), column, bad ? if_bad : load_chunk(from, row, column));
}

KERNEL gather_keys(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const piece p = piece_at(&j, get_group_id(0), j.grid.keys, ROW_THREADS);
    if (p.index >= sequence_of(&j, p.batch).sizes.keys)
        return;
    const spot at = locate_key(&j, p.batch, p.index);
    const bool bad = is_in_bad_page(&j, at);
    gather_row(&j.k, &j.other_k, &p, at, bad, NAN);
    gather_row(&j.v, &j.other_q_or_v, &p, at, bad, 0.0f);
}

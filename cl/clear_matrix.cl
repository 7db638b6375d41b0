/* Fills the score matrix with what a pair that is not seen gets. ROW_THREADS work-items a row. */
KERNEL clear_matrix(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const piece p = piece_at(&j, get_group_id(0), j.grid.queries, ROW_THREADS);
    for (int column = get_local_id(0) % ROW_THREADS * CHUNK; p.live && column < j.out.format.width;
         column += ROW_THREADS * CHUNK)
        store_chunk(&j.out, row_at(&j.out, p.batch, p.head, p.index), column, unseen_score(&j));
}

/* Completes the estimate's scores: adds up the strips that each diagonal crosses (see cl/weights.cl), and puts the
 * forced lines first. One work-item a line. */
KERNEL sum_diagonals(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const piece p = piece_at(&j, get_group_id(0), j.grid.keys, 1);
    const far_sizes own = sequence_of(&j, p.batch).sizes;
    const int keys = own.keys, rows = j.sparse.strip_rows;
    if (p.index >= keys)
        return;

    const int slots = min(own.queries, FAR_LAST_QUERIES), first_key = keys - slots - p.index;
    global const float *strips = array_at(&j, j.sparse.strips, p.batch, p.head);
    float sum = 0.0f;
    for (int strip = max(first_key, 0) / rows; strip * rows < first_key + slots; strip++)
        sum += strips[(long)strip * (rows + FAR_LAST_QUERIES) + (strip + 1) * rows - 1 - first_key];

    global float *diagonals = array_at(&j, j.sparse.diagonal_sums, p.batch, p.head);
    global float *columns = array_at(&j, j.sparse.column_sums, p.batch, p.head);
    diagonals[p.index] = p.index < j.heads[p.head].forced_offsets ? INFINITY : sum;
    if (p.index < FAR_FORCED_COLUMNS)
        columns[p.index] = INFINITY;
}

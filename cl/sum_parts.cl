/* Ends the rows of a second loop that was split: see weights_store(). One work-item a row. */
KERNEL sum_parts(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const uint row = work_item(&j), token = row / j.grid.heads;
    const place at = {token / j.grid.queries, row % j.grid.heads, token % j.grid.queries};
    if (at.batch >= j.grid.batches)
        return;
    float sum = 0.0f;
    OVERLAP_LOADS
    for (int part = 0; part < j.grid.cut.parts; part++)
        sum += *part_of(&j, at, part);
    *scalar_at(&j.out, at.batch, at.head, at.token) = sum;
}

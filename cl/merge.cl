/* Adds one state or none, and ends the rows as an attention kernel would. That merges two states, finishes one, and
 * empties one. */
KERNEL merge(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const far_grid *grid = &j.grid;

    /* Work-items past the last row repeat its reads, as all must reach the barrier. */
    const bool has_columns = is_present(&j.out) || is_present(&j.o), adds = is_present(added_l(&j));
    const int wanted = has_columns ? work_item(&j) / ROW_THREADS : work_item(&j);
    const int lane = has_columns ? get_local_id(0) % ROW_THREADS : 0;
    const int row = min(wanted, grid->batches * grid->heads * grid->queries - 1), sequence = row / grid->queries;
    const place at = {sequence / grid->heads, sequence % grid->heads, row % grid->queries, wanted == row};

    const float top = adds ? *scalar_at(added_m(&j), at.batch, at.head, at.token) : -INFINITY;
    const float sum = adds ? *scalar_at(added_l(&j), at.batch, at.head, at.token) : 0.0f;
    const row_end end = row_close(&j, at, top, sum);

    global const uchar *added = row_at(added_o(&j), at.batch, at.head, at.token);
    for (int column = lane * CHUNK; at.live && column < result_width(&j); column += ROW_THREADS * CHUNK)
        row_store(&j, &end, column, sum == 0.0f ? 0.0f : load_chunk(added_o(&j), added, column), false);

    barrier(CLK_GLOBAL_MEM_FENCE);
    if (at.live && lane == 0)
        row_store_summary(&j, &end);
    END_DIVERGENCE();
}

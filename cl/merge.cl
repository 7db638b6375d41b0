/* Adds any number of states, even none, and ends their rows as an attention kernel would. That merges the parts of a
 * split launch, merges two states, finishes one, and empties one. */
KERNEL merge(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const tensor *part_m = &j.q, *part_l = &j.k, *part_o = &j.v;
    const far_grid *grid = &j.grid;

    /* Work-items past the last row repeat its reads, as all must reach the barrier. */
    const bool has_columns = is_present(&j.out) || is_present(&j.o);
    const int wanted = has_columns ? get_global_id(0) / ROW_THREADS : get_global_id(0);
    const int row = min(wanted, grid->batches * grid->heads * grid->queries - 1),
              lane = has_columns ? get_local_id(0) % ROW_THREADS : 0;
    const int token = row % grid->queries, head = row / grid->queries % grid->heads;
    const int batch = row / grid->queries / grid->heads;

    float top = -INFINITY, total = 0.0f;
    for (int part = 0, b = batch; part < grid->parts; part++, b += grid->batches)
        join_maxima(&top, &total, *scalar_at(part_m, b, head, token), *scalar_at(part_l, b, head, token));
    const row_end end = row_close(&j, batch, head, token, top, total);

    const int width = wanted == row ? (j.writes_o ? j.o : j.out).format.width : 0;
    for (int column = lane * CHUNK; column < width; column += ROW_THREADS * CHUNK) {
        chunk sum = 0.0f;
        for (int part = 0, b = batch; part < grid->parts; part++, b += grid->batches) {
            const chunk values = load_chunk(part_o, row_at(part_o, b, head, token), column);
            const float factor = exp2(*scalar_at(part_m, b, head, token) - top);
            sum += *scalar_at(part_l, b, head, token) == 0.0f ? 0.0f : values * factor;
        }
        row_store(&j, &end, column, sum, false);
    }

    barrier(CLK_GLOBAL_MEM_FENCE);
    if (wanted == row && lane == 0)
        row_store_summary(&j, &end);
    END_DIVERGENCE();
}

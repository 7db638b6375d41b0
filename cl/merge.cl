/* Adds any number of states, even none, and ends their rows as an attention kernel would. That merges the parts of a
 * split launch, merges two states, finishes one, and empties one.
 *
 * A decode step waits for this, so no loop's loads depend on one another. */

typedef struct {
    int batch, head, token;
} row_place;

INLINE float part_scalar(const job *j, const tensor *t, int part, row_place at)
{
    return *(global const float *)(row_at(t, at.batch, at.head, at.token) + part * (j->grid.batches * t->batch_stride));
}

/* -inf for a part without keys, whose m and o are ignored. */
INLINE float part_m(const job *j, int part, row_place at)
{
    const float m = part_scalar(j, parts_m(j), part, at), l = part_scalar(j, parts_l(j), part, at);
    return l == 0.0f ? -INFINITY : m;
}

INLINE float part_factor(const job *j, int part, row_place at, float top)
{
    const float m = part_m(j, part, at);
    return m == -INFINITY ? 0.0f : exp2(m - top);
}

INLINE chunk weigh(chunk values, float factor) { return factor == 0.0f ? 0.0f : values * factor; }

INLINE chunk sum_parts(const job *j, row_place at, float top, int column)
{
    const tensor *o = parts_o(j);
    global const uchar *row = row_at(o, at.batch, at.head, at.token);
    const long part_stride = j->grid.batches * o->batch_stride;
    chunk sum = 0.0f;
    if (is_vector_aligned(o) &&
        is_one_access(o, column)) { /* the branches of load_chunk() would keep the loads apart */
        OVERLAP_LOADS
        for (int part = 0; part < j->grid.parts; part++)
            sum += weigh(((global const chunk *)(row + part * part_stride))[column / CHUNK],
                         part_factor(j, part, at, top));
    } else {
        FOR_ROLLED (part, j->grid.parts)
            sum += weigh(load_chunk(o, row + part * part_stride, column), part_factor(j, part, at, top));
    }
    return sum;
}

KERNEL merge(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const far_grid *grid = &j.grid;

    /* Work-items past the last row repeat its reads, as all must reach the barrier. */
    const bool has_columns = is_present(&j.out) || is_present(&j.o);
    const int wanted = has_columns ? get_global_id(0) / ROW_THREADS : get_global_id(0);
    const int lane = has_columns ? get_local_id(0) % ROW_THREADS : 0;
    const int row = min(wanted, grid->batches * grid->heads * grid->queries - 1), sequence = row / grid->queries;
    const row_place at = {sequence / grid->heads, sequence % grid->heads, row % grid->queries};

    float top = -INFINITY, total = 0.0f;
    OVERLAP_LOADS
    for (int part = 0; part < grid->parts; part++)
        top = fmax(top, part_m(&j, part, at));
    OVERLAP_LOADS
    for (int part = 0; part < grid->parts; part++)
        total += part_scalar(&j, parts_l(&j), part, at) * part_factor(&j, part, at, top);
    const row_end end = row_close(&j, at.batch, at.head, at.token, top, total);

    const int width = wanted != row ? 0 : j.writes_o ? j.o.format.width : j.out.format.width;
    for (int column = lane * CHUNK; column < width; column += ROW_THREADS * CHUNK)
        row_store(&j, &end, column, sum_parts(&j, at, top, column), false);

    barrier(CLK_GLOBAL_MEM_FENCE);
    if (wanted == row && lane == 0)
        row_store_summary(&j, &end);
    END_DIVERGENCE();
}

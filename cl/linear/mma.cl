/* A projection on the mma path: a work-group for each tile. STAGES stages are on their way while one more is
 * multiplied. */

#define SLOTS (STAGES + 1)
#define SLABS (WARP_ROWS / STEP)

typedef union {
    stage slots[SLOTS];
    float partial_sums[DEEP][2 * OWN_PAIRS][2][32]; /* warps that divide the depth divide nothing else */
} group_memory;

INLINE int warp_first_row(void) { return thread_id() / (32 * DEEP * ACROSS) * WARP_ROWS; }
INLINE int warp_first_column(void) { return thread_id() / (32 * DEEP) % ACROSS * WARP_COLUMNS; }
INLINE int warp_deep(void) { return thread_id() / 32 % DEEP; }
INLINE void sync_group(void) { named_wait(0, THREADS); }

/* Rows from `live` on, and columns from `columns` on, become zeros. */
INLINE void start_rows(uint to, int rows, global const uchar *from, long stride, int live, int columns)
{
    enum { COPIERS = TILE_DEPTH / 8, ROWS_AT_ONCE = THREADS / COPIERS }; /* of a row, with 16 bytes each */
    const int first = thread_id() / COPIERS, column = thread_id() % COPIERS * 8;
    from += first * stride + 2 * column;
    FOR_UNROLLED (pass, rows / ROWS_AT_ONCE) {
        const int row = pass * ROWS_AT_ONCE + first;
        start_copy(to + swizzled(row, column, rows * PANEL_ROW_BYTES), from, 16,
                   row < live && column < columns ? 16 : 0, FOR_STEPS);
        from += ROWS_AT_ONCE * stride;
    }
}

INLINE void start_stage(local group_memory *memory, const projection *p, corner at, uint n)
{
    local stage *slot = &memory->slots[n % SLOTS];
    const int first = n * TILE_DEPTH, columns = p->inputs - first;
    if (columns > 0) {
        start_rows(local_address(slot->x), TILE_ROWS, row_at(p->x, at.batch, 0, at.row) + 2 * first, p->x->token_stride,
                   p->tokens - at.row, columns);
        start_rows(local_address(slot->weight), TILE_COLUMNS, row_at(p->weight, 0, 0, at.column) + 2 * first,
                   p->weight->token_stride, p->outputs - at.column, columns);
    }
    end_stage();
}

INLINE void multiply_stage(sums s[SLABS], local const stage *slot)
{
    const uint lane = lane_id(), sixteen_rows = 16 * PANEL_ROW_BYTES;
    const uint x_row = warp_first_row() + lane % 16, weight_row = warp_first_column() + lane / 16 * 8 + lane % 8;
    FOR_UNROLLED (step, WARP_DEPTH / STEP) {
        const uint depth = warp_deep() * WARP_DEPTH + step * STEP;
        const uint x = local_address(slot->x) + swizzled(x_row, depth + lane / 16 * 8, X_PANEL_BYTES);
        const uint weight =
            local_address(slot->weight) + swizzled(weight_row, depth + lane / 8 % 2 * 8, WEIGHT_PANEL_BYTES);
        uint a[SLABS][4], b[WARP_COLUMNS / 16][4];
        FOR_UNROLLED (slab, SLABS)
            load_matrices(a[slab], x + slab * sixteen_rows);
        FOR_UNROLLED (sixteen, WARP_COLUMNS / 16)
            load_matrices(b[sixteen], weight + sixteen * sixteen_rows);
        FOR_UNROLLED (slab, SLABS)
            FOR_UNROLLED (pair, OWN_PAIRS)
                multiply(&s[slab][2 * pair], a[slab], &b[pair / 2][pair % 2 * 2], TYPE);
    }
}

/* In a fixed order, and for the first warp. */
INLINE void sum_over_depth(sums s, local group_memory *memory)
{
    sync_group(); /* the sums take the place of the stages */
    FOR_UNROLLED (i, 4 * OWN_PAIRS)
        memory->partial_sums[warp_deep()][i / 2][i % 2][lane_id()] = s[i / 2][i % 2];
    sync_group();
    FOR_UNROLLED (other, DEEP - 1)
        FOR_UNROLLED (i, 4 * OWN_PAIRS)
            s[i / 2][i % 2] += memory->partial_sums[1 + other][i / 2][i % 2][lane_id()];
}

KERNEL project(JOB_ARGUMENTS)
{
    local group_memory memory __attribute__((aligned(PANEL_ROW_BYTES)));
    DECLARE_JOB(j);
    const projection p = projection_of(&j, params.of.projecting);
    const corner tile = corner_of(&p, get_group_id(0));
    FOR_ROLLED (n, STAGES)
        start_stage(&memory, &p, tile, n);

    corner own = {tile.batch, tile.row + warp_first_row(), tile.column + warp_first_column()};
    const bias_share biases = fetch_bias(&p, own);
    sums s[SLABS] = {0};
    FOR_ROLLED (n, stage_count(&p)) {
        wait_for_oldest_stage();
        sync_group(); /* which also frees the previous stage's slot */
        start_stage(&memory, &p, tile, n + STAGES);
        multiply_stage(s, &memory.slots[(uint)n % SLOTS]);
    }

    if (DEEP > 1)
        sum_over_depth(s[0], &memory);
    if (warp_deep() == 0)
        FOR_UNROLLED (slab, SLABS) {
            add_bias(s[slab], &p, &biases);
            store_sums(s[slab], &p, own);
            own.row += STEP;
        }
}

/* A projection on the hopper path: a persistent work-group on each multiprocessor. One thread of the first warpgroup
 * keeps a ring of STAGES stages full, across the ends of tiles too. Each of the other warpgroups multiplies 64 rows. */

#define WARPGROUP 128
#define CONSUMER_ROWS 64

/* The copy engine stores whole panels, and a warp fills one while another leaves. Narrower tiles store directly. */
#define COPIES_OUT (TILE_COLUMNS % (2 * PANEL_COLUMNS) == 0)
#define OUT_PANEL_BYTES (WARP_ROWS * PANEL_ROW_BYTES)

enum { X_MAP, WEIGHT_MAP, Y_MAP, MAPS };

typedef struct {
    stage stages[STAGES];
#if COPIES_OUT
    uchar out[DOWN][2][OUT_PANEL_BYTES];
#endif
    mbarrier full[STAGES], free[STAGES];
} ring;

/* Each side counts the stages that have passed through the ring. */
INLINE uint slot_of(uint count) { return count % STAGES; }
INLINE uint lap_of(uint count) { return count / STAGES % 2; }

/* With few tokens the other rows of a stage hold anything, and affect only results that are dropped. */
INLINE int x_box_rows(const projection *p) { return min(p->tokens, TILE_ROWS); }

INLINE void write_matrix_map(global uchar *map, uint draft, const tensor *t, int rows, int box, int batches)
{
    write_map(map, draft, t, (map_axis){rows, box, t->token_stride}, (map_axis){1, 1, 0}, batches);
}

/* One warp each writes the maps, with drafts in a stage, which is not yet in use. */
INLINE void set_up(local ring *r, const projection *p, global uchar *workspace, uint warp)
{
    global uchar *map = own_map(workspace, warp);
    const uint draft = local_address(r->stages) + warp * MAP_BYTES;
    if (warp == X_MAP)
        write_matrix_map(map, draft, p->x, p->tokens, x_box_rows(p), p->batches);
    if (warp == WEIGHT_MAP)
        write_matrix_map(map, draft, p->weight, p->outputs, TILE_COLUMNS, 1);
    if (warp == Y_MAP && COPIES_OUT)
        write_matrix_map(map, draft, p->y, p->tokens, WARP_ROWS, p->batches);
    if (warp == MAPS && lane_id() < STAGES) {
        mbarrier_init(&r->full[lane_id()], 1);
        mbarrier_init(&r->free[lane_id()], DOWN);
    }
    fence_async_proxy();
    named_wait(0, THREADS);
}

INLINE void produce(local ring *r, const projection *p, global uchar *x_map, global uchar *weight_map)
{
    begin_using_map(x_map);
    begin_using_map(weight_map);
    for (uint tile = get_group_id(0), count = 0; tile < p->tiles; tile += get_num_groups(0)) {
        const corner at = corner_of(p, tile);
        FOR_ROLLED (n, stage_count(p)) {
            local stage *slot = &r->stages[slot_of(count)];
            local mbarrier *full = &r->full[slot_of(count)];
            mbarrier_wait(&r->free[slot_of(count)], lap_of(count) ^ 1);
            mbarrier_arrive_expecting(full, PANELS * (x_box_rows(p) + TILE_COLUMNS) * PANEL_ROW_BYTES);
            FOR_UNROLLED (panel, PANELS) {
                const int column = n * TILE_DEPTH + panel * PANEL_COLUMNS;
                load_panel(local_address(slot->weight[panel]), weight_map, column, (int3)(at.column, 0, 0), full);
                load_panel(local_address(slot->x[panel]), x_map, column, (int3)(at.row, 0, at.batch), full);
            }
            count++;
        }
    }
}

INLINE void pin_sums(sums s)
{
    FOR_UNROLLED (i, 4 * OWN_PAIRS)
        PIN(s[i / 2][i % 2]);
}

INLINE void start_products(sums s, local ring *r, uint count, uint consumer, bool adds)
{
    local const stage *slot = &r->stages[slot_of(count)];
    const uint x = (local_address(slot->x) + consumer * CONSUMER_ROWS * PANEL_ROW_BYTES) / 16;
    const uint weight = local_address(slot->weight) / 16;
    mbarrier_wait(&r->full[slot_of(count)], lap_of(count));
    wgmma_fence();
    FOR_UNROLLED (step, TILE_DEPTH / STEP) {
        const ulong a = wgmma_matrix(x, swizzled(0, step * STEP, X_PANEL_BYTES), X_PANEL_BYTES);
        const ulong b = wgmma_matrix(weight, swizzled(0, step * STEP, WEIGHT_PANEL_BYTES), WEIGHT_PANEL_BYTES);
        WGMMA_FROM_MEMORY(TILE_COLUMNS, TYPE_NAME, s, adds || step > 0, a, b);
    }
    wgmma_commit();
}

/* A stage is freed while the next one's products run. */
INLINE void multiply_tile(sums s, local ring *r, const projection *p, uint consumer, uint *count)
{
    pin_sums(s);
    start_products(s, r, *count, consumer, false);
    FOR_ROLLED (n, stage_count(p) - 1) {
        start_products(s, r, *count + 1, consumer, true);
        wgmma_wait_all_but_last();
        mbarrier_arrive_once(&r->free[slot_of((*count)++)]);
    }
    wgmma_wait_all();
    pin_sums(s);
    mbarrier_arrive_once(&r->free[slot_of((*count)++)]);
}

/* Each warp sends its own rows, and so waits for no other. */
INLINE void copy_sums(sums s, const projection *p, corner at, uint staging, global uchar *map)
{
    FOR_UNROLLED (panel, WARP_COLUMNS / PANEL_COLUMNS) {
        const uint address = staging + panel % 2 * OUT_PANEL_BYTES;
        wait_for_stores_but_last();
        sync_warp();
        FOR_UNROLLED (sixteen, PANEL_COLUMNS / 16) {
            uint pairs[4];
            FOR_UNROLLED (i, 4)
                pairs[i] = finished_pair(s, p, panel * PANEL_COLUMNS / 8 + 2 * sixteen + i / 2, i % 2);
            store_matrices(address + swizzled(lane_id() % 16, sixteen * 16 + lane_id() / 16 * 8, 0), pairs);
        }
        fence_async_proxy();
        sync_warp();
        store_panel(map, at.column + panel * PANEL_COLUMNS, (int3)(at.row, 0, at.batch), address, lane_id() == 0);
        commit_stores();
    }
}

/* `warp` counts the consumers' alone. */
INLINE void consume(local ring *r, const projection *p, global uchar *y_map, uint warp)
{
    if (COPIES_OUT)
        begin_using_map(y_map);
    for (uint tile = get_group_id(0), count = 0; tile < p->tiles; tile += get_num_groups(0)) {
        corner at = corner_of(p, tile);
        at.row += warp * WARP_ROWS;
        const bias_share biases = fetch_bias(p, at);
        sums s;
        multiply_tile(s, r, p, warp / (WARPGROUP / 32), &count);
        add_bias(s, p, &biases);
#if COPIES_OUT
        copy_sums(s, p, at, local_address(r->out[warp]), y_map);
#else
        store_sums(s, p, at);
#endif
    }
    if (COPIES_OUT)
        wait_for_stores(); /* local memory must outlive the copies that read it */
}

/* The largest tile fits in an even share of the registers, so none change hands. */
KERNEL project(JOB_ARGUMENTS)
{
    local ring memory __attribute__((aligned(1024)));
    DECLARE_JOB(j);
    const projection p = projection_of(&j, params.of.projecting);
    const uint warp = from_lane(thread_id() / 32, 0);
    set_up(&memory, &p, j.workspace, warp);
    if (warp >= WARPGROUP / 32)
        consume(&memory, &p, own_map(j.workspace, Y_MAP), warp - WARPGROUP / 32);
    else if (thread_id() == 0)
        produce(&memory, &p, own_map(j.workspace, X_MAP), own_map(j.workspace, WEIGHT_MAP));
}

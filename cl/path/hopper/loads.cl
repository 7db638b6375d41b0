/* The loaders: three warps that start the copies of Q, K and V as tiles come free. */

INLINE void copy_box(uint address, int panels, uint panel_bytes, global uchar *map, int3 at, local mbarrier *full)
{
    FOR_UNROLLED (panel, panels)
        load_panel(address + panel * panel_bytes, map, panel * PANEL_COLUMNS, at, full);
}

/* One lane calls this. `rows` is how many the map's box has. */
INLINE void copy_tile(uint address, int panels, uint panel_bytes, uint rows, global uchar *map, int3 at,
                      local mbarrier *full)
{
    mbarrier_arrive_expecting(full, panels * rows * PANEL_ROW_BYTES);
    copy_box(address, panels, panel_bytes, map, at, full);
}

/* Waits for a step. Returns false if there are no more. */
INLINE bool receive_load(local ring *r, uint step, load *l)
{
    mbarrier_wait(&record_of(r, step)->posted, lap_of(step));
    *l = record_of(r, step)->load;
    return l->goes_on;
}

/* One tile of K or V on its way into the ring. */
typedef struct {
    load load;
    bool is_v, is_other;
    int panels;
    uint address;
    global uchar *map;
    local mbarrier *free, *full;
    uint free_lap;
} delivery;

#if PLANNED
/* Slots past the count, and bad pages, lie outside the map, which reads as zeros. */
INLINE spot locate_box(const job *j, const delivery *d, int slot)
{
    const tensor *kv = d->is_v ? &j->v : &j->k;
    return slot < d->load.count ? locate_in(j, kv, d->load.batch, d->is_other, d->load.first + slot) : (spot){-2};
}

INLINE void fill_row(const delivery *d, int slot, uint bits)
{
    FOR_UNROLLED (panel, d->panels)
        ((local uint *)local_pointer(d->address + panel * KV_PANEL_BYTES + slot * PANEL_ROW_BYTES))[lane_id()] = bits;
}

/* What follows a sequence's last value may be anything, and 0 x NaN is NaN. Keys in a bad page must be NaN. */
INLINE void mend_tile(const job *j, const delivery *d, int box)
{
    if (d->is_v)
        for (int slot = d->load.count; slot < ROUND_UP(d->load.count, box); slot++)
            fill_row(d, slot, 0);
    else
        for (int slot = 0; slot < d->load.count; slot++)
            if (is_in_bad_page(j, locate_box(j, d, slot)))
                fill_row(d, slot, UINT_MAX);
    fence_async_proxy();
    sync_warp();
}

/* Each lane copies every 32nd box. The first is looked up while the tile is still in use. */
INLINE void deliver(local ring *r, const job *j, const delivery *d, uint *mended)
{
    const int box = box_keys(j, d->is_other), own = lane_id() * box;
    spot at = locate_box(j, d, own);
    bool mends = d->is_v ? d->load.count % box : PAGED && at.item == BAD_PAGE;
    if (PAGED && !d->is_v) {
        for (int slot = own + 32 * box; slot < TILE_KEYS; slot += 32 * box)
            mends |= locate_box(j, d, slot).item == BAD_PAGE;
        mends = warp_any(mends);
    }
    local mbarrier *landing = mends ? &r->landed[d->is_v] : d->full;

    mbarrier_wait(d->free, d->free_lap);
    if (lane_id() == 0)
        mbarrier_arrive_expecting(landing, d->panels * KV_PANEL_BYTES);
    sync_warp();
    for (int slot = own; slot < TILE_KEYS; at = locate_box(j, d, slot += 32 * box))
        copy_box(d->address + slot * PANEL_ROW_BYTES, d->panels, KV_PANEL_BYTES, d->map,
                 (int3)(at.token, d->load.head, at.item), landing);
    if (!mends)
        return;
    mbarrier_wait(landing, (*mended)++ % 2);
    mend_tile(j, d, box);
    mbarrier_arrive_once(d->full);
}
#else
INLINE void deliver(local ring *r, const job *j, const delivery *d, uint *mended)
{
    mbarrier_wait(d->free, d->free_lap);
    if (lane_id() == 0)
        copy_tile(d->address, d->panels, KV_PANEL_BYTES, TILE_KEYS, d->map,
                  (int3)(d->load.first, d->load.head, d->load.batch), d->full);
}
#endif

/* The loop of the warp that loads K, or V. */
INLINE void load_keys(local ring *r, const job *j, bool values)
{
    const int map = values ? V_MAP : K_MAP;
    const bool has_other = values ? OTHER_V : OTHER_K;
    FOR_UNROLLED (other, 1 + has_other)
        acquire_map(j, map + other);

    delivery d = {.is_v = values, .panels = values ? V_PANELS : K_PANELS};
    for (uint step = 0, stage = 0, mended = 0; receive_load(r, step, &d.load); step++, stage = next_stage(stage)) {
        local record *own = record_of(r, step), *evicted = record_of(r, step - STAGES);
        d.is_other = has_other && d.load.other;
        d.address = local_address(r->kv[stage]) + (values ? K_TILE_BYTES : 0);
        d.map = tensor_map(j, map + d.is_other);
        d.free = values ? &evicted->v.free : &evicted->k.free;
        d.free_lap = lap_of(step - STAGES);
        d.full = values ? &own->v.full : &own->k.full;
        deliver(r, j, &d, &mended);
        sync_warp();
        mbarrier_arrive_once(&own->started);
    }
}

/* The loop of the warp that loads Q. Lane c serves consumer c. */
INLINE void load_queries(local ring *r, const job *j)
{
    FOR_UNROLLED (other, 1 + OTHER_Q)
        acquire_map(j, Q_MAP + other);
    const uint consumer = lane_id();
    load l;
    for (uint step = 0, taken = 0; receive_load(r, step, &l); step++) {
        if (COPIES_Q(j) && l.starting >> consumer & 1) {
            const block b = record_of(r, step)->visits[consumer].block;
            mbarrier_wait(&r->q_handovers[consumer].free, ++taken % 2);
            copy_tile(local_address(r->q[consumer]), K_PANELS, Q_PANEL_BYTES, j->grid.pack * j->grid.block_tokens,
                      tensor_map(j, Q_MAP + (OTHER_Q && l.other)),
                      (int3)(query_head(j, b.head), sequence_of(j, b.batch).q_first + b.token, b.batch),
                      &r->q_handovers[consumer].full);
        }
        sync_warp();
        mbarrier_arrive_once(&record_of(r, step)->started);
    }
}

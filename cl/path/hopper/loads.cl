/* How tiles reach local memory: by the copy engine (TMA), which needs a map of each tensor. */

/* Q of another type or layout than the copy engine can take is converted by its consumer. */
#define COPIES_Q(j) ((j)->q.format.type == (j)->k.format.type && (j)->q.format.layout == FAR_ALIGNED)

/* The map of a tensor's other source follows its own. No pattern has both another Q and another V. */
enum { OUT_MAP, K_MAP, Q_MAP = K_MAP + 2, V_MAP = Q_MAP + 1 + OTHER_Q, MAP_BYTES = 128 };

INLINE global uchar *tensor_map(const job *j, int which)
{
    return j->workspace + FAR_WORKSPACE_HEAD + get_group_id(0) * FAR_WORKSPACE_PER_GROUP + which * MAP_BYTES;
}

typedef struct {
    int size, box;
    long stride;
} map_axis;

#define MAP_FIELD(name, value) SM_90A("tensormap.replace.tile." name ".shared::cta.b1024.b32 [%0], " value ";")
#define MAP_WIDE_FIELD(name, value) SM_90A("tensormap.replace.tile." name ".shared::cta.b1024.b64 [%0], " value ";")
#define MAP_AXIS(draft, axis, before, from) \
    PTX(MAP_FIELD("global_dim", axis ", %1") MAP_FIELD("box_dim", axis ", %2") MAP_FIELD("element_stride", axis ", 1") \
            MAP_WIDE_FIELD("global_stride", before ", %3") \
        : \
        : "r"(draft), "r"((from).size), "r"((from).box), "l"((from).stride) \
        : "memory")

/* Describes a tensor to the copy engine, which reads zeros outside it. Doing this on the device spares the host the
 * CUDA driver API. A whole warp calls it, with 128 bytes of local memory for the draft. */
INLINE void write_map(global uchar *map, uint draft, const tensor *t, map_axis inner, map_axis outer, int batches)
{
    PTX("st.shared.u32 [%0], 0;" : : "r"(draft + 4 * lane_id()) : "memory");
    sync_warp();
    if (lane_id() == 0) {
        /* The rank is given less one; element type 6 is f16, which copies bf16 as well; swizzle mode 3 is 128 bytes. */
        PTX(MAP_WIDE_FIELD("global_address", "%1") MAP_FIELD("rank", "3") MAP_FIELD("elemtype", "6")
                MAP_FIELD("swizzle_mode", "3") MAP_FIELD("global_dim", "0, %2") MAP_FIELD("box_dim", "0, %3")
                    MAP_FIELD("element_stride", "0, 1")
            :
            : "r"(draft), "l"((ulong)t->base), "r"(t->format.width), "r"(PANEL_COLUMNS)
            : "memory");
        MAP_AXIS(draft, "1", "0", inner);
        MAP_AXIS(draft, "2", "1", outer);
        MAP_AXIS(draft, "3", "2", ((map_axis){batches, 1, t->batch_stride}));
    }
    sync_warp();
    PTX("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;"
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"
        :
        : "l"((ulong)map), "r"(draft)
        : "memory");
}

INLINE void write_key_map(const job *j, int which, uint draft, const tensor *kv, int keys)
{
    write_map(tensor_map(j, which), draft, kv, (map_axis){keys, TILE_KEYS, kv->token_stride},
              (map_axis){j->grid.heads / kv->group, 1, kv->head_stride}, j->grid.batches);
}

INLINE void write_block_map(const job *j, int which, uint draft, const tensor *t)
{
    write_map(tensor_map(j, which), draft, t, (map_axis){j->grid.heads / t->group, j->grid.pack, t->head_stride},
              (map_axis){j->grid.queries, j->grid.block_tokens, t->token_stride}, j->grid.batches);
}

/* One warp each writes the maps, with drafts in the ring's tiles, which are not yet in use. */
INLINE void write_maps(local ring *r, const job *j, uint warp)
{
    const uint draft = local_address(r->q) + warp * MAP_BYTES;
    if (warp == Q_MAP && COPIES_Q(j))
        write_block_map(j, Q_MAP, draft, &j->q);
    if (warp == OUT_MAP && COPIES_OUT && is_plain_result(j))
        write_block_map(j, OUT_MAP, draft, &j->out);
    if (warp == K_MAP)
        write_key_map(j, K_MAP, draft, &j->k, j->grid.keys);
    if (warp == V_MAP && LOOP_ATTEND)
        write_key_map(j, V_MAP, draft, &j->v, j->grid.keys);
    if (OTHER_Q && warp == Q_MAP + 1 && COPIES_Q(j))
        write_block_map(j, Q_MAP + 1, draft, &j->other_q_or_v);
    if (OTHER_K && warp == K_MAP + 1)
        write_key_map(j, K_MAP + 1, draft, &j->other_k, OTHER_V ? j->sparse.max_columns : j->grid.keys);
    if (OTHER_V && warp == V_MAP + 1)
        write_key_map(j, V_MAP + 1, draft, &j->other_q_or_v, j->sparse.max_columns);
    fence_async_proxy();
}

/* A thread calls this before it uses a map. */
INLINE void acquire_map(const job *j, int which)
{
    PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" : : "l"((ulong)tensor_map(j, which)) : "memory");
}

/* One lane calls this. `rows` is how many the map's box has. */
INLINE void copy_tile(uint tile_address, int panels, uint panel_bytes, uint rows, global uchar *map, int3 at,
                      local mbarrier *full)
{
    mbarrier_arrive_expecting(full, panels * rows * PANEL_ROW_BYTES);
    FOR_UNROLLED (panel, panels)
        PTX("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1, {%2, %3, %4, %5}], [%6];"
            :
            : "r"(tile_address + panel * panel_bytes), "l"((ulong)map), "r"(panel * PANEL_COLUMNS), "r"(at.x),
              "r"(at.y), "r"(at.z), "r"(local_address(full))
            : "memory");
}

/* Waits for a step. Returns false if there are no more. */
INLINE bool receive_load(local ring *r, uint step, load *l)
{
    mbarrier_wait(&record_of(r, step)->posted, lap_of(step));
    *l = record_of(r, step)->load;
    return l->goes_on;
}

/* The loop of the warp that loads K, or V. */
INLINE void load_keys(local ring *r, const job *j, bool values)
{
    const int map = values ? V_MAP : K_MAP;
    const bool has_other = values ? OTHER_V : OTHER_K;
    FOR_UNROLLED (other, 1 + has_other)
        acquire_map(j, map + other);

    load l;
    for (uint step = 0, stage = 0; receive_load(r, step, &l); step++, stage = next_stage(stage)) {
        local record *own = record_of(r, step), *evicted = record_of(r, step - STAGES);
        mbarrier_wait(values ? &evicted->v.free : &evicted->k.free, lap_of(step - STAGES));
        if (lane_id() == 0)
            copy_tile(local_address(r->kv[stage]) + (values ? K_TILE_BYTES : 0), values ? V_PANELS : K_PANELS,
                      KV_PANEL_BYTES, TILE_KEYS, tensor_map(j, map + (has_other && l.other)),
                      (int3)(l.first, l.head, l.batch), values ? &own->v.full : &own->k.full);
        sync_warp();
        mbarrier_arrive_once(&record_of(r, step)->started);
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
                      tensor_map(j, Q_MAP + (OTHER_Q && l.other)), (int3)((uint)b.head / j->q.group, b.token, b.batch),
                      &r->q_handovers[consumer].full);
        }
        sync_warp();
        mbarrier_arrive_once(&record_of(r, step)->started);
    }
}

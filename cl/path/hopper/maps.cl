/* Tiles travel by the copy engine (TMA), which needs a map of each tensor. */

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

/* A tile of paged K or V is copied in boxes of this many keys, none of which crosses a page. */
INLINE int box_keys(const job *j, bool other)
{
    if (!PAGED || other)
        return TILE_KEYS;
    const int both = j->paging.page_size | TILE_KEYS;
    return both & -both;
}

INLINE void write_key_map(const job *j, int which, uint draft, const tensor *kv, bool other)
{
    const int planned = PLANNED ? (other ? plan_of(j)->other_keys : plan_of(j)->k_tokens) : 0;
    const int keys = other && OTHER_V ? j->sparse.max_columns : PLANNED ? planned : j->grid.keys;
    write_map(tensor_map(j, which), draft, kv, (map_axis){keys, box_keys(j, other), kv->token_stride},
              (map_axis){j->grid.heads / kv->group, 1, kv->head_stride},
              PAGED && !other ? j->paging.pages : j->grid.batches);
}

INLINE void write_block_map(const job *j, int which, uint draft, const tensor *t)
{
    const int tokens = PLANNED ? plan_of(j)->q_tokens : j->grid.queries;
    write_map(tensor_map(j, which), draft, t, (map_axis){j->grid.heads / t->group, j->grid.pack, t->head_stride},
              (map_axis){tokens, j->grid.block_tokens, t->token_stride}, j->grid.batches);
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
        write_key_map(j, K_MAP, draft, &j->k, false);
    if (warp == V_MAP && LOOP_ATTEND)
        write_key_map(j, V_MAP, draft, &j->v, false);
    if (OTHER_Q && warp == Q_MAP + 1 && COPIES_Q(j))
        write_block_map(j, Q_MAP + 1, draft, &j->other_q_or_v);
    if (OTHER_K && warp == K_MAP + 1)
        write_key_map(j, K_MAP + 1, draft, &j->other_k, true);
    if (OTHER_V && warp == V_MAP + 1)
        write_key_map(j, V_MAP + 1, draft, &j->other_q_or_v, true);
    fence_async_proxy();
}

/* A thread calls this before it uses a map. */
INLINE void acquire_map(const job *j, int which)
{
    PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" : : "l"((ulong)tensor_map(j, which)) : "memory");
}

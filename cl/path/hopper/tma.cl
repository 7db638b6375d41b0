/* Panels travel by the copy engine (TMA), which needs a map of each tensor. */

enum { MAP_BYTES = 128 };

/* Each work-group keeps maps of its own. */
INLINE global uchar *own_map(global uchar *workspace, int which)
{
    return workspace + FAR_WORKSPACE_HEAD + get_group_id(0) * FAR_WORKSPACE_PER_GROUP + which * MAP_BYTES;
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

/* Each thread that uses a map calls this, once the map is written. */
INLINE void begin_using_map(global uchar *map)
{
    PTX("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" : : "l"((ulong)map) : "memory");
}

/* `at` is the place of the box along the map's other three axes. */
INLINE void load_panel(uint address, global uchar *map, int column, int3 at, local mbarrier *full)
{
    PTX("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4, %5}], [%6];"
        :
        : "r"(address), "l"((ulong)map), "r"(column), "r"(at.x), "r"(at.y), "r"(at.z), "r"(local_address(full))
        : "memory");
}

/* Only a thread that `leads` starts a copy. What lies outside the tensor is dropped. */
INLINE void store_panel(global uchar *map, int column, int3 at, uint address, bool leads)
{
    PTX("{.reg .pred p; setp.ne.s32 p, %6, 0;"
        "@p cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];}"
        :
        : "l"((ulong)map), "r"(column), "r"(at.x), "r"(at.y), "r"(at.z), "r"(address), "r"((int)leads)
        : "memory");
}

/* A thread's stores form groups. The waits end when those have read their local memory. */
INLINE void commit_stores(void) { PTX("cp.async.bulk.commit_group;" : : : "memory"); }
INLINE void wait_for_stores(void) { PTX("cp.async.bulk.wait_group.read 0;" : : : "memory"); }
INLINE void wait_for_stores_but_last(void) { PTX("cp.async.bulk.wait_group.read 1;" : : : "memory"); }

/* The copy engine's maps of attention's tensors. */

/* Q of another type or layout than the copy engine can take is converted by its consumer. */
#define COPIES_Q(j) ((j)->q.format.type == (j)->k.format.type && (j)->q.format.layout == FAR_ALIGNED)

/* The map of a tensor's other source follows its own. No pattern has both another Q and another V. */
enum { OUT_MAP, K_MAP, Q_MAP = K_MAP + 2, V_MAP = Q_MAP + 1 + OTHER_Q };

INLINE global uchar *tensor_map(const job *j, int which) { return own_map(j->workspace, which); }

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
              (map_axis){j->grid.heads / (other && OTHER_V ? 1 : j->grid.k_group), 1, kv->head_stride},
              PAGED && !other ? j->paging.pages : j->grid.batches);
}

INLINE void write_block_map(const job *j, int which, uint draft, const tensor *t)
{
    const int tokens = PLANNED ? plan_of(j)->q_tokens : j->grid.queries;
    write_map(tensor_map(j, which), draft, t, (map_axis){j->grid.heads / j->grid.q_group, j->grid.pack, t->head_stride},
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

INLINE void acquire_map(const job *j, int which) { begin_using_map(tensor_map(j, which)); }

/* The producer: one warp that walks the pattern and fills the ring.
 *
 * Lane c walks for consumer c. Each step loads the lowest segment that any lane wants, and serves every lane that wants
 * it, so blocks share whatever keys they have in common, whatever the pattern. */

/* For a block that sees no key, but whose rows must still be written. It lies outside the tensors, so it is zeros. */
#define NO_KEYS ((segment){.first = -TILE_KEYS, .edge = true})

/* Equal for segments that are the same tile, and otherwise in the order in which patterns yield them. */
INLINE uint segment_rank(const segment *s) { return (s->first + TILE_KEYS) | (uint)s->listed << 30; }

typedef struct {
    position at;
    uint q_lap; /* of this lane's consumer */
} producer;

/* Fills the next stage with the segment of lane `leader`, and gives each consumer its lane's order. */
INLINE void send(producer *p, local ring *r, const job *j, const order *own, int leader)
{
    const position at = p->at;
    const segment s = {.first = from_lane(own->segment.first, leader),
                       .count = from_lane(own->segment.count, leader),
                       .listed = from_lane(own->segment.listed, leader)};
    wait_until_free(&r->k_handover[at.stage], at.lap);
    if (lane_id() < BLOCKS)
        r->orders[at.lap][at.stage][lane_id()] = *own;
    sync_warp();
    load_keys(k_tile(r, at), K_PANELS, j, K_MAP, &own->block, &s, &r->k_handover[at.stage].full);

    if (COPIES_Q(j) && own->flags & FIRST) {
        wait_until_free(&r->q_handover[lane_id()], p->q_lap);
        load_queries(r, lane_id(), j, &own->block);
        p->q_lap ^= 1;
    }
    sync_warp();

    if (LOOP_ATTEND) {
        wait_until_free(&r->v_handover[at.stage], at.lap);
        load_keys(v_tile(r, at), V_PANELS, j, V_MAP, &own->block, &s, &r->v_handover[at.stage].full);
    }
    p->at = next_position(at);
}

INLINE void produce_item(producer *p, local ring *r, const job *j, int item)
{
    order own = {.block = block_at(j, item, min(lane_id(), BLOCKS - 1u))};
    walk w = walk_begin(j, &own.block);
    segment upcoming = NO_KEYS;
    walk_next(j, &own.block, &w, &upcoming);

    bool wants = lane_id() < BLOCKS && own.block.tokens > 0;
    for (int starts = FIRST; warp_any(wants);) {
        const uint rank = wants ? segment_rank(&upcoming) : UINT_MAX;
        const bool served = rank == warp_min(rank);
        own.flags = LOADED;
        own.segment = upcoming;
        if (served) {
            wants = walk_next(j, &own.block, &w, &upcoming);
            own.flags |= VISIT | starts | (wants ? 0 : LAST) | (own.segment.edge ? EDGE : 0);
            starts = 0;
        }
        send(p, r, j, &own, 31 - clz(warp_ballot(served)));
    }
}

INLINE void produce(local ring *r, const job *j)
{
    acquire_maps(j);
    producer p = {0};
    for (int item = get_group_id(0); item < j->grid.items; item = from_lane(lane_id() == 0 ? draw_item(j) : 0, 0))
        produce_item(&p, r, j, item);

    wait_until_free(&r->k_handover[p.at.stage], p.at.lap);
    if (lane_id() == 0) {
        FOR_UNROLLED (consumer, BLOCKS)
            r->orders[p.at.lap][p.at.stage][consumer].flags = 0;
        mbarrier_arrive(&r->k_handover[p.at.stage].full);
    }
}

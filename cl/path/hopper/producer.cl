/* The producer: one warp that walks the pattern and fills the ring.
 *
 * Lane c walks for consumer c. Each step loads the lowest segment that any lane wants, and serves every lane that wants
 * it, so blocks share whatever keys they have in common, whatever the pattern. */

/* For a block that sees no key, but whose rows must still be written. It lies outside the tensors, so it is zeros. */
#define NO_KEYS ((segment){.first = -TILE_KEYS, .edge = true})

/* Equal for segments that are the same tile, and otherwise in the order in which patterns yield them. */
INLINE uint segment_rank(const segment *s) { return (s->first + TILE_KEYS) | (uint)!s->picked << 30; }

/* A lane that has been passed over this often goes next, or blocks with few keys in common would take turns idling. */
#define PATIENCE 3

typedef struct {
    position at;
    uint q_lap; /* of this lane's consumer */

    /* V is sent one step late, in the order in which the consumers free the tiles. Otherwise the wait for a V tile
     * would hold up the next K, and the drawing of the next item. */
    position v_at;
    int v_leader; /* whose order has its segment; -1 before the first */
} producer;

INLINE void send_values(const producer *p, local ring *r, const job *j)
{
    if (!LOOP_ATTEND || p->v_leader < 0)
        return;
    const order owed = r->orders[p->v_at.lap][p->v_at.stage][p->v_leader];
    local handover *h = &r->v_handover[p->v_at.stage];
    wait_until_free(h, p->v_at.lap);
    load_keys(v_tile(r, p->v_at), V_PANELS, j, V_MAP, &owed.block, &owed.segment, &h->full);
}

INLINE void send_queries(producer *p, local ring *r, const job *j, const order *own)
{
    if (COPIES_Q(j) && own->flags & FIRST) {
        wait_until_free(&r->q_handover[lane_id()], p->q_lap);
        load_queries(r, lane_id(), j, &own->block);
        p->q_lap ^= 1;
    }
    sync_warp();
}

/* Waits until the next stage's K tile is free, and with it the orders. */
INLINE local order *next_orders(const producer *p, local ring *r)
{
    wait_until_free(&r->k_handover[p->at.stage], p->at.lap);
    return r->orders[p->at.lap][p->at.stage];
}

/* Fills the next stage with the segment of lane `leader`, and gives each consumer its lane's order. */
INLINE void send(producer *p, local ring *r, const job *j, const order *own, int leader)
{
    const segment s = {.first = from_lane(own->segment.first, leader),
                       .picked = PATTERN_PICKS && from_lane(own->segment.picked, leader)};
    if (Q_IN_REGISTERS) /* its tile has been free since the previous block's first step */
        send_queries(p, r, j, own);
    local order *orders = next_orders(p, r);
    if (lane_id() < BLOCKS)
        orders[lane_id()] = *own;
    sync_warp();
    load_keys(k_tile(r, p->at), K_PANELS, j, K_MAP, &own->block, &s, &r->k_handover[p->at.stage].full);
    send_values(p, r, j);
    if (!Q_IN_REGISTERS)
        send_queries(p, r, j, own);
    p->v_at = p->at;
    p->v_leader = leader;
    p->at = next_position(p->at);
}

INLINE void produce_item(producer *p, local ring *r, const job *j, int item)
{
    order own = {.block = block_at(j, item, min(lane_id(), BLOCKS - 1u))};
    bool wants = lane_id() < BLOCKS && own.block.tokens > 0;
    walk w;
    segment upcoming = NO_KEYS;
    if (wants) {
        w = walk_begin(j, &own.block);
        walk_next(j, &own.block, &w, &upcoming);
    }

    for (int starts = FIRST, waited = 0; warp_any(wants);) {
        const uint rank = segment_rank(&upcoming), can_wait = 1u << 31;
        const uint bid = !wants ? UINT_MAX : waited < PATIENCE ? rank | can_wait : rank;
        const bool served = wants & (rank == (warp_min(bid) & ~can_wait));
        waited = served ? 0 : waited + 1;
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
    acquire_map(j, Q_MAP);
    FOR_UNROLLED (picked, 1 + PATTERN_PICKS) {
        acquire_map(j, K_MAP + picked);
        acquire_map(j, V_MAP + picked);
    }
    producer p = {.v_leader = -1};
    for (int item = get_group_id(0); item < j->grid.items; item = from_lane(lane_id() == 0 ? draw_item(j) : 0, 0))
        produce_item(&p, r, j, item);

    local order *orders = next_orders(&p, r);
    if (lane_id() < BLOCKS)
        orders[lane_id()].flags = 0;
    sync_warp();
    mbarrier_arrive_once(&r->k_handover[p.at.stage].full);
    send_values(&p, r, j);
}

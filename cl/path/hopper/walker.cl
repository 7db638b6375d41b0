/* The walker: one warp that draws items and turns their patterns into steps.
 *
 * Lane c walks for consumer c. Each step is the lowest segment that any lane wants, and serves every lane that wants
 * it, so blocks share whatever keys they have in common, whatever the pattern. */

/* For a block that sees no key, but whose rows must still be written. It lies outside the tensors, or is cleared, so it
 * is zeros. */
#define NO_KEYS ((segment){.first = -TILE_KEYS, .edge = true})

/* Equal for segments that are the same tile, and otherwise in the order in which patterns yield them. */
INLINE uint segment_rank(const segment *s) { return (s->first + TILE_KEYS) | (uint)!s->other << 30; }

/* A lane that has been passed over this often goes next, or blocks with few keys in common would take turns idling. */
#define PATIENCE BLOCKS

/* A consumer keeps a V tile until its next order. After this many steps without one, it is told to finish, before the
 * ring comes round to that tile. */
#define LONGEST_HOLD (STAGES - 1)

typedef struct {
    uint step, stage;
    uint orders; /* posted to this lane's consumer */
    uint idle;   /* steps since its latest visit */
} walker;

INLINE local record *next_record(const walker *w, local ring *r)
{
    mbarrier_wait(&record_of(r, w->step - LEAD)->started, lap_of(w->step - LEAD));
    return record_of(r, w->step);
}

INLINE void post_order(walker *w, local ring *r, int flags)
{
    local order_slot *slot = &r->orders[lane_id()][w->orders++ % RECORDS];
    slot->order =
        (order){flags, local_address(record_of(r, w->step)), lap_of(w->step), local_address(r->kv[w->stage]) / 16};
    mbarrier_arrive(&slot->posted, 1);
}

INLINE void post_load(walker *w, local ring *r)
{
    sync_warp();
    mbarrier_arrive_once(&record_of(r, w->step++)->posted);
    w->stage = next_stage(w->stage);
}

/* `flags` is 0 in the lanes that the step does not serve. */
INLINE void post_step(walker *w, local ring *r, const visit *own, int flags)
{
    const uint starting = warp_ballot(flags & FIRST_OF_Q);
    local record *step = next_record(w, r);
    w->idle = flags ? 0 : w->idle + 1;
    if (flags) {
        step->visits[lane_id()] = *own;
        step->load = (load){own->segment.first, source_head(&own->block, &own->segment),
                            own->block.batch,   true,
                            own->segment.other, starting,
                            own->segment.count};
    } else if (lane_id() < BLOCKS) {
        mbarrier_arrive(&step->k.free, WARPS);
        if (LOOP_ATTEND)
            mbarrier_arrive(&step->v.free, WARPS);
    }
    if (flags || (LOOP_ATTEND && w->idle == LONGEST_HOLD))
        post_order(w, r, flags | GOES_ON);
    post_load(w, r);
}

INLINE void walk_item(walker *w, local ring *r, const job *j, int item)
{
    visit own = {.block = block_at(j, item, min(lane_id(), BLOCKS - 1u))};
    bool wants = lane_id() < BLOCKS && own.block.tokens > 0;
    walk keys;
    segment upcoming = NO_KEYS;
    if (wants) {
        keys = walk_begin(j, &own.block);
        next_seen(j, &own.block, &keys, &upcoming);
    }

    for (int starts = FIRST | FIRST_OF_Q;;) {
        const uint rank = segment_rank(&upcoming), can_wait = 1u << 31;
        const uint lowest = warp_min(!wants ? UINT_MAX : w->idle < PATIENCE || starts & FIRST ? rank | can_wait : rank);
        if (lowest == UINT_MAX)
            return;
        int flags = 0;
        own.segment = upcoming;
        if (wants && rank == (lowest & ~can_wait)) {
            wants = next_seen(j, &own.block, &keys, &upcoming);
            const bool changes_q = OTHER_Q && upcoming.other != own.segment.other;
            const int ends = !wants ? LAST | LAST_OF_Q : changes_q ? LAST_OF_Q : 0;
            flags = VISIT | starts | ends | (own.segment.edge ? EDGE : 0);
            starts = changes_q ? FIRST_OF_Q : 0;
        }
        post_step(w, r, &own, flags);
    }
}

INLINE void walk_items(local ring *r, const job *j)
{
    walker w = {.idle = LONGEST_HOLD}; /* no tile is held yet */
    for (int item = get_group_id(0); item < item_count(j); item = from_lane(lane_id() == 0 ? draw_item(j) : 0, 0))
        walk_item(&w, r, j, item);

    local record *last = next_record(&w, r);
    if (lane_id() < BLOCKS) {
        last->load.goes_on = false;
        post_order(&w, r, 0);
    }
    post_load(&w, r);
}

/* The walker: one warp that draws items and turns their patterns into steps. Lane c walks for consumer c. */

/* For a block that sees no key, but whose rows must still be written. It lies outside the tensors, or is cleared, so it
 * is zeros. */
#define NO_KEYS ((segment){.first = -TILE_KEYS, .edge = true})

/* A consumer keeps a V tile until its next order. After this many steps without one, it is told to finish, before the
 * ring comes round to that tile. */
#define LONGEST_HOLD (STAGES - 1)

typedef struct {
    uint step;
    uint orders; /* posted to this lane's consumer */
    uint idle;   /* steps since its latest visit */
} walker;

INLINE void wait_for_record(local ring *r, uint step)
{
    mbarrier_wait(&record_of(r, step - LEAD)->started, lap_of(step - LEAD));
}

INLINE void post_order(walker *w, local ring *r, uint step, int flags)
{
    local order_slot *slot = &r->orders[lane_id()][w->orders++ % RECORDS];
    slot->order =
        (order){flags, local_address(record_of(r, step)), lap_of(step), local_address(r->kv[step % STAGES]) / 16};
    mbarrier_arrive(&slot->posted, 1);
}

INLINE void sit_out(walker *w, local ring *r, uint first, uint steps)
{
    FOR_UNROLLED (i, BLOCKS)
        if (i < steps) {
            mbarrier_arrive(&record_of(r, first + i)->k.free, WARPS);
            if (LOOP_ATTEND)
                mbarrier_arrive(&record_of(r, first + i)->v.free, WARPS);
        }
    if (LOOP_ATTEND && w->idle < LONGEST_HOLD && w->idle + steps >= LONGEST_HOLD)
        post_order(w, r, first, GOES_ON);
    w->idle += steps;
}

INLINE void post_visit(walker *w, local ring *r, uint step, const visit *v, int flags, uint starting)
{
    const segment *s = &v->segment;
    record_of(r, step)->visits[lane_id()] = *v;
    record_of(r, step)->load =
        (load){s->first, source_head(&v->block, s), v->block.batch, true, s->other, starting, s->count};
    post_order(w, r, step, flags | GOES_ON);
    w->idle = 0;
}

INLINE void post_loads(walker *w, local ring *r, uint steps)
{
    sync_warp();
    FOR_UNROLLED (i, BLOCKS)
        if (i < steps)
            mbarrier_arrive_once(&record_of(r, w->step + i)->posted);
    w->step += steps;
}

INLINE void post_round(walker *w, local ring *r, round_of_steps round, const visit *own, int flags)
{
    const uint starting = warp_ballot(flags & FIRST_OF_Q) & round.sharers;
    wait_for_record(r, w->step + round.steps - 1);
    if (round.goes) {
        const uint step = w->step + round.earlier;
        sit_out(w, r, w->step, round.earlier);
        post_visit(w, r, step, own, flags, starting);
        sit_out(w, r, step + 1, round.steps - 1 - round.earlier);
    } else if (lane_id() < BLOCKS) {
        sit_out(w, r, w->step, round.steps);
    }
    post_loads(w, r, round.steps);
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
        const round_of_steps round =
            plan_round(j, &own.block, &keys, wants ? rank_of(upcoming.first, upcoming.other) : NO_RANK,
                       wants && w->idle >= PATIENCE && !(starts & FIRST));
        if (round.is_empty)
            return;
        int flags = 0;
        own.segment = upcoming;
        if (round.goes) {
            wants = next_seen(j, &own.block, &keys, &upcoming);
            const bool changes_q = OTHER_Q && upcoming.other != own.segment.other;
            const int ends = !wants ? LAST | LAST_OF_Q : changes_q ? LAST_OF_Q : 0;
            flags = VISIT | starts | ends | (own.segment.edge ? EDGE : 0);
            starts = changes_q ? FIRST_OF_Q : 0;
        }
        post_round(w, r, round, &own, flags);
    }
}

INLINE void walk_items(local ring *r, const job *j)
{
    walker w = {.idle = LONGEST_HOLD}; /* no tile is held yet */
    for (int item = get_group_id(0); item < item_count(j); item = from_lane(lane_id() == 0 ? draw_item(j) : 0, 0))
        walk_item(&w, r, j, item);

    wait_for_record(r, w.step);
    if (lane_id() < BLOCKS) {
        record_of(r, w.step)->load.goes_on = false;
        post_order(&w, r, w.step, 0);
    }
    post_loads(&w, r, 1);
}

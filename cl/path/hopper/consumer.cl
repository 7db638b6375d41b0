/* The consumers' loops. They follow the walker's orders, and know nothing of items or patterns but the mask. */

typedef struct {
    local ring *ring;
    uint index;
    uint orders; /* received so far */
    uint q_lap;
} consumer;

INLINE order receive_order(consumer *c)
{
    local order_slot *slot = &c->ring->orders[c->index][c->orders % RECORDS];
    mbarrier_wait(&slot->posted, lap_of(c->orders++));
    const uint4 words = *(local const uint4 *)&slot->order;
    return (order){from_lane(words.x, 0), words.y, words.z, words.w};
}

INLINE local record *step_of(const order *o) { return local_pointer(o->record); }
INLINE local const visit *visit_of(const consumer *c, const order *o) { return &step_of(o)->visits[c->index]; }

INLINE mask mask_for(const consumer *c, const job *j, const order *o)
{
    visit v = *visit_of(c, o);
    v.segment.edge = o->flags & EDGE;
    return mask_of(j, &v.block, &v.segment);
}

INLINE void change_queries(consumer *c, tile *t, const job *j, const order *o)
{
    const visit v = *visit_of(c, o);
    if (o->flags & FIRST_OF_Q)
        take_queries(t, c->ring, c->index, &c->q_lap, j, &v);
}

INLINE void begin_scores(const consumer *c, tile *t, const order *o)
{
    mbarrier_wait(&step_of(o)->k.full, o->lap);
    start_scores(t, local_address(c->ring->q[c->index]) / 16, o->tiles);
}

/* After the product is complete. */
INLINE void end_scores(const consumer *c, tile *t, const job *j, const order *o)
{
    pin_scores(t);
    mbarrier_arrive_once(&step_of(o)->k.free);
    hand_back_queries(c->ring, c->index, j, o->flags);
}

#if LOOP_ATTEND
typedef struct {
    order before, now, next;
} orders;

/* Starts this step's QK and the previous step's PV, and runs the softmax while the latter is in flight. That holds
 * across the end of a block too, so the tensor cores never wait for a block's first softmax. PV cannot start until QK
 * is nearly done, so the mask, which comes between the two, costs little; nor does reading the next order while QK
 * ends.
 *
 * `scores` and `values` say which products there are. They must be constants: where a product might or might not be
 * in flight, the assembler gives up on overlapping. Returns whether o must be rescaled. */
INLINE bool multiply(consumer *c, tile *t, softmax *sm, const job *j, orders *o, bool scores, bool values)
{
    mask m;
    if (scores) {
        begin_scores(c, t, &o->now);
        m = mask_for(c, j, &o->now);
    }
    if (values) {
        mbarrier_wait(&step_of(&o->before)->v.full, o->before.lap);
        start_values(t, o->before.tiles + K_TILE_BYTES / 16, !(o->before.flags & FIRST));
    }

    bool raised = false;
    if (scores) {
        o->next = receive_order(c);
        if (values)
            wgmma_wait_all_but_last();
        else
            wgmma_wait_all();
        end_scores(c, t, j, &o->now);
        const visit v = *visit_of(c, &o->now);
        raised = softmax_update(t, sm, j, &v.block, &v.segment, &m);
        pin_scores(t);
    }
    if (values) {
        wgmma_wait_all();
        pin_o(t);
        if (!(o->before.flags & LAST))
            mbarrier_arrive_once(&step_of(&o->before)->v.free);
    }
    if (scores)
        pack_weights(t, j->v.format.type);
    return raised;
}

/* Once its V is free, a step's record may be reused. */
INLINE void end_block(const consumer *c, tile *t, softmax *sm, const job *j, const order *last)
{
    const block b = visit_of(c, last)->block;
    sync_warp();
    mbarrier_arrive_once(&step_of(last)->v.free);
    tile_store(t, sm, c->ring, c->index, j, &b);
}

INLINE void follow_order(consumer *c, tile *t, softmax *sm, const job *j, orders *o)
{
    const int now = o->now.flags, before = o->before.flags;
    softmax ended = *sm;
    change_queries(c, t, j, &o->now);
    if (now & FIRST)
        softmax_begin(sm);

    bool raised = false;
    if (now & before & VISIT)
        raised = multiply(c, t, sm, j, o, true, true);
    else if (now & VISIT)
        raised = multiply(c, t, sm, j, o, true, false);
    else if (before & VISIT)
        multiply(c, t, sm, j, o, false, true);

    if (before & LAST)
        end_block(c, t, &ended, j, &o->before);
    else if (raised)
        rescale_o(t, sm->rescale);
    if ((now & (VISIT | GOES_ON)) == GOES_ON)
        o->next = receive_order(c);
    o->before = o->now;
    o->now = o->next;
}

INLINE bool is_mid_block(const order *o) { return (o->flags & (VISIT | FIRST_OF_Q | LAST_OF_Q)) == VISIT; }

INLINE void consume(consumer *c, const job *j)
{
    tile t;
    softmax sm;
    orders o = {.now = receive_order(c)};
    do {
        follow_order(c, &t, &sm, j, &o);

        /* Most steps are of one kind. Saying so gives them a loop without the other kinds' branches. With several
         * options, another copy of the softmax would add seconds to the build, and little to the speed. */
        if (!(SURE_OPTIONS & (SURE_OPTIONS - 1)) && is_mid_block(&o.before))
            while (is_mid_block(&o.now)) {
                o.before.flags = GOES_ON | VISIT;
                o.now.flags = GOES_ON | VISIT | (o.now.flags & EDGE);
                follow_order(c, &t, &sm, j, &o);
            }
    } while (o.before.flags & GOES_ON);
    finish_stores(j);
}
#else
INLINE void consume(consumer *c, const job *j)
{
    tile t;
#if SUMS_DIAGONALS
    t.weights = c->ring->weights[c->index];
#endif
    weights sums;
    for (order o = receive_order(c); o.flags & GOES_ON; o = receive_order(c)) {
        change_queries(c, &t, j, &o);
        if (o.flags & FIRST)
            weights_begin(&sums);
        begin_scores(c, &t, &o);
        const visit v = *visit_of(c, &o);
        const mask m = mask_for(c, j, &o);
        weights_fetch_totals(&sums, j, &v.block, &v.segment);
        wgmma_wait_all();
        end_scores(c, &t, j, &o);

        weights_add(&t, &sums, j, &v.block, &v.segment, &m);
        if (o.flags & LAST)
            weights_store(&t, &sums, j, &v.block);
    }
}
#endif

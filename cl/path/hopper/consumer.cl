/* The consumers' loops. They follow the producer's orders, and know nothing of items or patterns but the mask. */

typedef struct {
    local ring *ring;
    uint index;
    uint q_lap;
} consumer;

INLINE local const order *order_at(const consumer *c, position at)
{
    return &c->ring->orders[at.lap][at.stage][c->index];
}

/* Waits for a step's K and order, takes a new Q if it calls for one, and returns its flags. */
INLINE int receive(consumer *c, tile *t, const job *j, position at)
{
    wait_until_full(&c->ring->k_handover[at.stage], at.lap);
    const int flags = from_lane(order_at(c, at)->flags, 0);
    if (flags & FIRST) {
        const block b = order_at(c, at)->block;
        take_queries(t, c->ring, c->index, &c->q_lap, j, &b);
    }
    return flags;
}

INLINE mask mask_at(const consumer *c, const job *j, position at, int flags)
{
    const block b = order_at(c, at)->block;
    segment s = order_at(c, at)->segment;
    s.edge = flags & EDGE;
    return mask_of(j, &b, &s);
}

INLINE void hand_back_keys(const consumer *c, const job *j, position at, int flags)
{
    hand_back(&c->ring->k_handover[at.stage]);
    hand_back_queries(c->ring, c->index, j, flags);
}

#if LOOP_ATTEND
typedef struct {
    position at, before;
    int flags, flags_before;
} progress;

/* Starts this step's QK and the previous step's PV, and runs the softmax while the latter is in flight. That holds
 * across the end of a block too, so the tensor cores never wait for a block's first softmax.
 *
 * `scores` and `values` say which products there are. They must be constants: where a product might or might not be
 * in flight, the assembler gives up on overlapping. */
INLINE bool multiply(consumer *c, tile *t, softmax *sm, const job *j, const progress *now, bool scores, bool values)
{
    local handover *v_handover = &c->ring->v_handover[now->before.stage];
    mask m;
    if (scores) {
        start_scores(t, local_address(c->ring->q[c->index]), k_tile(c->ring, now->at));
        m = mask_at(c, j, now->at, now->flags);
    }
    if (values || now->flags_before & LOADED)
        wait_until_full(v_handover, now->before.lap);
    if (values)
        start_values(t, v_tile(c->ring, now->before), !(now->flags_before & FIRST));

    if (scores && values)
        wgmma_wait_all_but_last();
    else if (scores)
        wgmma_wait_all();
    hand_back_keys(c, j, now->at, now->flags);

    bool raised = false;
    if (scores) {
        pin_scores(t);
        raised = softmax_update(t, sm, j, &m);
        pin_scores(t);
    }

    if (values) {
        wgmma_wait_all();
        pin_o(t);
    }
    if (values || now->flags_before & LOADED)
        hand_back(v_handover);
    if (scores)
        pack_weights(t, j);
    return raised;
}

INLINE void consume(consumer *c, const job *j)
{
    tile t;
    softmax sm;
    progress now = {0};
    do {
        now.flags = receive(c, &t, j, now.at);
        softmax ended = sm;
        if (now.flags & FIRST)
            softmax_begin(&sm);

        bool raised;
        if (now.flags & now.flags_before & VISIT)
            raised = multiply(c, &t, &sm, j, &now, true, true);
        else if (now.flags & VISIT)
            raised = multiply(c, &t, &sm, j, &now, true, false);
        else if (now.flags_before & VISIT)
            raised = multiply(c, &t, &sm, j, &now, false, true);
        else
            raised = multiply(c, &t, &sm, j, &now, false, false);

        if (now.flags_before & LAST) {
            const block b = order_at(c, now.before)->block;
            tile_store(&t, &ended, c->ring, c->index, j, &b);
        } else if (raised) {
            rescale_o(&t, sm.rescale);
        }
        now = (progress){.at = next_position(now.at), .before = now.at, .flags_before = now.flags};
    } while (now.flags_before & LOADED);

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
    position at = {0};
    for (int flags; (flags = receive(c, &t, j, at)) & LOADED; at = next_position(at)) {
        if (!(flags & VISIT)) {
            hand_back_keys(c, j, at, flags);
            continue;
        }
        const block b = order_at(c, at)->block;
        const segment s = order_at(c, at)->segment;
        if (flags & FIRST)
            weights_begin(&sums);

        start_scores(&t, local_address(c->ring->q[c->index]), k_tile(c->ring, at));
        const mask m = mask_at(c, j, at, flags);
        weights_fetch_totals(&sums, j, &b, &s);
        wgmma_wait_all();
        pin_scores(&t);
        hand_back_keys(c, j, at, flags);

        weights_add(&t, &sums, &s, &m);
        if (flags & LAST)
            weights_store(&t, &sums, j, &b);
    }
}
#endif

/* Q goes straight from global memory into the registers that the products take it from. Where they are needed for
 * more, each thread parks its own in local memory. */

INLINE local uint4 *parked_queries(const tile *t, int step, int sixteen)
{
    return t->path.queries + (step * TALL + sixteen) * THREADS + thread_id();
}

/* A step is short, so it starts its copies first. A prompt's loop cannot spare the registers for that. */
#define TAKES_Q_IN_LOOP (FOR_STEPS || OTHER_Q)

/* Rows that only pad the block repeat its first. */
INLINE void take_queries(tile *t, const job *j, const block *b, const segment *s)
{
    const int type = j->k.format.type == FAR_BF16 ? FAR_BF16 : FAR_F16;
    const bool converts = j->q.format.type != type;
    const bool has_pairs = !converts && j->q.format.layout >= FAR_QUADS && DIM % 2 == 0;
    const tensor q = query_source(j, s);
    float factors[OWN_ROWS];
    t->path.q_source = OTHER_Q && s->other;
    FOR_ROWS (r)
        t->scale[r] = j->scale;
    if (converts)
        normalise_queries(t, j, b, s, factors);

    FOR_ROWS (r) {
        const bool live = place_of(j, b, own_row(r)).live;
        global const uchar *row = query_row(j, &q, place_of(j, b, live ? own_row(r) : 0));
        FOR_UNROLLED (eighth, WARP_DEPTH / 8) {
            const int column = warp_first_depth() + eighth * 8 + lane_id() % 4 * 2;
            uint *pair = &t->q[eighth / 2][operand_register(r, eighth % 2)];
            if (has_pairs) {
                *pair = DIM == DEEP * WARP_DEPTH || column < DIM ? ((global const uint *)row)[column / 2] : 0;
            } else {
                const chunk x = load_chunk(&q, row, column & -CHUNK) * (converts ? (live ? factors[r] : 0.0f) : 1.0f);
                *pair = column % CHUNK ? pack_pair(x.z, x.w, type) : pack_pair(x.x, x.y, type);
            }
        }
    }
    FOR_UNROLLED (step, Q_IN_REGISTERS ? 0 : WARP_DEPTH / STEP)
        FOR_UNROLLED (sixteen, TALL)
            *parked_queries(t, step, sixteen) = vload4(sixteen, t->q[step]);
}

INLINE void fetch_queries(tile *t, int step)
{
    FOR_UNROLLED (sixteen, Q_IN_REGISTERS ? 0 : TALL)
        vstore4(*parked_queries(t, step, sixteen), sixteen, t->q[step]);
}

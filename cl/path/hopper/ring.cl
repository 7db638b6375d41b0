/* What the warps of a work-group share in local memory.
 *
 * The walker turns the pattern into steps, each of which is one tile of K and V. It posts every step to the loaders,
 * which fill a ring of STAGES tiles, and to those consumers that visit it. A consumer never hears of the others. */

#define K_PANELS DIVIDE_UP(DIM, PANEL_COLUMNS)
#define V_PANELS (LOOP_ATTEND ? DIVIDE_UP(V_DIM, PANEL_COLUMNS) : 0)
#define Q_PANEL_BYTES (BLOCK_ROWS * PANEL_ROW_BYTES)
#define KV_PANEL_BYTES (TILE_KEYS * PANEL_ROW_BYTES)

/* Steps have records and barriers for much longer than they have tiles. A barrier's phases are told apart only by their
 * parity, so it must have finished with one step before anyone can wait on it for the next: the walker stays within
 * LEAD steps of the loaders, they within STAGES of the consumers, and three records are spare for the orders. A
 * short lead also draws items late, which balances the load. */
#define RECORDS (STAGES == 2 ? 8 : 16)
#define LEAD (STAGES + 1)
#if LEAD + STAGES + 3 > RECORDS
#error "too many stages"
#endif

enum {
    GOES_ON = 1, /* set in all orders but the last */
    VISIT = 2,   /* without it there is no step: the consumer only finishes its previous one, and frees that V */
    FIRST = 4,   /* of the block's segments */
    LAST = 8,
    EDGE = 16, /* the segment's, here so that one read serves all branches */

    /* Of the segments with one Q, which are a block's unless the pattern has another. */
    FIRST_OF_Q = OTHER_Q ? 32 : FIRST,
    LAST_OF_Q = OTHER_Q ? 64 : LAST,
};

/* What a consumer is to do next. The walker works out the addresses, as it has time to spare and the consumers none. */
typedef struct __attribute__((aligned(16))) {
    int flags;
    uint record, lap; /* of the step: the address of its record, and the parity of that record's barriers */
    uint tiles;       /* the address of its K, followed by its V, in the 16-byte units of wgmma */
} order;

typedef struct {
    order order;
    mbarrier posted;
} order_slot;

typedef struct {
    block block;
    segment segment;
} visit;

typedef struct __attribute__((aligned(16))) {
    int first, head, batch;
    uchar goes_on, other;
    uchar starting; /* a bit for each consumer that takes a new Q here */
    uchar count;
} load;

/* `full` passes a tile to the consumers, and `free` passes it back. */
typedef struct {
    mbarrier full, free;
} handover;

typedef struct {
    visit visits[BLOCKS];
    load load;
    mbarrier posted, started; /* to the loaders, and by them */
    handover k, v;
} record;

typedef struct {
    uchar q[BLOCKS][K_PANELS * Q_PANEL_BYTES];
    uchar kv[STAGES][K_PANELS + V_PANELS][KV_PANEL_BYTES];
#if COPIES_OUT
    uchar out[BLOCKS][V_PANELS * Q_PANEL_BYTES];
#endif
#if SUMS_DIAGONALS
    weights_row weights[BLOCKS][BLOCK_ROWS];
#endif
    record records[RECORDS];
    order_slot orders[BLOCKS][RECORDS]; /* each consumer counts its own */
    handover q_handovers[BLOCKS];
    mbarrier landed[2]; /* tiles of K and of V that their loader must mend */
} ring;

INLINE local record *record_of(local ring *r, uint step) { return &r->records[step % RECORDS]; }

/* The parity to wait for. It is odd for the RECORDS steps before the first, so those waits pass at once. */
INLINE uint lap_of(uint step) { return step / RECORDS % 2; }

INLINE uint next_stage(uint stage) { return stage == STAGES - 1 ? 0 : stage + 1; }

enum { WARPS = WARPGROUP / 32, LOADERS = LOOP_ATTEND ? 3 : 2, K_TILE_BYTES = K_PANELS * KV_PANEL_BYTES };

INLINE void handover_init(local handover *h, uint consumers)
{
    mbarrier_init(&h->full, 1);
    mbarrier_init(&h->free, consumers * WARPS);
}

/* A whole warp calls this. */
INLINE void ring_init(local ring *r)
{
    const uint n = lane_id();
    if (n < RECORDS) {
        mbarrier_init(&r->records[n].posted, 1);
        mbarrier_init(&r->records[n].started, LOADERS);
        handover_init(&r->records[n].k, BLOCKS);
        handover_init(&r->records[n].v, BLOCKS);
        FOR_UNROLLED (consumer, BLOCKS)
            mbarrier_init(&r->orders[consumer][n].posted, 1);
    }
    if (n < BLOCKS)
        handover_init(&r->q_handovers[n], 1);
    if (PLANNED && n < 2)
        mbarrier_init(&r->landed[n], 1);
    fence_async_proxy();
}

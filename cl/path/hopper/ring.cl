/* What the producer and the consumers share in local memory: a ring of STAGES tiles of K and of V, each block's Q, and
 * for every step, an order that tells each consumer what to do with the tiles. */

/* A tile is kept as panels of 64 columns. Within a row, 16-byte piece i lies at i ^ (row % 8), which avoids bank
 * conflicts and is a layout that both TMA and wgmma know. */
#define PANEL_COLUMNS 64
#define PANEL_ROW_BYTES 128
#define K_PANELS DIVIDE_UP(DIM, PANEL_COLUMNS)
#define V_PANELS (LOOP_ATTEND ? DIVIDE_UP(V_DIM, PANEL_COLUMNS) : 0)
#define Q_PANEL_BYTES (BLOCK_ROWS * PANEL_ROW_BYTES)
#define KV_PANEL_BYTES (TILE_KEYS * PANEL_ROW_BYTES)

INLINE uint swizzled(uint row, uint column, uint panel_bytes)
{
    const uint byte = column % PANEL_COLUMNS * 2;
    return column / PANEL_COLUMNS * panel_bytes + row * PANEL_ROW_BYTES + (byte ^ row % 8 * 16);
}

enum {
    LOADED = 1, /* set in all orders but the last, after which there is nothing */
    VISIT = 2,  /* the tiles are a segment of this consumer's block; otherwise it only hands them back */
    FIRST = 4,  /* of the block's segments */
    LAST = 8,
    EDGE = 16, /* the segment's, here so that one read serves all branches */
};

typedef struct __attribute__((aligned(16))) {
    block block;
    segment segment;
    int flags;
} order;

/* `full` passes a buffer to the consumers, and `free` passes it back. */
typedef struct {
    mbarrier full, free;
} handover;

typedef struct {
    uchar q[BLOCKS][K_PANELS * Q_PANEL_BYTES];
    uchar kv[STAGES][K_PANELS + V_PANELS][KV_PANEL_BYTES];
#if COPIES_OUT
    uchar out[BLOCKS][V_PANELS * Q_PANEL_BYTES];
#endif
#if SUMS_DIAGONALS
    weights_row weights[BLOCKS][BLOCK_ROWS];
#endif
    handover q_handover[BLOCKS], k_handover[STAGES], v_handover[STAGES];

    /* Orders arrive with K. Two laps of them are kept, so one stays valid during the step after its own. */
    order orders[2][STAGES][BLOCKS];
} ring;

typedef struct {
    uint stage, lap;
} position;

INLINE position next_position(position at)
{
    return at.stage == STAGES - 1 ? (position){0, at.lap ^ 1} : (position){at.stage + 1, at.lap};
}

INLINE uint k_tile(local ring *r, position at) { return local_address(r->kv[at.stage]); }
INLINE uint v_tile(local ring *r, position at) { return k_tile(r, at) + K_PANELS * KV_PANEL_BYTES; }

INLINE void handover_init(local handover *h, uint consumers)
{
    mbarrier_init(&h->full, 1);
    mbarrier_init(&h->free, consumers * WARPGROUP / 32);
}

INLINE void ring_init(local ring *r)
{
    FOR_UNROLLED (consumer, BLOCKS)
        handover_init(&r->q_handover[consumer], 1);
    FOR_UNROLLED (stage, STAGES) {
        handover_init(&r->k_handover[stage], BLOCKS);
        handover_init(&r->v_handover[stage], BLOCKS);
    }
    fence_async_proxy();
}

INLINE void wait_until_free(local handover *h, uint lap) { mbarrier_wait(&h->free, lap ^ 1); }

INLINE void wait_until_full(local handover *h, uint lap) { mbarrier_wait(&h->full, lap); }

/* Each consumer warp calls this once it has finished with a buffer. */
INLINE void hand_back(local handover *h) { mbarrier_arrive_once(&h->free); }

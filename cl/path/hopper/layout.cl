/* The hopper path: each of BLOCKS consumer warpgroups holds a block of 64 rows, with all its keys and columns. */

#define WARPGROUP 128
#define BLOCK_THREADS WARPGROUP
#define WARP_KEYS TILE_KEYS
#define WARP_DEPTH ROUND_UP(DIM, 16)
#define WARP_COLUMNS PADDED_V_DIM

/* Named barriers: 0 is the whole work-group's. */
#define OWN_BARRIER(consumer) (1 + (consumer))

typedef int path_state; /* none */

INLINE int block_thread(void) { return thread_id() % WARPGROUP; }
INLINE int warp_first_row(void) { return block_thread() / 32 * 16; }
INLINE int warp_first_key(void) { return 0; }
INLINE int warp_first_column(void) { return 0; }
INLINE void sync_block(void) { named_wait(OWN_BARRIER(thread_id() / WARPGROUP - 1), WARPGROUP); }

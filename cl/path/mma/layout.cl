/* The mma path: a work-group's warps divide a block in three ways, and each holds TALL times 16 rows. Taller warps read
 * K and V from local memory fewer times.
 *
 *     DOWN    by rows, for prompts
 *     DEEP    by columns of Q, K and V, for head dims that one warp's registers do not hold
 *     ACROSS  by keys, for steps, which have too few rows. Each warp then has a softmax of its own until the end.
 *
 * The warps that have the same keys are a team. It loads them into memory of its own, and waits for no other. */

#define DOWN (BLOCK_ROWS / (16 * TALL))
#define TEAM_THREADS (32 * DOWN * DEEP)
#define ACROSS (THREADS / TEAM_THREADS)
#define BLOCK_THREADS THREADS
#define ROW_THREADS 32

#define WARP_KEYS (TILE_KEYS / ACROSS)
#define WARP_DEPTH ROUND_UP(DIVIDE_UP(DIM, DEEP), 16)
#define WARP_COLUMNS ROUND_UP(DIVIDE_UP(V_DIM, DEEP), 16)

typedef struct {
    local struct group_memory *memory;
    local uint4 *queries; /* unless Q_IN_REGISTERS */
    uint stage;           /* that holds the current segment */
    int q_source;         /* whether q holds the other Q; -1 while it holds none */
} path_state;

INLINE int block_thread(void) { return thread_id(); }
INLINE uint team(void) { return ACROSS > 1 ? thread_id() / TEAM_THREADS : 0; }
INLINE uint team_thread(void) { return thread_id() % TEAM_THREADS; }
INLINE uint warp_down(void) { return team_thread() / (32 * DEEP); }
INLINE uint warp_deep(void) { return thread_id() / 32 % DEEP; }

INLINE int warp_first_row(void) { return warp_down() * 16 * TALL; }
INLINE int warp_first_key(void) { return team() * WARP_KEYS; }
INLINE int warp_first_depth(void) { return warp_deep() * WARP_DEPTH; }
INLINE int warp_first_column(void) { return warp_deep() * WARP_COLUMNS; }

INLINE void sync_block(void) { named_wait(0, THREADS); }

INLINE void sync_team(void)
{
    if (TEAM_THREADS == 32)
        sync_warp();
    else
        named_wait(ACROSS > 1 ? 1 + team() : 0, TEAM_THREADS);
}

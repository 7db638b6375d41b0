/* What cl/select/ prepares for the vertical-slash pattern to walk. Rows come in blocks of 64 here, whatever the tile.
 */

/* A range of keys. It is placed relative to its block of rows, so all blocks of a head share one list of them. */
typedef struct __attribute__((aligned(16))) {
    int distance; /* from the end of its first tile to the end of the block */
    int tiles;    /* 0 after the last range */
    int next;     /* the span that follows it */
    int columns;  /* in a plan: how many picked columns lie before the block */
} span;

/* A block's plan is all that is its own: its first range, which key 0 may cut short, and then words that say which
 * columns its ranges leave out. Word 0 has those among the block's own 64 keys, and word w + 1 those among the picked
 * columns from 64 w on. */
INLINE global span *plan_at(const job *j, int batch, int head, int row_block)
{
    global ulong *plans = array_at(j, j->sparse.plans, batch, head);
    return (global span *)(plans + (long)row_block * j->sparse.plan_words);
}

INLINE global ulong *words_of(global span *plan) { return (global ulong *)(plan + 1); }

/* The position after a block's last row, were the block whole. */
INLINE int block_end(far_sizes of, int row_block) { return (row_block + 1) * FAR_SPARSE_TILE + of.high; }

INLINE int span_first_key(span s, int end) { return end - s.distance - FAR_SPARSE_TILE; }

/* How the loops get an item's segments, perhaps over several launches.
 *
 * An item that is too long for one launch pauses: each work-item leaves its walk, m, l and o in the scratch, and takes
 * them up in the next. Nothing is rounded or merged on the way, so the bits stay the same. See far_stint. */

#ifndef PATH_LOADS_AHEAD
typedef struct {
    walk walk;
    int allowance; /* the segments that it may yet yield in this launch */
} feed;

INLINE feed feed_begin(const job *j, const block *b) { return (feed){walk_begin(j, b), INT_MAX}; }

INLINE bool next_segment(tile *t, const job *j, const block *b, feed *f, segment *s)
{
    const bool found = f->allowance > 0 && next_seen(j, b, &f->walk, s);
    f->allowance -= found;
    END_DIVERGENCE();
    return found;
}
#endif

#if LOOP_ATTEND
typedef softmax tally;
#define O_LANES (sizeof(((tile *)0)->o) / sizeof(lanes))
#else
typedef weights tally;
#define O_LANES 0
#endif

#if PAUSED_BYTES
typedef struct {
    tally tally;
    lanes o[LARGER(O_LANES, 1)];
    walk walk;
    int has_ended;
} paused_item;

typedef char the_host_leaves_room[sizeof(paused_item) <= PAUSED_BYTES ? 1 : -1];

INLINE global paused_item *paused_at(const job *j, int item)
{
    const uint own = item * THREADS + get_local_id(0);
    return in_plan(j, j->stint.paused + own * (PAUSED_BYTES / FAR_ARRAY_UNIT));
}

#if LANES == 1
#define FOR_O(i) FOR_UNROLLED (i, (int)O_LANES)
#else
#define FOR_O(i) FOR_ROLLED (i, (int)O_LANES)
#endif

enum { ENDED_EARLIER = -1 }; /* as a feed's allowance */

INLINE void resume_item(const job *j, int item, feed *f, tile *t, tally *so_far)
{
    global const paused_item *paused = paused_at(j, item);
    if (j->stint.segments)
        f->allowance = j->stint.segments;
    if (j->stint.resumes && paused->has_ended) {
        f->allowance = ENDED_EARLIER;
    } else if (j->stint.resumes) {
        f->walk = paused->walk;
        *so_far = paused->tally;
        FOR_O (i)
            ((lanes *)t->o)[i] = paused->o[i];
    }
}

/* Unless the item has just ended, its block loses its rows. It then stores nothing, though it meets every barrier. */
INLINE void pause_item(const job *j, int item, const feed *f, const tile *t, const tally *so_far, block *b)
{
    global paused_item *paused = paused_at(j, item);
    if (j->stint.segments)
        paused->has_ended = f->allowance != 0;
    if (f->allowance == 0) {
        paused->walk = f->walk;
        paused->tally = *so_far;
        FOR_O (i)
            paused->o[i] = ((const lanes *)t->o)[i];
    }
    if (f->allowance <= 0)
        b->tokens = 0;
}
#else
INLINE void resume_item(const job *j, int item, feed *f, tile *t, tally *so_far) {}
INLINE void pause_item(const job *j, int item, const feed *f, const tile *t, const tally *so_far, block *b) {}
#endif

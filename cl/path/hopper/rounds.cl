/* Which of the walker's lanes go next.
 *
 * A step is one segment, and serves every lane that wants it. A lane waits while another may yet catch up with it, so
 * blocks share whatever keys they have in common, whatever the pattern. */

/* Equal for segments that are the same tile, and otherwise in the order in which patterns yield them. */
INLINE uint rank_of(int first, int other) { return (first + TILE_KEYS) | (uint)!other << 30; }

/* A lane that has been passed over this often goes next, or blocks with few keys in common would take turns idling. */
#define PATIENCE BLOCKS

/* The steps that are posted together. */
typedef struct {
    bool is_empty;
    uint steps;
    bool goes;    /* whether this lane has one of them */
    uint earlier; /* the steps before that one */
    uint sharers; /* a bit for each lane that may have the same */
} round_of_steps;

#define NO_RANK UINT_MAX

#ifdef PATTERN_LOOKS_AHEAD
/* A round waits for the record of its last step. The loaders get that far on the earlier rounds' orders alone. */
#if BLOCKS > LEAD - STAGES + 2
#error "the lead is so short that a round could wait for itself"
#endif

/* Where blocks share little, single steps would fall behind the consumers. So all lanes go that no other can catch. */
INLINE round_of_steps plan_round(const job *j, const block *b, const walk *keys, uint rank, bool is_impatient)
{
    const uint later = rank == NO_RANK ? NO_RANK : max(rank_of(walk_next_key(j, b, keys), false), rank + 1);
    const uint sharers = lanes_with_same(rank), leader = sharers & -sharers;
    const uint horizon = warp_min(later), impatient = warp_ballot(is_impatient);
    const bool goes = rank < horizon || sharers & impatient;
    const uint leaders = warp_ballot(goes && leader == 1u << lane_id());
    return (round_of_steps){!leaders, popcount(leaders), goes, popcount(leaders & (leader - 1)), sharers};
}
#else
/* The lowest segment that any lane wants. */
INLINE round_of_steps plan_round(const job *j, const block *b, const walk *keys, uint rank, bool is_impatient)
{
    const uint can_wait = 1u << 31, lowest = warp_min(is_impatient ? rank : rank | can_wait);
    const bool goes = rank == (lowest & ~can_wait);
    return (round_of_steps){lowest == NO_RANK, 1, goes, 0, UINT_MAX};
}
#endif

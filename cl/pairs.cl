/* Which query and key a score belongs to. */

/* An OpenCL type or built-in at the width of `lanes`, and one lane of a variable. */
#if LANES == 1
#define OF_LANES(name) name
#else
#define OF_LANES(name) JOIN(name, LANES)
#endif
#define LANE(type, x, lane) ((type *)&(x))[lane]
#if LANES == 1
#define FOR_LANES(lane) FOR_UNROLLED (lane, 1)
#else
#define FOR_LANES(lane) FOR_ROLLED (lane, LANES)
#endif

/* A CPU's tile is in memory anyway, and its kernel for all options builds a third faster with these loops rolled. */
#if LANES > 1 && MAY_HAVE_MASKS
#define FOR_OPTION_ROWS(r) FOR_ROLLED (r, OWN_ROWS)
#else
#define FOR_OPTION_ROWS(r) FOR_ROWS (r)
#endif

#ifndef PATTERN_MOVES_KEYS
INLINE int key_in_slot(const job *j, const block *b, const segment *s, int slot) { return s->first + slot; }
#endif

INLINE int own_key_index(const job *j, const block *b, const segment *s, int k)
{
    return key_in_slot(j, b, s, first_own_key() + KEY_OFFSET(k));
}

INLINE place own_place(const job *j, const block *b, int r, int lane)
{
    const lanes_int rows = own_row(r);
    return place_of(j, b, LANE(const int, rows, lane));
}

INLINE float slope_of(const job *j, place row) { return for_head(j->slopes, j->scoring.slopes, row.batch, row.head); }

typedef struct {
    int batch, head, query, key;
} pair;

/* Rows and slots that only pad the tile stand for a neighbour. */
INLINE pair pair_at(const job *j, const block *b, const segment *s, place row, int k)
{
    const far_sizes sizes = sizes_of(j, b);
    const int token = min(row.token, sizes.queries - 1), slot = clamp(own_key_index(j, b, s, k), 0, sizes.keys - 1);
    return (pair){row.batch, row.head, EXCHANGED ? slot : token, EXCHANGED ? token : slot};
}

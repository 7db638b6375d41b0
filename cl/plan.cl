/* Reads the caller's lists, checks them, and writes the plan of one launch: see far_plan. A single work-group does it,
 * each work-item for a stretch of the sequences. */

INLINE long listed(const tensor *list, int n) { return *(global const int *)row_at(list, n, 0, 0); }

/* A sequence as the caller's lists give it. */
typedef struct {
    long q_first, queries, k_first, keys;
    bool is_misplaced, is_bad; /* with the first, no row can be trusted to belong to one sequence */
} given_sequence;

INLINE given_sequence read_sequence(const job *j, const far_planning *p, int n)
{
    given_sequence s = {.queries = p->q_tokens, .keys = p->k_tokens};
    if (is_present(q_starts(j))) {
        s.q_first = listed(q_starts(j), n);
        s.queries = listed(q_starts(j), n + 1) - s.q_first;
    }
    if (is_present(k_starts(j)))
        s.k_first = listed(k_starts(j), n);
    if (is_present(k_lengths(j)))
        s.keys = listed(k_lengths(j), n);
    else if (is_present(k_starts(j)))
        s.keys = listed(k_starts(j), n + 1) - s.k_first;
    s.is_misplaced = s.q_first < 0 || s.queries < 0 || s.q_first + s.queries > p->q_tokens;
    s.is_bad = s.is_misplaced || s.queries > p->max_queries || s.k_first < 0 || s.keys < 0 || s.keys > p->max_keys ||
               s.k_first + s.keys > p->k_tokens;
    return s;
}

INLINE int kind_of(const far_planning *p, int n, given_sequence s)
{
    const long prefix = s.keys - s.queries;
    if (n < p->sparse_prompts &&
        (prefix == 0 || (p->prefix_unit && prefix > 0 && s.queries > 1 && (int)prefix % p->prefix_unit == 0)))
        return FAR_SPARSE_PROMPTS;
    return s.queries <= p->step_queries ? FAR_STEPS : FAR_PROMPTS;
}

/* Beyond the lengths, all values of j - i mean the same. */
INLINE int diagonal(given_sequence s, long distance) { return clamp(distance, -s.queries, s.keys); }

/* All but its cut. A sequence that the launch leaves out has no queries and no keys. */
INLINE far_sequence describe(const job *j, const far_planning *p, int n, given_sequence s)
{
    if (s.is_bad || !s.queries || kind_of(p, n, s) != p->kind)
        return (far_sequence){0};
    if (p->options & FAR_LAST_QUERIES_ONLY) {
        s.q_first += max(s.queries - FAR_LAST_QUERIES, 0L);
        s.queries = min(s.queries, (long)FAR_LAST_QUERIES);
    }
    const long lined_up = p->options & FAR_LINES_UP ? s.keys - s.queries : 0;
    const long offset = is_present(q_offsets(j)) ? listed(q_offsets(j), n) : lined_up;
    far_sequence own = {.page_entries = p->table_offset + n * p->table_stride,
                        .sizes = {s.queries, s.keys, diagonal(s, offset + p->low), diagonal(s, offset + p->high)},
                        .q_first = s.q_first,
                        .k_first = p->options & FAR_KEYS_IN_SCRATCH ? 0 : s.k_first,
                        .out_first = p->options & FAR_LAST_QUERIES_ONLY ? 0 : s.q_first,
                        .q_position = p->options & FAR_POSITIONS_FOLLOW ? offset : 0,
                        .offset = clamp(offset, (long)-FAR_MAX_OFFSET, (long)FAR_MAX_OFFSET)};
    own.sizes.keys = far_seen_keys(own.sizes);

    own.near_low = diagonal(s, own.q_position + p->near_low);
    own.near_high = diagonal(s, own.q_position + p->near_high);
    if (p->options & FAR_OTHER_LIKE_KEYS)
        own.other_first = s.k_first;
    if (p->options & FAR_OTHER_FROM_WINDOW)
        own.other_first = -max(own.near_low - FAR_MAX_TILE_KEYS, 0);

    if (p->options & FAR_EXCHANGED)
        return (far_sequence){.sizes = far_exchanged(own.sizes), .q_first = own.k_first, .k_first = own.q_first};
    return own;
}

/* Makes a sequence's rows NaN. */
INLINE void spoil_rows(const job *j, int batch, long first, long tokens)
{
    for (long row = get_local_id(0); row < tokens * j->grid.heads; row += THREADS) {
        const row_end end = {batch, row % j->grid.heads, first + row / j->grid.heads, NAN, NAN, NAN};
        for (int column = 0; column < result_width(j); column += CHUNK)
            row_store(j, &end, column, NAN, false);
        row_store_summary(j, &end);
    }
}

INLINE void spoil_bad_sequences(const job *j, const far_planning *p, bool all)
{
    report_fault(j, FAR_BAD_LENGTH);
    if (p->options & FAR_LAST_QUERIES_ONLY) /* its results are not the caller's */
        return;
    for (int n = 0; n < (all ? 1 : p->sequences); n++) {
        const given_sequence s = read_sequence(j, p, n);
        if (all || s.is_bad)
            spoil_rows(j, n, all ? 0 : s.q_first, all ? p->q_tokens : s.queries);
    }
}

/* The sum of `share` over the earlier work-items. Only the first `active` have one, and the last of those leaves the
 * total in `sums`. */
INLINE long4 sum_earlier(local long4 sums[THREADS], long4 share, int active)
{
    const int id = get_local_id(0);
    long4 sum = share;
    barrier(CLK_LOCAL_MEM_FENCE);
    sums[id] = sum;
    for (int reach = 1; reach < active; reach *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        sum += id >= reach ? sums[max(id - reach, 0)] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[id] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    return sum - share;
}

/* Its entries, the tokens of its parts' states, and its split tokens. */
INLINE long4 needs_of(global const far_sequence *s)
{
    const int split = s->cut.parts > 1 ? s->sizes.queries : 0;
    return (long4)(s->cut.ranks * s->cut.parts, split * s->cut.parts, split, 0);
}

INLINE void list_sequence(const job *j, const far_planning *p, int n, long4 before)
{
    global far_sequence *s = &plan_sequences(j)[n];
    const long4 needs = needs_of(s);
    s->first_entry = before.x;
    s->first_state = before.y;
    for (int entry = 0; entry < needs.x; entry++)
        plan_entries(j)[before.x + entry] = n;
    for (int token = 0; token < needs.z; token++)
        ((global int2 *)in_plan(j, p->split_list))[before.z + token] = (int2)(n, token);
    for (int pack = 0; needs.z && pack < p->cutter.packs; pack++)
        ((global int *)in_plan(j, p->arrivals))[n * p->cutter.packs + pack] = 0;
}

KERNEL plan(JOB_ARGUMENTS)
{
    local long4 sums[THREADS];
    DECLARE_JOB(j);
    const far_planning p = params.of.planning;
    global far_sequence *sequences = plan_sequences(&j);
    const int each = DIVIDE_UP(p.sequences, THREADS), active = DIVIDE_UP(p.sequences, each);
    const int first = min((int)get_local_id(0) * each, p.sequences), end = min(first + each, p.sequences);

    long4 found = 0; /* work, bad sequences and misplaced ones */
    for (int n = first; n < end; n++) {
        const given_sequence given = read_sequence(&j, &p, n);
        const far_sequence own = sequences[n] = describe(&j, &p, n, given);
        found += (long4)(far_work(p.cutter, own.sizes), given.is_bad, given.is_misplaced, 0);
    }
    sum_earlier(sums, found, active);
    found = sums[active - 1];

    long4 needs = 0;
    for (int n = first; n < end; n++) {
        if (found.z)
            sequences[n].sizes = (far_sizes){0};
        sequences[n].cut = far_cut_of(p.cutter, sequences[n].sizes, found.x, 1);
        needs += needs_of(&sequences[n]);
    }
    long4 before = sum_earlier(sums, needs, active);
    for (int n = first; n < end && p.cutter.packs; before += needs_of(&sequences[n++]))
        list_sequence(&j, &p, n, before);

    if (get_local_id(0) == active - 1)
        *plan_of(&j) = (far_plan){
            before.x * p.cutter.packs, before.z, p.split_list, p.arrivals, p.extents[0], p.extents[1], p.extents[2]};
    if (found.y)
        spoil_bad_sequences(&j, &p, found.z);
    END_DIVERGENCE();
}

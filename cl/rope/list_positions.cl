/* For cl/pattern/rerope.cl: checks the positions of queries and keys, and records them and their ranges. One work-item
 * a granule of each. */

INLINE void list_granule(const job *j, const tensor *ids, far_track track, int tokens, int batch, int granule,
                         far_array all_positions, far_array all_ranges)
{
    const int first = granule * FAR_POSITION_GRANULE;
    if (first >= tokens)
        return;
    global int *positions = array_row(j, all_positions, batch);
    global int2 *ranges = array_row(j, all_ranges, batch);
    int2 range = (int2)(INT_MAX, INT_MIN);
    for (int token = first; token < min(first + FAR_POSITION_GRANULE, tokens); token++) {
        const int position = positions[token] = position_of(j, ids, track, batch, token);
        range = (int2)(min(range.x, position), max(range.y, position));
    }
    ranges[granule] = range;
}

KERNEL list_positions(JOB_ARGUMENTS)
{
    DECLARE_JOB(j);
    const far_positioning *of = &j.positions;
    const piece p = piece_at(&j, get_group_id(0), DIVIDE_UP(max(j.grid.queries, j.grid.keys), FAR_POSITION_GRANULE), 1);
    const far_sequence own = sequence_of(&j, p.batch);
    list_granule(&j, position_ids(&j), query_track(&j, &own), own.sizes.keys ? own.sizes.queries : 0, p.batch, p.index,
                 of->q_positions, of->q_ranges);
    list_granule(&j, key_position_ids(&j), of->key_track, own.sizes.keys, p.batch, p.index, of->k_positions,
                 of->k_ranges);
}

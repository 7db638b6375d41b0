/* From offsets to the ranges of vertical-slash.
 *
 * A block meets its offsets from the largest to the smallest. One that no tile covers yet opens a range, and the range
 * grows by a whole tile while that covers another offset. Where it ends, and which offset opens the next, thus depend
 * only on where it was opened. */

/* The range that opens at this distance. */
INLINE span trace_span(const job *j, global const int *offsets, int distance)
{
    span s = {.distance = distance, .tiles = 1};
    int left = count_below(offsets, 0, j->sparse.max_offsets, distance);
    for (; left > 0 && offsets[left - 1] >= distance - FAR_SPARSE_TILE; s.tiles++) {
        distance -= FAR_SPARSE_TILE;
        left = count_below(offsets, max(left - FAR_SPARSE_TILE, 0), left, distance);
    }
    s.next = left > 0 ? left - 1 : j->sparse.max_offsets;
    return s;
}

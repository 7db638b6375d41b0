/* From offsets to the ranges of vertical-slash.
 *
 * A block meets its offsets from the largest to the smallest. One that no tile covers yet opens a range, and the range
 * grows by a whole tile while that covers another offset. Where it ends, and which offset opens the next, thus depend
 * only on where it was opened. */

/* The lowest index from which, up to `last`, no offset is more than a tile above its neighbour. That holds for any
 * stretch that lacks fewer than a tile of distances, so dense ones are passed in long strides. */
INLINE int start_of_run(global const int *offsets, int last)
{
    for (int stride = 1; stride > 0 && last > 0;) {
        stride = min(stride, last);
        const bool is_dense = offsets[last] - offsets[last - stride] - stride < FAR_SPARSE_TILE;
        last -= is_dense ? stride : 0;
        stride = is_dense ? 2 * stride : stride / 2;
    }
    return last;
}

/* The range that opens at this distance. */
INLINE span trace_span(const job *j, global const int *offsets, int distance)
{
    span s = {.distance = distance, .tiles = 1};
    int left = count_below(offsets, 0, j->sparse.max_offsets, distance);
    while (left > 0 && offsets[left - 1] >= distance - FAR_SPARSE_TILE) {
        left = start_of_run(offsets, left - 1);
        const int tiles = DIVIDE_UP(distance - offsets[left], FAR_SPARSE_TILE);
        distance -= tiles * FAR_SPARSE_TILE;
        s.tiles += tiles;
    }
    s.next = left > 0 ? left - 1 : j->sparse.max_offsets;
    return s;
}

/* How a team of LIST_THREADS work-items makes an ascending list: of the indices with the largest scores, or of those
 * that a caller gave. A work-group's teams share their barriers, so all must make the same kind at once. */

#define LISTS (THREADS / LIST_THREADS)
#define DIGITS 256                  /* of the radix selection */
#define WINDOW_WORDS (2048 / LISTS) /* of the bitmap that sorts given indices: 8 KB in all */

INLINE int lister(void) { return get_local_id(0) % LIST_THREADS; }

typedef struct {
    uint counts[LARGER(WINDOW_WORDS, DIGITS)]; /* a histogram of digits, or the bitmap */
    uint shares[LIST_THREADS], group_shares[DIVIDE_UP(LIST_THREADS, 16)];
    uint digit, wanted;
} list_memory;

typedef struct {
    global uchar *first;
    long stride;
    int length;
} list;

INLINE list list_at(const tensor *t, int batch, int head, int row)
{
    return (list){row_at(t, batch, head, row), t->dim_stride, t->format.width};
}

INLINE global int *entry(list l, int index) { return (global int *)(l.first + index * l.stride); }

#define FOR_SHARED(i, first, end) for (int i = (first) + lister(); i < (end); i += LIST_THREADS)

INLINE void pad_list(list l, int count)
{
    FOR_SHARED (i, count, l.length)
        *entry(l, i) = -1;
}

/* This work-item's stretch of [0, count), where the order of the work-items matters. */
INLINE int2 own_stretch(int count)
{
    const int each = DIVIDE_UP(count, LIST_THREADS), first = min(lister() * each, count);
    return (int2)(first, min(first + each, count));
}

/* The sum of `share` over the earlier work-items, and over all. */
INLINE int2 sum_before(local list_memory *memory, uint share)
{
    const int id = lister();
    barrier(CLK_LOCAL_MEM_FENCE);
    memory->shares[id] = share;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint before = 0, total = 0;
    for (int i = id / 16 * 16; i < id; i++)
        before += memory->shares[i];
    if (id % 16 == 15 || id == LIST_THREADS - 1)
        memory->group_shares[id / 16] = before + share;
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_UNROLLED (group, DIVIDE_UP(LIST_THREADS, 16)) {
        before += group < id / 16 ? memory->group_shares[group] : 0;
        total += memory->group_shares[group];
    }
    return (int2)(before, total);
}

INLINE void clear_counts(local list_memory *memory, int count)
{
    barrier(CLK_LOCAL_MEM_FENCE);
    FOR_SHARED (i, 0, count)
        memory->counts[i] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* Ranks ascend as scores descend, and -0 ranks as 0. */
INLINE uint rank_of(float score)
{
    const uint bits = score == 0.0f ? 0 : as_uint(score);
    return bits >> 31 ? bits : ~bits & INT_MAX;
}

/* Finds the `wanted`-th lowest rank, a digit at a time. Returns it, and how many of that rank are wanted. */
INLINE uint2 find_cut(local list_memory *memory, global const float *scores, int count, uint wanted)
{
    uint cut = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        clear_counts(memory, DIGITS);
        OVERLAP_LOADS
        FOR_SHARED (i, 0, count) {
            const uint rank = rank_of(scores[i]) >> shift;
            if (rank / DIGITS == cut)
                atomic_inc(&memory->counts[rank % DIGITS]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        const int2 digits = own_stretch(DIGITS);
        uint own = 0;
        for (int digit = digits.x; digit < digits.y; digit++)
            own += memory->counts[digit];
        uint before = sum_before(memory, own).x;
        for (int digit = digits.x; digit < digits.y; before += memory->counts[digit++])
            if (before < wanted && wanted <= before + memory->counts[digit]) {
                memory->digit = digit;
                memory->wanted = wanted - before;
            }
        barrier(CLK_LOCAL_MEM_FENCE);
        cut = cut * DIGITS + memory->digit;
        wanted = memory->wanted;
    }
    return (uint2)(cut, wanted);
}

/* Lists the indices of the `wanted` largest of `count` scores. Ties go to the lower index. */
INLINE void list_largest(local list_memory *memory, global const float *scores, int count, int wanted, list out)
{
    pad_list(out, min(wanted, count));
    if (wanted == 0)
        return;
    const uint2 cut = find_cut(memory, scores, count, min(wanted, count));

    const int2 own = own_stretch(count);
    uint better = 0, tied = 0;
    OVERLAP_LOADS
    for (int i = own.x; i < own.y; i++) {
        better += rank_of(scores[i]) < cut.x;
        tied += rank_of(scores[i]) == cut.x;
    }
    tied = sum_before(memory, tied).x;
    int at = sum_before(memory, better).x + min(tied, cut.y);
    OVERLAP_LOADS
    for (int i = own.x; i < own.y; i++) {
        const uint rank = rank_of(scores[i]);
        if (rank < cut.x || (rank == cut.x && tied++ < cut.y))
            *entry(out, at++) = i;
    }
}

/* Lists, once each, the indices in [0, end) that `given` names: as a list of i32, or as a mask of bool. No
 * team's `end` passes `common_end`. */
INLINE void list_given(local list_memory *memory, list given, int type, int end, int common_end, list out)
{
    int listed = 0;
    for (int window = 0; window < common_end; window += 32 * WINDOW_WORDS) {
        const int length = clamp(end - window, 0, 32 * WINDOW_WORDS), words = DIVIDE_UP(length, 32);
        clear_counts(memory, words);
        FOR_SHARED (i, 0, given.length) {
            const int index = type == FAR_I32 ? *entry(given, i) : given.first[i * given.stride] ? i : -1;
            if (index >= window && index - window < length)
                atomic_or(&memory->counts[(index - window) / 32], 1u << index % 32);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        const int2 own = own_stretch(words);
        uint count = 0;
        for (int word = own.x; word < own.y; word++)
            count += popcount(memory->counts[word]);
        const int2 sums = sum_before(memory, count);
        for (int word = own.x, at = listed + sums.x; word < own.y; word++)
            for (uint bits = memory->counts[word]; bits; bits &= bits - 1)
                *entry(out, at++) = window + 32 * word + 31 - clz(bits & -bits);
        listed += sums.y;
    }
    pad_list(out, listed);
}

/* How many entries of an ascending list are below `value`, given that it is between `low` and `high`. Padding counts as
 * the largest. The steps double from `low`, as the answer is usually near it. */
INLINE int count_below(global const int *sorted, int low, int high, int value)
{
    for (int reach = 0; low < high; reach = 2 * reach + 1) {
        reach = min(reach, (high - low) / 2);
        if ((uint)sorted[low + reach] < (uint)max(value, 0))
            low += reach + 1;
        else
            high = low + reach;
    }
    return low;
}

/* What a head sees. Queries come in bands that share their spans of keys, and differ only in where causality ends. */
#include "sparse.h"

#include "integers.h"

#include <stdlib.h>
#include <string.h>

enum { TILE = 64 };

typedef struct span {
    int64_t begin, end;
} span;

/* Distinct entries that are not negative, ascending. */
typedef struct set {
    int32_t *members;
    int64_t count;
} set;

typedef struct walk {
    const reference_head *head;
    int64_t first_position, band_height;
    set columns, offsets, blocks;
    span *spans; /* of one band, disjoint */
    int64_t span_count;
} walk;

int64_t reference_block_size(const far_pattern *pattern) { return pattern->block_size ? pattern->block_size : TILE; }

void reference_dilate(far_pattern_kind kind, int64_t keys, reference_dilation *lines)
{
    const int64_t solid = kind == FAR_DILATED_2 ? 2048 : 0, reach = smaller(keys, kind == FAR_DILATED_2 ? 6144 : 8192);
    lines->counts = (far_line_counts){0};
    for (int32_t column = 0; column < smaller(keys, 1024); column++)
        lines->columns[lines->counts.columns++] = column;
    for (int32_t offset = 0; offset < reach; offset++)
        if (offset < solid || (reach - offset) % 2 == 1)
            lines->offsets[lines->counts.offsets++] = offset;
}

static int ascending(const void *left, const void *right)
{
    const int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    return (a > b) - (a < b);
}

/* The set has room for the whole list. */
static void fill_set(set *into, reference_list list)
{
    int32_t *members = into->members;
    for (int64_t i = 0; i < list.count; i++)
        members[i] = list.entries[i];
    qsort(members, (size_t)list.count, sizeof *members, ascending);
    into->count = 0;
    for (int64_t i = 0; i < list.count; i++)
        if (members[i] >= 0 && (into->count == 0 || members[i] != members[into->count - 1]))
            members[into->count++] = members[i];
}

static bool has(const set *within, int64_t value)
{
    return bsearch(&(int32_t){(int32_t)value}, within->members, (size_t)within->count, sizeof(int32_t), ascending);
}

static void end_walk(const walk *w)
{
    free(w->columns.members);
    free(w->spans);
}

static bool start_walk(walk *w, const reference_head *head)
{
    const far_pattern *pattern = &head->pattern;
    reference_list columns = head->columns, offsets = head->offsets;
    reference_dilation dilation;
    if (pattern->kind == FAR_DILATED_1 || pattern->kind == FAR_DILATED_2) {
        reference_dilate(pattern->kind, head->keys, &dilation);
        columns = (reference_list){dilation.columns, dilation.counts.columns};
        offsets = (reference_list){dilation.offsets, dilation.counts.offsets};
    }

    const size_t room = (size_t)(columns.count + offsets.count + head->blocks.count + 2);
    const bool by_row = pattern->kind == FAR_DENSE || pattern->kind == FAR_STREAMING || pattern->exact;
    *w = (walk){head, head->keys - head->queries, by_row ? 1 : reference_block_size(pattern),
                .columns = {malloc(room * sizeof(int32_t))}, .spans = malloc(room * sizeof(span))};
    if (!w->columns.members || !w->spans) {
        end_walk(w);
        return false;
    }
    w->offsets.members = w->columns.members + columns.count;
    w->blocks.members = w->offsets.members + offsets.count;
    fill_set(&w->columns, columns);
    fill_set(&w->offsets, offsets);
    return true;
}

static void add_span(walk *w, int64_t begin, int64_t end) { w->spans[w->span_count++] = (span){begin, end}; }

static void add_streaming(walk *w, int64_t query)
{
    const far_pattern *pattern = &w->head->pattern;
    const int64_t end = w->first_position + query + 1;
    const int64_t window_begin = w->head->queries - query <= pattern->dense_rows ? 0 : larger(end - pattern->window, 0);
    add_span(w, 0, smaller(pattern->sinks, window_begin));
    add_span(w, window_begin, end);
}

static void add_exact_lines(walk *w, int64_t position)
{
    for (const int32_t *offset = w->offsets.members; offset < w->offsets.members + w->offsets.count; offset++)
        if (*offset <= position)
            add_span(w, position - *offset, position - *offset + 1);
    for (const int32_t *column = w->columns.members; column < w->columns.members + w->columns.count; column++)
        if (*column <= position && !has(&w->offsets, position - *column))
            add_span(w, *column, *column + 1);
}

static void add_tiled_lines(walk *w, int64_t band_end)
{
    for (int64_t i = w->offsets.count - 1; i >= 0; i--) {
        if (w->offsets.members[i] >= band_end)
            continue;
        const int64_t end = larger(band_end - w->offsets.members[i], TILE);
        if (w->span_count == 0 || end > w->spans[w->span_count - 1].end + TILE)
            add_span(w, end - TILE, end);
        else if (end > w->spans[w->span_count - 1].end)
            w->spans[w->span_count - 1].end += TILE;
    }

    const span *range = w->spans, *past_ranges = range + w->span_count;
    for (int64_t i = 0; i < w->columns.count && w->columns.members[i] < band_end; i++) {
        const int64_t column = w->columns.members[i];
        while (range < past_ranges && range->end <= column)
            range++;
        if (range == past_ranges || column < range->begin)
            add_span(w, column, column + 1);
    }
}

static void add_blocks(walk *w, int64_t band)
{
    const reference_list *all = &w->head->blocks;
    if (all->count == 0)
        return;
    fill_set(&w->blocks, (reference_list){all->entries + band * all->count, all->count});
    for (int64_t i = 0; i < w->blocks.count; i++)
        add_span(w, w->blocks.members[i] * w->band_height, (w->blocks.members[i] + INT64_C(1)) * w->band_height);
}

static void find_spans(walk *w, int64_t band)
{
    const far_pattern *pattern = &w->head->pattern;
    w->span_count = 0;
    if (pattern->kind == FAR_DENSE)
        add_span(w, 0, w->head->keys);
    else if (pattern->kind == FAR_STREAMING)
        add_streaming(w, band);
    else if (pattern->kind == FAR_BLOCK_SPARSE)
        add_blocks(w, band);
    else if (pattern->exact)
        add_exact_lines(w, w->first_position + band);
    else
        add_tiled_lines(w, w->first_position + (band + 1) * TILE);
}

bool reference_seen_keys(const reference_head *head, int64_t query, bool *seen)
{
    walk w;
    if (!start_walk(&w, head))
        return false;
    find_spans(&w, query / w.band_height);
    memset(seen, 0, (size_t)head->keys * sizeof *seen);
    for (const span *s = w.spans; s < w.spans + w.span_count; s++)
        for (int64_t key = s->begin; key < s->end && key <= w.first_position + query; key++)
            seen[key] = true;
    end_walk(&w);
    return true;
}

static int64_t causal_pairs(span positions, span keys)
{
    if (keys.end <= positions.begin)
        return (positions.end - positions.begin) * (keys.end - keys.begin);
    int64_t pairs = 0;
    for (int64_t position = larger(positions.begin, keys.begin); position < positions.end; position++)
        pairs += smaller(keys.end, position + 1) - keys.begin;
    return pairs;
}

static int64_t pairs_by_band(walk *w)
{
    int64_t pairs = 0;
    for (int64_t band = 0; band * w->band_height < w->head->queries; band++) {
        const int64_t first = w->first_position + band * w->band_height;
        find_spans(w, band);
        for (int64_t i = 0; i < w->span_count; i++)
            pairs += causal_pairs((span){first, smaller(first + w->band_height, w->head->keys)}, w->spans[i]);
    }
    return pairs;
}

/* Column j and offset d start at the positions j and d, and cross at j + d. */
static int64_t pairs_by_line(const walk *w)
{
    const int64_t first = w->first_position, end = w->head->keys;
    int64_t pairs = 0;
    for (int64_t i = 0; i < w->offsets.count; i++)
        pairs += larger(end - larger(first, w->offsets.members[i]), 0);
    for (int64_t i = 0; i < w->columns.count; i++) {
        const int64_t column = w->columns.members[i];
        pairs += larger(end - larger(first, column), 0);
        for (int64_t j = 0; j < w->offsets.count && column + w->offsets.members[j] < end; j++)
            pairs -= column + w->offsets.members[j] >= first;
    }
    return pairs;
}

int64_t reference_attended_pairs(const reference_head *head)
{
    walk w;
    if (!start_walk(&w, head))
        return -1;
    const int64_t pairs = head->pattern.exact ? pairs_by_line(&w) : pairs_by_band(&w);
    end_walk(&w);
    return pairs;
}

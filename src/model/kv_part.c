#include "model/kv_part.h"

#include "model/cache_checks.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

#include <inttypes.h>
#include <string.h>

/* Options are not checked yet here, and the core gives all values beyond the lengths the same meaning. */
static int64_t saturated_sum(int64_t a, int64_t b)
{
    int64_t sum = 0;
    if (__builtin_add_overflow(a, b, &sum))
        return b > 0 ? INT64_MAX : INT64_MIN;
    return sum;
}

static int64_t offset_of(const far_attention *whole, const far_extent *all)
{
    return FAR_IS_SET(whole->q_offset) ? whole->q_offset.value
                                       : all->along[FAR_CUT_KEYS].end - all->along[FAR_CUT_QUERIES].end;
}

far_seen_keys far_keys_seen_by(const far_attention *whole, const far_extent *all, far_range queries)
{
    const int64_t keys = all->along[FAR_CUT_KEYS].end, offset = offset_of(whole, all);
    const int64_t first_position = saturated_sum(offset, queries.first);
    far_range band = {0, keys};
    if (whole->window.value > 0 && !whole->complement)
        band.first = saturated_sum(first_position, 1 - whole->window.value);
    if (FAR_IS_SET(whole->window_left) && whole->window_left.value >= 0)
        band.first = far_max(band.first, saturated_sum(first_position, -whole->window_left.value));
    if ((whole->causal && !far_is_given(&whole->prefix)) || FAR_IS_SET(whole->window))
        band.end = saturated_sum(offset, queries.end);

    band.first = far_clamp(band.first, 0, keys - 1);
    band.end = far_clamp(band.end, band.first + 1, keys);
    if (whole->sinks >= band.first)
        return (far_seen_keys){.band = {0, band.end}};
    return (far_seen_keys){{0, far_max(whole->sinks, 0)}, band};
}

static bool is_cut(const far_extent *all, const far_extent *own, far_cut cut)
{
    return far_range_size(own->along[cut]) != all->along[cut].end;
}

/* What a tensor may have in place of an axis's full length. */
typedef enum shortness { FULL, MAY_BROADCAST, MAY_ALSO_END_EARLY } shortness;

typedef struct cuttable {
    const char *name;
    far_tensor *tensor;
    far_cut cuts[FAR_AXES];
    shortness allowed;
} cuttable;

static far_status cut_tensor(const cuttable *c, const far_extent *all, const far_extent *own)
{
    static const char *const units[FAR_CUTS] = {NULL, "heads", "KV heads", "queries", "keys"};
    for (int axis = 0; axis < FAR_AXES && far_is_given(c->tensor); axis++) {
        const far_cut cut = c->cuts[axis];
        const int64_t size = c->tensor->shape[axis], expected = all->along[cut].end;
        if (!is_cut(all, own, cut) || (c->allowed != FULL && size == 1))
            continue;
        const bool ends_early = c->allowed == MAY_ALSO_END_EARLY && cut == FAR_CUT_KEYS && size >= 0 && size < expected;
        FAR_REQUIRE(size == expected || ends_early, "%s is for %" PRId64 " %s, but the step has %" PRId64, c->name,
                    size, units[cut], expected);
        const int64_t first = far_min(own->along[cut].first, size), end = far_min(own->along[cut].end, size);
        *c->tensor = far_tensor_slice(*c->tensor, axis, first, end - first);
    }
    return FAR_OK;
}

/* One column stands for all keys, so the last column of a mask that ends early cannot start a longer part. */
far_range far_keys_in_part(const far_attention *whole, far_range keys)
{
    const far_tensor *by_key[] = {&whole->bias, &whole->mask, &whole->prefix};
    for (size_t i = 0; i < FAR_COUNT(by_key); i++)
        if (keys.first && by_key[i]->shape[FAR_DIM] == keys.first + 1)
            return far_range_from(keys.first, 1);
    return keys;
}

static far_status cut_tensors(far_part *part, const far_extent *all, const far_extent *own)
{
    far_attention *call = &part->call;
    far_sparse *sparse = &part->sparse;
    far_rerope *rerope = &part->rerope;
    const cuttable tensors[] = {
        {"q", &call->q, {FAR_UNCUT, FAR_CUT_HEADS, FAR_CUT_QUERIES}},
        {"out", &call->out, {FAR_UNCUT, FAR_CUT_HEADS, FAR_CUT_QUERIES}},
        {"lse", &call->lse, {FAR_UNCUT, FAR_CUT_HEADS, FAR_CUT_QUERIES}},
        {"bias", &call->bias, {FAR_UNCUT, FAR_CUT_HEADS, FAR_CUT_QUERIES, FAR_CUT_KEYS}, MAY_ALSO_END_EARLY},
        {"mask", &call->mask, {FAR_UNCUT, FAR_CUT_HEADS, FAR_CUT_QUERIES, FAR_CUT_KEYS}, MAY_ALSO_END_EARLY},
        {"prefix", &call->prefix, {[FAR_DIM] = FAR_CUT_KEYS}, MAY_ALSO_END_EARLY},
        {"q_sequence_ids", &call->q_sequence_ids, {[FAR_TOKENS] = FAR_CUT_QUERIES}},
        {"k_sequence_ids", &call->k_sequence_ids, {[FAR_TOKENS] = FAR_CUT_KEYS}},
        {"alibi.slopes", &call->alibi.slopes, {FAR_UNCUT, FAR_CUT_HEADS}},
        {"sink_logits", &call->sink_logits, {FAR_UNCUT, FAR_CUT_HEADS}},
        {"matrix", &call->matrix, {FAR_UNCUT, FAR_CUT_HEADS}},
        {"distant_q", &rerope->distant_q, {FAR_UNCUT, FAR_CUT_HEADS, FAR_CUT_QUERIES}},
        {"distant_k", &rerope->distant_k, {FAR_UNCUT, FAR_CUT_KV_HEADS, FAR_CUT_KEYS}},
        {"k_positions.ids", &rerope->k_positions.ids, {[FAR_TOKENS] = FAR_CUT_KEYS}},
        {"q_positions.ids", &rerope->q_positions.ids, {[FAR_TOKENS] = FAR_CUT_QUERIES}},
        {"sparse.lines.columns", &sparse->lines.columns, {FAR_UNCUT, FAR_CUT_HEADS}, MAY_BROADCAST},
        {"sparse.lines.offsets", &sparse->lines.offsets, {FAR_UNCUT, FAR_CUT_HEADS}, MAY_BROADCAST},
        {"sparse.block_list", &sparse->block_list, {FAR_UNCUT, FAR_CUT_HEADS}, MAY_BROADCAST},
        {"sparse.block_mask", &sparse->block_mask, {FAR_UNCUT, FAR_CUT_HEADS}},
    };
    for (size_t i = 0; i < FAR_COUNT(tensors); i++)
        FAR_TRY(cut_tensor(&tensors[i], all, own));
    return FAR_OK;
}

static bool has_kind(const far_sparse *sparse, far_pattern_kind kind)
{
    bool found = false;
    for (int64_t i = 0; i < sparse->pattern_count; i++)
        found |= sparse->patterns[i].kind == kind;
    return found;
}

/* The core refuses lists that no head takes, so a part leaves out those that only the other heads do. */
static far_status cut_patterns(const far_sparse *whole, int64_t heads, far_range own, far_sparse *part)
{
    if (whole->pattern_count == 1 || !whole->patterns)
        return FAR_OK;
    FAR_REQUIRE(whole->pattern_count == heads, "pattern_count is %" PRId64 ", but must be 1 or the %" PRId64 " heads",
                whole->pattern_count, heads);
    part->patterns += own.first;
    part->pattern_count = far_range_size(own);
    if (has_kind(whole, FAR_VERTICAL_SLASH) && !has_kind(part, FAR_VERTICAL_SLASH))
        part->lines = (far_lines){0};
    if (has_kind(whole, FAR_BLOCK_SPARSE) && !has_kind(part, FAR_BLOCK_SPARSE))
        part->block_list = part->block_mask = (far_tensor){0};
    return FAR_OK;
}

static void advance(far_positions *positions, int64_t tokens)
{
    if (!positions->constant && !far_is_given(&positions->ids))
        positions->first.value = saturated_sum(positions->first.value, tokens);
}

/* Queries that take their positions from the keys find them through the part's offset, unless those are ids. */
static far_status shift_positions(far_rerope *rerope, int64_t offset, const far_extent *all, const far_extent *own)
{
    far_positions *queries = &rerope->q_positions;
    const far_tensor *key_ids = &rerope->k_positions.ids;
    advance(&rerope->k_positions, own->along[FAR_CUT_KEYS].first);
    if (FAR_IS_SET(queries->first) || far_is_given(&queries->ids)) {
        advance(queries, own->along[FAR_CUT_QUERIES].first);
    } else if (far_is_given(key_ids)) {
        const int64_t count = all->along[FAR_CUT_QUERIES].end;
        FAR_REQUIRE(offset >= 0 && offset <= all->along[FAR_CUT_KEYS].end - count,
                    "q_positions must be given, as the keys have ids and not every query lines up with a key");
        queries->ids = far_tensor_slice(*key_ids, FAR_TOKENS, offset, count);
    }
    return FAR_OK;
}

static far_status shift_tokens(far_part *part, const far_extent *all, const far_extent *own)
{
    far_attention *call = &part->call;
    const int64_t offset = offset_of(call, all), first_key = own->along[FAR_CUT_KEYS].first;
    call->q_offset = (far_optional_int)FAR_SET(saturated_sum(offset, own->along[FAR_CUT_QUERIES].first - first_key));
    if (call->sinks > 0)
        call->sinks = far_max(call->sinks - first_key, 0);
    return call->rerope ? shift_positions(&part->rerope, offset, all, own) : FAR_OK;
}

far_status far_part_of(const far_attention *whole, const far_extent *all, const far_extent *own, far_part *part)
{
    part->call = *whole;
    if (memcmp(all, own, sizeof *all) == 0)
        return FAR_OK;
    part->sparse = (far_sparse){0};
    part->rerope = (far_rerope){0};
    if (whole->sparse) {
        part->sparse = *whole->sparse;
        part->call.sparse = &part->sparse;
        FAR_TRY(cut_patterns(whole->sparse, all->along[FAR_CUT_HEADS].end, own->along[FAR_CUT_HEADS], &part->sparse));
    }
    if (whole->rerope) {
        part->rerope = *whole->rerope;
        part->call.rerope = &part->rerope;
    }
    if (is_cut(all, own, FAR_CUT_QUERIES) || is_cut(all, own, FAR_CUT_KEYS))
        FAR_TRY(shift_tokens(part, all, own));
    return cut_tensors(part, all, own);
}

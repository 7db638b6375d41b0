/* Keys that are one piece take one call. Others are stages of one softmax, for as many queries at a time as the cache's
 * state holds. */
#include "model/kv_attend.h"

#include "model/kv_part.h"
#include "model/score_options.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

#include <inttypes.h>

typedef struct attending {
    far_kv_cursor *cursor;
    const far_attention *step;
    far_extent all, own;
} attending;

far_attention far_kv_over_rows(const far_kv_cache_options *options, far_attention call, far_kv_rows rows)
{
    call.k = rows.k;
    call.v = far_kv_values(options, &rows);
    if (call.k.type == options->type)
        call.k_scale = options->k_scale;
    if (call.v.type == options->v_type)
        call.v_scale = options->v_in_k ? options->k_scale : options->v_scale;
    return call;
}

static far_status describe_part(attending *self, far_range keys, far_kv_rows rows, far_part *part)
{
    self->own.along[FAR_CUT_KEYS] = keys;
    FAR_TRY(far_part_of(self->step, &self->all, &self->own, part));
    part->call = far_kv_over_rows(&self->cursor->cache->options, part->call, rows);
    return FAR_OK;
}

static far_status attend_to_rows(attending *self, far_range keys, far_kv_rows rows)
{
    far_chain *chain = self->cursor->chain;
    far_part part;
    FAR_TRY(describe_part(self, keys, rows, &part));
    return far_chain_link(chain, far_attend(chain->context, &part.call, far_chain_next(chain)));
}

static far_status attend_to_piece(attending *self, far_range piece)
{
    far_kv_rows rows;
    FAR_TRY(far_kv_fetch(self->cursor, piece, &rows));
    return attend_to_rows(self, piece, rows);
}

static far_range next_piece(const attending *self, far_range keys)
{
    return far_keys_in_part(self->step, far_kv_next_piece(self->cursor, keys));
}

/* The stage that finishes is the one that brings the sink logits. */
static far_status append_pieces(attending *self, far_state *state, far_range keys, bool finishes)
{
    far_chain *chain = self->cursor->chain;
    for (far_range piece; keys.first < keys.end; keys.first = piece.end) {
        far_kv_rows rows;
        far_part part;
        piece = next_piece(self, keys);
        FAR_TRY(far_kv_fetch(self->cursor, piece, &rows));
        FAR_TRY(describe_part(self, piece, rows, &part));
        if (!finishes || piece.end < keys.end)
            part.call.out = part.call.lse = part.call.sink_logits = (far_tensor){0};
        FAR_TRY(far_chain_link(chain, far_stages_append(chain->context, state, &part.call, far_chain_next(chain))));
    }
    return FAR_OK;
}

static far_tensor own_rows(const attending *self, far_tensor rows)
{
    rows = far_tensor_slice(rows, FAR_HEADS, 0, far_range_size(self->own.along[FAR_CUT_HEADS]));
    return far_tensor_slice(rows, FAR_TOKENS, 0, far_range_size(self->own.along[FAR_CUT_QUERIES]));
}

static far_status attend_in_stages(attending *self, far_seen_keys seen)
{
    far_chain *chain = self->cursor->chain;
    const far_state *room = &self->cursor->cache->state;
    far_state state = {own_rows(self, room->m), own_rows(self, room->l), own_rows(self, room->o)};
    FAR_TRY(far_chain_link(chain, far_stages_begin(chain->context, &state, far_chain_next(chain))));
    FAR_TRY(append_pieces(self, &state, seen.sinks, false));
    return append_pieces(self, &state, seen.band, true);
}

static bool is_one_piece(const attending *self, far_seen_keys seen)
{
    return !seen.sinks.end && next_piece(self, seen.band).end == seen.band.end;
}

/* Only the keys that the queries may see are fetched. */
static far_status attend_to_seen_keys(attending *self)
{
    far_range *queries = &self->own.along[FAR_CUT_QUERIES];
    const int64_t end = queries->end, most = self->cursor->cache->state.o.shape[FAR_TOKENS];
    do {
        queries->end = end;
        far_seen_keys seen = far_keys_seen_by(self->step, &self->all, *queries);
        if (!is_one_piece(self, seen)) {
            queries->end = far_min(queries->first + most, end);
            seen = far_keys_seen_by(self->step, &self->all, *queries);
        }
        FAR_TRY(is_one_piece(self, seen) ? attend_to_piece(self, seen.band) : attend_in_stages(self, seen));
        queries->first = queries->end;
    } while (queries->first < end);
    return FAR_OK;
}

/* Whether the step's own k and v are all the stored tokens, bit for bit. */
static bool source_is_whole(const far_kv_cursor *cursor)
{
    const far_kv_rows stored = far_kv_rows_shaped(&cursor->cache->options, 0, 0);
    return !cursor->added.first && cursor->source.k.type == stored.k.type && cursor->source.v.type == stored.v.type;
}

static far_status attend_uncut(attending *self, int64_t piece_tokens)
{
    const far_range keys = self->all.along[FAR_CUT_KEYS];
    if (keys.end <= piece_tokens)
        return attend_to_piece(self, keys);
    if (!source_is_whole(self->cursor))
        return FAR_FAIL(FAR_UNSUPPORTED,
                        "%s is set, which needs all %" PRId64 " tokens of a head at once, but only %" PRId64
                        " fit a buffer or the budget",
                        far_first_option(self->step, FAR_NEEDS_ALL_KEYS), keys.end, piece_tokens);
    FAR_TRY(far_kv_store(self->cursor, keys.end));
    return attend_to_rows(self, keys, self->cursor->source);
}

far_status far_kv_attend(far_kv_cursor *cursor, const far_attention *step, far_range step_heads)
{
    const far_kv_cache *cache = cursor->cache;
    const int64_t heads = step->q.shape[FAR_HEADS], group = heads / far_range_size(step_heads);
    const far_range own = far_range_within(cursor->heads, step_heads.first), keys = {0, cursor->added.end};
    const far_range queries = {0, step->q.shape[FAR_TOKENS]};
    attending self = {cursor,
                      step,
                      {{{0}, {0, heads}, {0, far_range_size(step_heads)}, queries, keys}},
                      {{{0}, {own.first * group, own.end * group}, own, queries, keys}}};
    if (!keys.end)
        return attend_to_rows(&self, keys, far_kv_rows_shaped(&cache->options, far_range_size(own), 0));

    const int64_t piece_tokens = far_kv_piece_tokens(cache, cursor->tiles);
    const bool at_hand = cursor->tiles->place == FAR_ON_DEVICE && keys.end <= piece_tokens;
    const bool spares_stages = keys.end > piece_tokens && source_is_whole(cursor);
    if (at_hand || spares_stages || far_first_option(step, FAR_NEEDS_ALL_KEYS))
        return attend_uncut(&self, piece_tokens);
    return attend_to_seen_keys(&self);
}

/* A step is checked, given room, taken through the tiles' heads in turn, and only then counted. */
#include "model/cache_checks.h"
#include "model/kv_attend.h"
#include "model/kv_snap.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

#include <farattn/kv.h>
#include <inttypes.h>

/* New tiles have an eighth to spare. Each token is then moved about eight times in all, while every decode step reads
 * it once. */
enum { SPARE_SHARE = 8, LEAST_SPARE_TOKENS = 64 };

typedef struct stepping {
    far_kv_cache *cache;
    far_attention *step; /* a copy of the caller's */
    far_range kv_heads;
    bool is_rehearsed; /* by a chain that it is a link of */
    bool attends, compresses;
    int64_t copies;  /* stored heads for each KV head, from this step on */
    far_range added; /* among the stored tokens */
    far_kv_tiles *tiles;
} stepping;

static far_status check_order(const stepping *self, bool prepare)
{
    const far_kv_cache *cache = self->cache;
    const int64_t first = self->kv_heads.first, next = cache->unfinished.kv_heads;
    const int64_t tokens = self->step->k.shape[FAR_TOKENS];
    FAR_REQUIRE(first == next || prepare,
                "first_kv_head is %" PRId64 ", but the step has come to KV head %" PRId64
                "; far_kv_cache_truncate() abandons an unfinished one",
                first, next);
    FAR_REQUIRE(!next || tokens == cache->unfinished.tokens,
                "k has %" PRId64 " tokens, but the step's earlier parts had %" PRId64, tokens,
                cache->unfinished.tokens);
    return FAR_OK;
}

static far_status check_shapes(const stepping *self)
{
    const far_kv_cache_options *o = &self->cache->options;
    const far_attention *step = self->step;
    const int64_t kv_heads = far_range_size(self->kv_heads), heads = kv_heads * self->cache->group;
    const int64_t queries = step->q.shape[FAR_TOKENS];
    const far_kv_rows expected = far_kv_rows_shaped(o, kv_heads, step->k.shape[FAR_TOKENS]);
    FAR_TRY(far_check_shape("k", &step->k, expected.k.shape, "k"));
    if (o->v_in_k)
        FAR_REQUIRE(!far_is_given(&step->v), "v is given, but with v_in_k it must be left out");
    else
        FAR_TRY(far_check_shape("v", &step->v, expected.v.shape, "k"));
    if (!self->attends)
        return FAR_OK;
    FAR_TRY(far_check_shape("q", &step->q, (const int64_t[]){o->batch, heads, queries, o->dim}, "q"));
    return far_check_shape("out", &step->out, (const int64_t[]){o->batch, heads, queries, o->v_dim}, "q");
}

static far_status check_options(const stepping *self)
{
    const far_attention *step = self->step;
    FAR_REQUIRE(!step->sequences, "sequences is set, but all items of a cache's batch have the same length");
    FAR_REQUIRE(!FAR_IS_SET(step->k_scale) && !FAR_IS_SET(step->v_scale),
                "k_scale or v_scale is set in a step, but they are among the cache's options");
    FAR_REQUIRE(self->added.end <= self->cache->options.capacity,
                "the cache is full: the step would leave %" PRId64 " tokens stored, and its capacity is %" PRId64,
                self->added.end, self->cache->options.capacity);
    return self->cache->options.snap.keep ? far_kv_snap_check_step(self->cache, step, self->compresses) : FAR_OK;
}

/* The core sees k and v only in parts, and never beside q and out. Calls without work show them to it whole, before any
 * memory is spent on their word. */
static far_status check_tensors(const stepping *self)
{
    const far_kv_cache *cache = self->cache;
    const far_attention *step = self->step;
    const far_call prepare = {.prepare = true};
    const far_kv_rows none = far_kv_rows_shaped(&cache->options, far_range_size(self->kv_heads), 0);
    const far_tensor no_picks = {.type = FAR_I32, .shape = {none.k.shape[FAR_BATCH], none.k.shape[FAR_HEADS], 0, 1}};
    FAR_TRY(
        far_write_kv(cache->context, &(far_kv_write){step->k, step->v, none.k, none.v, .picks = no_picks}, &prepare));
    if (!self->attends)
        return FAR_OK;

    const far_attention keyless = {step->q, none.k, far_kv_values(&cache->options, &none), step->out, step->lse};
    FAR_TRY(far_attend(cache->context, &keyless, &prepare));
    return far_check_overlap(cache->context, step);
}

/* Tiles that are as large as they may be, or on the host, stay and get more columns. Others are replaced. */
static far_status make_room(stepping *self)
{
    far_kv_cache *cache = self->cache;
    const int64_t heads = cache->options.kv_heads * self->copies, tokens = self->added.end;
    self->tiles = &cache->tiles;
    if (far_kv_tiles_hold(&cache->tiles, heads, tokens))
        return FAR_OK;

    const int64_t wanted = tokens + far_max(tokens / SPARE_SHARE, LEAST_SPARE_TOKENS);
    const far_kv_tiles plan = far_kv_tiles_plan(&cache->options, heads, tokens, wanted);
    const far_kv_tiles *now = &cache->tiles;
    if (plan.heads > now->heads || plan.tile_heads != now->tile_heads || plan.tile_tokens != now->tile_tokens) {
        self->tiles = &cache->larger;
        if (far_kv_tiles_hold(&cache->larger, heads, tokens))
            return FAR_OK;
        far_kv_tiles_free(&cache->larger);
        cache->larger = plan;
    }
    if (tokens > plan.tile_tokens)
        FAR_TRY(far_kv_need_state(cache));
    return far_kv_tiles_extend(self->tiles, cache->context, &cache->options, tokens);
}

static far_status move_tokens(far_kv_cache *cache, far_chain *chain, const far_kv_tiles *to)
{
    for (far_range heads_left = {0, far_kv_stored_heads(cache)}, heads; heads_left.first < heads_left.end;
         heads_left.first = heads.end) {
        heads = far_kv_heads_in_tile(to, heads_left);
        for (far_range left = {0, far_kv_tokens(cache)}, tokens; left.first < left.end; left.first = tokens.end) {
            tokens = far_kv_tokens_in_tile(to, left);
            FAR_TRY(far_kv_copy_out(cache, chain, heads.first, tokens.first, far_kv_tiles_view(to, heads, tokens)));
        }
    }
    return FAR_OK;
}

/* The next heads of one tile that are all the copies of some KV heads, or some of the copies of one. */
static far_range next_heads(const stepping *self, far_range left)
{
    far_range heads = far_kv_heads_in_tile(self->tiles, left);
    const int64_t group_end = far_round_up(heads.first + 1, self->copies);
    if (heads.end > group_end)
        heads.end = heads.first % self->copies ? group_end : heads.end / self->copies * self->copies;
    return heads;
}

static far_kv_cursor cursor_at(const stepping *self, far_chain *chain, far_range heads)
{
    const far_range kv_heads = {heads.first / self->copies, far_divide_up(heads.end, self->copies)};
    const far_kv_rows source = far_kv_rows_slice((far_kv_rows){self->step->k, self->step->v}, FAR_HEADS,
                                                 far_range_within(kv_heads, self->kv_heads.first));
    far_kv_cursor cursor = {self->cache, chain, self->tiles, heads, self->added.first, source, self->added};
    if (self->compresses)
        cursor.kept = far_tensor_slice(self->cache->snap.kept, FAR_HEADS, heads.first, far_range_size(heads));
    return cursor;
}

static far_status take_heads(far_chain *chain, void *job)
{
    const stepping *self = job;
    far_kv_cache *cache = self->cache;
    const far_range all = {self->kv_heads.first * self->copies, self->kv_heads.end * self->copies};
    if (self->tiles != &cache->tiles)
        FAR_TRY(move_tokens(cache, chain, self->tiles));
    if (self->compresses)
        FAR_TRY(far_kv_snap_choose(cache, chain, self->step, all.first));

    for (far_range left = all; left.first < left.end;) {
        far_kv_cursor cursor = cursor_at(self, chain, next_heads(self, left));
        if (self->step->dropout.rate != 0 && far_range_size(cursor.heads) < cache->options.kv_heads)
            return FAR_FAIL(FAR_UNSUPPORTED, "dropout is set, which needs all the heads in one buffer and one call");
        if (self->attends && !self->compresses)
            FAR_TRY(far_kv_attend(&cursor, self->step, all));
        FAR_TRY(far_kv_store(&cursor, self->added.end));
        left.first = cursor.heads.end;
    }
    return far_kv_end_chain(cache, chain);
}

/* A head's slope depends on its place among all the cache's, which the core does not see. */
static far_status spell_out_slopes(const stepping *self, far_alibi *alibi)
{
    far_kv_cache *cache = self->cache;
    if (alibi->max_bias == 0 || far_is_given(&alibi->slopes))
        return FAR_OK;
    FAR_TRY(far_kv_need_slopes(cache, alibi->max_bias));
    alibi->max_bias = 0;
    alibi->slopes = far_tensor_slice(cache->alibi.slopes, FAR_HEADS, self->kv_heads.first * cache->group,
                                     far_range_size(self->kv_heads) * cache->group);
    return FAR_OK;
}

static far_status enqueue(stepping *self, const far_call *call)
{
    FAR_TRY(spell_out_slopes(self, &self->step->alibi));
    FAR_TRY(make_room(self));
    if (self->compresses)
        FAR_TRY(far_kv_snap_borrow(self->cache, self->step));
    return (self->is_rehearsed ? far_chain_run_rehearsed : far_chain_run)(self->cache->context, take_heads, self, call);
}

static void count(const stepping *self)
{
    far_kv_cache *cache = self->cache;
    const int64_t tokens = self->step->k.shape[FAR_TOKENS];
    if (self->tiles == &cache->larger) {
        far_kv_tiles_free(&cache->tiles);
        cache->tiles = cache->larger;
        cache->larger = (far_kv_tiles){0};
    }
    cache->unfinished.kv_heads = self->kv_heads.end % cache->options.kv_heads;
    cache->unfinished.tokens = tokens;
    if (cache->unfinished.kv_heads)
        return;
    cache->position += tokens;
    if (self->compresses) {
        cache->prompt = tokens;
        far_kv_snap_give_back(cache);
    }
}

/* A driver may find only at a launch that it cannot back a buffer, so a step that fails gives back what it took. */
static far_status take_step(stepping *self, const far_call *call)
{
    far_kv_cache *cache = self->cache;
    const int64_t tiles_before = cache->tiles.count;
    const bool had_state = far_is_given(&cache->state.o), had_slopes = far_is_given(&cache->alibi.slopes);
    const far_status status = enqueue(self, call);
    if (status != FAR_OK) {
        far_kv_tiles_trim(&cache->tiles, tiles_before);
        far_kv_tiles_free(&cache->larger);
        far_kv_snap_give_back(cache);
        if (!had_state)
            far_state_free(&cache->state);
        if (!had_slopes) {
            far_tensor_free(&cache->alibi.slopes);
            cache->alibi.max_bias = 0;
        }
    } else if (!call || !call->prepare) {
        count(self);
    }
    return status;
}

static far_status step_heads(far_kv_cache *cache, far_range kv_heads, const far_attention *step, const far_call *call,
                             bool is_rehearsed)
{
    far_attention spelt_out = *step;
    stepping self = {cache, &spelt_out, kv_heads, is_rehearsed};
    self.attends =
        far_is_given(&step->q) || far_is_given(&step->out) || far_is_given(&step->lse) || far_is_given(&step->matrix);
    FAR_TRY(check_shapes(&self));
    FAR_TRY(check_order(&self, call && call->prepare));

    const int64_t tokens = step->k.shape[FAR_TOKENS], keep = cache->options.snap.keep;
    self.compresses = keep && !cache->position && tokens >= keep;
    self.copies = self.compresses || cache->prompt ? cache->group : 1;
    self.added = far_range_from(far_kv_tokens(cache), self.compresses ? keep : tokens);
    FAR_TRY(check_options(&self));
    if (!is_rehearsed)
        FAR_TRY(check_tensors(&self));
    return take_step(&self, call);
}

far_status far_kv_cache_step(far_kv_cache *cache, const far_attention *step, const far_call *call)
{
    FAR_REQUIRE(cache && step, "cache and step must not be NULL");
    return step_heads(cache, (far_range){0, cache->options.kv_heads}, step, call, false);
}

far_status far_kv_cache_step_heads(far_kv_cache *cache, int64_t first_kv_head, const far_attention *step,
                                   const far_call *call)
{
    FAR_REQUIRE(cache && step, "cache and step must not be NULL");
    const int64_t all = cache->options.kv_heads, count = step->k.shape[FAR_HEADS];
    FAR_TRY(far_check_bounds(&(far_bounded){"first_kv_head", first_kv_head, 0, all - 1}, 1));
    FAR_REQUIRE(count >= 1 && count <= all - first_kv_head,
                "k has %" PRId64 " heads, but from first_kv_head on it must have 1 to %" PRId64, count,
                all - first_kv_head);
    return step_heads(cache, far_range_from(first_kv_head, count), step, call, false);
}

far_status far_kv_step_in_chain(far_kv_cache *cache, far_chain *chain, far_range kv_heads, const far_attention *step)
{
    return far_chain_link(chain, step_heads(cache, kv_heads, step, far_chain_next(chain), !chain->whole.prepare));
}

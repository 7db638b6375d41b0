/* Copying a cache's tokens out for its owner. */
#include "model/cache_checks.h"
#include "model/kv_cursor.h"
#include "runtime/error.h"

#include <farattn/kv.h>
#include <inttypes.h>
#include <string.h>

typedef struct reading {
    far_kv_cache *cache;
    int64_t first;
    far_kv_rows to;
} reading;

static far_status check_target(const char *name, const far_tensor *target, const far_tensor *expected)
{
    FAR_TRY(far_check_shape(name, target, expected->shape, "k"));
    FAR_REQUIRE(target->type == expected->type, "%s has type %s, but the cache stores %s", name,
                far_type_name(target->type), far_type_name(expected->type));
    return FAR_OK;
}

/* One row that stands for all those of `like`. */
static far_tensor repeated(const far_tensor *row, const far_tensor *like)
{
    far_tensor all = {row->buffer, .type = row->type, .strides = {[FAR_DIM] = 1}};
    memcpy(all.shape, like->shape, sizeof all.shape);
    return all;
}

/* The core would see the targets only in parts, so it is shown a write to the whole of them. */
static far_status check_layouts(const far_kv_cache *cache, const far_kv_rows *to)
{
    if (!to->k.shape[FAR_TOKENS])
        return FAR_OK;
    const far_kv_rows *any = cache->tiles.place == FAR_ON_HOST ? cache->transfer.slots : cache->tiles.tiles;
    const far_kv_write whole = {repeated(&any->k, &to->k), repeated(&any->v, &to->v), to->k, to->v};
    return far_explained("writing k and v", far_write_kv(cache->context, &whole, &(far_call){.prepare = true}));
}

static far_status check_reading(const reading *self)
{
    const far_kv_cache *cache = self->cache;
    const int64_t count = self->to.k.shape[FAR_TOKENS], tokens = far_kv_tokens(cache);
    const far_kv_rows expected = far_kv_rows_shaped(&cache->options, far_kv_stored_heads(cache), count);
    FAR_TRY(check_target("k", &self->to.k, &expected.k));
    if (cache->options.v_in_k)
        FAR_REQUIRE(!far_is_given(&self->to.v), "v is given, but with v_in_k it must be left out");
    else
        FAR_TRY(check_target("v", &self->to.v, &expected.v));
    FAR_REQUIRE(self->first >= 0 && self->first <= tokens - count,
                "first is %" PRId64 " and k has %" PRId64 " tokens, but they must lie within the %" PRId64 " stored",
                self->first, count, tokens);
    return check_layouts(cache, &self->to);
}

static far_status read_tokens(far_chain *chain, void *job)
{
    const reading *self = job;
    FAR_TRY(far_kv_copy_out(self->cache, chain, 0, self->first, self->to));
    return far_kv_end_chain(self->cache, chain);
}

far_status far_kv_cache_read(far_kv_cache *cache, int64_t first, const far_tensor *k, const far_tensor *v,
                             const far_call *call)
{
    FAR_REQUIRE(cache && k, "cache and k must not be NULL");
    reading self = {cache, first, {*k, v ? *v : (far_tensor){0}}};
    FAR_TRY(check_reading(&self));
    return far_chain_run(cache->context, read_tokens, &self, call);
}

#include "model/kv_cursor.h"

#include "model/cache_checks.h"
#include "runtime/error.h"
#include "runtime/numbers.h"

#include <farattn/kv.h>

int64_t far_kv_piece_tokens(const far_kv_cache *cache, const far_kv_tiles *tiles)
{
    return tiles->place == FAR_ON_HOST ? cache->transfer.slots[0].k.shape[FAR_TOKENS] : tiles->tile_tokens;
}

far_range far_kv_next_piece(const far_kv_cursor *cursor, far_range tokens)
{
    if (cursor->tiles->place == FAR_ON_DEVICE)
        return far_kv_tokens_in_tile(cursor->tiles, tokens);
    const int64_t most = far_kv_piece_tokens(cursor->cache, cursor->tiles);
    return far_range_from(tokens.first, far_min(far_range_size(tokens), most));
}

/* Rows that have the cache's type already keep their bits, and take no scale. */
static far_status write_rows(const far_kv_cache *cache, far_chain *chain, far_kv_rows to, far_kv_rows from,
                             far_tensor picks)
{
    far_kv_write write = {from.k, from.v, to.k, to.v, .picks = picks};
    if (from.k.type != to.k.type)
        write.k_scale = cache->options.k_scale;
    if (from.v.type != to.v.type)
        write.v_scale = cache->options.v_scale;
    return far_chain_link(chain, far_write_kv(cache->context, &write, far_chain_next(chain)));
}

/* After compression every query head has tokens of its own. */
static far_status write_to_each_head(const far_kv_cursor *cursor, far_kv_rows to, far_kv_rows from)
{
    const int64_t *shape = to.k.shape;
    for (int64_t first = 0; first < shape[FAR_TOKENS]; first += FAR_RAMP_TOKENS) {
        const far_range run = {first, far_min(first + FAR_RAMP_TOKENS, shape[FAR_TOKENS])};
        const far_tensor picks = {cursor->cache->snap.ramp.buffer, .type = FAR_I32,
                                  .shape = {shape[FAR_BATCH], shape[FAR_HEADS], far_range_size(run), 1},
                                  .strides = {[FAR_TOKENS] = 1}};
        FAR_TRY(write_rows(cursor->cache, cursor->chain, far_kv_rows_slice(to, FAR_TOKENS, run),
                           far_kv_rows_slice(from, FAR_TOKENS, run), picks));
    }
    return FAR_OK;
}

static far_status write_new_tokens(const far_kv_cursor *cursor, far_range tokens, far_kv_rows to)
{
    if (far_is_given(&cursor->kept))
        return write_rows(cursor->cache, cursor->chain, to, cursor->source,
                          far_tensor_slice(cursor->kept, FAR_TOKENS, tokens.first, far_range_size(tokens)));
    const far_kv_rows from =
        far_kv_rows_slice(cursor->source, FAR_TOKENS, far_range_within(tokens, cursor->added.first));
    if (from.k.shape[FAR_HEADS] != to.k.shape[FAR_HEADS])
        return write_to_each_head(cursor, to, from);
    return write_rows(cursor->cache, cursor->chain, to, from, (far_tensor){0});
}

/* For a piece that leaves no gap after the stored tokens. */
static far_status fetch_adjoining(far_kv_cursor *cursor, far_range piece, far_kv_rows *rows)
{
    far_kv_transfer *transfer = &cursor->cache->transfer;
    const bool on_host = cursor->tiles->place == FAR_ON_HOST;
    const far_range old = {piece.first, far_min(piece.end, cursor->stored)}, fresh = {old.end, piece.end};
    if (on_host) {
        FAR_TRY(
            far_kv_upload(transfer, cursor->chain, (far_kv_stretch){cursor->tiles, cursor->heads.first, old}, rows));
        *rows = far_kv_rows_slice(*rows, FAR_TOKENS, far_range_within(piece, piece.first));
    } else {
        *rows = far_kv_tiles_view(cursor->tiles, cursor->heads, piece);
    }
    if (!far_range_size(fresh))
        return FAR_OK;

    const far_kv_rows fresh_rows = far_kv_rows_slice(*rows, FAR_TOKENS, far_range_within(fresh, piece.first));
    FAR_TRY(write_new_tokens(cursor, fresh, fresh_rows));
    cursor->stored = fresh.end;
    if (!on_host)
        return FAR_OK;
    return far_kv_download(transfer, cursor->chain, fresh_rows,
                           (far_kv_stretch){cursor->tiles, cursor->heads.first, fresh});
}

far_status far_kv_store(far_kv_cursor *cursor, int64_t end)
{
    far_kv_rows unused;
    while (cursor->stored < end)
        FAR_TRY(fetch_adjoining(cursor, far_kv_next_piece(cursor, (far_range){cursor->stored, end}), &unused));
    return FAR_OK;
}

far_status far_kv_fetch(far_kv_cursor *cursor, far_range piece, far_kv_rows *rows)
{
    FAR_TRY(far_kv_store(cursor, piece.first));
    return fetch_adjoining(cursor, piece, rows);
}

static far_status copy_heads_out(far_kv_cursor *cursor, int64_t first_token, far_kv_rows to)
{
    far_range left = far_range_from(first_token, to.k.shape[FAR_TOKENS]);
    for (far_range piece; left.first < left.end; left.first = piece.end) {
        far_kv_rows rows;
        piece = far_kv_next_piece(cursor, left);
        FAR_TRY(far_kv_fetch(cursor, piece, &rows));
        FAR_TRY(write_rows(cursor->cache, cursor->chain,
                           far_kv_rows_slice(to, FAR_TOKENS, far_range_within(piece, first_token)), rows,
                           (far_tensor){0}));
    }
    return FAR_OK;
}

far_status far_kv_copy_out(far_kv_cache *cache, far_chain *chain, int64_t first_head, int64_t first_token,
                           far_kv_rows to)
{
    far_kv_cursor cursor = {cache, chain, &cache->tiles, .stored = far_kv_tokens(cache)};
    far_range left = far_range_from(first_head, to.k.shape[FAR_HEADS]);
    for (; left.first < left.end; left.first = cursor.heads.end) {
        cursor.heads = far_kv_heads_in_tile(&cache->tiles, left);
        const far_range own = far_range_within(cursor.heads, first_head);
        FAR_TRY(copy_heads_out(&cursor, first_token, far_kv_rows_slice(to, FAR_HEADS, own)));
    }
    return FAR_OK;
}

far_status far_kv_end_chain(far_kv_cache *cache, far_chain *chain)
{
    return cache->tiles.place == FAR_ON_HOST ? far_kv_await_copies(&cache->transfer, chain) : FAR_OK;
}

#include "model/kv_tiles.h"

#include "runtime/error.h"
#include "runtime/numbers.h"

#include <stdlib.h>

/* Tiles on the host never move, so they are small. A copy of this size takes 80 us over PCIe 5, many times what it
 * costs to start one. */
enum { HOST_TILE_BYTES = 4 << 20 };

/* Safely within what one far_write_kv() takes, so that a tile can be moved whole. */
static const int64_t max_tile_rows = FAR_MAX_ROWS / 32;

static int64_t tokens_within(const far_kv_cache_options *options, uint64_t buffer_bytes)
{
    const far_kv_rows token = far_kv_rows_shaped(options, 1, 1);
    return (int64_t)buffer_bytes / far_max((int64_t)far_packed_bytes(&token.k), (int64_t)far_packed_bytes(&token.v));
}

int64_t far_kv_buffer_tokens(const far_kv_cache_options *options)
{
    return far_min(tokens_within(options, options->max_buffer_bytes), far_max(max_tile_rows / options->batch, 1));
}

far_kv_tiles far_kv_tiles_plan(const far_kv_cache_options *options, int64_t heads, int64_t tokens, int64_t wanted)
{
    const int64_t most = far_kv_buffer_tokens(options), capacity = options->capacity;
    if (options->device_budget) {
        const int64_t usual = far_max(tokens_within(options, HOST_TILE_BYTES), options->reserve);
        return (far_kv_tiles){FAR_ON_HOST, heads, 1, far_clamp(usual, 1, far_min(most, capacity))};
    }
    /* Heads are parted before tokens are, as that needs no stages. */
    const int64_t parts = far_divide_up(heads, far_clamp(most / tokens, 1, heads));
    const int64_t tile_heads = far_divide_up(heads, parts);
    return (far_kv_tiles){FAR_ON_DEVICE, heads, tile_heads, far_min(far_min(wanted, capacity), most / tile_heads)};
}

static int64_t column_size(const far_kv_tiles *tiles) { return far_divide_up(tiles->heads, tiles->tile_heads); }

bool far_kv_tiles_hold(const far_kv_tiles *tiles, int64_t heads, int64_t tokens)
{
    return !tokens || (heads <= tiles->heads && tokens <= tiles->count / column_size(tiles) * tiles->tile_tokens);
}

uint64_t far_kv_tiles_bytes(const far_kv_tiles *tiles)
{
    uint64_t bytes = 0;
    for (int64_t i = 0; i < tiles->count; i++)
        bytes += far_kv_rows_bytes(&tiles->tiles[i]);
    return bytes;
}

static void make_token_major(far_tensor *tensor)
{
    const int64_t dim = tensor->shape[FAR_DIM];
    tensor->strides[FAR_BATCH] = dim;
    tensor->strides[FAR_TOKENS] = tensor->shape[FAR_BATCH] * dim;
    tensor->strides[FAR_DIM] = 1;
}

far_kv_rows far_kv_token_major(const far_kv_cache_options *options, int64_t tokens)
{
    far_kv_rows rows = far_kv_rows_shaped(options, 1, tokens);
    make_token_major(&rows.k);
    make_token_major(&rows.v);
    return rows;
}

static far_kv_rows shape_of_next(const far_kv_tiles *tiles, const far_kv_cache_options *options)
{
    if (tiles->place == FAR_ON_HOST)
        return far_kv_token_major(options, tiles->tile_tokens);
    const far_range heads = {tiles->count % column_size(tiles) * tiles->tile_heads, tiles->heads};
    return far_kv_rows_shaped(options, far_range_size(far_kv_heads_in_tile(tiles, heads)), tiles->tile_tokens);
}

far_status far_kv_tiles_extend(far_kv_tiles *tiles, far_context *context, const far_kv_cache_options *options,
                               int64_t tokens)
{
    const int64_t count = far_divide_up(tokens, tiles->tile_tokens) * column_size(tiles);
    if (count <= tiles->count)
        return FAR_OK;
    size_t bytes = 0;
    far_kv_rows *longer = __builtin_mul_overflow(count, sizeof *longer, &bytes) ? NULL : realloc(tiles->tiles, bytes);
    if (!longer)
        return FAR_NO_HOST_MEMORY();
    tiles->tiles = longer;

    for (; tiles->count < count; tiles->count++) {
        longer[tiles->count] = shape_of_next(tiles, options);
        FAR_TRY(far_kv_rows_alloc(context, tiles->place, &longer[tiles->count]));
    }
    return FAR_OK;
}

void far_kv_tiles_trim(far_kv_tiles *tiles, int64_t count)
{
    while (tiles->count > count)
        far_kv_rows_free(&tiles->tiles[--tiles->count]);
}

void far_kv_tiles_free(far_kv_tiles *tiles)
{
    far_kv_tiles_trim(tiles, 0);
    free(tiles->tiles);
    *tiles = (far_kv_tiles){0};
}

static far_range up_to_multiple(far_range range, int64_t unit)
{
    return (far_range){range.first, far_min(range.end, far_round_up(range.first + 1, unit))};
}

/* Without tiles there are no tokens either, and nothing parts the heads. */
far_range far_kv_heads_in_tile(const far_kv_tiles *tiles, far_range heads)
{
    return tiles->tile_heads ? up_to_multiple(heads, tiles->tile_heads) : heads;
}

far_range far_kv_tokens_in_tile(const far_kv_tiles *tiles, far_range tokens)
{
    return up_to_multiple(tokens, tiles->tile_tokens);
}

far_kv_rows far_kv_tiles_view(const far_kv_tiles *tiles, far_range heads, far_range tokens)
{
    const int64_t row = heads.first / tiles->tile_heads, column = tokens.first / tiles->tile_tokens;
    const far_kv_rows tile = tiles->tiles[column * column_size(tiles) + row];
    return far_kv_rows_slice(far_kv_rows_slice(tile, FAR_HEADS, far_range_within(heads, row * tiles->tile_heads)),
                             FAR_TOKENS, far_range_within(tokens, column * tiles->tile_tokens));
}

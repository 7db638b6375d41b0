/* A cache's tokens, in buffers that each hold the same number of heads and tokens, for the whole batch. A column of
 * tiles holds all the heads, and there are several columns only where a tile has one head. */
#ifndef FAR_MODEL_KV_TILES_H
#define FAR_MODEL_KV_TILES_H

#include "model/kv_rows.h"

typedef struct far_kv_tiles {
    far_kv_place place;
    int64_t heads, tile_heads, tile_tokens;
    int64_t count;
    far_kv_rows *tiles; /* column by column */
} far_kv_tiles;

/* The shape of tiles for this many heads and tokens, without any memory yet. `wanted` are tokens to allow for if that
 * takes no more tiles. The options have their defaults filled in. */
far_kv_tiles far_kv_tiles_plan(const far_kv_cache_options *options, int64_t heads, int64_t tokens, int64_t wanted);

/* The most tokens of one head in a buffer. */
int64_t far_kv_buffer_tokens(const far_kv_cache_options *options);

bool far_kv_tiles_hold(const far_kv_tiles *tiles, int64_t heads, int64_t tokens);
uint64_t far_kv_tiles_bytes(const far_kv_tiles *tiles);

/* Adds columns until they hold this many tokens. After a failure, trim them. */
far_status far_kv_tiles_extend(far_kv_tiles *tiles, far_context *context, const far_kv_cache_options *options,
                               int64_t tokens);
void far_kv_tiles_trim(far_kv_tiles *tiles, int64_t count);
void far_kv_tiles_free(far_kv_tiles *tiles);

/* The start of a range, as far as it lies in one tile. */
far_range far_kv_heads_in_tile(const far_kv_tiles *tiles, far_range heads);
far_range far_kv_tokens_in_tile(const far_kv_tiles *tiles, far_range tokens);

/* The rows of such ranges. */
far_kv_rows far_kv_tiles_view(const far_kv_tiles *tiles, far_range heads, far_range tokens);

/* Rows of one head for the host or a copy of it. They are token-major, so that any range of tokens is one run of bytes
 * for the whole batch. */
far_kv_rows far_kv_token_major(const far_kv_cache_options *options, int64_t tokens);

#endif

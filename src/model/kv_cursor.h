/* Brings some heads of a cache before the kernels, a piece of their tokens at a time, wherever they live. A step's new
 * tokens are stored on the way, when a piece first reaches them. */
#ifndef FAR_MODEL_KV_CURSOR_H
#define FAR_MODEL_KV_CURSOR_H

#include "model/kv_cache.h"

typedef struct far_kv_cursor {
    far_kv_cache *cache;
    far_chain *chain;
    const far_kv_tiles *tiles;
    far_range heads; /* of one tile */
    int64_t stored;  /* the tokens that are in place by now */

    /* For a step: the rows that these heads take their new tokens from, and where those go. */
    far_kv_rows source;
    far_range added;
    far_tensor kept; /* if only these are taken */
} far_kv_cursor;

/* The most tokens in a piece. */
int64_t far_kv_piece_tokens(const far_kv_cache *cache, const far_kv_tiles *tiles);

/* The start of a range, as far as it makes one piece. */
far_range far_kv_next_piece(const far_kv_cursor *cursor, far_range tokens);

/* The piece's rows on the device, which serve the chain's calls until the next fetch. */
far_status far_kv_fetch(far_kv_cursor *cursor, far_range piece, far_kv_rows *rows);

/* Stores the new tokens before `end` that no piece has reached. */
far_status far_kv_store(far_kv_cursor *cursor, int64_t end);

/* Copies stored heads and tokens out of the cache's tiles, as many as `to` has. */
far_status far_kv_copy_out(far_kv_cache *cache, far_chain *chain, int64_t first_head, int64_t first_token,
                           far_kv_rows to);

/* The last call of any chain that has used a cursor. */
far_status far_kv_end_chain(far_kv_cache *cache, far_chain *chain);

#endif

/* Rotary positions: rotation as an operation, and ReRoPE attention. docs/positions.md has the formulas. The structs
 * here need not outlive a call. */
#ifndef FARATTN_ROPE_H
#define FARATTN_ROPE_H

#include <farattn/attention.h>

/* Positions in a tensor of ids lie below this. */
#define FAR_MAX_POSITION_ID (INT64_C(1) << 30)

typedef enum far_rope_scaling {
    FAR_ROPE_PLAIN = 0,
    FAR_ROPE_LINEAR,  /* takes factor */
    FAR_ROPE_DYNAMIC, /* dynamic NTK: factor, trained_length, length */
    FAR_ROPE_LLAMA3,  /* factor, trained_length, and perhaps low_turns and high_turns (default 1 and 4) */
    FAR_ROPE_YARN,    /* the same (default 1 and 32), and perhaps attention_factor (default 0.1 ln factor + 1) */
} far_rope_scaling;

/* How a model turns pairs of elements by position. Fields that play no part must be zero. */
typedef struct far_rope {
    int64_t width;    /* how many leading elements turn: even; default all */
    bool interleaved; /* pair c is elements 2c and 2c + 1, not c and c + width / 2 */

    /* Either the library works out the angles, exactly at any position. Pair c turns by base^(-2c / width) a position,
     * before scaling. */
    far_rope_scaling scaling;
    double base; /* default 10000 */
    double factor;
    int64_t trained_length;
    int64_t length;               /* of the sequence so far; Q and K must be given the same */
    double low_turns, high_turns; /* within trained_length: slower pairs are scaled fully, and faster ones not at all */
    double attention_factor;      /* multiplies cos and sin */

    /* xPos, unless xpos_base is 0: pair c of a query is multiplied by z^((position - xpos_center) / xpos_base), where
     * z = (2c + 0.4 width) / (1.4 width), and that of a key is divided by it. */
    double xpos_base;
    int64_t xpos_center;

    /* Or the caller gives tables, of any float type: [batch or 1, 1, positions, width / 2]. Unless `interleaved` they
     * may also be `width` wide, with the second half unread. */
    far_tensor cos, sin;
} far_rope;

/* Token t stands at position first + t, at `first` if `constant`, or at ids[b, 0, t, 0]. No position is negative.
 *
 * Only the device sees ids. One that is negative, too large or past the tables makes the rows that it affects NaN, and
 * the next far_finish() returns FAR_INVALID. */
typedef struct far_positions {
    far_optional_int first;
    bool constant;
    far_tensor ids; /* i32 [batch or 1, 1, tokens, 1] */
} far_positions;

typedef struct far_rotation {
    far_tensor x;   /* [batch, heads, tokens, dim] */
    far_tensor out; /* of the same shape, and any float type. Absent, or the very same view as x, it means in place. */
    far_rope rope;
    far_positions positions; /* `first` defaults to 0 */
    bool keys;               /* whether x holds keys, which matters to xPos alone */
} far_rotation;

FAR_API far_status far_rotate(far_context *context, const far_rotation *rotation, const far_call *call);

/* Copies between float tensors of one shape, and any types and strides, that do not overlap. `from` may also be
 * quantised, and fp8 then has no scale. Here and in a rotation, shapes have the limits in docs/attention.md. */
FAR_API far_status far_copy(far_context *context, const far_tensor *to, const far_tensor *from, const far_call *call);

/* ReRoPE: a query and a key whose positions are less than `window` apart meet as under RoPE, and all others as if the
 * key were `window` behind. Which keys a query sees is up to the attention's own options, which go by index. */
typedef struct far_rerope {
    int64_t window; /* at least 1 */

    /* Keys start at 0 by default. Queries default to the positions of the keys that they line up with (see q_offset).
     */
    far_positions q_positions, k_positions;

    /* Either the attention's q and k are unrotated, and the library rotates them into its scratch: of the keys, only
     * those within the window of some query, unless `leak` is set. */
    far_rope rope;
    double leak; /* Leaky ReRoPE, unless 0: a signed distance d outside the window counts as window + (d - window) /
                    leak */
    int64_t log_n_length; /* unless 0, q is multiplied by max(1, ln(position + 1) / ln(log_n_length)) */

    /* Or q and k are rotated for near pairs, and these two, of the same shapes and types, for the others. */
    far_tensor distant_q, distant_k;
} far_rerope;

#endif

#include "draw.h"

static int64_t one_more(int64_t count) { return count < INT64_MAX ? count + 1 : count; }
static int64_t blocks_of(int64_t tokens) { return tokens / 64 + (tokens % 64 > 0); }

far_rope draw_rope(const extents *e)
{
    far_rope rope = {draw_integer(0), draw_flag(), (far_rope_scaling)draw_enum(FAR_ROPE_PLAIN), draw_real(0)};
    rope.factor = draw_real(rope.scaling ? 4 : 0);
    rope.trained_length = draw_integer(rope.scaling > FAR_ROPE_LINEAR ? 4096 : 0);
    rope.length = draw_integer(rope.scaling == FAR_ROPE_DYNAMIC ? 9000 : 0);
    if (draw_flag()) {
        rope.low_turns = draw_real(0);
        rope.high_turns = draw_real(0);
        rope.attention_factor = draw_real(0);
        rope.xpos_base = draw_real(0);
        rope.xpos_center = draw_integer(0);
    }
    if (draw_flag()) {
        rope.cos = draw_tensor(FAR_F32, SHAPE(1, 1, e->keys, e->dim / 2));
        rope.sin = draw_tensor(FAR_F32, rope.cos.shape);
    }
    return rope;
}

far_positions draw_positions(int64_t batch, int64_t tokens)
{
    return (far_positions){draw_optional_int(0), draw_flag(),
                           draw_optional_tensor(FAR_I32, SHAPE(batch, 1, tokens, 1))};
}

static void draw_rerope(const extents *e, far_rerope *rerope)
{
    *rerope = (far_rerope){draw_integer(50),
                           draw_positions(e->batch, e->queries),
                           draw_positions(e->batch, e->keys),
                           draw_rope(e),
                           draw_real(0),
                           draw_integer(0)};
    if (draw_flag()) {
        rerope->distant_q = draw_tensor(e->type, SHAPE(e->batch, e->heads, e->queries, e->dim));
        rerope->distant_k = draw_tensor(e->k_type, SHAPE(e->batch, e->kv_heads, e->keys, e->dim));
    }
}

static far_pattern draw_pattern(void)
{
    far_pattern p = {(far_pattern_kind)draw_enum(FAR_VERTICAL_SLASH)};
    const bool has_every_field = draw_byte() == UINT8_MAX;
    if (p.kind == FAR_STREAMING || has_every_field) {
        p.sinks = draw_integer(4);
        p.window = draw_integer(60);
        p.dense_rows = draw_integer(0);
    }
    if (p.kind == FAR_VERTICAL_SLASH || has_every_field) {
        p.columns = draw_integer(0);
        p.offsets = draw_integer(0);
        p.forced_offsets = draw_optional_int(30);
        p.exact = draw_flag();
    }
    if (p.kind == FAR_BLOCK_SPARSE || has_every_field) {
        p.blocks = draw_integer(0);
        p.force_diagonal = draw_flag();
        p.block_size = draw_integer(0);
    }
    return p;
}

static void draw_sparse(const extents *e, whole_attention *whole)
{
    enum { DISTINCT_PATTERNS = 4 };
    far_sparse *sparse = &whole->sparse;
    const int64_t count = draw_integer(draw_flag() ? e->heads : 1);
    *sparse = (far_sparse){whole->patterns, count < MAX_PATTERNS ? count : MAX_PATTERNS};
    for (int64_t i = 0; i < sparse->pattern_count; i++)
        whole->patterns[i] = i < DISTINCT_PATTERNS ? draw_pattern() : whole->patterns[i % DISTINCT_PATTERNS];
    if (draw_flag())
        sparse->lines = (far_lines){draw_tensor(FAR_I32, SHAPE(e->batch, e->heads, 1, 30)),
                                    draw_tensor(FAR_I32, SHAPE(e->batch, e->heads, 1, 50))};
    sparse->block_list = draw_optional_tensor(FAR_I32, SHAPE(e->batch, e->heads, blocks_of(e->queries), 3));
    sparse->block_mask =
        draw_optional_tensor(FAR_BOOL, SHAPE(e->batch, e->heads, blocks_of(e->queries), blocks_of(e->keys)));
    sparse->after_prefix = draw_flag();
    sparse->prompts = draw_integer(0);
}

static void draw_sequences(const extents *e, far_sequences *lists)
{
    const int64_t count = draw_integer(e->batch);
    *lists = (far_sequences){draw_optional_tensor(FAR_I32, SHAPE(one_more(count), 1, 1, 1)),
                             draw_optional_tensor(FAR_I32, SHAPE(one_more(count), 1, 1, 1)),
                             draw_optional_tensor(FAR_I32, SHAPE(count, 1, 1, 1)),
                             draw_optional_tensor(FAR_I32, SHAPE(count, 1, 1, 1)),
                             draw_optional_tensor(FAR_I32, SHAPE(count, 1, draw_integer(8), 1)),
                             draw_flag(),
                             draw_integer(0),
                             draw_integer(0)};
}

static void draw_band(far_attention *a)
{
    a->q_offset = draw_optional_int(0);
    a->window_left = draw_optional_int(40);
    a->window_right = draw_optional_int(40);
    a->window = draw_optional_int(40);
    a->complement = draw_flag();
    a->sinks = draw_integer(0);
}

static void draw_scoring(const extents *e, far_attention *a)
{
    const int64_t *pairs = SHAPE(e->batch, e->heads, e->queries, e->keys);
    a->scale = draw_optional_real(0.1);
    a->k_scale = draw_optional_real(2);
    a->v_scale = draw_optional_real(2);
    a->softcap = draw_real(0);
    a->alibi = (far_alibi){draw_real(0), draw_optional_tensor(FAR_F32, SHAPE(1, e->heads, 1, 1)), draw_flag()};
    a->bias = draw_optional_tensor(FAR_F32, pairs);
    a->mask = draw_optional_tensor(FAR_BOOL, pairs);
    a->prefix = draw_optional_tensor(FAR_BOOL, SHAPE(1, 1, 1, e->keys));
    if (draw_flag()) {
        a->q_sequence_ids = draw_tensor(FAR_I32, SHAPE(1, 1, e->queries, 1));
        a->k_sequence_ids = draw_tensor(FAR_I32, SHAPE(1, 1, e->keys, 1));
    }
    a->sink_logits = draw_optional_tensor(FAR_F32, SHAPE(1, e->heads, 1, 1));
    a->dropout.rate = draw_real(0);
    a->matrix = draw_optional_tensor(FAR_F32, pairs);
    a->matrix_kind = (far_matrix_kind)draw_enum(FAR_WEIGHTS);
}

void draw_options(const extents *e, whole_attention *whole)
{
    enum { CAUSAL = 1, BAND = 2, SCORING = 4, SPARSE = 8, REROPE = 16, SEQUENCES = 32, INVARIANT = 64, LSE = 128 };
    const uint8_t parts = draw_byte();
    far_attention *a = &whole->call;
    *a = (far_attention){.causal = parts & CAUSAL,
                         .sparse = parts & SPARSE ? &whole->sparse : NULL,
                         .rerope = parts & REROPE ? &whole->rerope : NULL,
                         .sequences = parts & SEQUENCES ? &whole->sequences : NULL,
                         .batch_invariant = parts & INVARIANT};
    if (parts & LSE)
        a->lse = draw_tensor(FAR_F32, SHAPE(e->batch, e->heads, e->queries, 1));
    if (parts & BAND)
        draw_band(a);
    if (parts & SCORING)
        draw_scoring(e, a);
    if (a->sparse)
        draw_sparse(e, whole);
    if (a->rerope)
        draw_rerope(e, &whole->rerope);
    if (a->sequences)
        draw_sequences(e, &whole->sequences);
}

void draw_attention(extents e, whole_attention *whole)
{
    draw_options(&e, whole);
    far_attention *a = &whole->call;
    const int64_t k_batch = a->sequences ? draw_integer(e.batch) : e.batch;
    a->q = draw_tensor(e.type, SHAPE(e.batch, e.heads, e.queries, e.dim));
    a->k = draw_tensor(e.k_type, SHAPE(k_batch, e.kv_heads, e.keys, e.dim));
    a->v = draw_tensor(e.k_type, SHAPE(k_batch, e.kv_heads, e.keys, e.v_dim));
    a->out = draw_tensor(e.type, SHAPE(e.batch, e.heads, e.queries, e.v_dim));
}

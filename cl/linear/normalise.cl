/* LayerNorm and RMSNorm. A row's sharers take its chunks in turn. Each holds its first few, and reads the rest again in
 * each pass, from the cache. It reads only what it will write itself, so the output may be the input.
 *
 * With Q_FORMAT, the types of x and the output are constants, and every tensor has aligned rows of whole chunks. */

#ifdef Q_FORMAT
#define IS_PLAIN true
#define HELD FAR_HELD_CHUNKS
#else
#define IS_PLAIN false
#define HELD 1
#endif

#define RUN 16 /* two rounds of sums over this many span the largest work-group */

INLINE const tensor *input_bias(const job *j) { return &j->v; }
INLINE const tensor *norm_weight(const job *j) { return &j->k; }

/* A work-item's share of a row. */
typedef struct {
    global uchar *x, *out;
    int head;
    int width;        /* 0 past the last row */
    int first, apart; /* its first column, and from one of its chunks to the next */
    float clip;
    chunk held[HELD];
} share;

#define FOR_HELD(i, s) \
    FOR_UNROLLED (i, HELD) \
        if (column_of(s, i) < (s)->width)
#define FOR_REST(column, s) for (int column = column_of(s, HELD); column < (s)->width; column += (s)->apart)

INLINE int column_of(const share *s, int i) { return s->first + i * s->apart; }

/* A chunk as a row of its own, whose width is a constant where all chunks are whole. */
INLINE tensor window_of(const tensor *t, global uchar *row, const share *s, int column)
{
    const int layout = IS_PLAIN ? FAR_ALIGNED : t->format.layout == FAR_STRIDED ? FAR_STRIDED : FAR_CONTIGUOUS;
    const long stride = IS_PLAIN ? (t->format.type == FAR_F32 ? 4 : 2) : t->dim_stride;
    return (tensor){.base = row + column * stride,
                    .dim_stride = stride,
                    .format = {.type = t->format.type,
                               .layout = layout,
                               .width = IS_PLAIN ? CHUNK : min(s->width - column, CHUNK)}};
}

INLINE chunk load_at(const tensor *t, global uchar *row, const share *s, int column)
{
    const tensor window = window_of(t, row, s, column);
    if (t->format.type == FAR_F32)
        return widen(load_elements(&window, window.base, 0, 4), FAR_F32);
    const chunk_bits bits = load_elements(&window, window.base, 0, 2);
    return t->format.type == FAR_F16 ? widen(bits, FAR_F16) : widen(bits, FAR_BF16);
}

INLINE void store_at(const tensor *t, global uchar *row, const share *s, int column, chunk x)
{
    const tensor window = window_of(t, row, s, column);
    store_elements(&window, window.base, 0, t->format.type == FAR_F32 ? 4 : 2, float_bits(x, t->format.type));
}

INLINE chunk parameter_at(const tensor *t, const share *s, int column)
{
    return load_at(t, row_at(t, 0, s->head, 0), s, column);
}

/* What the norm takes, given x. */
INLINE chunk input_at(const job *j, const share *s, int column, chunk x)
{
    if (is_present(input_bias(j)))
        x += parameter_at(input_bias(j), s, column);
    if (s->clip < INFINITY)
        x = fabs(x) > s->clip ? copysign((chunk)s->clip, x) : x;
    return x;
}

/* Chunks past the row's end repeat the first, so that no branch comes between the loads. */
INLINE void hold(share *s, const job *j)
{
    if (s->first >= s->width)
        return;
    FOR_UNROLLED (i, HELD)
        s->held[i] = load_at(&j->q, s->x, s, column_of(s, i) < s->width ? column_of(s, i) : s->first);
    FOR_HELD (i, s)
        s->held[i] = input_at(j, s, column_of(s, i), s->held[i]);
}

INLINE chunk read_again(const job *j, const share *s, int column)
{
    return input_at(j, s, column, load_at(&j->q, s->x, s, column));
}

INLINE float4 terms_of(const share *s, int column, chunk x, bool squares)
{
    if (!IS_PLAIN)
        x = (int8)(0, 1, 2, 3, 4, 5, 6, 7) < s->width - column ? x : 0.0f;
    return squares ? x.lo * x.lo + x.hi * x.hi : x.lo + x.hi;
}

/* Of the differences from the mean, or of their squares. */
INLINE float own_sum(const job *j, const share *s, float mean, bool squares)
{
    float4 sum = 0.0f;
    FOR_HELD (i, s)
        sum += terms_of(s, column_of(s, i), s->held[i] - mean, squares);
    FOR_REST (column, s)
        sum += terms_of(s, column, read_again(j, s, column) - mean, squares);
    return (sum.x + sum.y) + (sum.z + sum.w);
}

INLINE void finish(const job *j, const share *s, int column, chunk x)
{
    if (is_present(norm_weight(j)))
        x *= parameter_at(norm_weight(j), s, column);
    if (is_present(&j->bias))
        x += parameter_at(&j->bias, s, column);
    store_at(&j->out, s->out, s, column, x);
}

/* Adds up x over `count` work-items, `stride` apart. All of them add in the same order. */
INLINE float sum_across(local float *partial, float x, int count, int stride)
{
    const int id = get_local_id(0), first = id & -(count * stride);
    partial[id] = x;
    barrier(CLK_LOCAL_MEM_FENCE);
    float sum = 0.0f;
    OVERLAP_LOADS
    for (int i = 0; i < count; i++)
        sum += partial[first + i * stride];
    return sum;
}

/* Each array is free again once the other's barrier has passed. */
INLINE float row_sum(local float partial[2][THREADS], float x, int sharers)
{
    const int run = min(sharers, RUN);
    return sum_across(partial[1], sum_across(partial[0], x, run, 1), DIVIDE_UP(sharers, RUN), run);
}

/* Rows are counted in the order of x's memory. */
INLINE share share_of(const job *j, far_normalising of, uint sharers)
{
    const bool is_token_major = j->q.head_stride < j->q.token_stride;
    const uint inner = is_token_major ? j->grid.heads : j->grid.queries,
               outer = is_token_major ? j->grid.queries : j->grid.heads;
    const uint id = get_local_id(0), row = work_item(j) >> (31 - clz(sharers)), line = row / inner;
    const uint batch = line / outer, across = row % inner, down = line % outer;
    const uint head = is_token_major ? across : down, token = is_token_major ? down : across;
    return (share){.x = row_at(&j->q, batch, head, token),
                   .out = row_at(&j->out, batch, head, token),
                   .head = head,
                   .width = batch < j->grid.batches ? of.width : 0,
                   .first = (id & (sharers - 1)) * CHUNK,
                   .apart = sharers * CHUNK,
                   .clip = of.clip};
}

KERNEL normalise_rows(JOB_ARGUMENTS)
{
    local float partial[2][THREADS];
    DECLARE_JOB(j);
    const far_normalising of = params.of.normalising;
    const int sharers = min(of.sharers, THREADS);
    share s = share_of(&j, of, sharers);
    hold(&s, &j);

    const float mean = row_sum(partial, of.centres ? own_sum(&j, &s, 0.0f, false) : 0.0f, sharers) / of.width;
    const float squares = row_sum(partial, of.scales ? own_sum(&j, &s, mean, true) : 0.0f, sharers);
    const float factor = of.scales ? rsqrt(squares / of.width + of.epsilon) : 1.0f;

    FOR_HELD (i, &s)
        finish(&j, &s, column_of(&s, i), (s.held[i] - mean) * factor);
    FOR_REST (column, &s)
        finish(&j, &s, column, (read_again(&j, &s, column) - mean) * factor);
    END_DIVERGENCE();
}

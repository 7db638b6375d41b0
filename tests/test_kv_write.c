/* far_write_kv() against far_convert(), byte for byte and over the whole of each cache's buffer. A GPU builds a kernel
 * for each mix of types, dims and layouts, so K and V differ in most cases, which makes each of them two. */
#include "support/harness.h"
#include "support/random.h"

#include <float.h>
#include <math.h>

#define CONTEXT (rig.contexts[FAR_PATH_AUTO])

enum { BLOCK = 32, SPARE = 3 /* tokens on either side of a slice, or pages that stay free */ };

typedef struct side_case {
    far_type from, to;
    int64_t dim;
    array_layout layout, cache_layout;
    double scale;
} side_case;

/* What is left out is 2 batch items, 3 heads and 21 tokens, which go to a slice. */
typedef struct write_case {
    const char *name;
    side_case k, v;
    int64_t page_size;
    int64_t picked, group; /* tokens of each head, and heads for each of the source's */
    int64_t batch, heads, tokens;
} write_case;

typedef struct side {
    side_case spec;
    test_array rows, cache;
} side;

typedef struct test_write {
    side k, v;
    test_array slots, picks;
    far_kv_write call;
} test_write;

static int64_t or_default(int64_t value, int64_t otherwise) { return value ? value : otherwise; }

static side side_create(const write_case *c, side_case spec, const char *name, const int64_t written[FAR_AXES])
{
    if (!spec.from)
        return (side){spec};
    const char *cache_name = format("%s_cache", name);
    const int64_t batch = written[FAR_BATCH], heads = written[FAR_HEADS], tokens = written[FAR_TOKENS];
    side s = {spec, normal_array(name, spec.from, SHAPE(batch, c->heads, c->tokens, spec.dim), spec.layout, c->name)};
    if (c->page_size) {
        const int64_t pages = batch * tokens / c->page_size + SPARE;
        s.cache = array_create(cache_name, spec.to, SHAPE(pages, heads, c->page_size, spec.dim), spec.cache_layout);
    } else {
        const test_array whole =
            array_create(cache_name, spec.to, SHAPE(batch, heads, SPARE + tokens + SPARE, spec.dim), spec.cache_layout);
        s.cache = array_slice(cache_name, &whole, FAR_TOKENS, SPARE, tokens);
    }
    return s;
}

static test_array shuffled_slots(const test_array *pages, int64_t batch, int64_t tokens, uint64_t seed)
{
    const test_array slots = array_create("slots", FAR_I32, SHAPE(batch, 1, tokens, 1), PADDED);
    const int32_t count = (int32_t)(pages->tensor.shape[FAR_BATCH] * pages->tensor.shape[FAR_TOKENS]);
    int32_t *order = test_memory((size_t)count, sizeof *order);
    for (int32_t i = 0; i < count; i++) {
        const uint64_t other = next_random(&seed) % (uint64_t)(i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    memcpy(slots.entries, order, array_bytes(&slots));
    array_write(&slots);
    return slots;
}

static test_array random_picks(const int64_t written[FAR_AXES], int64_t tokens, uint64_t seed)
{
    const test_array picks = array_create("picks", FAR_I32, written, PADDED);
    for (int64_t i = 0; i < array_rows(&picks); i++)
        picks.entries[i] = (int32_t)(next_random(&seed) % (uint64_t)tokens);
    array_write(&picks);
    return picks;
}

static test_write write_create(write_case c)
{
    c.heads = or_default(c.heads, 3);
    c.tokens = or_default(c.tokens, 21);
    const int64_t *written =
        SHAPE(or_default(c.batch, 2), c.heads * or_default(c.group, 1), or_default(c.picked, c.tokens), 1);
    test_write w = {side_create(&c, c.k, "k", written), side_create(&c, c.v, "v", written)};
    if (c.page_size)
        w.slots = shuffled_slots(&w.k.cache, written[FAR_BATCH], written[FAR_TOKENS], seed_from(c.name, "slots"));
    if (c.picked)
        w.picks = random_picks(written, c.tokens, seed_from(c.name, "picks"));
    w.call = (far_kv_write){.k = w.k.rows.tensor,
                            .v = w.v.rows.tensor,
                            .k_cache = w.k.cache.tensor,
                            .v_cache = w.v.cache.tensor,
                            .slots = w.slots.tensor,
                            .vllm_layout = c.k.cache_layout == VLLM_KEYS,
                            .k_scale = {c.k.scale},
                            .v_scale = {c.v.scale},
                            .picks = w.picks.tensor};
    return w;
}

static test_array converted_on_host(const side *s)
{
    if (s->spec.from == s->spec.to)
        return s->rows;
    const test_array converted = array_create("converted", s->spec.to, s->rows.tensor.shape, PACKED);
    for (size_t i = 0; i < array_bytes(&converted) / sizeof(float); i++)
        converted.values[i] = s->rows.values[i] / (s->spec.scale ? (float)s->spec.scale : 1);
    array_write(&converted);
    return converted;
}

static int64_t entry_or(const test_array *list, int64_t batch, int64_t head, int64_t token, int64_t otherwise)
{
    return list->name ? list->entries[array_row(list, batch, head, token) - list->values] : otherwise;
}

static void expect_side(const test_write *w, const side *s)
{
    const test_array stored = converted_on_host(s);
    const int64_t *from = stored.tensor.shape, *to = s->cache.tensor.shape;
    const int64_t count = (w->picks.name ? w->picks.tensor.shape : from)[FAR_TOKENS], page_size = to[FAR_TOKENS];
    for (int64_t head = 0; head < to[FAR_HEADS]; head++) {
        const test_array target = array_slice("target", &s->cache, FAR_HEADS, head, 1);
        const test_array source = array_slice("source", &stored, FAR_HEADS, head * from[FAR_HEADS] / to[FAR_HEADS], 1);
        for (int64_t i = 0; i < from[FAR_BATCH] * count; i++) {
            const int64_t batch = i / count, token = i % count;
            const int64_t pick = entry_or(&w->picks, batch, head, token, token);
            const int64_t slot = entry_or(&w->slots, batch, 0, token, i);
            if (pick >= 0 && pick < from[FAR_TOKENS] && slot >= 0 && slot < to[FAR_BATCH] * page_size)
                array_copy_tokens(&target, (token_place){slot / page_size, slot % page_size}, &source,
                                  (token_place){batch, pick}, 1);
        }
    }
    expect_untouched(&s->cache);
    expect_untouched(&s->rows);
}

static void expect_written(const test_write *w)
{
    expect_side(w, &w->k);
    if (w->v.spec.from)
        expect_side(w, &w->v);
}

static void write_and_judge(far_context *context, const test_write *w)
{
    far_report report;
    expect_ok(far_write_kv(context, &w->call, &(far_call){.report = &report}));
    expect_ok(far_finish(context));
    ck_assert_int_eq(report.launches, 1);
    expect_written(w);
}

/* clang-format off */
#define HALVES {FAR_F16, FAR_F16, 64}, {FAR_F16, FAR_F16, 64}
#define BLOCKS {FAR_F32, FAR_Q8_0, 128}, {FAR_F32, FAR_Q4_0, 128}
/* clang-format on */

static const write_case cases[] = {
    {"a slice", HALVES},
    {"one token", HALVES, .batch = 1, .heads = 1, .tokens = 1},
    {"a step of many sequences", HALVES, .page_size = 16, .batch = 45, .tokens = 1},
    {"pages of one token", HALVES, .page_size = 1},
    {"token-major",
     {FAR_F16, FAR_F16, 64, TOKEN_MAJOR, TOKEN_MAJOR},
     {FAR_F16, FAR_F16, 64, SAME_HEADS, SUB_BUFFER},
     5},
    {"picks", HALVES, .picked = 30, .group = 2},
    {"blocks", BLOCKS},
    {"blocks picked into pages", BLOCKS, .page_size = 7, .picked = 4, .group = 3},
    {"blocks of 256 and 64", {FAR_F16, FAR_Q4_0, 256, .cache_layout = PACKED}, {FAR_BF16, FAR_Q8_0, 64}, .tokens = 5},
    {"blocks of 192 and 128", {FAR_BF16, FAR_Q4_0, 192}, {FAR_F16, FAR_Q8_0, 128, .cache_layout = PACKED}, .tokens = 5},
    {"blocks of 128, packed", {FAR_F16, FAR_Q8_0, 128, PACKED, PACKED}, {FAR_Q4_0, FAR_Q4_0, 128, PACKED, PACKED}, 16},
    {"unaligned blocks", {FAR_Q8_0, FAR_Q8_0, 96}, {FAR_F16, FAR_Q4_0, 64, TRANSPOSED, ODD_OFFSET}},
    {"a latent K alone", {FAR_BF16, FAR_Q8_0, FAR_MAX_DIM, .cache_layout = PACKED}, .page_size = 4, .heads = 1},
    {"fp8", {FAR_F16, FAR_E4M3, 80, .scale = 0.013}, {FAR_BF16, FAR_E5M2, 40, .scale = 7}},
    {"odd dims", {FAR_F32, FAR_BF16, 37}, {FAR_F16, FAR_F32, 1}},
    {"odd strides", {FAR_BF16, FAR_F16, 20, ODD_STRIDES, SPREAD}, {FAR_E5M2, FAR_E5M2, 50, SPREAD, ODD_OFFSET}},
    {"vLLM",
     {FAR_F16, FAR_F16, 72, .cache_layout = VLLM_KEYS},
     {FAR_F32, FAR_F16, 72, .cache_layout = VLLM_VALUES},
     16},
    {"vLLM in f32", {FAR_BF16, FAR_F32, 20, .cache_layout = VLLM_KEYS}, {FAR_F32, FAR_F32, 7, PACKED, VLLM_VALUES}, 3},
    {"vLLM in fp8", {FAR_F32, FAR_E5M2, 48, PADDED, VLLM_KEYS}, {FAR_F16, FAR_E4M3, 64, PADDED, VLLM_VALUES, 0.3}, 8},
};

START_TEST(table_row)
{
    const test_write w = write_create(cases[_i]);
    write_and_judge(CONTEXT, &w);
}
END_TEST

SUITE("kv_write")
{
    for (int i = 0; i < COUNT(cases); i++)
        tcase_add_loop_test(add_named_case(suite, cases[i].name), table_row, i, i + 1);
}

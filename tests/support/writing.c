#include "writing.h"

#include "problem.h"
#include "random.h"
#include "suite.h"

enum { SPARE = 3 }; /* tokens on either side of a slice, or pages that stay free */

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

test_write write_create(write_case c)
{
    c.heads = or_default(c.heads, 3);
    c.tokens = or_default(c.tokens, 21);
    const int64_t *written =
        SHAPE(or_default(c.batch, 2), c.heads * or_default(c.group, 1), or_default(c.picked, c.tokens), 1);
    test_write w = {.sides = {side_create(&c, c.k, "k", written), side_create(&c, c.v, "v", written)}};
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
        converted.values[i] = s->rows.values[i] / (s->spec.scale > 0 ? (float)s->spec.scale : 1);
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

void expect_stored(const test_write *w)
{
    expect_side(w, &w->k);
    if (w->v.spec.from)
        expect_side(w, &w->v);
}

void expect_nothing_stored(const test_write *w)
{
    expect_untouched(&w->k.cache);
    expect_untouched(&w->v.cache);
}

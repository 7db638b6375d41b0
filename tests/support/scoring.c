#include "scoring.h"

#include "random.h"
#include "rig.h"
#include "suite.h"

#include <integers.h>
#include <math.h>

const test_case single_options[] = {
    {"softcap", .options = {.softcap = 1.5}},
    {"ALiBi", .options = {.alibi = {8}}},
    {"given slopes", .slopes = {FAR_F32}},
    {"slopes times a bias", .options = {.alibi = {4, .scales_bias = true}}, .bias = {FAR_F32, SOME_CELLS}},
    {"a bias", .bias = {FAR_F32, SOME_CELLS}},
    {"a mask", .mask = {FAR_BOOL, SOME_CELLS}},
    {"sequence ids", .ids = {DOCUMENTS, 90}},
    {"sink logits", .sink_logits = {FAR_F32}},
    {"dropout", .options = {.dropout = {0.3, UINT64_C(0xfedcba9876543210)}}},
};
const int single_option_count = COUNT(single_options);

const test_case all_options = {
    "all options",
    .options = {.softcap = 2, .dropout = {0.2, 7}},
    .bias = {FAR_F32, SOME_KEYS},
    .mask = {FAR_BOOL, SOME_CELLS},
    .ids = {DOCUMENTS, 170},
    .slopes = {FAR_F32},
    .sink_logits = {FAR_F32},
};

bool options_are_free(void) { return settings.thorough || rig.info.type == CL_DEVICE_TYPE_CPU; }

test_case with_options_of(test_case host, const test_case *row)
{
    host.name = format("%s, %s", host.name, row->name);
    host.options.softcap = row->options.softcap;
    host.options.alibi = row->options.alibi;
    host.options.dropout = row->options.dropout;
    host.bias = row->bias;
    host.mask = row->mask;
    host.ids = row->ids;
    host.slopes = row->slopes;
    host.sink_logits = row->sink_logits;
    return host;
}

test_case with_every_pass(test_case host)
{
    test_case spec = with_options_of(host, &all_options);
    spec.matrix.type = FAR_F32;
    spec.without_lse = true;
    return spec;
}

enum { CELL = 64 };

/* A row of a bias or a mask. */
typedef struct mask_row {
    int64_t index, batch, head, query;
    uint64_t seed;
} mask_row;

/* Neighbours in any direction are alike only by chance. */
static bool is_hidden_in_cell(mask_row row, int64_t key)
{
    uint64_t state = row.seed + (uint64_t)(row.batch << 48 | row.head << 32 | row.query / CELL << 16 | key / CELL);
    const uint64_t bits = next_random(&state);
    const bool is_mostly_hidden = bits & 1, has_exception = bits & 2;
    const bool in_corner = row.query % CELL == (bits & 4 ? CELL - 1 : 0) && key % CELL == (bits & 8 ? CELL - 1 : 0);
    return is_mostly_hidden != (has_exception && in_corner);
}

static bool is_hidden(const test_case *spec, const bias_case *recipe, mask_row row, int64_t key)
{
    const bool in_span = key >= recipe->span[0] && key < recipe->span[1];
    switch (recipe->hidden) {
    case SOME_KEYS:
        return (row.index + key * key) % 5 < 2;
    case FIRST_HALF:
        return key < (recipe->shared[FAR_DIM] ? 0 : spec->keys / 2);
    case SOME_ROWS:
        return row.index % 3 == 1;
    case SOME_HEADS:
        return (row.batch + row.head) % 3 != 1;
    case SOME_CELLS:
        return is_hidden_in_cell(row, key);
    case LATER_KEYS:
        return key > row.query + spec->keys - spec->queries;
    case LAST_KEYS:
        return key >= spec->keys * 3 / (4 + row.batch);
    case SPAN:
        return in_span;
    case ALL_BUT_SPAN:
        return !in_span;
    default:
        return false;
    }
}

static test_array shared_array(const char *name, const bias_case *recipe, const int64_t full[FAR_AXES])
{
    int64_t shape[FAR_AXES];
    for (int axis = 0; axis < FAR_AXES; axis++)
        shape[axis] = recipe->shared[axis] ? 1 : full[axis];
    return array_create(name, recipe->type, shape, recipe->layout);
}

static test_array create_mask(const char *name, const test_case *spec, const bias_case *recipe, int64_t heads,
                              int64_t queries)
{
    const test_array made =
        shared_array(name, recipe, SHAPE(spec->batch, heads, queries, spec->keys - recipe->short_by));
    const int64_t *shape = made.tensor.shape;
    const float hiding = recipe->hiding == 0 ? -INFINITY : recipe->hiding;
    if (recipe->type != FAR_BOOL && !recipe->is_plain)
        fill_normal(&made, spec->name);

    const uint64_t seed = seed_from(spec->name, name);
    for (int64_t index = 0, i = 0; index < array_rows(&made); index++) {
        const int64_t head = index / shape[FAR_TOKENS];
        const mask_row row = {index, head / shape[FAR_HEADS], head % shape[FAR_HEADS], index % shape[FAR_TOKENS], seed};
        for (int64_t key = 0; key < shape[FAR_DIM]; key++, i++)
            if (recipe->type == FAR_BOOL) /* any one bit is true */
                made.entries[i] = is_hidden(spec, recipe, row, key) ? 0 : 1 << (index + key) % 8;
            else if (is_hidden(spec, recipe, row, key))
                made.values[i] = hiding;
    }
    array_write(&made);
    return made;
}

static test_array create_ids(const char *name, const test_case *spec, int64_t tokens, bool of_queries)
{
    static const int32_t extremes[] = {INT32_MIN, -1, 0, INT32_MAX, 5};
    const ids_case *recipe = &spec->ids;
    const int64_t batches = recipe->is_shared ? 1 : spec->batch;
    const test_array ids = array_create(name, FAR_I32, SHAPE(batches, 1, tokens, 1), recipe->layout);
    uint64_t state = seed_from(spec->name, name);
    for (int64_t i = 0; i < batches * tokens; i++) {
        const int64_t position = i % tokens + spec->keys - tokens + 7 * (i / tokens);
        ids.entries[i] = recipe->style == DOCUMENTS ? (int32_t)(position / recipe->length)
                                                    : extremes[next_random(&state) % (of_queries ? 5 : 4)];
    }
    array_write(&ids);
    return ids;
}

/* Normal numbers, times `gain`. */
static test_array create_by_head(const char *name, const test_case *spec, const bias_case *recipe, int64_t batches,
                                 float gain)
{
    const test_array made = shared_array(name, recipe, SHAPE(batches, spec->heads, 1, 1));
    fill_normal(&made, spec->name);
    for (int64_t i = 0; i < array_rows(&made); i++)
        made.values[i] = is_hidden(spec, recipe, (mask_row){i, 0, i}, 0) ? -INFINITY : made.values[i] * gain;
    array_write(&made);
    return made;
}

static void bind_array(far_tensor *tensor, const test_array *array)
{
    if (array->name)
        *tensor = array->tensor;
}

static void bind_scoring(test_problem *p)
{
    bind_array(&p->call.bias, &p->bias);
    bind_array(&p->call.mask, &p->mask);
    bind_array(&p->call.prefix, &p->prefix);
    bind_array(&p->call.q_sequence_ids, &p->q_ids);
    bind_array(&p->call.k_sequence_ids, &p->k_ids);
    bind_array(&p->call.alibi.slopes, &p->slopes);
    bind_array(&p->call.sink_logits, &p->sink_logits);
    bind_array(&p->call.matrix, &p->matrix);
}

void add_scoring(test_problem *problem)
{
    test_problem *p = problem;
    const test_case *s = &p->spec;
    const int64_t *rows = p->out.tensor.shape;
    if (s->bias.type)
        p->bias = create_mask("bias", s, &s->bias, s->heads, s->queries);
    if (s->mask.type)
        p->mask = create_mask("mask", s, &s->mask, s->heads, s->queries);
    if (s->prefix.type)
        p->prefix = create_mask("prefix", s, &s->prefix, 1, 1);
    if (s->ids.style) {
        p->q_ids = create_ids("q_sequence_ids", s, s->queries, true);
        p->k_ids = create_ids("k_sequence_ids", s, s->keys, false);
    }

    /* Over all the keys, a slope is worth a few units, and a sink logit may outweigh them or vanish among them. */
    if (s->slopes.type)
        p->slopes = create_by_head("slopes", s, &s->slopes, s->batch, 4 / (float)larger(s->keys, s->queries + 1));
    if (s->sink_logits.type)
        p->sink_logits = create_by_head("sink_logits", s, &s->sink_logits, 1, 6);
    if (s->matrix.type)
        p->matrix = array_create("matrix", s->matrix.type, SHAPE(rows[FAR_BATCH], s->heads, rows[FAR_TOKENS], s->keys),
                                 s->matrix.layout);
    bind_scoring(p);
}

test_array corner_of(const test_array *whole, int64_t sequence, int64_t tokens, int64_t dim)
{
    if (!whole->name)
        return *whole;
    const int64_t *shape = whole->tensor.shape;
    test_array part = array_slice(whole->name, whole, FAR_BATCH, shape[FAR_BATCH] > 1 ? sequence : 0, 1);
    part = array_slice(whole->name, &part, FAR_TOKENS, 0, smaller(tokens, shape[FAR_TOKENS]));
    part = array_slice(whole->name, &part, FAR_DIM, 0, smaller(dim, shape[FAR_DIM]));
    array_read(&part);
    return part;
}

void share_scoring(test_problem *own, const test_problem *whole, int64_t item, token_place rows_at)
{
    const int64_t queries = own->spec.queries, keys = own->spec.keys;
    own->item = item;
    own->bias = corner_of(&whole->bias, item, queries, keys);
    own->mask = corner_of(&whole->mask, item, queries, keys);
    own->prefix = corner_of(&whole->prefix, item, 1, keys);
    own->q_ids = corner_of(&whole->q_ids, item, queries, 1);
    own->k_ids = corner_of(&whole->k_ids, item, keys, 1);
    own->slopes = corner_of(&whole->slopes, item, 1, 1);
    own->sink_logits = whole->sink_logits;
    if (whole->matrix.name) {
        const test_array rows = array_slice("matrix", &whole->matrix, FAR_TOKENS, rows_at.token, queries);
        own->matrix = array_slice("matrix", &rows, FAR_BATCH, rows_at.batch, 1);
    }
    bind_scoring(own);
}

static const int32_t *entries_of(const test_array *array, int64_t batch, int64_t head, int64_t token)
{
    return array->name ? array->entries + (broadcast_row(array, batch, head, token) - array->values) : NULL;
}

reference_options options_of(const test_problem *problem, int64_t batch, int64_t head, int64_t query)
{
    const test_problem *p = problem;
    return (reference_options){
        .batch = p->item + batch,
        .head = head,
        .bias = broadcast_row(&p->bias, batch, head, query),
        .mask = entries_of(&p->mask, batch, head, query),
        .prefix = entries_of(&p->prefix, batch, 0, 0),
        .query_id = entries_of(&p->q_ids, batch, 0, query),
        .key_ids = entries_of(&p->k_ids, batch, 0, 0),
        .slope = broadcast_row(&p->slopes, batch, head, 0),
        .sink_logit = broadcast_row(&p->sink_logits, 0, head, 0),
    };
}

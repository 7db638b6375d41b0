/* Starts, lengths and page numbers that only the device can see to be wrong. */
#include "support/batch_harness.h"

enum { PAGE = 8, KEYS = 45, SPOILT = 1, EVERY_SEQUENCE = 7 };

typedef enum spoilt_list { Q_STARTS, K_STARTS, K_LENGTHS, PAGE_TABLE, MAX_QUERIES, MAX_KEYS } spoilt_list;

static const char *const list_names[] = {"q_starts", "k_starts", "k_lengths", "page_table", "max_queries", "max_keys"};

typedef struct spoilt_entry {
    key_storage storage;
    spoilt_list list;
    int index; /* in a page table, within the row of sequence SPOILT */
    int32_t value;
    bool past_end;    /* the value counts from the first one that is too large */
    unsigned victims; /* a bit for each sequence; default that of SPOILT alone */
} spoilt_entry;

static const spoilt_entry entries[] = {
    {RIGHT_PADDED, K_LENGTHS, SPOILT, -1},
    {RIGHT_PADDED, K_LENGTHS, SPOILT, 0, .past_end = true},
    {RIGHT_PADDED, K_LENGTHS, SPOILT, INT32_MAX},
    {LEFT_PADDED, K_LENGTHS, SPOILT, KEYS + 1},
    {LEFT_PADDED, K_LENGTHS, SPOILT, INT32_MAX},
    {LEFT_PADDED, K_STARTS, SPOILT, -1},
    {LEFT_PADDED, K_STARTS, SPOILT, INT32_MAX},
    {PACKED_KEYS, K_STARTS, 1, INT32_MIN, .victims = 3},
    {PACKED_KEYS, K_STARTS, 2, INT32_MAX, .victims = 6},
    {PACKED_KEYS, K_STARTS, 3, 0, .past_end = true, .victims = 4},
    {PACKED_KEYS, K_STARTS, 3, 0, .victims = 4},
    {PACKED_KEYS, MAX_KEYS, .value = KEYS - 1},
    {PACKED_KEYS, MAX_QUERIES, .value = 2},

    {PACKED_KEYS, Q_STARTS, 0, -1, .victims = EVERY_SEQUENCE},
    {PACKED_KEYS, Q_STARTS, 2, 0, .victims = EVERY_SEQUENCE},
    {PAGED, Q_STARTS, 1, INT32_MAX, .victims = EVERY_SEQUENCE},
    {PAGED, Q_STARTS, 3, 0, .past_end = true, .victims = EVERY_SEQUENCE},

    {PAGED, K_LENGTHS, SPOILT, INT32_MIN},
    {PAGED, K_LENGTHS, SPOILT, 0, .past_end = true},
    {PAGED, PAGE_TABLE, 0, -1},
    {PAGED, PAGE_TABLE, 2, INT32_MAX},
    {PAGED, PAGE_TABLE, 4, 0, .past_end = true},
    {PAGED, PAGE_TABLE, 5, INT32_MIN},
};

/* The queries of sequence SPOILT straddle the start of its last page. */
static const batch_case prompts = {{"prompt", .options = {.causal = true}, .heads = 1},
                                   SEQUENCES({2, 9}, {20, KEYS}, {1, 12})};
static const batch_case steps = {{"step", .options = {.causal = true}, .heads = 1},
                                 SEQUENCES({2, 9}, {7, KEYS}, {1, 12})};

typedef struct spoilt_batch {
    batch_case spec;
    spoilt_entry entry;
} spoilt_batch;

static int64_t first_too_large(const test_batch *b, spoilt_list list)
{
    const far_attention *call = &b->whole.call;
    if (list == PAGE_TABLE)
        return call->k.shape[FAR_BATCH];
    if (list == K_LENGTHS && b->page_table.name)
        return b->page_table.tensor.shape[FAR_TOKENS] * PAGE + 1;
    return (list == Q_STARTS ? call->q : call->k).shape[FAR_TOKENS] + 1;
}

static void spoil(const test_batch *b, const spoilt_entry *e)
{
    const int32_t value = e->value + (e->past_end ? (int32_t)first_too_large(b, e->list) : 0);
    if (e->list == MAX_QUERIES || e->list == MAX_KEYS) {
        *(e->list == MAX_KEYS ? &b->lists->max_keys : &b->lists->max_queries) = value;
        return;
    }
    const test_array *list = (const test_array *[]){&b->q_starts, &b->k_starts, &b->k_lengths, &b->page_table}[e->list];
    (e->list == PAGE_TABLE ? page_of(b, SPOILT, 0) : list->entries)[e->index] = value;
    array_write(list);
}

static bool is_affected(const spoilt_entry *e, int sequence, const test_problem *own, int64_t query)
{
    if (!((e->victims ? e->victims : 1U << SPOILT) >> sequence & 1))
        return false;
    bool sees_it = e->list != PAGE_TABLE;
    for (int64_t key = (int64_t)e->index * PAGE; key < (e->index + INT64_C(1)) * PAGE && key < own->spec.keys; key++)
        sees_it |= reference_sees(&own->call, query, key);
    return sees_it;
}

static void attend_with_bad_entry(const void *row, far_path path)
{
    const spoilt_batch *spoilt = row;
    const test_batch b = batch_create(spoilt->spec);
    if (refuses(path, &b.whole))
        return;
    spoil(&b, &spoilt->entry);
    blank_outputs(&b);
    const char *label = label_of(attend(rig.contexts[path], &b.whole, (far_call){0}));
    expect_one_complaint(rig.contexts[path], list_names[spoilt->entry.list]);

    collect_results(&b, label);
    for (int s = 0; s < b.count; s++) {
        const test_problem *own = &b.sequences[s].own;
        for (int64_t i = 0; i < array_rows(&own->out); i++)
            if (is_affected(&spoilt->entry, s, own, i % own->spec.queries)) {
                expect_nan_row(&own->out, i);
                expect_nan_row(&own->lse, i);
            } else {
                expect_row(label, own, 1, i);
            }
    }
}

static void add_spoilt(Suite *suite, batch_case spec, spoilt_entry entry)
{
    spec.base.name = format("%s in storage %d, %s[%d] = %d%s", spec.base.name, entry.storage, list_names[entry.list],
                            entry.index, entry.value, entry.past_end ? " past the end" : "");
    spec.storage = entry.storage;
    spec.page_size = PAGE;
    const spoilt_batch row = {spec, entry};
    add_row_across_paths(suite, spec.base.reach, spec.base.name, attend_with_bad_entry, test_copy(&row, sizeof row));
}

static const batch_case features[] = {
    {{"window", .options = {.window = FAR_SET(9)}, .heads = 1}, SEQUENCES({2, 9}, {30, KEYS}, {1, 12})},
    {{"vLLM's layout", .options = {.causal = true}, .heads = 1, VLLM_PAGES}, SEQUENCES({2, 9}, {30, KEYS}, {1, 12})},
    {{"ReRoPE", .options = {.causal = true}, .heads = 1, .rerope = {9}, .reach = FAST_PATHS},
     SEQUENCES({2, 9}, {30, KEYS}, {1, 12})},
    {{"patterns", .sparse = {{{ESTIMATED(50, 50)}, {SELECTED(1)}}}, .reach = FAST_PATHS},
     SEQUENCES({2, 9}, {KEYS, KEYS}, {1, 12})},
    {{"split decode", .heads = 1}, SEQUENCES({1, 9}, {1, 700}, {1, 12}), .bounded = true},
};

static const spoilt_entry one_of_each[] = {
    {PAGED, Q_STARTS, 1, -1000000, .victims = EVERY_SEQUENCE},
    {PAGED, K_LENGTHS, SPOILT, INT32_MAX},
    {PAGED, PAGE_TABLE, 2, 1 << 30},
};

SUITE("bad_lists")
{
    for (int i = 0; i < COUNT(entries); i++) {
        add_spoilt(suite, prompts, entries[i]);
        add_spoilt(suite, steps, entries[i]);
    }
    for (int i = 0; i < COUNT(features); i++)
        for (int j = 0; j < COUNT(one_of_each); j++)
            add_spoilt(suite, features[i], one_of_each[j]);
}

/* For Oclgrind, which interprets: each way out of a tensor, once. Following these entries would leave its buffer. */
INNER_SUITE(wild_lists)
{
    static const spoilt_entry unpaged[] = {
        {RIGHT_PADDED, K_LENGTHS, SPOILT, 1 << 20},
        {LEFT_PADDED, K_STARTS, SPOILT, -1000000},
        {PACKED_KEYS, K_STARTS, 2, 1 << 20, .victims = 6},
    };
    batch_case small = steps;
    small.base.dim = 16;
    for (int i = 0; i < COUNT(unpaged); i++)
        add_spoilt(suite, small, unpaged[i]);
    for (int i = 0; i < COUNT(one_of_each); i++)
        add_spoilt(suite, small, one_of_each[i]);

    /* The rotation and the gathering of keys read pages too. */
    small.base.rerope.window = 9;
    add_spoilt(suite, small, one_of_each[2]);
    small.base = (test_case){"stream", .heads = 1, .dim = 16, .sparse = {{{STREAMING(1, KEYS)}}}};
    small.after_prefix = true;
    add_spoilt(suite, small, one_of_each[2]);
}

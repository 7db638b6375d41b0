#include "batch.h"

#include "scoring.h"
#include "suite.h"

#include <integers.h>

/* Odd, so that no sequence starts on a tile's edge by accident. */
enum { SPARE_KEYS = 5, SPARE_PAGES = 3 };

static int64_t parts_of(int64_t count, int64_t size) { return (count + size - 1) / size; }

static sequence_case sequence_of(const test_batch *b, int index) { return b->spec.sequences[index % b->spec.listed]; }

static sequence_case longest(const test_batch *b)
{
    sequence_case most = {0};
    for (int s = 0; s < b->spec.listed; s++) {
        most.queries = larger(most.queries, sequence_of(b, s).queries);
        most.keys = larger(most.keys, sequence_of(b, s).keys);
    }
    return most;
}

/* Of the block-sparse heads, or 0 if there are none. */
static int64_t block_size_of(const sparse_case *sparse)
{
    for (int i = 0; i < MAX_PATTERNS; i++)
        if (sparse->patterns[i].kind == FAR_BLOCK_SPARSE)
            return reference_block_size(&sparse->patterns[i]);
    return 0;
}

static bool takes_patterns(const test_batch *b, int index)
{
    const sequence_case s = sequence_of(b, index);
    const int64_t prefix = s.keys - s.queries, block = block_size_of(&b->spec.base.sparse);
    if (s.queries == 0 || (b->spec.prompts > 0 && index >= b->spec.prompts))
        return false;
    return prefix == 0 || (b->spec.after_prefix && prefix > 0 && s.queries > 1 && (!block || prefix % block == 0));
}

static test_problem create_sequence(const test_batch *b, int index)
{
    const sequence_case s = sequence_of(b, index);
    int twins = 0;
    for (int earlier = 0; earlier < index; earlier++)
        twins += sequence_of(b, earlier).queries == s.queries && sequence_of(b, earlier).keys == s.keys;

    test_case own = b->spec.base;
    own.name = format("%s: %d x %d, %d", own.name, (int)s.queries, (int)s.keys, twins);
    own.queries = s.queries;
    own.keys = s.keys;
    own.layout = own.q.layout = own.k.layout = own.v.layout = own.out.layout = PADDED;
    own.bias = own.mask = own.prefix = own.slopes = own.sink_logits = (bias_case){0};
    own.ids = (ids_case){0};
    own.matrix.type = FAR_NO_TYPE;
    if (REFERENCE_GIVEN(s.q_offset))
        own.options.q_offset = s.q_offset;
    own.options.causal |= b->whole.spec.sparse.pattern_count > 0;
    if (!takes_patterns(b, index))
        own.sparse = (sparse_case){0};

    test_problem made = problem_create(own);
    made.effort = 0.15 / b->count;
    return made;
}

static void share_keys(const test_array *to, const test_array *from, int64_t count)
{
    array_copy_tokens(to, (token_place){0}, from, (token_place){0}, smaller(count, to->tensor.shape[FAR_TOKENS]));
    array_send(to);
    array_read(to);
}

static test_array create_list(const test_batch *b, const char *name, int64_t length, int64_t entries)
{
    return array_create(name, FAR_I32, SHAPE(length, 1, entries, 1), b->spec.list_layout);
}

/* The next three set the sequences' places and lists, and return the batch and tokens of the tensors. */
static token_place place_queries(test_batch *b)
{
    if (b->spec.queries_in_batch) {
        for (int s = 0; s < b->count; s++)
            b->sequences[s].q_at.batch = s;
        return (token_place){b->count, longest(b).queries};
    }
    b->q_starts = create_list(b, "q_starts", b->count + 1, 1);
    int32_t *starts = b->q_starts.entries;
    starts[0] = (int32_t)b->spec.stray_rows;
    for (int s = 0; s < b->count; s++) {
        b->sequences[s].q_at.token = starts[s];
        starts[s + 1] = starts[s] + (int32_t)sequence_of(b, s).queries;
    }
    return (token_place){1, starts[b->count] + b->spec.stray_rows};
}

static token_place place_keys(test_batch *b)
{
    const key_storage storage = b->spec.storage;
    const bool cumulative = storage == PACKED_KEYS || storage == STAGGERED_KEYS;
    const bool in_turn = cumulative || storage == REVERSED_KEYS;
    const bool one_item = in_turn && storage != STAGGERED_KEYS;
    const int64_t padded = longest(b).keys + (storage == EQUAL_KEYS ? 0 : SPARE_KEYS);

    int64_t end = SPARE_KEYS;
    for (int i = 0; i < b->count; i++) {
        const int s = storage == REVERSED_KEYS ? b->count - 1 - i : i;
        const int64_t keys = sequence_of(b, s).keys, in_item = storage == LEFT_PADDED ? padded - keys : 0;
        b->sequences[s].k_at = (token_place){one_item ? 0 : s, in_turn ? end : in_item};
        end += keys + (cumulative ? 0 : SPARE_KEYS);
    }
    if (in_turn || storage == LEFT_PADDED) {
        b->k_starts = create_list(b, "k_starts", b->count + cumulative, 1);
        for (int s = 0; s < b->count + cumulative; s++)
            b->k_starts.entries[s] = (int32_t)(s < b->count ? b->sequences[s].k_at.token : end);
    }
    return (token_place){one_item ? 1 : b->count, in_turn ? end + SPARE_KEYS : padded};
}

int32_t *page_of(const test_batch *batch, int sequence, int64_t key)
{
    const test_array *table = &batch->page_table;
    return table->entries + sequence * table->tensor.shape[FAR_TOKENS] + key / batch->spec.page_size;
}

static const int32_t *shuffled_pages(int64_t count, const char *seed)
{
    return positions_create("pages", (positions_case){.ids = SHUFFLED}, 1, count, seed).ids.entries;
}

static token_place place_pages(test_batch *b)
{
    static const int32_t senseless[] = {-1, INT32_MAX, INT32_MIN, 1 << 24};
    const int64_t size = b->spec.page_size, entries = parts_of(longest(b).keys, size) + SPARE_PAGES;
    int64_t pages = SPARE_PAGES;
    for (int s = 0; s < b->count; s++)
        pages += parts_of(sequence_of(b, s).keys, size);

    const int32_t *free_page = shuffled_pages(pages, b->spec.base.name);
    b->page_table = create_list(b, "page_table", b->count, entries);
    for (int s = 0; s < b->count; s++)
        for (int64_t key = 0; key < entries * size; key += size)
            if (key >= sequence_of(b, s).keys)
                *page_of(b, s, key) = senseless[(s + key / size) % COUNT(senseless)];
            else
                *page_of(b, s, key) = s > 0 && key + size <= b->spec.shared_keys ? *page_of(b, 0, key) : *free_page++;
    return (token_place){pages, size};
}

static void list_lengths_and_offsets(test_batch *b)
{
    const key_storage storage = b->spec.storage;
    if (storage != PACKED_KEYS && storage != STAGGERED_KEYS && storage != EQUAL_KEYS)
        b->k_lengths = create_list(b, "k_lengths", b->count, 1);
    for (int s = 0; s < b->count && !b->q_offsets.name; s++)
        if (REFERENCE_GIVEN(sequence_of(b, s).q_offset))
            b->q_offsets = create_list(b, "q_offsets", b->count, 1);

    for (int s = 0; s < b->count; s++) {
        if (b->k_lengths.name)
            b->k_lengths.entries[s] = (int32_t)sequence_of(b, s).keys;
        if (b->q_offsets.name)
            b->q_offsets.entries[s] = (int32_t)reference_offset(&b->sequences[s].own.call);
    }
}

static far_tensor sent(const test_array *list)
{
    if (list->name)
        array_write(list);
    return list->tensor;
}

static test_array array_like(const test_array *part, token_place extent, array_layout layout)
{
    const int64_t *shape = part->tensor.shape;
    return array_create(part->name, part->tensor.type,
                        SHAPE(extent.batch, shape[FAR_HEADS], extent.token, shape[FAR_DIM]), layout);
}

/* The same member of a sequence's problem as `member` is of the whole. */
static const test_array *part_of(const test_batch *b, int sequence, const test_array *member)
{
    return (const void *)((const char *)&b->sequences[sequence].own + ((const char *)member - (const char *)&b->whole));
}

static far_tensor join_queries(const test_batch *b, test_array *member, token_place extent, array_layout layout)
{
    *member = array_like(part_of(b, 0, member), extent, layout);
    for (int s = 0; s < b->count; s++)
        array_copy_tokens(member, b->sequences[s].q_at, part_of(b, s, member), (token_place){0},
                          sequence_of(b, s).queries);
    array_send(member);
    return member->tensor;
}

static far_tensor join_keys(const test_batch *b, test_array *member, token_place extent, array_layout layout)
{
    *member = array_like(part_of(b, 0, member), extent, layout);
    if (REFERENCE_GIVEN(b->spec.unused))
        array_fill(member, (float)b->spec.unused.value);
    for (int s = 0; s < b->count; s++) {
        const int64_t keys = sequence_of(b, s).keys, run = b->page_table.name ? b->spec.page_size : keys;
        for (int64_t key = 0; key < keys; key += run) {
            const token_place at = b->page_table.name ? (token_place){*page_of(b, s, key)} : b->sequences[s].k_at;
            array_copy_tokens(member, at, part_of(b, s, member), (token_place){0, key}, smaller(run, keys - key));
        }
    }
    array_send(member);
    return member->tensor;
}

/* Given lines or blocks, which stay LIST_POISON for the sequences that take no patterns. */
static far_tensor join_choices(const test_batch *b, test_array *member, const list_recipe *recipe, int64_t rows)
{
    if (recipe->style == CHOSEN)
        return (far_tensor){0};
    const int64_t prompts = b->spec.prompts ? b->spec.prompts : b->count;
    *member = array_create("lists", FAR_I32, SHAPE(prompts, b->whole.spec.heads, rows, recipe->count), recipe->layout);
    for (int s = 0; s < prompts; s++) {
        const test_array *own = part_of(b, s, member);
        if (own->name)
            array_copy_tokens(member, (token_place){s}, own, (token_place){0}, own->tensor.shape[FAR_TOKENS]);
    }
    array_send(member);
    array_read(member);
    return member->tensor;
}

static const far_sparse *join_sparse(test_batch *b)
{
    test_problem *w = &b->whole;
    const sparse_case *spec = &w->spec.sparse;
    const int64_t block = larger(block_size_of(spec), 1);
    far_sparse sparse = patterns_of(&w->spec);
    sparse.lines.columns = join_choices(b, &w->columns, &spec->columns, 1);
    sparse.lines.offsets = join_choices(b, &w->offsets, &spec->offsets, 1);
    sparse.block_list = join_choices(b, &w->blocks, &spec->blocks, parts_of(longest(b).queries, block));
    if (spec->as_mask) {
        sparse.block_mask = mask_of(&w->blocks, parts_of(longest(b).keys, block), spec->blocks.layout).tensor;
        sparse.block_list = (far_tensor){0};
    }
    sparse.after_prefix = b->spec.after_prefix;
    sparse.prompts = b->spec.prompts;
    return test_copy(&sparse, sizeof sparse);
}

static const far_rerope *join_rerope(test_batch *b, token_place q_extent, token_place k_extent)
{
    test_problem *w = &b->whole;
    const rerope_case *spec = &w->spec.rerope;
    far_rerope *rerope = test_copy(b->sequences->own.call.rerope, sizeof *rerope);
    if (spec->prepared) {
        rerope->distant_q = join_queries(b, &w->distant_q, q_extent, spec->distant_layout);
        rerope->distant_k = join_keys(b, &w->distant_k, k_extent, spec->distant_layout);
    } else {
        w->rope = rope_create(spec->rope, spec->tables, b->count, w->spec.dim, w->spec.name);
        rerope->rope = w->rope.call;
    }
    w->q_positions = positions_create("query ids", spec->q_positions, b->count, w->spec.queries, w->spec.name);
    w->k_positions = positions_create("key ids", spec->k_positions, b->count, w->spec.keys, w->spec.name);
    rerope->q_positions = w->q_positions.call;
    rerope->k_positions = w->k_positions.call;

    for (int s = 0; s < b->count; s++) {
        test_problem *own = &b->sequences[s].own;
        if (!spec->prepared)
            own->rope.references = w->rope.references + s;
        own->q_positions.ids = corner_of(&w->q_positions.ids, s, own->spec.queries, 1);
        own->k_positions.ids = corner_of(&w->k_positions.ids, s, own->spec.keys, 1);
    }
    return rerope;
}

static void join_tensors(test_batch *b, token_place q_extent, token_place k_extent)
{
    test_problem *w = &b->whole;
    w->call.q = join_queries(b, &w->q, q_extent, w->spec.q.layout);
    w->call.k = join_keys(b, &w->k, k_extent, w->spec.k.layout);
    if (w->spec.v_in_k)
        w->v = array_slice("v", &w->k, FAR_DIM, 0, w->spec.v_dim);
    else
        join_keys(b, &w->v, k_extent, w->spec.v.layout);
    w->call.v = w->v.tensor;
    w->call.out = join_queries(b, &w->out, q_extent, w->spec.out.layout);
    join_queries(b, &w->lse, q_extent, w->spec.out.layout);
    if (!w->spec.without_lse)
        w->call.lse = w->lse.tensor;

    if (w->spec.sparse.pattern_count > 0)
        w->call.sparse = join_sparse(b);
    if (w->spec.rerope.window > 0)
        w->call.rerope = join_rerope(b, q_extent, k_extent);
    add_scoring(w);
    for (int s = 0; s < b->count; s++)
        share_scoring(&b->sequences[s].own, w, s, b->sequences[s].q_at);
}

test_batch batch_create(batch_case spec)
{
    OR_DEFAULT(spec.rounds, 1);
    test_batch b = {spec, spec.listed * spec.rounds,
                    .whole = {case_with_defaults(spec.base), .call = spec.base.options}};
    b.whole.spec.batch = b.count;
    b.whole.spec.queries = longest(&b).queries;
    b.whole.spec.keys = longest(&b).keys;
    b.sequences = test_memory((size_t)b.count, sizeof *b.sequences);
    for (int s = 0; s < b.count; s++) {
        b.sequences[s].own = create_sequence(&b, s);
        if (spec.shared_keys > 0) {
            share_keys(&b.sequences[s].own.k, &b.sequences->own.k, spec.shared_keys);
            share_keys(&b.sequences[s].own.v, &b.sequences->own.v, spec.shared_keys);
        }
    }

    const token_place q_extent = place_queries(&b), k_extent = spec.storage == PAGED ? place_pages(&b) : place_keys(&b);
    list_lengths_and_offsets(&b);
    const far_sequences lists = {
        .q_starts = sent(&b.q_starts),
        .k_starts = sent(&b.k_starts),
        .k_lengths = sent(&b.k_lengths),
        .q_offsets = sent(&b.q_offsets),
        .page_table = sent(&b.page_table),
        .vllm_layout = spec.base.k.layout == VLLM_KEYS,
        .max_queries = spec.bounded ? longest(&b).queries + spec.slack : 0,
        .max_keys = spec.bounded ? longest(&b).keys + spec.slack : 0,
    };
    b.whole.call.sequences = b.lists = test_copy(&lists, sizeof lists);
    join_tensors(&b, q_extent, k_extent);
    return b;
}

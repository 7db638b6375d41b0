/* Random problems, cut up at random or given a pattern that hides nothing, against the reference for the plain whole.
 * A case's name holds its seed and round, from which all of it follows. Only what builds no kernel is drawn. */
#include "support/batch_harness.h"
#include "support/conversation.h"
#include "support/random.h"
#include "support/scoring.h"

#include <integers.h>
#include <inttypes.h>

enum { ROUNDS = 16, TILE = 64, MOST_TOKENS = 330, MOST_PIECES = 6 };

typedef struct dice {
    uint64_t state;
} dice;

static int64_t between(dice *d, int64_t low, int64_t high)
{
    return low + (int64_t)(next_random(&d->state) % (uint64_t)(high - low + 1));
}

static bool one_in(dice *d, int64_t count) { return between(d, 1, count) == 1; }

/* Mistakes gather at the ends of the range, in steps, and beside the edges of tiles. */
static int64_t draw_length(dice *d, int64_t least, int64_t most)
{
    const int64_t any = between(d, least, most), nudge = between(d, -1, 1), few = between(d, 0, 17);
    const int64_t choices[] = {any,         any,       any, any / TILE * TILE + nudge, any / 16 * 16 + nudge,
                               least + few, most - few};
    return larger(least, smaller(choices[between(d, 0, COUNT(choices) - 1)], most));
}

/* Writes the edges of some pieces of `count` tokens, which may be empty, and returns the number of pieces. */
static int draw_cuts(dice *d, int64_t count, int64_t edges[MOST_PIECES + 1])
{
    const int pieces = (int)between(d, 2, MOST_PIECES);
    edges[0] = 0;
    for (int i = 1; i < pieces; i++)
        edges[i] = edges[i - 1] + draw_length(d, 0, (count - edges[i - 1]) * 2 / 3);
    edges[pieces] = count;
    return pieces;
}

static test_case draw_heads(dice *d, const char *name)
{
    test_case spec = {name};
    spec.kv_heads = between(d, 1, 3);
    spec.heads = spec.kv_heads * between(d, 1, 4);
    if (one_in(d, 3))
        spec.options.scale.value = (double)between(d, 3, 16) / 100;
    return spec;
}

static void draw_band(dice *d, far_attention *a, bool looks_ahead)
{
    a->causal = one_in(d, 2) || !looks_ahead;
    if (one_in(d, 3))
        a->window = (far_optional_int)FAR_SET(draw_length(d, 0, MOST_TOKENS / 2));
    if (one_in(d, 4))
        a->window_left = (far_optional_int)FAR_SET(draw_length(d, 0, MOST_TOKENS / 2));
    if (one_in(d, 4))
        a->window_right = (far_optional_int)FAR_SET(draw_length(d, 0, MOST_TOKENS / 2));
    a->complement = a->window.set && one_in(d, 4);
    if ((a->window.set || a->window_left.set) && !a->complement && one_in(d, 2))
        a->sinks = draw_length(d, 1, 100);
}

/* Dropout goes by the indices within a call, so it cannot be cut. A GPU builds a kernel for each set of the others. */
static test_case draw_score_options(dice *d, test_case spec)
{
    const test_case *single = &single_options[between(d, 0, single_option_count - 1)];
    const int64_t roll = between(d, 0, 3);
    if (roll > 1)
        return spec;
    test_case scored = with_options_of(spec, roll && options_are_free() ? single : &all_options);
    scored.options.dropout = (far_dropout){0};
    return scored;
}

static test_problem draw_problem(dice *d, const char *name)
{
    test_case spec = draw_heads(d, name);
    spec.batch = between(d, 1, 2);
    spec.queries = draw_length(d, 1, MOST_TOKENS / spec.batch);
    spec.keys = draw_length(d, 1, spec.queries <= 16 ? 3000 : MOST_TOKENS); /* a step splits long keys once more */
    draw_band(d, &spec.options, true);
    if (one_in(d, 3))
        spec.options.q_offset = (far_optional_int)FAR_SET(between(d, -spec.queries / 2, spec.keys));
    return problem_create(draw_score_options(d, spec));
}

static const char *describe(far_path path, const test_case *spec)
{
    return format("%s, %d x %d, %d heads on %d", far_path_name(path), (int)spec->queries, (int)spec->keys,
                  (int)spec->heads, (int)spec->kv_heads);
}

static void narrow(far_tensor *tensor, int axis, const int64_t edges[2])
{
    if (tensor->type != FAR_NO_TYPE)
        *tensor = far_tensor_slice(*tensor, axis, edges[0], edges[1] - edges[0]);
}

static far_attention some_queries(far_attention a, const int64_t edges[2])
{
    a.q_offset = (far_optional_int)FAR_SET(reference_offset(&a) + edges[0]);
    far_tensor *tensors[] = {&a.q, &a.out, &a.lse, &a.bias, &a.mask, &a.q_sequence_ids};
    for (int i = 0; i < COUNT(tensors); i++)
        narrow(tensors[i], FAR_TOKENS, edges);
    return a;
}

static far_attention some_keys(far_attention a, const int64_t edges[2])
{
    a.q_offset = (far_optional_int)FAR_SET(reference_offset(&a) - edges[0]);
    a.sinks = larger(a.sinks - edges[0], 0);
    narrow(&a.k, FAR_TOKENS, edges);
    narrow(&a.v, FAR_TOKENS, edges);
    narrow(&a.k_sequence_ids, FAR_TOKENS, edges);
    narrow(&a.bias, FAR_DIM, edges);
    narrow(&a.mask, FAR_DIM, edges);
    return a;
}

/* The stages come in any order, each into one of two states. */
static void cut_into_stages(dice *d, const char *name, far_path path)
{
    far_context *context = rig.contexts[path];
    const test_problem p = draw_problem(d, name);
    far_state states[] = {state_create(&p, PADDED).state, state_create(&p, PADDED).state};
    for (int i = 0; i < COUNT(states); i++)
        expect_ok(far_stages_begin(context, &states[i], NULL));

    int64_t edges[MOST_PIECES + 1];
    const int count = draw_cuts(d, p.spec.keys, edges), first = (int)between(d, 0, count - 1);
    for (int i = 0; i < count; i++) {
        far_attention stage = some_keys(without_outputs(p.call), &edges[(first + i) % count]);
        if (i > 0)
            stage.sink_logits = (far_tensor){0};
        expect_ok(far_stages_append(context, &states[one_in(d, 3)], &stage, NULL));
    }
    expect_ok(far_stages_merge(context, &states[0], &states[1], NULL));
    expect_ok(far_stages_finish(context, &states[0], &p.call.out, &p.call.lse, NULL));
    judge(context, &p, describe(path, &p.spec));
}

static void cut_into_chunks(dice *d, const char *name, far_path path)
{
    const test_problem p = draw_problem(d, name);
    int64_t edges[MOST_PIECES + 1];
    for (int i = draw_cuts(d, p.spec.queries, edges) - 1; i >= 0; i--) {
        const far_attention chunk = some_queries(p.call, &edges[i]);
        expect_ok(far_attend(rig.contexts[path], &chunk, NULL));
    }
    judge(rig.contexts[path], &p, describe(path, &p.spec));
}

static void cut_into_cache_steps(dice *d, const char *name, far_path path)
{
    test_case spec = draw_heads(d, name);
    spec.queries = spec.keys = draw_length(d, 1, MOST_TOKENS);
    draw_band(d, &spec.options, false);
    cache_kind kind = cache_kinds[between(d, 0, LOSSLESS_KINDS - 1)];
    kind.part_heads = between(d, 0, spec.kv_heads);
    conversation self = conversation_describe(spec, kind, (far_kv_cache_options){0});
    conversation_open(&self, rig.contexts[path]);

    int64_t edges[MOST_PIECES + 1];
    const int count = draw_cuts(d, spec.keys, edges);
    for (int i = 0; i < count; i++)
        feed(&self, edges[i + 1] - edges[i], (far_call){0});
    judge_conversation(&self, 0);
}

static void cut_into_pages(dice *d, const char *name, far_path path)
{
    batch_case spec = {draw_heads(d, name), .storage = PAGED};
    draw_band(d, &spec.base.options, true);
    spec.page_size = path == FAR_PATH_HOPPER ? 8 * between(d, 1, 20) : draw_length(d, 1, 160);
    spec.stray_rows = between(d, 0, 3);
    spec.bounded = one_in(d, 2);
    spec.slack = between(d, 0, 40);
    spec.listed = (int)between(d, 1, 5);
    for (sequence_case *s = spec.sequences; s < spec.sequences + spec.listed; s++) {
        s->queries = one_in(d, 3) ? 1 : draw_length(d, 0, MOST_TOKENS / 2);
        s->keys = draw_length(d, 0, s->queries <= 16 ? 2000 : MOST_TOKENS);
    }
    const test_batch batch = batch_create(spec);
    attend_and_judge_batch(rig.contexts[path], &batch);
}

static far_pattern draw_covering_pattern(dice *d, const test_case *spec)
{
    const int64_t enough = spec->keys + between(d, 0, 2), some = draw_length(d, 1, spec->keys);
    const far_pattern patterns[] = {
        {STREAMING(enough - some, some)},
        {STREAMING(0, some), .dense_rows = spec->queries},
        {ESTIMATED(enough, some)},
        {ESTIMATED(some, enough)},
        {SELECTED((enough + TILE - 1) / TILE), .force_diagonal = some % 2},
        {FAR_DENSE},
    };
    const far_pattern pattern = patterns[between(d, 0, COUNT(patterns) - 1)];
    const bool has_whole_blocks = (spec->keys - spec->queries) % TILE == 0;
    return pattern.kind != FAR_BLOCK_SPARSE || has_whole_blocks ? pattern : patterns[0];
}

static void cover_everything(dice *d, const char *name, far_path path)
{
    test_case spec = draw_heads(d, name);
    spec.queries = draw_length(d, 17, MOST_TOKENS);
    spec.keys = spec.queries + (one_in(d, 3) ? between(d, 1, 200) : TILE * between(d, 0, 2));
    spec.sparse.pattern_count = (int)between(d, 1, MAX_PATTERNS);
    for (int i = 0; i < spec.sparse.pattern_count; i++)
        spec.sparse.patterns[i] = draw_covering_pattern(d, &spec);

    test_problem p = problem_create(spec);
    attend(rig.contexts[path], &p, (far_call){0});
    expect_ok(far_finish(rig.contexts[path]));
    p.call.sparse = NULL;
    p.call.causal = true;
    expect_attention(describe(path, &p.spec), &p, 1);
}

typedef struct property {
    const char *name;
    void (*test)(dice *d, const char *name, far_path path);
} property;

static void test_property(const void *row, far_path path)
{
    const property *p = row;
    p->test(&(dice){seed_from(p->name, "dice")}, p->name, path);
}

static void add_rounds(Suite *suite, property p)
{
    for (int round = 0; round < ROUNDS; round++) {
        const property named = {format("%s, seed %" PRIu64 ", round %d", p.name, settings.seed, round), p.test};
        add_row_on_paths(suite, named.name, test_property, test_copy(&named, sizeof named));
    }
}

PART_SUITE(cutting)
{
    add_rounds(suite, (property){"stages", cut_into_stages});
    add_rounds(suite, (property){"chunks", cut_into_chunks});
    add_rounds(suite, (property){"cache steps", cut_into_cache_steps});
    add_rounds(suite, (property){"pages", cut_into_pages});
}

PART_SUITE(covering) { add_rounds(suite, (property){"covering patterns", cover_everything}); }

/* What must not change a sequence's result: unused slots, its neighbours, and how it is cut into steps or stages. */
#include "support/batch_harness.h"

#include <math.h>

#define CAUSAL .options = {.causal = true}
#define GROUPED .heads = 4, .kv_heads = 2
#define MIXED SEQUENCES({70, 70}, {1, 701}, {33, 260}, {3, 49})
#define DECODES SEQUENCES({1, 701}, {1, 17}, {1, 1}), .bounded = true
#define PATTERNS .sparse = {{{ESTIMATED(40, 50)}, {STREAMING(5, 20)}, {FAR_DENSE}, {SELECTED(2)}}}, .reach = FAST_PATHS
#define REROPE .rerope = {30}, .reach = FAST_PATHS

static const batch_case with_unused_slots[] = {
    {{"slots between sequences", CAUSAL}, MIXED, .storage = REVERSED_KEYS},
    {{"slots on the left"}, MIXED, .storage = LEFT_PADDED},
    {{"slots on the right of decodes"}, DECODES, .storage = RIGHT_PADDED},
    {{"slots in pages"}, MIXED, PAGES_OF(16)},
    {{"slots in pages of bf16", .type = FAR_BF16, .reach = FAST_PATHS}, MIXED, PAGES_OF(16)},
    {{"slots in large pages"}, DECODES, PAGES_OF(256)},
    {{"slots in vLLM's pages", VLLM_PAGES}, MIXED, PAGES_OF(16)},
    {{"slots in vLLM's pages of decodes", VLLM_PAGES}, DECODES, PAGES_OF(16)},
    {{"slots in quantised pages", .k.type = FAR_Q8_0, .v.type = FAR_E4M3, .reach = FAST_PATHS}, MIXED, PAGES_OF(16)},
    {{"slots under patterns", GROUPED, PATTERNS}, SEQUENCES({333, 333}, {1, 70}, {201, 201}), PAGES_OF(64)},
    {{"slots under ReRoPE", REROPE}, SEQUENCES({70, 70}, {1, 301}), PAGES_OF(16)},
};

static void collect_from(far_path path, const test_batch *b, const char *label)
{
    blank_outputs(b);
    attend(rig.contexts[path], &b->whole, (far_call){0});
    expect_ok(far_finish(rig.contexts[path]));
    collect_results(b, label);
}

static void vary_unused_slots(const void *row, far_path path)
{
    static const double fillers[] = {0, 65504, -INFINITY};
    batch_case spec = *(const batch_case *)row;
    const test_batch with_nan = batch_create(spec);
    if (refuses(path, &with_nan.whole))
        return;
    attend_and_judge_batch(rig.contexts[path], &with_nan);
    for (int i = 0; i < COUNT(fillers); i++) {
        const char *label = format("%s: %g in unused slots", far_path_name(path), fillers[i]);
        spec.unused = (far_optional_real)FAR_SET(fillers[i]);
        const test_batch filled = batch_create(spec);
        collect_from(path, &filled, label);
        for (int s = 0; s < filled.count; s++)
            expect_same_sequence(&with_nan.sequences[s], &filled.sequences[s], label);
    }
}

#define INVARIANT .options = {.causal = true, .batch_invariant = true}

static const batch_case invariant[] = {
    {{"invariant, packed", INVARIANT, .kv_heads = 1}},
    {{"invariant, padded and bounded", INVARIANT, .kv_heads = 1}, .storage = RIGHT_PADDED, .bounded = true},
    {{"invariant, paged", INVARIANT, .heads = 4, .kv_heads = 1}, PAGES_OF(16)},
    {{"invariant, paged and bounded", INVARIANT, .kv_heads = 1}, PAGES_OF(16), .bounded = true},
    {{"invariant, in a window", .options = {.window = FAR_SET(800), .sinks = 4, .batch_invariant = true}}},
    {{"invariant, with patterns", INVARIANT, GROUPED, PATTERNS}, PAGES_OF(16), .bounded = true},
    {{"invariant, with ReRoPE", INVARIANT, REROPE}, PAGES_OF(16), .bounded = true},
};

/* Each of the others is compared with the first, in the sequences that they have in common. */
static const batch_case companies[] = {
    {SEQUENCES({1, 900}, {1, 1000}, {1, 120}, {1, 500}, {1, 2500}, {3, 1100}, {200, 200}, {20, 1300})},
    {SEQUENCES({1, 800}, {1, 1000}, {1, 120}, {1, 500})},
    {SEQUENCES({20, 1300}, {200, 200}, {0, 0}, {3, 1100}, {1, 2500}, {1, 500})},
    {SEQUENCES({1, 2500})},
    {SEQUENCES({3, 1100})},
    {SEQUENCES({20, 1300})},
    {SEQUENCES({1, 4000}, {1, 2500}, {333, 333}, {200, 200})},
    {SEQUENCES({1, 1000}, {1, 3}, {2, 9}, {1, 40}), .rounds = 4},
};

static test_batch in_company(batch_case spec, const batch_case *company)
{
    memcpy(spec.sequences, company->sequences, sizeof spec.sequences);
    spec.listed = company->listed;
    spec.rounds = company->rounds;
    return batch_create(spec);
}

static void vary_neighbours(const void *row, far_path path)
{
    const test_batch first = in_company(*(const batch_case *)row, companies);
    attend_and_judge_batch(rig.contexts[path], &first);
    for (int i = 1; i < COUNT(companies); i++) {
        const char *label = format("%s: company %d", far_path_name(path), i);
        const test_batch other = in_company(first.spec, &companies[i]);
        collect_from(path, &other, label);
        int compared = 0;
        for (const test_sequence *a = first.sequences; a < first.sequences + first.count; a++)
            for (const test_sequence *b = other.sequences; b < other.sequences + other.count; b++)
                if (strcmp(a->own.spec.name, b->own.spec.name) == 0) {
                    expect_same_sequence(a, b, label);
                    compared++;
                }
        ck_assert_int_gt(compared, 0);
    }
}

START_TEST(an_item_alone_has_the_bits_that_it_has_in_a_batch)
{
    static const int64_t queries[] = {1, 4, 20};
    for (int i = 0; i < COUNT(queries); i++) {
        const test_problem p =
            problem_create((test_case){"items", queries[i], 2500, INVARIANT, .batch = 9, .heads = 1});
        attend_and_judge(rig.contexts[_i], &p);

        far_attention alone = p.call;
        far_tensor *tensors[] = {&alone.q, &alone.k, &alone.v, &alone.out, &alone.lse};
        for (int t = 0; t < COUNT(tensors); t++)
            *tensors[t] = far_tensor_slice(*tensors[t], FAR_BATCH, 4, 1);
        const test_array own_out = array_slice("out", &p.out, FAR_BATCH, 4, 1);
        array_fill(&own_out, 0);
        expect_ok(far_attend(rig.contexts[_i], &alone, NULL));
        expect_same_bits(&p.out, "being alone");
        expect_same_bits(&p.lse, "being alone");
    }
}
END_TEST

PART_SUITE(invariance)
{
    for (const batch_case *row = with_unused_slots; row < with_unused_slots + COUNT(with_unused_slots); row++)
        add_row_across_paths(suite, row->base.reach, row->base.name, vary_unused_slots, row);
    for (const batch_case *row = invariant; row < invariant + COUNT(invariant); row++)
        add_row_across_paths(suite, row->base.reach, row->base.name, vary_neighbours, row);
    add_on_paths(suite, an_item_alone_has_the_bits_that_it_has_in_a_batch);
}

static const int32_t step_lengths[] = {130, 70, 1, 1, 5, 1, 17, 1, 2, 1};

#define ALL_STEPS SEQUENCES({229, 229})

static const batch_case stepped[] = {
    {{"steps over a padded cache", CAUSAL, GROUPED}, ALL_STEPS, .storage = RIGHT_PADDED},
    {{"steps over pages", CAUSAL, GROUPED}, ALL_STEPS, PAGES_OF(16)},
    {{"steps over vLLM's pages", CAUSAL, GROUPED, VLLM_PAGES}, ALL_STEPS, PAGES_OF(16)},
    {{"steps in a window", .options = {.window = FAR_SET(60), .sinks = 4}}, ALL_STEPS, PAGES_OF(8)},
    {{"steps with ReRoPE", CAUSAL, REROPE}, ALL_STEPS, PAGES_OF(16)},
};

/* Each step writes its own rows of what the reference takes as one call. */
static void prefill_then_decode(const void *row, far_path path)
{
    const test_batch b = batch_create(*(const batch_case *)row);
    if (refuses(path, &b.whole))
        return;
    blank_outputs(&b);
    int32_t seen = 0;
    for (int i = 0; i < COUNT(step_lengths); i++) {
        b.q_starts.entries[0] = seen;
        b.q_starts.entries[1] = b.k_lengths.entries[0] = seen += step_lengths[i];
        b.lists->max_queries = step_lengths[i];
        array_write(&b.q_starts);
        array_write(&b.k_lengths);
        attend(rig.contexts[path], &b.whole, (far_call){0});
    }
    expect_ok(far_finish(rig.contexts[path]));
    b.sequences->own.effort = 1;
    judge_batch(path, &b, 1, far_path_name(path));
}

START_TEST(steps_over_slices_equal_one_causal_call)
{
    const test_problem p = problem_create((test_case){"slices", 229, 229, CAUSAL, GROUPED});
    int64_t seen = 0;
    for (int i = 0; i < COUNT(step_lengths); seen += step_lengths[i++]) {
        far_attention step = p.call;
        step.q = far_tensor_slice(step.q, FAR_TOKENS, seen, step_lengths[i]);
        step.out = far_tensor_slice(step.out, FAR_TOKENS, seen, step_lengths[i]);
        step.lse = far_tensor_slice(step.lse, FAR_TOKENS, seen, step_lengths[i]);
        step.k = far_tensor_slice(step.k, FAR_TOKENS, 0, seen + step_lengths[i]);
        step.v = far_tensor_slice(step.v, FAR_TOKENS, 0, seen + step_lengths[i]);
        expect_ok(far_attend(rig.contexts[_i], &step, NULL));
    }
    judge(rig.contexts[_i], &p, "slices");
}
END_TEST

/* The stages of a row have the same queries. Only the last one names the row. */
static const batch_case staged[][2] = {
    {{{"cache"}, SEQUENCES({70, 200}, {1, 2100}, {0, 9}, {3, 0}, {5, 0}), PAGES_OF(16)},
     {{"cached pages, then new keys", CAUSAL}, SEQUENCES({70, 70}, {1, 1}, {0, 0}, {3, 3}, {5, 0})}},
    {{{"distant", .options = {.window = FAR_SET(90), .complement = true}, GROUPED}, DECODES, PAGES_OF(16)},
     {{"decodes in two stages", .options = {.window = FAR_SET(90)}, GROUPED}, DECODES, .storage = LEFT_PADDED}},
    {{{"dense", GROUPED}, SEQUENCES({300, 20}, {1, 9}), PAGES_OF(16)},
     {{"a stage with patterns", GROUPED, PATTERNS}, SEQUENCES({300, 300}, {1, 70}), PAGES_OF(16)}},
};

static void run_stages(const void *row, far_path path)
{
    const batch_case *specs = row;
    far_context *context = rig.contexts[path];
    const test_batch stages[] = {batch_create(specs[0]), batch_create(specs[1])};
    const far_attention *last = &stages[1].whole.call;
    const far_attention first = without_outputs(stages[0].whole.call), second = without_outputs(*last);
    far_state state = state_create(&stages->whole, PADDED).state;
    for (int fused = 0; fused <= 1; fused++) {
        blank_outputs(&stages[1]);
        expect_ok(far_stages_begin(context, &state, NULL));
        expect_ok(far_stages_append(context, &state, &first, NULL));
        expect_ok(far_stages_append(context, &state, fused ? last : &second, NULL));
        if (!fused)
            expect_ok(far_stages_finish(context, &state, &last->out, &last->lse, NULL));
        expect_ok(far_finish(context));
        judge_batch(path, stages, COUNT(stages), format("%s, %s", far_path_name(path), fused ? "fused" : "finished"));
    }
}

PART_SUITE(steps)
{
    for (int i = 0; i < COUNT(stepped); i++)
        add_row_across_paths(suite, stepped[i].base.reach, stepped[i].base.name, prefill_then_decode, &stepped[i]);
    add_on_paths(suite, steps_over_slices_equal_one_causal_call);
    for (int i = 0; i < COUNT(staged); i++)
        add_row_across_paths(suite, staged[i][1].base.reach, staged[i][1].base.name, run_stages, staged[i]);
}

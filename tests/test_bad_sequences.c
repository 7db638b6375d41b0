/* Every bad argument that has to do with sequences, pages or quantised types gets an error that names it, and nothing
 * is written. */
#include "support/batch_harness.h"
#include "support/refused.h"

#include <math.h>

/* Like REFUSED, with `s` as a copy of the call's sequences. */
#define LISTS_REFUSED(cause, ...) \
    do { \
        far_sequences s = *p.call.sequences; \
        REFUSED(cause, a.sequences = &s, __VA_ARGS__); \
    } while (0)

static test_problem valid_batch(test_case base, key_storage storage)
{
    base.name = "valid";
    const batch_case spec = {base, SEQUENCES({5, 9}, {1, 20}, {6, 6}), .storage = storage, .page_size = 8};
    return batch_create(spec).whole;
}

static far_tensor list_of_shape(const int64_t shape[FAR_AXES])
{
    return array_create("list", FAR_I32, shape, PADDED).tensor;
}

static const char *const list_names[] = {"q_starts", "k_starts", "k_lengths", "q_offsets", "page_table"};

static far_tensor *list_in(far_sequences *s, int index)
{
    return (far_tensor *[]){&s->q_starts, &s->k_starts, &s->k_lengths, &s->q_offsets, &s->page_table}[index];
}

START_TEST(malformed_lists)
{
    const char *name = list_names[_i];
    const bool paged = strcmp(name, "page_table") == 0;
    const batch_case spec = {
        {"valid"}, SEQUENCES({5, 9, {2}}, {1, 20}, {6, 6}), .storage = paged ? PAGED : LEFT_PADDED, .page_size = 8};
    const test_problem p = batch_create(spec).whole;
    LISTS_REFUSED(name, list_in(&s, _i)->type = FAR_F32);
    LISTS_REFUSED(name, list_in(&s, _i)->type = FAR_NO_TYPE);
    LISTS_REFUSED(name, list_in(&s, _i)->buffer = NULL);
    LISTS_REFUSED(name, list_in(&s, _i)->offset++);
    LISTS_REFUSED(name, list_in(&s, _i)->offset += 1 << 20);
    LISTS_REFUSED(name, list_in(&s, _i)->strides[FAR_BATCH] = -1);
    LISTS_REFUSED(name, list_in(&s, _i)->shape[FAR_BATCH] = 0);
    LISTS_REFUSED(name, list_in(&s, _i)->shape[FAR_BATCH] = -1);
    LISTS_REFUSED(name, list_in(&s, _i)->shape[FAR_HEADS] = 2);
    LISTS_REFUSED(name, list_in(&s, _i)->shape[FAR_DIM] = 2);
    LISTS_REFUSED("overlaps", list_in(&s, _i)->buffer = a.out.buffer);
}
END_TEST

START_TEST(lists_that_disagree)
{
    const test_problem p = valid_batch((test_case){0}, RIGHT_PADDED);
    LISTS_REFUSED("k_lengths", s.k_lengths.shape[FAR_BATCH] = 2);
    LISTS_REFUSED("k_starts", s.k_starts = list_of_shape(SHAPE(2, 1, 1, 1)));
    LISTS_REFUSED("k_starts", s.k_starts = s.k_lengths, s.k_lengths = (far_tensor){0});
    LISTS_REFUSED("q_offsets", s.q_offsets = s.q_starts);
    LISTS_REFUSED("q_offset", s.q_offsets = s.k_lengths, a.q_offset.set = true);
    LISTS_REFUSED("k", a.k.shape[FAR_BATCH] = a.v.shape[FAR_BATCH] = 2);
    LISTS_REFUSED("k", a.k.shape[FAR_BATCH] = a.v.shape[FAR_BATCH] = 2, s.k_starts = s.k_lengths);
    LISTS_REFUSED("q_starts", a.q.shape[FAR_BATCH] = 3, a.q.strides[FAR_BATCH] = 0);
    LISTS_REFUSED("sequences", s.q_starts.shape[FAR_BATCH] = FAR_MAX_SEQUENCES + 2, s.q_starts.strides[FAR_BATCH] = 0);
    LISTS_REFUSED("vllm_layout", s.vllm_layout = true);
    LISTS_REFUSED("max_queries", s.max_queries = -1);
    LISTS_REFUSED("max_keys", s.max_keys = -1);
    LISTS_REFUSED("bias", s.max_keys = 20, a.bias = array_create("bias", FAR_F32, SHAPE(1, 1, 1, 21), PADDED).tensor);
}
END_TEST

START_TEST(bad_pages)
{
    const test_problem p = valid_batch((test_case){0}, PAGED);
    LISTS_REFUSED("k_lengths", s.k_lengths = (far_tensor){0});
    LISTS_REFUSED("k_starts", s.k_starts = s.k_lengths);
    LISTS_REFUSED("page_table", s.page_table.shape[FAR_BATCH] = 2);
    REFUSED("k", a.k.shape[FAR_TOKENS] = a.v.shape[FAR_TOKENS] = 0);
    REFUSED("v", a.v.shape[FAR_TOKENS] = 4);
    REFUSED("v", a.v.shape[FAR_BATCH]--);
    LISTS_REFUSED("vllm_layout", s.vllm_layout = true);
}
END_TEST

START_TEST(bad_vllm_pages)
{
    const test_problem p = valid_batch((test_case){VLLM_PAGES}, PAGED);
    REFUSED("vllm_layout", a.k.type = FAR_Q8_0);
    REFUSED("vllm_layout", a.v.type = FAR_Q4_0);
    REFUSED("vllm_layout", a.v.strides[FAR_TOKENS]++);
    REFUSED("vllm_layout", a.q.shape[FAR_DIM] = a.k.shape[FAR_DIM] = a.k.strides[FAR_TOKENS] = 12);
}
END_TEST

START_TEST(bad_quantised_tensors)
{
    const test_problem p = problem_create((test_case){"valid", 6, 6, .k.type = FAR_Q8_0, .v.type = FAR_E4M3});
    REFUSED("q", a.q.type = FAR_E4M3);
    REFUSED("out", a.out.type = FAR_E5M2);
    REFUSED("bias", a.bias = a.v, a.bias.shape[FAR_DIM] = 6);
    REFUSED("32", a.q.shape[FAR_DIM] = a.k.shape[FAR_DIM] = 48);
    REFUSED("32", a.k.strides[FAR_TOKENS] = 80);
    REFUSED("k", a.k.strides[FAR_DIM] = 0);
    REFUSED("k", a.k.offset++);
    REFUSED("k_scale", a.k_scale.value = 2);
    REFUSED("v_scale", a.v_scale.value = 2, a.v = a.k);

    static const double scales[] = {0, -1, NAN, INFINITY, 1e300, 1e-300};
    for (int i = 0; i < COUNT(scales); i++) {
        REFUSED("v_scale", a.v_scale = (far_optional_real)FAR_SET(scales[i]));
        REFUSED("k_scale", a.k = a.v, a.k_scale = (far_optional_real)FAR_SET(scales[i]));
    }
}
END_TEST

START_TEST(bad_patterns_for_a_batch)
{
    const test_problem p = valid_batch((test_case){.sparse = {{{ESTIMATED(40, 50)}, {SELECTED(2)}}}}, PAGED);
    far_sparse sparse = *p.call.sparse;
    REFUSED("prompts", sparse.prompts = -1, a.sparse = &sparse);
    REFUSED("prompts", sparse.prompts = 4, a.sparse = &sparse);
    LISTS_REFUSED("q_offsets", s.q_offsets = s.k_lengths);

    const far_tensor lists = list_of_shape(SHAPE(3, 2, 1, 64));
    expect_invalid(far_estimate_lines(CONTEXT, &p.call, &(far_lines){lists, lists}, NULL), "sequences");
    expect_invalid(far_select_blocks(CONTEXT, &p.call, &lists, NULL), "sequences");
    expect_nothing_written(&p);
}
END_TEST

START_TEST(options_for_a_batch_without_one)
{
    const test_problem p = problem_create((test_case){"valid", 6, 6, .sparse = {{{STREAMING(1, 2)}}}});
    const far_pattern *pattern = p.call.sparse->patterns;
    REFUSED("after_prefix", a.sparse = &(far_sparse){pattern, 1, .after_prefix = true});
    REFUSED("prompts", a.sparse = &(far_sparse){pattern, 1, .prompts = 1});
}
END_TEST

START_TEST(prepared_pairs_over_pages)
{
    const test_problem p = valid_batch((test_case){.rerope = {4, .prepared = true}}, PAGED);
    expect_invalid_attention(&p, &p.call, "distant_k");
}
END_TEST

START_TEST(key_scores_of_a_batch)
{
    const test_problem p = valid_batch((test_case){0}, PACKED_KEYS);
    const test_array scores = array_create("scores", FAR_F32, SHAPE(1, 2, p.call.k.shape[FAR_TOKENS], 1), PADDED);
    const test_state s = state_create(&p, PADDED);
    expect_invalid(far_stages_scores(CONTEXT, &s.state, &p.call, &scores.tensor, NULL), "sequences");
    expect_untouched(&scores);
}
END_TEST

SUITE("bad_sequences")
{
    add_rows(suite, malformed_lists, COUNT(list_names));
    add_test(suite, lists_that_disagree);
    add_test(suite, bad_pages);
    add_test(suite, bad_vllm_pages);
    add_test(suite, bad_quantised_tensors);
    add_test(suite, bad_patterns_for_a_batch);
    add_test(suite, options_for_a_batch_without_one);
    add_test(suite, prepared_pairs_over_pages);
    add_test(suite, key_scores_of_a_batch);
}

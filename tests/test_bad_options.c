/* Every bad score option gets an error that names it, and nothing is written. */
#include "support/refused.h"
#include "support/scoring.h"

#include <math.h>

static test_problem valid_problem(void)
{
    const test_case host = {"valid",
                            5,
                            7,
                            {.causal = true},
                            .batch = 3,
                            .heads = 4,
                            .kv_heads = 2,
                            .prefix = {FAR_BOOL},
                            .matrix = {FAR_F32}};
    return problem_create(with_options_of(host, &all_options));
}

START_TEST(the_unspoilt_call_is_taken)
{
    const test_problem p = valid_problem();
    attend(CONTEXT, &p, (far_call){.prepare = true});
}
END_TEST

START_TEST(numbers_out_of_range)
{
    const test_problem p = valid_problem();
    const double never_right[] = {-1, NAN, INFINITY, -INFINITY};
    for (int i = 0; i < COUNT(never_right); i++) {
        REFUSED("softcap", a.softcap = never_right[i]);
        REFUSED("dropout.rate", a.dropout.rate = never_right[i]);
        REFUSED("max_bias", a.alibi = (far_alibi){never_right[i]});
    }
    REFUSED("softcap", a.softcap = 1e-7);
    REFUSED("softcap", a.softcap = 1e10);
    REFUSED("dropout.rate", a.dropout.rate = 1);
    REFUSED("matrix_kind", a.matrix_kind = (far_matrix_kind)4);
    REFUSED("matrix_kind", a.matrix_kind = (far_matrix_kind)-1);
    REFUSED("q_offset", a.q_offset.value = (INT64_C(1) << 30) + 1);
    REFUSED("q_offset", a.q_offset.value = INT64_MIN);
}
END_TEST

START_TEST(options_that_conflict)
{
    const test_problem p = valid_problem();
    REFUSED("alibi.max_bias", a.alibi.max_bias = 8);
    REFUSED("alibi.scales_bias", a.alibi = (far_alibi){.scales_bias = true});
    REFUSED("alibi.scales_bias", a.alibi.scales_bias = true, a.bias = (far_tensor){0});
    REFUSED("prefix", a.causal = false);
    REFUSED("prefix", a.window.value = 3);
    REFUSED("prefix", a.sparse = (&(far_sparse){&(far_pattern){FAR_DENSE}, 1}));
    REFUSED("q_sequence_ids", a.q_sequence_ids = (far_tensor){0});
    REFUSED("k_sequence_ids", a.k_sequence_ids = (far_tensor){0});
    REFUSED("matrix_kind", a.matrix = (far_tensor){0}, a.matrix_kind = FAR_LOGITS);
}
END_TEST

static const struct {
    const char *name;
    size_t offset;
    far_type wrong_type;
} tensors[] = {
    {"bias", offsetof(far_attention, bias), FAR_BOOL},
    {"mask", offsetof(far_attention, mask), FAR_F16},
    {"prefix", offsetof(far_attention, prefix), FAR_I32},
    {"q_sequence_ids", offsetof(far_attention, q_sequence_ids), FAR_F32},
    {"k_sequence_ids", offsetof(far_attention, k_sequence_ids), FAR_BOOL},
    {"alibi.slopes", offsetof(far_attention, alibi.slopes), FAR_F16},
    {"sink_logits", offsetof(far_attention, sink_logits), FAR_BF16},
    {"matrix", offsetof(far_attention, matrix), FAR_E4M3},
};

static far_tensor *tensor_of(far_attention *call, int index) { return (void *)((char *)call + tensors[index].offset); }

START_TEST(malformed_tensors)
{
    const test_problem p = valid_problem();
    const char *name = tensors[_i].name;
    REFUSED(name, tensor_of(&a, _i)->type = tensors[_i].wrong_type);
    REFUSED(name, tensor_of(&a, _i)->type = FAR_NO_TYPE);
    REFUSED(name, tensor_of(&a, _i)->buffer = NULL);
    REFUSED(name, tensor_of(&a, _i)->offset += 1 << 20);
    REFUSED(name, tensor_of(&a, _i)->buffer = a.out.buffer, tensor_of(&a, _i)->offset = a.out.offset);
    for (int axis = 0; axis < FAR_AXES; axis++) {
        REFUSED(name, tensor_of(&a, _i)->shape[axis]++, tensor_of(&a, _i)->strides[axis] = 0);
        REFUSED(name, tensor_of(&a, _i)->shape[axis] = -1);
    }
}
END_TEST

START_TEST(shapes_that_cannot_broadcast)
{
    const test_problem p = valid_problem();
    for (int axis = FAR_BATCH; axis < FAR_DIM; axis++) {
        REFUSED("bias", a.bias.shape[axis]--);
        REFUSED("mask", a.mask.shape[axis]--);
    }
    for (int axis = 0; axis < FAR_AXES; axis++)
        REFUSED("matrix", a.matrix.shape[axis] = 1);
    REFUSED("matrix", a.matrix.strides[FAR_TOKENS] = 0);
    REFUSED("prefix", a.prefix.shape[FAR_BATCH]--);
    REFUSED("q_sequence_ids", a.q_sequence_ids.shape[FAR_TOKENS] = 1);
    REFUSED("k_sequence_ids", a.k_sequence_ids.shape[FAR_TOKENS]--);
    REFUSED("alibi.slopes", a.alibi.slopes.shape[FAR_HEADS] = 2);
    REFUSED("sink_logits", a.sink_logits.shape[FAR_HEADS] = 1);
}
END_TEST

START_TEST(stages_take_no_matrix)
{
    test_problem p = valid_problem();
    test_state s = state_create(&p, PADDED);
    const test_array scores = scores_create(&p, PADDED);
    p.call.dropout.rate = 0;
    expect_invalid(far_stages_append(CONTEXT, &s.state, &p.call, NULL), "matrix");
    expect_invalid(far_stages_scores(CONTEXT, &s.state, &p.call, &scores.tensor, NULL), "matrix");
    expect_state_untouched(&s);
    expect_untouched(&scores);
    expect_nothing_written(&p);
}
END_TEST

START_TEST(bad_requests_for_slopes)
{
    float slope = 7;
    expect_invalid(far_alibi_slopes(-1, 8, &slope), "heads");
    expect_invalid(far_alibi_slopes(1, 0, &slope), "max_bias");
    expect_invalid(far_alibi_slopes(1, NAN, &slope), "max_bias");
    expect_invalid(far_alibi_slopes(1, 8, NULL), "slopes");
    expect_ok(far_alibi_slopes(0, 8, &slope));
    ck_assert_float_eq(slope, 7);
}
END_TEST

SUITE("bad_options")
{
    add_test(suite, the_unspoilt_call_is_taken);
    add_test(suite, numbers_out_of_range);
    add_test(suite, options_that_conflict);
    add_rows(suite, malformed_tensors, COUNT(tensors));
    add_test(suite, shapes_that_cannot_broadcast);
    add_test(suite, stages_take_no_matrix);
    add_test(suite, bad_requests_for_slopes);
}

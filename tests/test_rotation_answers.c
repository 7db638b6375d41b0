/* Cosines and sines from outside the project, which hold the reference to account as well as the library. */
#include "support/harness.h"
#include "support/rotation.h"

enum { DIM = 128, PAIRS = DIM / 2, SAMPLES = 5 };

/* Turning (1, 0) in every pair gives a row of cosines, then one of sines. */
static const float *table_row(far_rope rope, int64_t position)
{
    const test_rotation r = rotation_create((rotation_case){
        "unit pairs", rope, {FAR_SET(position)}, .batch = 1, .heads = 1, .tokens = 1, .dim = DIM, .type = FAR_F32});
    for (int d = 0; d < DIM; d++)
        r.x.values[d] = d < PAIRS ? 1 : 0;
    array_write(&r.x);
    rotate_and_judge(&r);
    return r.out.values;
}

static void expect_turn(const float *row, int pair, const double cos_and_sin[2], double bound)
{
    ck_assert_double_eq_tol(row[pair], cos_and_sin[0], bound);
    ck_assert_double_eq_tol(row[PAIRS + pair], cos_and_sin[1], bound);
}

/* Angles that are worked out in f32 are off by 1e-2 here: https://github.com/kekzl/imp/issues/1316 */
START_TEST(angles_do_not_drift)
{
    expect_turn(table_row((far_rope){0}, 131071), 0, (double[]){-0.817983, -0.575242}, 2e-6);
    expect_turn(table_row((far_rope){0}, 1048575), 0, (double[]){0.788042, -0.615621}, 2e-6);
}
END_TEST

/* What LlamaRotaryEmbedding of Hugging Face transformers 5.17.0 printed for these pairs at position 1000 of 8192. */
static const int sampled_pairs[SAMPLES] = {16, 24, 32, 44, 63};

static const struct {
    far_rope rope;
    double turns[SAMPLES][2];
} printed[] = {
    {{.scaling = FAR_ROPE_LINEAR, .factor = 4},
     {{0.991203, -0.132352}, {-0.051690, 0.998663}, {-0.801144, 0.598472}, {0.902796, 0.430070}, {0.999583, 0.028866}}},
    {{.scaling = FAR_ROPE_DYNAMIC, .factor = 4, .trained_length = 2048, .length = 8192},
     {{-0.290207, 0.956964}, {0.787654, -0.616117}, {-0.911459, 0.411392}, {0.956368, 0.292164}, {0.999961, 0.008883}}},
    {{.scaling = FAR_ROPE_LLAMA3, .base = 500000, .factor = 8, .trained_length = 8192},
     {{0.995671, -0.092948}, {0.532301, 0.846555}, {0.865401, 0.501080}, {0.999886, 0.015096}, {1.000000, 0.000307}}},
    {{.scaling = FAR_ROPE_YARN, .factor = 8, .trained_length = 4096},
     {{1.041633, -0.611661}, {-0.742831, 0.952540}, {1.145996, -0.381866}, {1.137996, 0.405084}, {1.207818, 0.017436}}},
};

/* Their angles are f32, and reach 100 here, where a step of f32 is 8e-6. */
static const double printed_bound = 2e-5;

START_TEST(tables_are_those_of_transformers)
{
    const float *row = table_row(printed[_i].rope, 1000);
    for (int i = 0; i < SAMPLES; i++)
        expect_turn(row, sampled_pairs[i], printed[_i].turns[i], printed_bound);
}
END_TEST

SUITE("rotation_answers")
{
    add_test(suite, angles_do_not_drift);
    add_rows(suite, tables_are_those_of_transformers, COUNT(printed));
}

/* Inputs and outputs of the original Triton kernels, recorded on an H100. */
#include "support/harness.h"
#include "support/recorded.h"

#include <math.h>

/* The recorded results lie within 1.3e-3 of float64 themselves, and ours may lie 2e-3 from it. */
static const double recorded_bound = 4e-3;

static test_array load(const char *set, const char *name)
{
    const npy_array *file = recorded_file(format("golden/%s/%s.npy", set, name));
    const int64_t *shape = file->shape;
    if (file->type == NPY_INT32)
        return recorded_array(name, file, SHAPE(shape[0], shape[1], 1, shape[2]));
    return recorded_array(name, file, SHAPE(shape[0], shape[1], shape[2], file->rank > 3 ? shape[3] : 1));
}

static json_t *parameters(const char *set) { return recorded_json(format("golden/%s/params.json", set)); }

static test_array output_like(const test_array *recorded, far_type type)
{
    return array_create(recorded->name, type, recorded->tensor.shape, PADDED);
}

/* Each row's error is taken relative to the recorded row's length, or to `least_length` if that is more. */
static void expect_as_recorded(const test_array *got, const test_array *recorded, double least_length)
{
    const int64_t dim = recorded->tensor.shape[FAR_DIM];
    for (int64_t row = 0; row < array_rows(recorded); row++) {
        double error = 0, length = 0;
        for (int64_t i = row * dim; i < (row + 1) * dim; i++) {
            error = hypot(error, got->values[i] - recorded->values[i]);
            length = hypot(length, recorded->values[i]);
        }
        if (!(error <= recorded_bound * fmax(length, least_length)))
            ck_abort_msg("row %d of %s is off by %.3g of %.3g", (int)row, recorded->name, error, length);
    }
}

static void expect_recorded_output(far_context *context, const char *set, far_attention call)
{
    const test_array recorded = load(set, "out"), out = output_like(&recorded, FAR_F16);
    call.q = load(set, "q").tensor;
    call.k = load(set, "k").tensor;
    call.v = load(set, "v").tensor;
    call.out = out.tensor;
    expect_ok(far_attend(context, &call, NULL));
    array_read(&out);
    expect_as_recorded(&out, &recorded, 0);
}

START_TEST(streaming)
{
    if (lacks_data())
        return;
    json_int_t sinks = 0, window = 0;
    ck_assert_int_eq(json_unpack(parameters("streaming"), "{s:I, s:I}", "n_init", &sinks, "n_local", &window), 0);
    expect_recorded_output(rig.contexts[_i], "streaming", (far_attention){.window = FAR_SET(window), .sinks = sinks});
    const far_sparse sparse = {&(far_pattern){STREAMING(sinks, window)}, 1};
    expect_recorded_output(rig.contexts[_i], "streaming", (far_attention){.sparse = &sparse});
}
END_TEST

START_TEST(vertical_slash)
{
    if (lacks_data())
        return;
    const far_lines lines = {load("vertical_slash", "columns").tensor, load("vertical_slash", "offsets").tensor};
    const far_sparse sparse = {&(far_pattern){FAR_VERTICAL_SLASH}, 1, lines};
    expect_recorded_output(rig.contexts[_i], "vertical_slash", (far_attention){.sparse = &sparse});
}
END_TEST

START_TEST(block_sparse)
{
    if (lacks_data())
        return;
    json_int_t keep = 0;
    ck_assert_int_eq(json_unpack(parameters("block_sparse"), "{s:I}", "keep", &keep), 0);
    const far_sparse sparse = {&(far_pattern){SELECTED(keep)}, 1};
    expect_recorded_output(rig.contexts[_i], "block_sparse", (far_attention){.sparse = &sparse});
}
END_TEST

static void expect_recorded_rerope(far_context *context, const char *set)
{
    json_int_t window = 0;
    double base = 0;
    int causal = 0;
    ck_assert_int_eq(
        json_unpack(parameters(set), "{s:I, s:F, s:b}", "window", &window, "base", &base, "causal", &causal), 0);
    const far_rerope rerope = {window, .rope.base = base};
    expect_recorded_output(context, set, (far_attention){.causal = causal, .rerope = &rerope});
}

START_TEST(rerope)
{
    if (lacks_data())
        return;
    expect_recorded_rerope(rig.contexts[_i], "rerope_causal");
    expect_recorded_rerope(rig.contexts[_i], "rerope_full");
}
END_TEST

static far_attention recorded_stage(int index)
{
    json_int_t offset = 0, size = 0;
    int complement = 0;
    ck_assert_int_eq(json_unpack(parameters("stages"), "{s:{s:I, s:I, s:b}}", format("stage%d", index), "offset",
                                 &offset, "size", &size, "complement", &complement),
                     0);
    return (far_attention){
        .q = load("stages", format("q%d", index)).tensor,
        .k = load("stages", format("k%d", index)).tensor,
        .v = load("stages", format("v%d", index)).tensor,
        .q_offset = FAR_SET(offset),
        .window = FAR_SET(size),
        .complement = complement,
    };
}

START_TEST(stages)
{
    if (lacks_data())
        return;
    far_context *context = rig.contexts[_i];
    const far_attention calls[] = {recorded_stage(0), recorded_stage(1)};
    const test_array recorded_out = load("stages", "out"), recorded_lse = load("stages", "lse_base2");
    const test_problem p = {.out = output_like(&recorded_out, FAR_F16), .lse = output_like(&recorded_lse, FAR_F32)};

    far_state state = state_create(&p, PADDED).state;
    expect_ok(far_stages_begin(context, &state, NULL));
    for (int i = 0; i < COUNT(calls); i++)
        expect_ok(far_stages_append(context, &state, &calls[i], NULL));
    expect_ok(far_stages_finish(context, &state, &p.out.tensor, &p.lse.tensor, NULL));
    array_read(&p.out);
    expect_as_recorded(&p.out, &recorded_out, 0);
    array_read(&p.lse);
    for (int64_t row = 0; row < array_rows(&p.lse); row++)
        ck_assert_double_eq_tol(p.lse.values[row], recorded_lse.values[row] * M_LN2, recorded_bound);

    for (int i = 0; i < COUNT(calls); i++) {
        const test_array recorded = load("stages", format("scores%d", i)), scores = output_like(&recorded, FAR_F32);
        expect_ok(far_stages_scores(context, &state, &calls[i], &scores.tensor, NULL));
        array_read(&scores);
        expect_as_recorded(&scores, &recorded, 0x1p-14); /* where the recorded f16 runs out of digits */
    }
}
END_TEST

SUITE("golden")
{
    add_on_paths(suite, streaming);
    add_on_paths(suite, stages);
    add_on_paths(suite, vertical_slash);
    add_on_paths(suite, block_sparse);
    add_on_paths(suite, rerope);
}

/* ONNX's own test vectors for its RotaryEmbedding operator. */
#include "support/harness.h"
#include "support/recorded.h"

/* Outputs lie below 2, and ONNX made them in f32 too. */
static const double recorded_bound = 1e-6;

static const char *const rotary_sets[] = {
    "",
    "_3d_input",
    "_interleaved",
    "_no_position_ids",
    "_no_position_ids_interleaved",
    "_no_position_ids_rotary_dim",
    "_with_interleaved_rotary_dim",
    "_with_rotary_dim",
};

static const npy_array *file_of(const char *folder, const char *name)
{
    return recorded_file(format("%s/%s.npy", folder, name));
}

/* [positions, pairs], or [batch, tokens, pairs] where there are no ids. */
static far_tensor table_of(const char *folder, const char *name)
{
    const npy_array *file = file_of(folder, name);
    const int64_t *last_two = file->shape + file->rank - 2;
    return recorded_array(name, file, SHAPE(file->rank == 3 ? file->shape[0] : 1, 1, last_two[0], last_two[1])).tensor;
}

static far_tensor with_heads_and_tokens_swapped(far_tensor tensor)
{
    far_tensor swapped = tensor;
    for (int axis = FAR_HEADS; axis <= FAR_TOKENS; axis++) {
        swapped.shape[axis] = tensor.shape[FAR_HEADS + FAR_TOKENS - axis];
        swapped.strides[axis] = tensor.strides[FAR_HEADS + FAR_TOKENS - axis];
    }
    return swapped;
}

START_TEST(rotary_embedding)
{
    if (lacks_data())
        return;
    const char *folder = format("onnx/test_rotary_embedding%s", rotary_sets[_i]);
    json_int_t heads = 0, interleaved = 0, width = 0;
    json_t *has_ids = NULL;
    ck_assert_int_eq(json_unpack(recorded_json(format("%s/attrs.json", folder)), "{s:{s?I, s?I, s?I !}, s:{s?o}}",
                                 "attrs", "num_heads", &heads, "interleaved", &interleaved, "rotary_embedding_dim",
                                 &width, "inputs", "position_ids", &has_ids),
                     0);

    /* With num_heads the input is [batch, tokens, heads x dim]. */
    const npy_array *input = file_of(folder, "input");
    const int64_t *shape = input->shape;
    const test_array x = recorded_array("x", input, heads ? SHAPE(shape[0], shape[1], heads, shape[2] / heads) : shape);
    far_rotation call = {
        .x = heads ? with_heads_and_tokens_swapped(x.tensor) : x.tensor,
        .rope = {width, interleaved, .cos = table_of(folder, "cos_cache"), .sin = table_of(folder, "sin_cache")},
    };
    if (has_ids) {
        const npy_array *ids = file_of(folder, "position_ids");
        call.positions.ids = recorded_array("ids", ids, SHAPE(ids->shape[0], 1, ids->shape[1], 1)).tensor;
    }
    expect_ok(far_rotate(rig.contexts[FAR_PATH_AUTO], &call, NULL));

    array_read(&x);
    const float *recorded = file_of(folder, "output")->data;
    for (int64_t i = 0; i < npy_elements(input); i++)
        ck_assert_double_eq_tol(x.values[i], recorded[i], recorded_bound);
}
END_TEST

SUITE("onnx") { add_rows(suite, rotary_embedding, COUNT(rotary_sets)); }

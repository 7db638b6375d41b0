/* ONNX's own test vectors for its RotaryEmbedding and Attention operators. */
#include "support/harness.h"
#include "support/recorded.h"

#include <glob.h>
#include <math.h>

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

/* One case of the Attention operator, as a runtime would run it. */
typedef struct node {
    const char *folder;
    far_context *context;
    json_t *inputs, *outputs;
    double relative_bound, absolute_bound;
    json_int_t heads, kv_heads; /* where tensors are [batch, tokens, heads x dim] */
    far_attention call;
} node;

static bool has_input(const node *n, const char *name) { return json_object_get(n->inputs, name); }

/* Axes line up from the last, as they do when ONNX broadcasts. */
static test_array array_of(const node *n, const char *name)
{
    const npy_array *file = file_of(n->folder, name);
    int64_t shape[FAR_AXES] = {1, 1, 1, 1};
    memcpy(shape + FAR_AXES - file->rank, file->shape, (size_t)file->rank * sizeof *shape);
    return recorded_array(name, file, shape);
}

static test_array headed_array_of(const node *n, const char *name, int64_t heads)
{
    const npy_array *file = file_of(n->folder, name);
    const int64_t *shape = file->shape;
    return heads ? recorded_array(name, file, SHAPE(shape[0], shape[1], heads, shape[2] / heads)) : array_of(n, name);
}

static far_tensor view_of(const node *n, test_array array)
{
    return n->heads ? with_heads_and_tokens_swapped(array.tensor) : array.tensor;
}

static void read_attributes(node *n)
{
    static const far_matrix_kind modes[] = {FAR_SCALED_LOGITS, FAR_CAPPED_LOGITS, FAR_LOGITS, FAR_WEIGHTS};
    far_attention *a = &n->call;
    json_t *attributes = NULL;
    json_int_t causal = 0, left = -1, right = -1, mode = 0, precision = 0;
    ck_assert_int_eq(json_unpack(recorded_json(format("%s/attrs.json", n->folder)), "{s:o, s:o, s:o, s:F, s:F}",
                                 "attrs", &attributes, "inputs", &n->inputs, "outputs", &n->outputs, "rtol",
                                 &n->relative_bound, "atol", &n->absolute_bound),
                     0);

    /* The softmax is in f32 whatever the precision, and must meet the bounds so. */
    ck_assert_int_eq(json_unpack(attributes, "{s?I, s?I, s?I, s?I, s?I, s?I, s?I, s?F, s?F !}", "q_num_heads",
                                 &n->heads, "kv_num_heads", &n->kv_heads, "is_causal", &causal, "left_window_size",
                                 &left, "right_window_size", &right, "qk_matmul_output_mode", &mode,
                                 "softmax_precision", &precision, "scale", &a->scale.value, "softcap", &a->softcap),
                     0);
    a->causal = causal;
    if (left >= 0)
        a->window_left = (far_optional_int)FAR_SET(left);
    if (right >= 0)
        a->window_right = (far_optional_int)FAR_SET(right);
    if (json_object_get(n->outputs, "qk_matmul_output"))
        a->matrix_kind = modes[mode];
}

/* What the node should write, with what it should hold. */
typedef struct output {
    test_array array;
    const float *recorded;
} output;

static output output_like(test_array recorded)
{
    const output made = {recorded, test_copy(recorded.values, array_bytes(&recorded))};
    array_poison(&made.array);
    return made;
}

static void expect_recorded(const node *n, const output *o)
{
    array_read(&o->array);
    for (size_t i = 0; i < array_bytes(&o->array) / sizeof(float); i++) {
        const double got = o->array.values[i], recorded = o->recorded[i];
        const double bound = isinf(recorded) ? 0 : n->absolute_bound + n->relative_bound * fabs(recorded);
        if (got != recorded && !(fabs(got - recorded) <= bound))
            ck_abort_msg("%s: %s is %.8g, not %.8g, at %s", n->folder, o->array.name, got, recorded,
                         array_place(&o->array, i));
    }
}

static void write_cache(const node *n, far_tensor k, far_tensor v, const output present[2], int64_t first)
{
    const far_kv_write write = {k, v, far_tensor_slice(present[0].array.tensor, FAR_TOKENS, first, k.shape[FAR_TOKENS]),
                                far_tensor_slice(present[1].array.tensor, FAR_TOKENS, first, v.shape[FAR_TOKENS])};
    expect_ok(far_write_kv(n->context, &write, NULL));
}

/* The present keys and values are the past ones and then the new, and the queries stand after the past. */
static void append_to_past(node *n, output present[2])
{
    const far_tensor past_k = array_of(n, "past_key").tensor;
    present[0] = output_like(array_of(n, "present_key"));
    present[1] = output_like(array_of(n, "present_value"));
    write_cache(n, past_k, array_of(n, "past_value").tensor, present, 0);
    write_cache(n, n->call.k, n->call.v, present, past_k.shape[FAR_TOKENS]);
    n->call.k = present[0].array.tensor;
    n->call.v = present[1].array.tensor;
    n->call.q_offset.value = past_k.shape[FAR_TOKENS];
}

/* With lengths, the last query stands at each sequence's last key, which is the default. */
static void use_lengths(node *n)
{
    const npy_array *lengths = file_of(n->folder, "nonpad_kv_seqlen");
    const far_sequences lists = {.k_lengths =
                                     recorded_array("lengths", lengths, SHAPE(lengths->shape[0], 1, 1, 1)).tensor};
    n->call.sequences = test_copy(&lists, sizeof lists);
    n->call.q_offset = (far_optional_int){0};
}

/* The same call with lengths, which spares the slower path four builds: it then has one kernel for both kinds of case.
 */
static void use_full_lengths(node *n)
{
    const test_array lengths = array_create("lengths", FAR_I32, SHAPE(n->call.k.shape[FAR_BATCH], 1, 1, 1), PADDED);
    for (int64_t i = 0; i < array_rows(&lengths); i++)
        lengths.entries[i] = (int32_t)n->call.k.shape[FAR_TOKENS];
    array_write(&lengths);
    n->call.sequences = test_copy(&(far_sequences){.k_lengths = lengths.tensor}, sizeof(far_sequences));
}

static void run_attention(const void *folder, far_path path)
{
    node n = {folder, rig.contexts[path], .call.q_offset = FAR_SET(0)};
    far_attention *a = &n.call;
    read_attributes(&n);
    a->q = view_of(&n, headed_array_of(&n, "Q", n.heads));
    a->k = view_of(&n, headed_array_of(&n, "K", n.kv_heads));
    a->v = view_of(&n, headed_array_of(&n, "V", n.kv_heads));

    output outputs[4];
    int count = 0;
    outputs[count++] = output_like(headed_array_of(&n, "Y", n.heads));
    a->out = view_of(&n, outputs[0].array);
    if (json_object_get(n.outputs, "qk_matmul_output")) {
        outputs[count] = output_like(array_of(&n, "qk_matmul_output"));
        a->matrix = outputs[count++].array.tensor;
    }
    if (has_input(&n, "past_key")) {
        append_to_past(&n, outputs + count);
        count += 2;
    }
    if (has_input(&n, "nonpad_kv_seqlen"))
        use_lengths(&n);
    else if (path == FAR_PATH_GENERIC)
        use_full_lengths(&n);
    if (has_input(&n, "attn_mask")) {
        const far_tensor mask = array_of(&n, "attn_mask").tensor;
        *(mask.type == FAR_BOOL ? &a->mask : &a->bias) = mask;
    }

    expect_ok(far_attend(n.context, a, NULL));
    expect_ok(far_finish(n.context));
    ck_assert_int_eq(count, (int)json_object_size(n.outputs));
    for (int i = 0; i < count; i++)
        expect_recorded(&n, &outputs[i]);
}

static int attention_cases;

START_TEST(the_attention_cases_are_found)
{
    if (!lacks_data())
        ck_assert_int_gt(attention_cases, 0);
}
END_TEST

SUITE("onnx")
{
    add_rows(suite, rotary_embedding, COUNT(rotary_sets));
    add_test(suite, the_attention_cases_are_found);

    glob_t found;
    if (!settings.data || glob(format("%s/onnx/test_attention*", settings.data), 0, NULL, &found) != 0)
        return;
    /* ONNX's bounds leave no room for weights in f16, which the tensor cores take. */
    for (; attention_cases < (int)found.gl_pathc; attention_cases++) {
        const char *name = strrchr(found.gl_pathv[attention_cases], '/') + 1;
        add_row_within(suite, PORTABLE_PATHS, format("%s", name), run_attention, format("onnx/%s", name));
    }
    globfree(&found);
}

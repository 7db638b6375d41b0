/* Sparse prefill, with each head's pattern from a file in MInference's format. One key, far back in a long prompt,
 * matters to every query: the patterns that look at the data find it, and a sliding window cannot.
 *
 *     cc sparse_prefill.c $(pkg-config --cflags --libs farattn-model) -lm && ./a.out patterns.json */
#include "example.h"

#include <farattn/patterns.h>

enum { LAYER = 0, HEADS = 4, TOKENS = 8192, DIM = 64, NEEDLE = 3000 };

static far_tensor token_of(far_tensor tensor, int64_t head, int64_t token)
{
    return far_tensor_slice(far_tensor_slice(tensor, FAR_HEADS, head, 1), FAR_TOKENS, token, 1);
}

static void fill(far_context *context, far_tensor tensor, float value)
{
    float *values = allocate(far_tensor_elements(&tensor), sizeof *values);
    for (int64_t i = 0; i < far_tensor_elements(&tensor); i++)
        values[i] = value;
    check(far_tensor_upload(context, &tensor, FAR_F32, values));
    free(values);
}

/* Gives every query and one key a large first element, so that dense attention would return that key's value. */
static void plant_needle(far_context *context, far_tensor q, far_tensor k)
{
    fill(context, far_tensor_slice(q, FAR_DIM, 0, 1), 4);
    fill(context, far_tensor_slice(far_tensor_slice(k, FAR_DIM, 0, 1), FAR_TOKENS, NEEDLE, 1), 64);
}

int main(int argc, char **argv)
{
    require(argc == 2, "the one argument must be a pattern file, such as patterns.json");
    far_pattern_file *file = NULL;
    far_pattern patterns[HEADS];
    check(far_pattern_file_load(argv[1], &file));
    check(far_layer_patterns(file, LAYER, HEADS, NULL, patterns));
    far_pattern_file_destroy(&file);

    far_context *context;
    check(far_context_create(NULL, &context));
    const int64_t shape[] = {1, HEADS, TOKENS, DIM};
    far_tensor q = random_tensor(context, shape), k = random_tensor(context, shape), v = random_tensor(context, shape);
    far_tensor out = new_tensor(context, FAR_F16, shape);
    plant_needle(context, q, k);

    /* One call estimates what each head needs, and attends. */
    const far_sparse sparse = {.patterns = patterns, .pattern_count = HEADS};
    check(far_attend(context, &(far_attention){.q = q, .k = k, .v = v, .out = out, .sparse = &sparse}, NULL));

    for (int head = 0; head < HEADS; head++) {
        const far_pattern *pattern = &patterns[head];
        const bool in_reach =
            pattern->kind != FAR_STREAMING || NEEDLE < pattern->sinks || NEEDLE >= TOKENS - pattern->window;
        const bool found = tensors_agree(context, token_of(out, head, TOKENS - 1), token_of(v, head, NEEDLE));
        printf("Head %d, %s, %s the needle.\n", head, far_pattern_name(pattern->kind), found ? "finds" : "misses");
        require(found == in_reach, "that is not what its pattern should do");
    }

    far_tensor_free(&q);
    far_tensor_free(&k);
    far_tensor_free(&v);
    far_tensor_free(&out);
    far_context_destroy(&context);
}

/* One softmax over keys that lie in two places: a prompt that follows a cached prefix. */
#include "example.h"

enum { HEADS = 4, PREFIX = 500, PROMPT = 100, DIM = 64 };

int main(void)
{
    far_context *context;
    check(far_context_create(NULL, &context));
    far_tensor q = random_tensor(context, (int64_t[]){1, HEADS, PROMPT, DIM});
    far_tensor k = random_tensor(context, (int64_t[]){1, HEADS, PREFIX + PROMPT, DIM});
    far_tensor v = random_tensor(context, k.shape);
    far_tensor out = new_tensor(context, FAR_F16, q.shape);

    /* Each stage has its own keys and mask. Here they are slices, but they could be in any buffers and types. */
    const far_attention prefix = {
        .q = q,
        .k = far_tensor_slice(k, FAR_TOKENS, 0, PREFIX),
        .v = far_tensor_slice(v, FAR_TOKENS, 0, PREFIX),
    };
    const far_attention prompt = {
        .q = q,
        .k = far_tensor_slice(k, FAR_TOKENS, PREFIX, PROMPT),
        .v = far_tensor_slice(v, FAR_TOKENS, PREFIX, PROMPT),
        .causal = true,
    };

    far_state state;
    check(far_state_alloc(context, out.shape, &state));
    check(far_stages_begin(context, &state, NULL));
    check(far_stages_append(context, &state, &prefix, NULL));
    check(far_stages_append(context, &state, &prompt, NULL));
    check(far_stages_finish(context, &state, &out, NULL, NULL));

    verify_causal(context, q, k, v, out);
    printf("Stages of %d and %d keys agree with one softmax over all of them.\n", PREFIX, PROMPT);

    far_state_free(&state);
    far_tensor_free(&q);
    far_tensor_free(&k);
    far_tensor_free(&v);
    far_tensor_free(&out);
    far_context_destroy(&context);
}

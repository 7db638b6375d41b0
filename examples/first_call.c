/* Causal attention on the best device.
 *
 *     cc first_call.c $(pkg-config --cflags --libs farattn) -lm */
#include "example.h"

enum { BATCH = 1, HEADS = 4, TOKENS = 300, DIM = 64 };

int main(void)
{
    far_context *context;
    check(far_context_create(NULL, &context));

    const int64_t shape[] = {BATCH, HEADS, TOKENS, DIM};
    far_tensor q, k, v, out;
    check(far_tensor_alloc(context, FAR_F16, shape, &q));
    check(far_tensor_alloc(context, FAR_F16, shape, &k));
    check(far_tensor_alloc(context, FAR_F16, shape, &v));
    check(far_tensor_alloc(context, FAR_F16, shape, &out));

    /* Copies convert, so the host can stay with floats. */
    const int64_t count = far_tensor_elements(&q);
    float *host = random_floats(3 * count);
    check(far_tensor_upload(context, &q, FAR_F32, host));
    check(far_tensor_upload(context, &k, FAR_F32, host + count));
    check(far_tensor_upload(context, &v, FAR_F32, host + 2 * count));

    /* The call only enqueues its work. The download waits for it. */
    check(far_attend(context, &(far_attention){.q = q, .k = k, .v = v, .out = out, .causal = true}, NULL));
    check(far_tensor_download(context, &out, FAR_F32, host));

    verify_causal(context, q, k, v, out);
    printf("The output starts with %.3f %.3f %.3f, and agrees with the host's.\n", host[0], host[1], host[2]);

    free(host);
    far_tensor_free(&q);
    far_tensor_free(&k);
    far_tensor_free(&v);
    far_tensor_free(&out);
    far_context_destroy(&context);
}

/* Decoding a batch from a paged KV cache, as a server does. The sequences differ in length, and take pages from one
 * pool as they grow. The host keeps the books; each step is then one write and one attention call. */
#include "example.h"

enum { SEQUENCES = 3, HEADS = 8, KV_HEADS = 2, DIM = 64, LONGEST_PROMPT = 100, STEPS = 28 };
enum { MAX_TOKENS = LONGEST_PROMPT + STEPS, PAGE_TOKENS = 16, MAX_PAGES = MAX_TOKENS / PAGE_TOKENS };

typedef struct paged_cache {
    int32_t lengths[SEQUENCES], pages[SEQUENCES][MAX_PAGES], pages_taken;
    far_tensor k, v, k_lengths, page_table, slots;
} paged_cache;

static paged_cache cache_create(far_context *context)
{
    const int64_t pool[] = {(int64_t)SEQUENCES * MAX_PAGES, KV_HEADS, PAGE_TOKENS, DIM};
    return (paged_cache){
        .k = new_tensor(context, FAR_F16, pool),
        .v = new_tensor(context, FAR_F16, pool),
        .k_lengths = new_tensor(context, FAR_I32, (int64_t[]){SEQUENCES, 1, 1, 1}),
        .page_table = new_tensor(context, FAR_I32, (int64_t[]){SEQUENCES, 1, MAX_PAGES, 1}),
        .slots = new_tensor(context, FAR_I32, (int64_t[]){SEQUENCES, 1, MAX_TOKENS, 1}),
    };
}

static void cache_free(paged_cache *cache)
{
    far_tensor_free(&cache->k);
    far_tensor_free(&cache->v);
    far_tensor_free(&cache->k_lengths);
    far_tensor_free(&cache->page_table);
    far_tensor_free(&cache->slots);
}

/* Where a sequence's next token goes. */
static int32_t take_slot(paged_cache *cache, int sequence)
{
    const int32_t token = cache->lengths[sequence]++;
    int32_t *page = &cache->pages[sequence][token / PAGE_TOKENS];
    if (token % PAGE_TOKENS == 0)
        *page = cache->pages_taken++;
    return *page * PAGE_TOKENS + token % PAGE_TOKENS;
}

/* Stores the last counts[s] tokens of each sequence s in k and v. A negative slot skips a token. */
static void cache_append(far_context *context, paged_cache *cache, far_tensor k, far_tensor v, const int32_t *counts)
{
    int32_t slots[SEQUENCES * MAX_TOKENS], *slot = slots;
    for (int sequence = 0; sequence < SEQUENCES; sequence++)
        for (int64_t left = k.shape[FAR_TOKENS]; left > 0; left--)
            *slot++ = left <= counts[sequence] ? take_slot(cache, sequence) : -1;

    const far_kv_write write = {.k = k,
                                .v = v,
                                .k_cache = cache->k,
                                .v_cache = cache->v,
                                .slots = far_tensor_slice(cache->slots, FAR_TOKENS, 0, k.shape[FAR_TOKENS])};
    check(far_tensor_upload(context, &write.slots, FAR_I32, slots));
    check(far_tensor_upload(context, &cache->k_lengths, FAR_I32, cache->lengths));
    check(far_tensor_upload(context, &cache->page_table, FAR_I32, cache->pages));
    check(far_write_kv(context, &write, NULL));
}

static void cache_attend(far_context *context, const paged_cache *cache, far_tensor q, far_tensor out)
{
    const far_sequences batch = {.k_lengths = cache->k_lengths, .page_table = cache->page_table};
    const far_attention step = {.q = q, .k = cache->k, .v = cache->v, .out = out, .causal = true, .sequences = &batch};
    check(far_attend(context, &step, NULL));
    check(far_finish(context)); /* which reports a bad length or page number, as only the device reads those */
}

static far_tensor tokens(far_tensor tensor, int64_t first, int64_t count)
{
    return far_tensor_slice(tensor, FAR_TOKENS, first, count);
}

/* The last `count` tokens of one sequence. */
static far_tensor last_tokens(far_tensor tensor, int sequence, int64_t count)
{
    return tokens(far_tensor_slice(tensor, FAR_BATCH, sequence, 1), tensor.shape[FAR_TOKENS] - count, count);
}

int main(void)
{
    far_context *context;
    check(far_context_create(NULL, &context));
    paged_cache cache = cache_create(context);

    /* In place of a model, every token is made up ahead. The prompts are padded on the left. */
    const int32_t prompts[SEQUENCES] = {LONGEST_PROMPT, 7, 48}, one_each[SEQUENCES] = {1, 1, 1};
    far_tensor q = random_tensor(context, (int64_t[]){SEQUENCES, HEADS, STEPS, DIM});
    far_tensor k = random_tensor(context, (int64_t[]){SEQUENCES, KV_HEADS, MAX_TOKENS, DIM});
    far_tensor v = random_tensor(context, k.shape);
    far_tensor out = new_tensor(context, FAR_F16, q.shape);

    cache_append(context, &cache, tokens(k, 0, LONGEST_PROMPT), tokens(v, 0, LONGEST_PROMPT), prompts);
    for (int step = 0; step < STEPS; step++) {
        const int newest = LONGEST_PROMPT + step;
        cache_append(context, &cache, tokens(k, newest, 1), tokens(v, newest, 1), one_each);
        cache_attend(context, &cache, tokens(q, step, 1), tokens(out, step, 1));
    }

    for (int s = 0; s < SEQUENCES; s++)
        verify_causal(context, last_tokens(q, s, STEPS), last_tokens(k, s, cache.lengths[s]),
                      last_tokens(v, s, cache.lengths[s]), last_tokens(out, s, STEPS));
    printf("%d steps of %d sequences took %d pages, and agree with the host.\n", STEPS, SEQUENCES, cache.pages_taken);

    cache_free(&cache);
    far_tensor_free(&q);
    far_tensor_free(&k);
    far_tensor_free(&v);
    far_tensor_free(&out);
    far_context_destroy(&context);
}

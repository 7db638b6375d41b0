/* A search takes one head at a time, so that its memory does not grow with the heads: dense first, then each candidate.
 */
#include "model/search_method.h"
#include "runtime/error.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

typedef struct searcher {
    far_context *context;
    const far_search *search;
    const far_method *method;
    far_tensor out, lse;      /* of one head */
    const far_tensor *judged; /* one of those */
    float *dense, *sparse;    /* copies of it */
    int64_t calls_done;
} searcher;

static far_status check_tensor(const char *name, const far_tensor *tensor, int64_t tokens)
{
    const int64_t *shape = tensor->shape;
    FAR_REQUIRE(shape[FAR_BATCH] == 1, "%s's batch is %" PRId64 ", but a search takes one prompt", name,
                shape[FAR_BATCH]);
    FAR_REQUIRE(shape[FAR_HEADS] >= 1 && shape[FAR_HEADS] <= FAR_MAX_FILE_INDEX + 1,
                "%s has %" PRId64 " heads, but must have 1 to %d", name, shape[FAR_HEADS], FAR_MAX_FILE_INDEX + 1);
    FAR_REQUIRE(shape[FAR_TOKENS] == tokens, "%s has %" PRId64 " tokens, but q has %" PRId64, name, shape[FAR_TOKENS],
                tokens);
    FAR_REQUIRE(shape[FAR_DIM] >= 1 && shape[FAR_DIM] <= FAR_MAX_DIM, "%s's dim is %" PRId64 ", but must be 1 to %d",
                name, shape[FAR_DIM], FAR_MAX_DIM);
    return FAR_OK;
}

far_status far_search_check(const far_search *search)
{
    FAR_REQUIRE(search, "search is NULL");
    const far_method *method = far_method_of(search->method);
    FAR_REQUIRE(method, "method is %d, but must be FAR_SEARCH_V1 or FAR_SEARCH_V2", (int)search->method);

    const int64_t *q = search->q.shape, *k = search->k.shape, *v = search->v.shape;
    FAR_TRY(check_tensor("q", &search->q, q[FAR_TOKENS]));
    FAR_TRY(check_tensor("k", &search->k, q[FAR_TOKENS]));
    FAR_TRY(check_tensor("v", &search->v, q[FAR_TOKENS]));
    FAR_REQUIRE(q[FAR_TOKENS] >= method->min_tokens && q[FAR_TOKENS] <= FAR_MAX_TOKENS,
                "q has %" PRId64 " tokens, but this search takes %" PRId64 " to %" PRId64, q[FAR_TOKENS],
                method->min_tokens, FAR_MAX_TOKENS);
    FAR_REQUIRE(k[FAR_DIM] == q[FAR_DIM], "k's dim is %" PRId64 ", but q's is %" PRId64, k[FAR_DIM], q[FAR_DIM]);
    FAR_REQUIRE(v[FAR_HEADS] == k[FAR_HEADS] && q[FAR_HEADS] % k[FAR_HEADS] == 0,
                "k and v have %" PRId64 " and %" PRId64 " heads, but need one number that divides q's %" PRId64,
                k[FAR_HEADS], v[FAR_HEADS], q[FAR_HEADS]);
    return FAR_OK;
}

static far_status allocate(searcher *self)
{
    const int64_t tokens = self->search->v.shape[FAR_TOKENS], v_dim = self->search->v.shape[FAR_DIM];
    FAR_TRY(far_tensor_alloc(self->context, FAR_F32, (const int64_t[]){1, 1, tokens, v_dim}, &self->out));
    FAR_TRY(far_tensor_alloc(self->context, FAR_F32, (const int64_t[]){1, 1, tokens, 1}, &self->lse));
    self->judged = self->method->judges_lse ? &self->lse : &self->out;
    self->dense = calloc((size_t)far_tensor_elements(self->judged), sizeof(float));
    self->sparse = calloc((size_t)far_tensor_elements(self->judged), sizeof(float));
    return self->dense && self->sparse ? FAR_OK : FAR_NO_HOST_MEMORY();
}

/* Attends densely if `sparse` is NULL. */
static far_status attend(const searcher *self, int64_t head, const far_sparse *sparse, float *judged)
{
    const far_search *search = self->search;
    const int64_t kv_head = head / (search->q.shape[FAR_HEADS] / search->k.shape[FAR_HEADS]);
    const far_attention attention = {
        .q = far_tensor_slice(search->q, FAR_HEADS, head, 1),
        .k = far_tensor_slice(search->k, FAR_HEADS, kv_head, 1),
        .v = far_tensor_slice(search->v, FAR_HEADS, kv_head, 1),
        .out = self->out,
        .lse = self->lse,
        .scale = search->scale,
        .causal = true,
        .sparse = sparse,
    };
    FAR_TRY(far_attend(self->context, &attention, NULL));
    FAR_TRY(far_finish(self->context));
    return far_tensor_download(self->context, self->judged, FAR_F32, judged);
}

static far_status report_call(searcher *self)
{
    const far_search *search = self->search;
    const int64_t total = search->q.shape[FAR_HEADS] * (1 + self->method->candidate_count);
    const far_status verdict = search->progress ? search->progress(search->user, ++self->calls_done, total) : FAR_OK;
    return verdict == FAR_OK ? FAR_OK : FAR_FAIL(verdict, "the progress callback cancelled the search");
}

static far_status attend_densely(searcher *self, int64_t head)
{
    FAR_TRY(attend(self, head, NULL, self->dense));
    const int64_t count = far_tensor_elements(self->judged);
    for (int64_t i = 0; i < count; i++)
        FAR_REQUIRE(isfinite(self->dense[i]), "head %" PRId64 ": the attention of token %" PRId64 " is not finite",
                    head, i / self->judged->shape[FAR_DIM]);
    return report_call(self);
}

static far_status score_candidate(searcher *self, int64_t head, far_head_entry *candidate)
{
    const far_pattern pattern = self->method->pattern(candidate, self->search->q.shape[FAR_TOKENS]);
    FAR_TRY(attend(self, head, &(far_sparse){&pattern, 1}, self->sparse));
    candidate->score = self->method->score(self->sparse, self->dense, far_tensor_elements(self->judged));
    return report_call(self);
}

static far_status search_head(searcher *self, int64_t head, far_search_result *finished)
{
    const far_method *method = self->method;
    far_search_result result = {.candidate_count = method->candidate_count};
    FAR_TRY(attend_densely(self, head));
    for (int i = 0; i < method->candidate_count; i++) {
        far_head_entry *candidate = &result.candidates[i];
        *candidate = method->candidates[i];
        FAR_TRY(score_candidate(self, head, candidate));
        if (i == 0 ||
            (method->lowest_wins ? candidate->score < result.best.score : candidate->score > result.best.score))
            result.best = *candidate;
    }
    if (method->relabel)
        method->relabel(&result.best);
    *finished = result;
    return FAR_OK;
}

far_status far_search_layer(far_context *context, const far_search *search, far_search_result *results)
{
    FAR_REQUIRE(context && results, "context and results must not be NULL");
    FAR_TRY(far_search_check(search));

    searcher self = {context, search, far_method_of(search->method)};
    far_status status = allocate(&self);
    for (int64_t head = 0; status == FAR_OK && head < search->q.shape[FAR_HEADS]; head++)
        status = search_head(&self, head, &results[head]);
    far_tensor_free(&self.out);
    far_tensor_free(&self.lse);
    free(self.dense);
    free(self.sparse);
    return status;
}

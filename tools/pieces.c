#include "pieces.h"

#include "integers.h"
#include "sparse.h"

#include <inttypes.h>

/* Lists that are absent, or shared by the batch, stay as they are. */
static far_tensor lists_of(const sequence *s, far_tensor lists)
{
    return lists.shape[FAR_BATCH] > 1 ? far_tensor_slice(lists, FAR_BATCH, s->index, 1) : lists;
}

/* Of a mask or a bias, whose axes may have length 1. */
static far_tensor pairs_of(const sequence *s, far_tensor pairs)
{
    if (pairs.shape[FAR_TOKENS] > 1)
        pairs = far_tensor_slice(pairs, FAR_TOKENS, 0, s->queries);
    if (pairs.shape[FAR_DIM] > larger(s->keys, 1))
        pairs = far_tensor_slice(pairs, FAR_DIM, 0, s->keys);
    return lists_of(s, pairs);
}

static const far_pattern *find_pattern(const far_sparse *sparse, bool (*matches)(const far_pattern *))
{
    for (int64_t i = 0; i < sparse->pattern_count; i++)
        if (matches(&sparse->patterns[i]))
            return &sparse->patterns[i];
    return NULL;
}

static bool is_sparse(const far_pattern *pattern) { return pattern->kind != FAR_DENSE; }
static bool is_block_sparse(const far_pattern *pattern) { return pattern->kind == FAR_BLOCK_SPARSE; }

static far_tensor block_mask_of(const sequence *s, const far_sparse *whole)
{
    const far_pattern *blocks = find_pattern(whole, is_block_sparse);
    if (!blocks || whole->block_mask.type == FAR_NO_TYPE)
        return whole->block_mask;
    const int64_t size = reference_block_size(blocks);
    return far_tensor_slice(lists_of(s, whole->block_mask), FAR_DIM, 0, (s->keys + size - 1) / size);
}

static bool is_meant_dense(const far_sparse *sparse, const sequence *s)
{
    return sparse->prompts && s->index >= sparse->prompts;
}

static void cut_piece(const job *work, const sequence *s, piece *cut)
{
    const batch *sequences = &work->sequences;
    const far_sparse *whole = &work->sparse;
    far_attention *a = &cut->attention;
    *cut = (piece){s->index, sequences->count, work->attention};
    a->q = batch_queries_of(sequences, s, a->q);
    a->k = batch_keys_of(sequences, s, a->k);
    a->v = batch_keys_of(sequences, s, a->v);
    a->out = batch_queries_of(sequences, s, a->out);
    a->lse = batch_queries_of(sequences, s, a->lse);
    a->bias = pairs_of(s, a->bias);
    a->mask = pairs_of(s, a->mask);
    if (!a->sparse)
        return;

    cut->sparse = (far_sparse){whole->patterns,
                               whole->pattern_count,
                               {lists_of(s, whole->lines.columns), lists_of(s, whole->lines.offsets)},
                               lists_of(s, whole->block_list),
                               block_mask_of(s, whole)};
    a->causal = is_meant_dense(whole, s) || s->keys < s->queries;
    a->sparse = a->causal ? NULL : &cut->sparse;
}

outcome visit_pieces(const job *work, piece_visitor *visit, void *user)
{
    if (batch_is_even(&work->sequences)) {
        /* A piece has no pages, and so no sequences for a prefix to belong to. */
        piece whole = {0, 1, work->attention, work->sparse};
        whole.sparse.after_prefix = false;
        whole.attention.sparse = work->attention.sparse ? &whole.sparse : NULL;
        return visit(&whole, user);
    }
    FOR_EACH_SEQUENCE(s, &work->sequences)
    {
        piece cut;
        cut_piece(work, &s, &cut);
        TRY(visit(&cut, user));
    }
    return DONE;
}

typedef struct surveyor {
    far_context *context;
    survey_visitor *visit;
    void *user;
} surveyor;

static outcome survey_piece(const piece *part, void *user)
{
    const surveyor *self = user;
    survey attended;
    outcome ended = survey_take(&attended, self->context, &part->attention);
    if (ended == DONE)
        ended = self->visit(part, &attended, self->user);
    survey_free(&attended);
    return ended;
}

outcome survey_pieces(const job *work, far_context *context, survey_visitor *visit, void *user)
{
    return visit_pieces(work, survey_piece, &(surveyor){context, visit, user});
}

static bool has_sparse_sequences(const job *work)
{
    return job_has_sequences(work) && find_pattern(&work->sparse, is_sparse);
}

bool runs_in_pieces(const job *work)
{
    return has_sparse_sequences(work) && work->sequences.queries == 1 && !work->kv.format.page_size;
}

static outcome require_honoured(const job *work, const sequence *s)
{
    const far_pattern *blocks = find_pattern(&work->sparse, is_block_sparse);
    const int64_t prefix = s->keys - s->queries;
    if (prefix < 0)
        return REFUSE("item %" PRId64 " has %" PRId64 " keys, but a sparse pattern needs one for each of its %" PRId64
                      " queries",
                      s->index, s->keys, s->queries);
    if (blocks && prefix % reference_block_size(blocks))
        return REFUSE("item %" PRId64 " has %" PRId64
                      " keys before its queries, but block-sparse heads need a multiple of %" PRId64,
                      s->index, prefix, reference_block_size(blocks));
    if (prefix > 0 && s->queries == 1 && work->kv.format.page_size)
        return REFUSE("a sparse pattern over pages needs at least 2 queries, not 1: leave out --page-size");
    return DONE;
}

outcome require_patterns_honoured(const job *work)
{
    if (!has_sparse_sequences(work))
        return DONE;
    FOR_EACH_SEQUENCE(s, &work->sequences)
    if (s.queries > 0 && !is_meant_dense(&work->sparse, &s))
        TRY(require_honoured(work, &s));
    return DONE;
}

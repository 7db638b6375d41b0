#include "job.h"

#include "layer_job.h"
#include "pieces.h"
#include "streaming_read.h"

#include <math.h>

enum { JOB_TENSORS = 36 };

typedef struct tensor_list {
    far_tensor *items[JOB_TENSORS];
} tensor_list;

static tensor_list tensors_of(job *self)
{
    far_attention *a = &self->attention;
    far_state *s = self->states;
    far_sparse *p = &self->sparse;
    storage *kv = &self->kv;
    far_sequences *lists = &self->lists;
    unfused *wide = &self->baseline;
    /* clang-format off */
    return (tensor_list){{
        &a->q, &a->out, &a->lse, &a->bias, &a->mask, &a->sink_logits, &self->scores, &self->weights,
        &wide->q, &wide->k, &wide->v, &wide->out, &wide->scores, &wide->temporary,
        &kv->given.k, &kv->given.v, &kv->converted.k, &kv->converted.v, &kv->pages.k, &kv->pages.v,
        &kv->slots, &kv->page_table, &lists->q_starts, &lists->k_starts, &lists->k_lengths,
        &s[0].m, &s[0].l, &s[0].o, &s[1].m, &s[1].l, &s[1].o,
        &p->lines.columns, &p->lines.offsets, &p->block_list, &p->block_mask, &self->rerope.k_positions.ids,
    }};
    /* clang-format on */
}

static far_tensor per_query_head(const far_attention *a, far_type type, int64_t tokens, int64_t dim)
{
    return (far_tensor){.type = type, .shape = {a->q.shape[FAR_BATCH], a->q.shape[FAR_HEADS], tokens, dim}};
}

static void describe_results(job *self, bool with_lse)
{
    far_attention *a = &self->attention;
    const int64_t queries = a->q.shape[FAR_TOKENS], v_dim = a->v.shape[FAR_DIM];
    const far_tensor per_row = per_query_head(a, FAR_F32, queries, 1);
    const far_state state = {.m = per_row, .l = per_row, .o = per_query_head(a, FAR_F32, queries, v_dim)};

    a->out = per_query_head(a, a->q.type, queries, v_dim);
    if (with_lse)
        a->lse = per_row;
    if (self->method == WITH_SCORES || self->method == MERGED_STAGES)
        self->states[0] = state;
    if (self->method == MERGED_STAGES)
        self->states[1] = state;
    if (self->method == WITH_SCORES)
        self->scores = per_query_head(a, FAR_F32, a->k.shape[FAR_TOKENS], 1);
}

job job_describe(const job_recipe *recipe, const far_attention *attention)
{
    const int64_t *q = attention->q.shape;
    job self = {recipe->method, *attention, .kv_cache_options = recipe->kv_cache};
    self.sequences = (batch){q[FAR_BATCH], q[FAR_TOKENS], attention->k.shape[FAR_TOKENS], recipe->lengths};
    batch_pack(&self.sequences, &self.attention);
    self.lists = batch_describe_lists(&self.sequences, recipe->format.page_size > 0);
    self.kv = storage_describe(&recipe->format, &self.sequences, &self.attention);
    describe_results(&self, recipe->with_lse);
    if (recipe->method == LAYER)
        self.weights = layer_job_describe_weights(attention);
    if (recipe->with_baseline)
        self.baseline = unfused_describe(&self.attention);
    self.causal_by_bias = recipe->causal_by_bias;
    if (self.causal_by_bias)
        self.attention.bias = (far_tensor){.type = FAR_F16, .shape = {1, 1, q[FAR_TOKENS], self.sequences.keys}};
    if (attention->sparse)
        self.sparse = *attention->sparse;
    if (attention->rerope)
        self.rerope = *attention->rerope;
    if (recipe->with_position_ids)
        self.rerope.k_positions.ids = (far_tensor){.type = FAR_I32, .shape = {1, 1, self.sequences.keys, 1}};
    self.sparse.after_prefix = job_has_sequences(&self) && !self.sparse.prompts;
    return self;
}

bool job_has_sequences(const job *self) { return !batch_is_even(&self->sequences) || self->kv.format.page_size; }

job_size job_measure_size(job described)
{
    const tensor_list tensors = tensors_of(&described);
    job_size size = {0};
    for (int i = 0; i < JOB_TENSORS; i++) {
        const double bytes = stored_bytes(tensors.items[i]);
        size.bytes += bytes;
        size.largest_buffer = fmax(size.largest_buffer, bytes);
    }
    const uint64_t budget = described.kv_cache_options.device_budget;
    if (described.method == KV_CACHE_STEP)
        size.bytes += budget ? (double)budget : pair_bytes(&described.kv.given);
    /* Roughly: the layer's Q, K, V and result, and its weights in f32; CLBlast's copy of the scores. */
    if (described.method == LAYER)
        size.bytes += 2 * (stored_bytes(&described.attention.q) + stored_bytes(&described.weights)) +
                      pair_bytes(&described.kv.given);
    size.bytes += stored_bytes(&described.baseline.scores);
    return size;
}

static outcome create_cache(job *self, far_context *context)
{
    const far_attention *a = &self->attention;
    const int64_t *q = a->q.shape, *v = a->v.shape;
    const far_stream_options options = {a->k.type,  q[FAR_BATCH], q[FAR_HEADS], v[FAR_HEADS],
                                        q[FAR_DIM], v[FAR_DIM],   a->sinks,     a->window.value};
    return from_library(far_stream_cache_create(context, &options, &self->cache));
}

static outcome create_kv_cache(job *self, far_context *context)
{
    const far_attention *a = &self->attention;
    const int64_t *q = a->q.shape, *v = a->v.shape;
    far_kv_cache_options options = {a->k.type, q[FAR_BATCH], q[FAR_HEADS], v[FAR_HEADS], q[FAR_DIM], v[FAR_DIM]};
    options.device_budget = self->kv_cache_options.device_budget;
    options.snap = self->kv_cache_options.snap;
    options.reserve = options.snap.keep ? options.snap.keep : v[FAR_TOKENS];
    return from_library(far_kv_cache_create(context, &options, &self->kv_cache));
}

static void make_token_major(job *self)
{
    storage *kv = &self->kv;
    far_tensor *tensors[] = {&self->attention.q, &self->attention.out, &kv->given.k,
                             &kv->given.v,       &kv->converted.k,     &kv->converted.v};
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        far_tensor *t = tensors[i];
        t->strides[FAR_HEADS] = t->shape[FAR_DIM];
        t->strides[FAR_TOKENS] = t->shape[FAR_HEADS] * t->shape[FAR_DIM];
    }
}

outcome job_allocate(job *self, const runner *on)
{
    if (self->attention.sparse)
        self->attention.sparse = &self->sparse;
    if (self->attention.rerope)
        self->attention.rerope = &self->rerope;
    const tensor_list tensors = tensors_of(self);
    for (int i = 0; i < JOB_TENSORS; i++) {
        const far_tensor described = *tensors.items[i];
        if (described.type != FAR_NO_TYPE)
            TRY(from_library(far_tensor_alloc(on->context, described.type, described.shape, tensors.items[i])));
    }
    if (self->kv.format.token_major)
        make_token_major(self);
    const kv_pair plain = storage_plain(&self->kv);
    self->attention.k = plain.k;
    self->attention.v = plain.v;
    if (self->method == KV_CACHE_STEP)
        return create_kv_cache(self, on->context);
    return self->method == CACHE_STEP ? create_cache(self, on->context) : DONE;
}

void job_free(job *self)
{
    const tensor_list tensors = tensors_of(self);
    if (self->baseline.scores.buffer)
        unfused_forget();
    far_layer_destroy(&self->layer);
    for (int i = 0; i < JOB_TENSORS; i++)
        far_tensor_free(tensors.items[i]);
    far_stream_cache_destroy(&self->cache);
    far_kv_cache_destroy(&self->kv_cache);
}

outcome job_store(const job *self, const runner *on)
{
    if (job_has_sequences(self))
        TRY(batch_upload_lists(&self->sequences, on->context, &self->lists));
    return storage_fill(&self->kv, &self->sequences, on);
}

static int64_t earlier_keys(const far_attention *a) { return a->k.shape[FAR_TOKENS] - a->q.shape[FAR_TOKENS]; }

static far_stream_step storing_step(const far_attention *a, int64_t first, int64_t count)
{
    return (far_stream_step){.k = far_tensor_slice(a->k, FAR_TOKENS, first, count),
                             .v = far_tensor_slice(a->v, FAR_TOKENS, first, count)};
}

static outcome rewind_kv_cache(job *self)
{
    const int64_t earlier = earlier_keys(&self->attention);
    if (far_kv_cache_describe(self->kv_cache).position >= earlier)
        return from_library(far_kv_cache_truncate(self->kv_cache, earlier));
    const far_stream_step history = storing_step(&self->attention, 0, earlier);
    return from_library(far_kv_cache_step(self->kv_cache, &(far_attention){.k = history.k, .v = history.v}, NULL));
}

outcome job_rewind(job *self)
{
    if (self->kv_cache)
        return rewind_kv_cache(self);
    if (!self->cache)
        return DONE;
    const far_stream_step history = storing_step(&self->attention, 0, earlier_keys(&self->attention));
    far_stream_cache_reset(self->cache);
    return from_library(far_stream_cache_step(self->cache, &history, NULL));
}

static outcome enqueue_cache_step(job *self)
{
    const far_attention *a = &self->attention;
    far_stream_step step = storing_step(a, earlier_keys(a), a->q.shape[FAR_TOKENS]);
    step.q = a->q;
    step.out = a->out;
    return from_library(far_stream_cache_step(self->cache, &step, &(far_call){.report = &self->report}));
}

static outcome enqueue_kv_cache_step(job *self)
{
    far_attention step = self->attention;
    const far_stream_step fresh = storing_step(&step, earlier_keys(&step), step.q.shape[FAR_TOKENS]);
    step.k = fresh.k;
    step.v = fresh.v;
    return from_library(far_kv_cache_step(self->kv_cache, &step, &(far_call){.report = &self->report}));
}

static outcome enqueue_stage(job *self, far_context *context, far_state *state, const far_attention *stage)
{
    TRY(from_library(far_stages_begin(context, state, NULL)));
    return from_library(far_stages_append(context, state, stage, &(far_call){.report = &self->report}));
}

static outcome enqueue_with_scores(job *self, far_context *context)
{
    TRY(enqueue_stage(self, context, &self->states[0], &self->attention));
    return from_library(far_stages_scores(context, &self->states[0], &self->attention, &self->scores, NULL));
}

static outcome enqueue_merged_stages(job *self, far_context *context)
{
    const far_attention *whole = &self->attention;
    /* Any width gives the same result; a third of the keys leaves both stages a like share of the pairs. */
    far_attention stage = {.q = whole->q, .k = whole->k, .v = whole->v};
    stage.window = (far_optional_int)FAR_SET(1 + whole->k.shape[FAR_TOKENS] / 3);
    TRY(enqueue_stage(self, context, &self->states[0], &stage));
    stage.complement = true;
    TRY(enqueue_stage(self, context, &self->states[1], &stage));
    TRY(from_library(far_stages_merge(context, &self->states[0], &self->states[1], NULL)));
    return from_library(far_stages_finish(context, &self->states[0], &whole->out, NULL, NULL));
}

static outcome enqueue_rotation(job *self, far_context *context)
{
    const far_rotation rotation = {self->attention.q, self->attention.out};
    return from_library(far_rotate(context, &rotation, &(far_call){.report = &self->report}));
}

typedef struct attend_call {
    far_context *context;
    far_call call;
} attend_call;

static outcome attend_piece(const piece *part, void *user)
{
    const attend_call *with = user;
    return from_library(far_attend(with->context, &part->attention, &with->call));
}

outcome job_attend(job *self, far_context *context)
{
    const far_call call = {.report = &self->report};
    if (runs_in_pieces(self))
        return visit_pieces(self, attend_piece, &(attend_call){context, call});

    far_attention a = self->attention;
    far_sequences lists = self->lists;
    a.causal &= !self->causal_by_bias;
    if (job_has_sequences(self))
        a.sequences = &lists;
    if (self->kv.format.page_size) {
        const kv_pair pools = storage_paged(&self->kv);
        a.k = pools.k;
        a.v = pools.v;
        lists.page_table = self->kv.page_table;
        lists.vllm_layout = self->kv.format.layout == VLLM_PAGES;
    }
    return from_library(far_attend(context, &a, &call));
}

outcome job_enqueue(job *self, runner *on)
{
    const far_attention *a = &self->attention;
    switch (self->method) {
    case CACHE_STEP:
        return enqueue_cache_step(self);
    case KV_CACHE_STEP:
        return enqueue_kv_cache_step(self);
    case LAYER:
        return layer_job_enqueue(self);
    case UNFUSED:
        return unfused_enqueue(&self->baseline, a, on);
    case ROTATION:
        return enqueue_rotation(self, on->context);
    case BUFFER_COPY:
        return runner_copy(on, a->out.buffer, a->q.buffer, (size_t)fmin(stored_bytes(&a->q), stored_bytes(&a->out)));
    case PAGE_WRITE:
        return storage_write_pages(&self->kv, on->context, &(far_call){.report = &self->report});
    case BUFFER_READ:
        return streaming_read(on, &self->kv.given);
    case WITH_SCORES:
        return enqueue_with_scores(self, on->context);
    case MERGED_STAGES:
        return enqueue_merged_stages(self, on->context);
    case ONE_CALL:
        break;
    }
    return job_attend(self, on->context);
}

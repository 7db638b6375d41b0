#include "workload.h"

#include "integers.h"
#include "layer_job.h"
#include "pieces.h"
#include "random_inputs.h"
#include "survey.h"

#include <stdlib.h>

far_attention workload_attention(const workload *self)
{
    const workload_shape *s = &self->shape;
    far_attention a = self->options;
    a.q = (far_tensor){.type = self->type, .shape = {s->batch, s->heads, s->queries, s->dim}};
    a.k = (far_tensor){.type = self->type, .shape = {s->batch, s->kv_heads, s->keys, s->dim}};
    a.v = (far_tensor){.type = self->type, .shape = {s->batch, s->kv_heads, s->keys, s->v_dim ? s->v_dim : s->dim}};
    if (self->with_sink_logits)
        a.sink_logits = (far_tensor){.type = FAR_F32, .shape = {1, s->heads, 1, 1}};
    if (a.dropout.rate != 0)
        a.dropout.seed = self->seed;
    return a;
}

bool workload_is_plain(const workload *self)
{
    const far_attention *a = &self->options;
    const bool has_files = (self->files && self->files->given) || (self->mask && self->mask->path);
    return !has_files && !self->causal_by_bias && !self->with_sink_logits && !a->sparse && !a->rerope &&
           a->softcap == 0 && a->alibi.max_bias == 0 && a->dropout.rate == 0;
}

job workload_describe(const workload *self)
{
    const far_attention a = workload_attention(self);
    job_recipe recipe = {self->method,
                         self->format,
                         self->lengths,
                         .with_baseline = self->unfused,
                         .causal_by_bias = self->causal_by_bias,
                         .with_position_ids = self->with_position_ids,
                         .kv_cache = self->kv_cache};
    recipe.lengths.seed = self->seed;
    job described = job_describe(&recipe, &a);
    if (self->lines.columns)
        described.sparse.lines = random_lines_describe(&self->lines, &a);
    return described;
}

/* Memory that an earlier workload freed may hold the right answer already. */
static outcome poison(const runner *on, const far_tensor *output)
{
    return runner_overwrite(on, output->buffer, (size_t)stored_bytes(output));
}

/* Each takes its own seed. */
enum { Q, K, V, MEANS, STREAMS, WEIGHTS = MEANS, SINK_LOGITS = MEANS };

static outcome fill_structured_pair(runner *on, const far_tensor *q, const far_tensor *k, cl_uint seed)
{
    TRY(fill_structured(on, q, k, seed + MEANS, seed + Q));
    return fill_structured(on, k, k, seed + MEANS, seed + K);
}

static outcome fill_structured_batch(runner *on, const job *work, cl_uint seed)
{
    const batch *sequences = &work->sequences;
    if (batch_is_even(sequences))
        return fill_structured_pair(on, &work->attention.q, &work->kv.given.k, seed);
    FOR_EACH_SEQUENCE(s, sequences)
    {
        const far_tensor q = batch_queries_of(sequences, &s, work->attention.q);
        const far_tensor k = batch_keys_of(sequences, &s, work->kv.given.k);
        TRY(fill_structured_pair(on, &q, &k, seed + (cl_uint)s.index * STREAMS));
    }
    return DONE;
}

/* Every fourth position is left out, as if its token had been evicted. */
static outcome fill_position_ids(const runner *on, const far_tensor *ids)
{
    int32_t *positions = allocate(ids->shape[FAR_TOKENS], sizeof *positions);
    if (!positions)
        return FAILED;
    for (int32_t token = 0; token < ids->shape[FAR_TOKENS]; token++)
        positions[token] = token + token / 3;
    const far_status status = far_tensor_upload(on->context, ids, FAR_I32, positions);
    free(positions);
    return from_library(status);
}

static outcome fill_inputs(const workload *self, runner *on, job *work)
{
    const cl_uint seed = self->seed * STREAMS;
    if (self->structured) {
        TRY(fill_structured_batch(on, work, seed));
    } else {
        TRY(fill_normal(on, &work->attention.q, seed + Q));
        TRY(fill_normal(on, &work->kv.given.k, seed + K));
    }
    TRY(fill_normal(on, &work->kv.given.v, seed + V));
    TRY(fill_normal(on, &work->attention.sink_logits, seed + SINK_LOGITS));
    if (self->causal_by_bias)
        TRY(fill_causal_bias(on, &work->attention.bias));
    if (self->with_position_ids)
        TRY(fill_position_ids(on, &work->rerope.k_positions.ids));
    if (self->method == LAYER)
        TRY(layer_job_open(work, on, seed + WEIGHTS));
    if (self->lines.columns)
        TRY(random_lines_upload(&self->lines, seed, on->context, &work->sparse.lines, self->shape.keys));
    return job_store(work, on);
}

static outcome set_up(const workload *self, runner *on, job *work)
{
    TRY(require_patterns_honoured(work));
    TRY(runner_force_path(on, self->path != FAR_PATH_AUTO ? self->path : on->settings.path));
    TRY(job_allocate(work, on));
    TRY(fill_inputs(self, on, work));
    if (self->files)
        TRY(sparse_settings_upload(self->files, on->context, &work->sparse));
    if (self->mask)
        TRY(mask_file_upload(self->mask, on->context, &work->attention));
    TRY(poison(on, &work->attention.out));
    return poison(on, &work->scores);
}

/* The baseline comes first, so that the launches which remain are the job's own. */
static outcome measure_job(const workload *self, job *work, runner *on, job_timer *timer, measurement *result)
{
    measurement baseline = {0};
    if (self->unfused) {
        TRY(unfused_store(&work->baseline, &work->attention, on));
        work->method = UNFUSED;
        TRY(measure("its unfused baseline", work, on, timer, &baseline));
        TRY(require_accuracy(&baseline));
        work->method = self->method;
        TRY(poison(on, &work->attention.out));
    }
    TRY(measure(self->name, work, on, timer, result));
    result->unfused_ms = baseline.ms;
    return self->against_read ? measure_against_read(work, on, timer, result) : DONE;
}

outcome workload_measure(const workload *self, runner *on, job_timer *timer, measurement *result)
{
    job work = workload_describe(self);
    outcome ended = set_up(self, on, &work);
    if (ended == DONE)
        ended = measure_job(self, &work, on, timer, result);
    job_free(&work);
    return ended;
}

static outcome add_pairs(const piece *part, void *sum)
{
    *(double *)sum += band_pairs(&part->attention);
    return DONE;
}

/* What a job's time grows with. */
static double effort(const job *work)
{
    if (work->method == ROTATION)
        return (double)work->sequences.queries;
    double pairs = 0;
    visit_pieces(work, add_pairs, &pairs);
    const int64_t *q = work->attention.q.shape;
    const double flops_per_pair = 4 * (double)q[FAR_BATCH] * (double)q[FAR_HEADS] * (double)q[FAR_DIM];
    return pairs + layer_job_projection_flops(work) / flops_per_pair;
}

outcome workload_time(const workload *self, runner *on, job_timer *timer, double *ms)
{
    job work = workload_describe(self);
    outcome ended = set_up(self, on, &work);
    if (ended == DONE)
        ended = timer(&work, on, ms);
    job_free(&work);
    return ended;
}

outcome workload_estimate(const workload *self, runner *on, double *ms)
{
    enum {
        FEWEST_TOKENS = 128, /* a tile or two */
        TELLING_MS = 20,     /* long enough to fill the device and dwarf the launches */
    };
    workload cut = *self;
    const int64_t longest = larger(self->shape.queries, self->shape.keys);
    double cut_ms = 0;
    for (int64_t tokens = FEWEST_TOKENS; cut_ms < TELLING_MS && tokens / 2 < longest; tokens *= 2) {
        cut.shape.keys = smaller(tokens, self->shape.keys);
        cut.shape.queries = smaller(tokens, self->shape.queries);
        TRY(workload_time(&cut, on, time_quickly, &cut_ms));
    }
    const job part = workload_describe(&cut), whole = workload_describe(self);
    *ms = cut_ms / effort(&part) * effort(&whole);
    return DONE;
}

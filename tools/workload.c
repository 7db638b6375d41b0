#include "workload.h"

#include "integers.h"
#include "random_inputs.h"
#include "survey.h"

job workload_describe(const workload *self)
{
    const workload_shape *s = &self->shape;
    far_attention a = self->options;
    a.q = (far_tensor){.type = self->type, .shape = {s->batch, s->heads, s->queries, s->dim}};
    a.k = (far_tensor){.type = self->type, .shape = {s->batch, s->kv_heads, s->keys, s->dim}};
    a.v = (far_tensor){.type = self->type, .shape = {s->batch, s->kv_heads, s->keys, s->v_dim ? s->v_dim : s->dim}};
    job described = job_describe(self->method, &a, false);
    if (self->lines.columns)
        described.sparse.lines = random_lines_describe(&self->lines, &a);
    return described;
}

/* Memory that an earlier workload freed may hold the right answer already. */
static outcome poison(const runner *on, const far_tensor *output)
{
    return output->buffer ? runner_overwrite(on, output->buffer, packed_bytes(output)) : DONE;
}

static outcome fill_inputs(const workload *self, runner *on, const far_attention *a)
{
    enum { Q, K, V, MEANS, STREAMS };
    const cl_uint seed = self->seed * STREAMS;
    if (self->structured) {
        TRY(fill_structured(on, &a->q, &a->k, seed + MEANS, seed + Q));
        TRY(fill_structured(on, &a->k, &a->k, seed + MEANS, seed + K));
    } else {
        TRY(fill_normal(on, &a->q, seed + Q));
        TRY(fill_normal(on, &a->k, seed + K));
    }
    TRY(fill_normal(on, &a->v, seed + V));
    return self->lines.columns ? random_lines_upload(&self->lines, seed, on->context, a) : DONE;
}

static outcome set_up(const workload *self, runner *on, job *work)
{
    TRY(runner_force_path(on, self->path != FAR_PATH_AUTO ? self->path : on->settings.path));
    TRY(job_allocate(work, on));
    TRY(fill_inputs(self, on, &work->attention));
    if (self->files)
        TRY(sparse_settings_upload(self->files, on->context, &work->sparse));
    TRY(poison(on, &work->attention.out));
    return poison(on, &work->scores);
}

outcome workload_measure(const workload *self, runner *on, job_timer *timer, measurement *result)
{
    job work = workload_describe(self);
    outcome ended = set_up(self, on, &work);
    if (ended == DONE)
        ended = measure(self->name, &work, on, timer, result);
    job_free(&work);
    return ended;
}

/* What a job's time grows with. */
static double effort(const job *work)
{
    return work->method == ROTATION ? (double)work->attention.q.shape[FAR_TOKENS] : band_pairs(&work->attention);
}

static outcome time_per_effort(const workload *self, runner *on, double *ms, double *ms_per_effort)
{
    job work = workload_describe(self);
    outcome ended = set_up(self, on, &work);
    if (ended == DONE)
        ended = time_quickly(&work, on, ms);
    *ms_per_effort = *ms / effort(&work);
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
    double cut_ms = 0, ms_per_effort = 0;
    for (int64_t tokens = FEWEST_TOKENS; cut_ms < TELLING_MS && tokens / 2 < longest; tokens *= 2) {
        cut.shape.keys = smaller(tokens, self->shape.keys);
        cut.shape.queries = smaller(tokens, self->shape.queries);
        TRY(time_per_effort(&cut, on, &cut_ms, &ms_per_effort));
    }
    const job whole = workload_describe(self);
    *ms = ms_per_effort * effort(&whole);
    return DONE;
}

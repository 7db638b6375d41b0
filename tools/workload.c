#include "workload.h"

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
    const size_t bytes = (size_t)far_tensor_elements(output) * far_type_size(output->type);
    return output->buffer ? runner_overwrite(on, output->buffer, bytes) : DONE;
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

static outcome time_per_pair(const workload *self, runner *on, double *ms, double *ms_per_pair)
{
    job work = workload_describe(self);
    outcome ended = set_up(self, on, &work);
    if (ended == DONE)
        ended = time_quickly(&work, on, ms);
    *ms_per_pair = *ms / band_pairs(&work.attention);
    job_free(&work);
    return ended;
}

outcome workload_estimate(const workload *self, runner *on, double *ms)
{
    enum {
        FEWEST_KEYS = 128, /* a tile or two */
        TELLING_MS = 20,   /* long enough to fill the device and dwarf the launches */
    };
    workload cut = *self;
    double cut_ms = 0, ms_per_pair = 0;
    for (int64_t keys = FEWEST_KEYS; cut_ms < TELLING_MS && keys / 2 < self->shape.keys; keys *= 2) {
        cut.shape.keys = keys;
        cut.shape.queries = keys < self->shape.queries ? keys : self->shape.queries;
        TRY(time_per_pair(&cut, on, &cut_ms, &ms_per_pair));
    }
    const job whole = workload_describe(self);
    *ms = ms_per_pair * band_pairs(&whole.attention);
    return DONE;
}

#include "workload.h"

#include "normal.h"

job workload_describe(const workload *self)
{
    const workload_shape *s = &self->shape;
    far_attention a = self->options;
    a.q = (far_tensor){.type = self->type, .shape = {s->batch, s->heads, s->queries, s->dim}};
    a.k = (far_tensor){.type = self->type, .shape = {s->batch, s->kv_heads, s->keys, s->dim}};
    a.v = (far_tensor){.type = self->type, .shape = {s->batch, s->kv_heads, s->keys, s->v_dim ? s->v_dim : s->dim}};
    return job_describe(self->method, &a, false);
}

/* Memory that an earlier workload freed may hold the right answer already. */
static outcome poison(const runner *on, const far_tensor *output)
{
    const size_t bytes = (size_t)far_tensor_elements(output) * far_type_size(output->type);
    return output->buffer ? runner_overwrite(on, output->buffer, bytes) : DONE;
}

static outcome set_up(const workload *self, runner *on, job *work)
{
    TRY(runner_force_path(on, self->path != FAR_PATH_AUTO ? self->path : on->settings.path));
    TRY(job_allocate(work, on));
    const far_tensor *inputs[] = {&work->attention.q, &work->attention.k, &work->attention.v};
    for (cl_uint seed = 0; seed < COUNT_OF(inputs); seed++)
        TRY(fill_normal(on, inputs[seed], seed));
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
    *ms_per_pair = *ms / job_pairs(&work);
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
    *ms = ms_per_pair * job_pairs(&whole);
    return DONE;
}

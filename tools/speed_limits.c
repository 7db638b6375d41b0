#include "speed_limits.h"

#include "integers.h"
#include "streaming_read.h"

#include <math.h>

enum {
    LONG_PROMPT = 16 << 10, /* the targets for prompts hold from this many queries, */
    WIDE_ROW = 2048,        /* with this many keys a row, */
    LONG_RAGGED = 4096,     /* and that for ragged lengths from this many */
    ROUND_LENGTH = 1024,
    ROUND_DIM = 16,
    USUAL_DIM = 128,
};

/* Shares of a yardstick's speed. */
static const double usual_share = 0.7, costly_share = 0.4, ragged_share = 0.9;
static const double host_ms_per_call = 0.015;

static outcome measure_rate(const yardsticks *self, const workload *entry, double *tflops)
{
    measurement result;
    TRY(workload_measure(entry, self->on, time_briefly, &result));
    *tflops = result.tflops;
    return require_accuracy(&result);
}

/* At 16K tokens and 32 heads, or as near to that as the bounds allow. */
static outcome measure_dense(const yardsticks *self, dense_speed *kind)
{
    enum { FEWEST_HEADS = 4, MOST_HEADS = 32 };
    int64_t tokens = LONG_PROMPT, heads = 0;
    while ((heads = (int64_t)self->bounds->flops / ((kind->dim + kind->v_dim) * tokens * tokens)) < FEWEST_HEADS)
        tokens /= 2;
    heads = smaller(heads, MOST_HEADS);
    const workload dense = {"the dense yardstick",
                            {1, heads, heads, tokens, tokens, kind->dim, kind->v_dim},
                            kind->is_f32 ? FAR_F32 : FAR_F16,
                            {.causal = true},
                            .path = kind->path};
    return measure_rate(self, &dense, &kind->tflops);
}

static int64_t round_dim(int64_t dim) { return (dim + ROUND_DIM - 1) / ROUND_DIM * ROUND_DIM; }

static outcome find_dense(yardsticks *self, dense_speed *kind)
{
    for (const dense_speed *d = self->dense; d < self->dense + self->dense_count; d++)
        if (d->path == kind->path && d->is_f32 == kind->is_f32 && d->dim == kind->dim && d->v_dim == kind->v_dim) {
            *kind = *d;
            return DONE;
        }
    TRY(measure_dense(self, kind));
    if (self->dense_count < MOST_DENSE_SPEEDS)
        self->dense[self->dense_count++] = *kind;
    return DONE;
}

/* Pairs a second, on the workload's path and with its head dims. Those are rounded up, or odd ones would hide. */
static outcome dense_rate(yardsticks *self, const workload_shape *s, const measurement *result, double *rate)
{
    dense_speed usual = {result->report.path, result->kv_type == FAR_F32, USUAL_DIM, USUAL_DIM};
    TRY(find_dense(self, &usual));
    dense_speed own = {usual.path, usual.is_f32, round_dim(s->dim), round_dim(s->v_dim ? s->v_dim : s->dim),
                       0,          usual.tflops};
    TRY(find_dense(self, &own));
    *rate = own.tflops * 1e12 / (2.0 * (double)(own.dim + own.v_dim));
    return DONE;
}

static outcome measure_reading(yardsticks *self)
{
    enum { MOST_BYTES = 512 << 20, KEY_BYTES = sizeof(short) * 2 * USUAL_DIM };
    const int64_t keys = (int64_t)fmin(self->bounds->bytes, MOST_BYTES) / KEY_BYTES;
    const workload read = {"the reading yardstick", {1, 1, 1, 1, keys, USUAL_DIM}, FAR_F16, .method = BUFFER_READ};
    double ms = 0;
    TRY(workload_time(&read, self->on, time_briefly, &ms));
    self->read_gb_per_s = (double)(keys * KEY_BYTES) / ms / 1e6;
    return DONE;
}

static outcome measure_launching(yardsticks *self)
{
    enum { RUNS = 20 };
    runner *on = self->on;
    far_tensor unused;
    TRY(from_library(far_tensor_alloc(on->context, FAR_F32, (const int64_t[]){1, 1, 1, 1}, &unused)));
    launch_log_clear(&on->timed);
    on->timed.runs = RUNS;
    on->recording = true;
    outcome result = DONE;
    self->enqueue_ms = HUGE_VAL;
    for (int run = 0; run < RUNS && result == DONE; run++) {
        double ms = 0;
        result = do_nothing(on, unused.buffer, &ms);
        self->enqueue_ms = fmin(self->enqueue_ms, ms);
    }
    on->recording = false;
    far_tensor_free(&unused);
    TRY(result);
    TRY(from_library(far_finish(on->context)));
    TRY(launch_log_median_ms(&on->timed, 0, 0, &self->launch_ms));
    self->launch_ms += self->enqueue_ms;
    return DONE;
}

static bool is_costly(const workload *entry)
{
    const far_type stored = entry->format.type;
    const bool is_quantised = stored == FAR_E4M3 || stored == FAR_E5M2 || stored == FAR_Q8_0 || stored == FAR_Q4_0;
    return is_quantised || entry->format.layout == VLLM_PAGES || entry->options.dropout.rate > 0 ||
           entry->with_position_ids;
}

static bool is_only_ragged(const workload *entry)
{
    const workload_shape *s = &entry->shape;
    const far_attention *a = &entry->options;
    const kv_format *format = &entry->format;
    return entry->method == ONE_CALL && workload_is_plain(entry) && a->causal && !a->window.set && !a->scale.set &&
           !a->batch_invariant && !format->type && !format->page_size && !format->token_major && s->dim == USUAL_DIM &&
           !s->v_dim && s->queries == s->keys && s->keys >= LONG_RAGGED;
}

/* The same call on an even batch, of the round length that has about as many pairs. */
static outcome round_rate(const yardsticks *self, workload entry, double pairs, double *rate)
{
    workload_shape *s = &entry.shape;
    const double length = sqrt(2 * pairs / (double)(s->batch * s->heads));
    s->queries = s->keys = ROUND_LENGTH * larger(llround(length / ROUND_LENGTH), 1);
    entry.lengths = (batch_lengths){0};
    double tflops = 0;
    TRY(measure_rate(self, &entry, &tflops));
    *rate = tflops * 1e12 / (4.0 * USUAL_DIM);
    return DONE;
}

static double row_bytes(far_type type, int64_t dim)
{
    return stored_bytes(&(far_tensor){.type = type, .shape = {1, 1, 1, dim}});
}

/* Q and the output, and for each KV head the keys that one row sees. */
static double least_bytes(const workload *entry, const measurement *result, double pairs)
{
    const workload_shape *s = &entry->shape;
    const int64_t v_dim = s->v_dim ? s->v_dim : s->dim;
    const job described = workload_describe(entry);
    const double keys = pairs / (double)s->queries * (double)s->kv_heads / (double)s->heads;
    return stored_bytes(&described.attention.q) + stored_bytes(&described.attention.out) +
           keys * (row_bytes(result->kv_type, s->dim) + (entry->format.v_in_k ? 0 : row_bytes(result->kv_type, v_dim)));
}

static outcome limit_attention(yardsticks *self, const workload *entry, const measurement *result, speed_limits *limits)
{
    const workload_shape *s = &entry->shape;
    const double flops = result->tflops * result->ms * 1e9;
    const double pairs = flops / (2.0 * (double)(s->dim + (s->v_dim ? s->v_dim : s->dim)));
    double rate = 0, share = is_costly(entry) ? costly_share : usual_share;
    if (is_only_ragged(entry)) {
        share = ragged_share;
        TRY(round_rate(self, *entry, pairs, &rate));
    } else {
        TRY(dense_rate(self, s, result, &rate));
    }

    /* Key scores take one product more. A layer's pairs include its projections, so they say nothing of its bytes. */
    const double products = entry->method == WITH_SCORES ? 1.5 : 1;
    const double bytes = entry->method == LAYER ? 0 : least_bytes(entry, result, pairs);
    limits->ms = fmax(1e3 * products * pairs / rate, bytes / self->read_gb_per_s / 1e6) / share;
    const double rows = (double)(s->batch * s->heads * s->queries);
    limits->is_promised = is_only_ragged(entry) || (s->queries >= LONG_PROMPT && pairs >= WIDE_ROW * rows);
    return DONE;
}

/* As job.c makes them. */
static int library_calls(job_method method) { return method == MERGED_STAGES ? 6 : method == WITH_SCORES ? 3 : 1; }

outcome find_speed_limits(yardsticks *self, const workload *entry, const measurement *result, int launches,
                          speed_limits *limits)
{
    if (self->launch_ms == 0) {
        TRY(measure_reading(self));
        TRY(measure_launching(self));
    }
    *limits = (speed_limits){.host_ms = launches * self->enqueue_ms + library_calls(entry->method) * host_ms_per_call};
    if (entry->kv_cache.device_budget || entry->kv_cache.snap.keep)
        limits->host_ms = 0;
    if (entry->kv_cache.device_budget)
        return DONE;
    if (entry->method == ROTATION || entry->method == PAGE_WRITE)
        limits->ms =
            result->gb_per_s * result->ms / self->read_gb_per_s / (is_costly(entry) ? costly_share : usual_share);
    else
        TRY(limit_attention(self, entry, result, limits));
    limits->ms += launches * self->launch_ms;
    return DONE;
}

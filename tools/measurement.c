#include "measurement.h"

#include "accuracy.h"
#include "layer_job.h"
#include "reference.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>

/* What the pieces of a job add up to. */
typedef struct tally {
    const job *work;
    const runner *on;
    double pairs, dense_pairs, error;
} tally;

static outcome add_piece(const piece *part, const survey *attended, void *user)
{
    tally *self = user;
    self->pairs += attended->mean_pairs * (double)attended->heads;
    self->dense_pairs += attended->dense_pairs * (double)attended->heads;
    return sampled_error(self->work, part, attended, self->on, &self->error);
}

static double gb_per_s(double bytes, double ms) { return ms > 0 ? bytes / ms / 1e6 : 0; }

static double row_bytes(const far_tensor *tensor)
{
    return stored_bytes(&(far_tensor){.type = tensor->type, .shape = {1, 1, 1, tensor->shape[FAR_DIM]}});
}

/* Of one key and its value in one KV head. */
static double stored_key_bytes(const job *work)
{
    return row_bytes(&work->attention.k) + (work->kv.format.v_in_k ? 0 : row_bytes(&work->attention.v));
}

static void add_rates(measurement *self, const tally *counted)
{
    const far_attention *a = &counted->work->attention;
    self->share = attended_share(counted->pairs, counted->dense_pairs);
    if (counted->pairs == 0 || self->ms == 0)
        return;

    const double heads_per_key = (double)a->q.shape[FAR_HEADS] / (double)a->k.shape[FAR_HEADS];
    self->tflops = 2 * counted->pairs * (double)(a->k.shape[FAR_DIM] + a->v.shape[FAR_DIM]) / self->ms / 1e9;
    if (self->memory_bound)
        self->gb_per_s = gb_per_s(counted->pairs / heads_per_key * stored_key_bytes(counted->work), self->ms);
}

static outcome measure_attention(job *work, runner *on, job_timer *timer, measurement *result)
{
    tally counted = {work, on};
    TRY(timer(work, on, &result->ms));
    TRY(survey_pieces(work, on->context, add_piece, &counted));
    result->memory_bound = work->sequences.queries == 1;
    result->error = counted.error;
    add_rates(result, &counted);
    return DONE;
}

static outcome measure_layer(job *work, runner *on, job_timer *timer, measurement *result)
{
    const far_attention *a = &work->attention, dense = dense_counterpart(a);
    const double heads = (double)a->q.shape[FAR_BATCH] * (double)a->q.shape[FAR_HEADS];
    TRY(timer(work, on, &result->ms));
    add_rates(result, &(tally){work, on, heads * band_pairs(a), heads * band_pairs(&dense)});
    result->tflops += layer_job_projection_flops(work) / result->ms / 1e9;
    return layer_job_error(work, on, &result->error);
}

/* Times a job that moves `bytes`, and a copy between two of its tensors. The copy comes first, so that the job's result
 * and launches are those that remain. */
static outcome measure_against_copy(job *work, runner *on, job_timer *timer, job copy, double bytes,
                                    measurement *result)
{
    double copy_ms = 0;
    TRY(timer(&copy, on, &copy_ms));
    TRY(timer(work, on, &result->ms));
    const double copied = fmin(stored_bytes(&copy.attention.q), stored_bytes(&copy.attention.out));
    result->memory_bound = true;
    result->gb_per_s = gb_per_s(bytes, result->ms);
    result->share = result->gb_per_s / gb_per_s(2 * copied, copy_ms);
    return DONE;
}

static outcome measure_rotation(job *work, runner *on, job_timer *timer, measurement *result)
{
    const job copy = {BUFFER_COPY, work->attention};
    TRY(measure_against_copy(work, on, timer, copy, 2 * stored_bytes(&work->attention.q), result));
    return sampled_rotation_error(work, on, &result->error);
}

/* The pages are judged by the attention that reads them. */
static outcome measure_write(job *work, runner *on, job_timer *timer, measurement *result)
{
    const storage *kv = &work->kv;
    const job copy = {BUFFER_COPY, {.q = kv->given.k, .out = kv->pages.k}};
    const double keys = (double)far_tensor_elements(&kv->slots) * (double)kv->given.k.shape[FAR_HEADS];
    TRY(measure_against_copy(work, on, timer, copy, pair_bytes(&kv->given) + keys * stored_key_bytes(work), result));

    job reader = *work;
    tally counted = {work, on};
    TRY(job_attend(&reader, on->context));
    TRY(survey_pieces(work, on->context, add_piece, &counted));
    result->error = counted.error;
    return DONE;
}

outcome measure(const char *name, job *work, runner *on, job_timer *timer, measurement *result)
{
    const far_attention *a = &work->attention;
    *result = (measurement){name, on->device.name, a->q.type, a->k.type, .bound = reference_bound(a)};
    if (work->method == ROTATION)
        TRY(measure_rotation(work, on, timer, result));
    else if (work->method == LAYER)
        TRY(measure_layer(work, on, timer, result));
    else if (work->method == PAGE_WRITE)
        TRY(measure_write(work, on, timer, result));
    else
        TRY(measure_attention(work, on, timer, result));
    result->report = work->report;
    return DONE;
}

outcome measure_against_read(const job *work, runner *on, job_timer *timer, measurement *result)
{
    const launch_log decodes = on->timed;
    on->timed = (launch_log){0};
    job read = {BUFFER_READ, .kv.given = storage_read_by_calls(&work->kv)};
    double read_ms = 0;
    const outcome ended = timer(&read, on, &read_ms);
    launch_log_clear(&on->timed);
    on->timed = decodes;
    result->share = result->gb_per_s / gb_per_s(pair_bytes(&read.kv.given), read_ms);
    return ended;
}

outcome require_accuracy(const measurement *self)
{
    if (self->error <= self->bound)
        return DONE;
    return FAIL("%s: wrong result: the error is %.1e, and %s allows %.1e", self->name, self->error,
                far_type_name(self->type), self->bound);
}

void print_table_heading(const runner *on)
{
    printf("Device: %s (%s)\n\n", on->device.name, on->device.platform);
    printf("%-20s%-6s%-9s%10s%18s%8s%12s%10s%10s\n", "workload", "type", "path", "ms", "speed", "share", "scratch",
           "error", "allowed");
}

void print_table_row(const measurement *self)
{
    char speed[32];
    if (self->memory_bound)
        snprintf(speed, sizeof speed, "%.1f GB/s", self->gb_per_s);
    else
        snprintf(speed, sizeof speed, "%.*f TFLOP/s", self->tflops < 10 ? 3 : 1, self->tflops);
    printf("%-20s%-6s%-9s%10.4f%18s%8.4f%12" PRIu64 "%10.1e%10.1e\n", self->name, far_type_name(self->type),
           far_path_name(self->report.path), self->ms, speed, self->share, self->report.scratch_bytes, self->error,
           self->bound);
    if (self->unfused_ms > 0)
        printf("%-20s%-6s%-9s%10.4f%9.1f times as long\n", "  unfused", "f32", "CLBlast", self->unfused_ms,
               self->unfused_ms / self->ms);
}

outcome print_launches(const launch_log *timed)
{
    for (int i = 0; i < launches_per_run(timed); i++) {
        double ms = 0;
        TRY(launch_log_median_ms(timed, i, i, &ms));
        printf("  %-33s%10.4f\n", timed->launches[i].kernel, ms);
    }
    return DONE;
}

static outcome add_launches(json_t *object, const launch_log *timed)
{
    json_t *list = json_array();
    bool added = json_object_set_new(object, "launches", list) == 0;
    for (int i = 0; added && i < launches_per_run(timed); i++) {
        double ms = 0;
        TRY(launch_log_median_ms(timed, i, i, &ms));
        added = json_array_append_new(list, json_pack("{ss sf}", "kernel", timed->launches[i].kernel, "ms", ms)) == 0;
    }
    return added ? DONE : FAIL("no host memory to list the launches");
}

outcome print_json(const measurement *self, const launch_log *timed)
{
    /* JSON has no infinity: json_real() gives NULL for it, which "o?" turns into null. */
    json_error_t problem;
    json_t *object = json_pack_ex(&problem, 0, "{ss sf ss ss so? sf ss ss sf s[ii] sI}", "workload", self->name, "ms",
                                  self->ms, "device", self->device, "path", far_path_name(self->report.path), "error",
                                  json_real(self->error), "share", self->share, "dtype", far_type_name(self->type),
                                  "kv_type", far_type_name(self->kv_type), self->memory_bound ? "gb_per_s" : "tflops",
                                  self->memory_bound ? self->gb_per_s : self->tflops, "tile", self->report.tile_rows,
                                  self->report.tile_keys, "scratch_bytes", (json_int_t)self->report.scratch_bytes);
    if (!object)
        return FAIL("cannot make the JSON of %s: %s", self->name, problem.text);
    outcome result = timed ? add_launches(object, timed) : DONE;
    if (self->unfused_ms > 0 && json_object_set_new(object, "unfused_ms", json_real(self->unfused_ms)))
        result = FAIL("no host memory for the JSON of %s", self->name);
    if (result == DONE) {
        json_dumpf(object, stdout, JSON_REAL_PRECISION(6));
        putchar('\n');
    }
    json_decref(object);
    return result;
}

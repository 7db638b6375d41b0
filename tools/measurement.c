#include "measurement.h"

#include "accuracy.h"
#include "reference.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

static void add_rates(measurement *self, const survey *attended)
{
    const far_attention *a = attended->attention;
    const double pairs = attended->mean_pairs * (double)attended->heads;
    self->share = survey_share(attended, attended->mean_pairs);
    if (pairs == 0 || self->ms == 0)
        return;

    const double k_dim = (double)a->k.shape[FAR_DIM], v_dim = (double)a->v.shape[FAR_DIM];
    const double key_bytes = k_dim * (double)far_type_size(a->k.type) + v_dim * (double)far_type_size(a->v.type);
    const double heads_per_key = (double)a->q.shape[FAR_HEADS] / (double)a->k.shape[FAR_HEADS];
    self->tflops = 2 * pairs * (k_dim + v_dim) / self->ms / 1e9;
    if (self->memory_bound)
        self->gb_per_s = pairs / heads_per_key * key_bytes / self->ms / 1e6;
}

/* The copy comes first, so that the rotation's result and launches are those that remain. */
static outcome measure_rotation(job *work, runner *on, job_timer *timer, measurement *result)
{
    job copy = {BUFFER_COPY, work->attention};
    double copy_ms = 0;
    TRY(timer(&copy, on, &copy_ms));
    TRY(timer(work, on, &result->ms));
    result->memory_bound = true;
    result->gb_per_s = 2 * (double)packed_bytes(&work->attention.q) / result->ms / 1e6;
    result->share = copy_ms / result->ms;
    return sampled_rotation_error(work, on, &result->error);
}

static outcome measure_attention(job *work, runner *on, job_timer *timer, measurement *result)
{
    TRY(timer(work, on, &result->ms));
    result->memory_bound = work->attention.q.shape[FAR_TOKENS] == 1;

    survey attended;
    outcome ended = survey_take(&attended, on->context, &work->attention);
    if (ended == DONE) {
        add_rates(result, &attended);
        ended = sampled_error(work, &attended, on, &result->error);
    }
    survey_free(&attended);
    return ended;
}

outcome measure(const char *name, job *work, runner *on, job_timer *timer, measurement *result)
{
    const far_attention *a = &work->attention;
    *result = (measurement){name, on->device.name, a->q.type, .bound = reference_bound(a)};
    TRY((work->method == ROTATION ? measure_rotation : measure_attention)(work, on, timer, result));
    result->report = work->report;
    return DONE;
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
    json_t *object = json_pack_ex(&problem, 0, "{ss sf ss ss so? sf ss sf s[ii] sI}", "workload", self->name, "ms",
                                  self->ms, "device", self->device, "path", far_path_name(self->report.path), "error",
                                  json_real(self->error), "share", self->share, "dtype", far_type_name(self->type),
                                  self->memory_bound ? "gb_per_s" : "tflops",
                                  self->memory_bound ? self->gb_per_s : self->tflops, "tile", self->report.tile_rows,
                                  self->report.tile_keys, "scratch_bytes", (json_int_t)self->report.scratch_bytes);
    if (!object)
        return FAIL("cannot make the JSON of %s: %s", self->name, problem.text);
    const outcome result = timed ? add_launches(object, timed) : DONE;
    if (result == DONE) {
        json_dumpf(object, stdout, JSON_REAL_PRECISION(6));
        putchar('\n');
    }
    json_decref(object);
    return result;
}

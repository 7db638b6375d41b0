#include "measurement.h"

#include "accuracy.h"
#include "reference.h"

#include <jansson.h>
#include <stdio.h>

static void add_rates(measurement *self, const job *work)
{
    const far_attention *a = &work->attention;
    const double pairs = job_pairs(work);
    if (pairs == 0 || self->ms == 0)
        return;

    const double k_dim = (double)a->k.shape[FAR_DIM], v_dim = (double)a->v.shape[FAR_DIM];
    const double key_bytes = k_dim * (double)far_type_size(a->k.type) + v_dim * (double)far_type_size(a->v.type);
    const double heads_per_key = (double)a->q.shape[FAR_HEADS] / (double)a->k.shape[FAR_HEADS];
    self->tflops = 2 * pairs * (k_dim + v_dim) / self->ms / 1e9;
    if (self->decode)
        self->gb_per_s = pairs / heads_per_key * key_bytes / self->ms / 1e6;
}

outcome measure(const char *name, job *work, runner *on, job_timer *timer, measurement *result)
{
    const far_attention *a = &work->attention;
    *result = (measurement){.name = name,
                            .device = on->device.name,
                            .type = a->q.type,
                            .decode = a->q.shape[FAR_TOKENS] == 1,
                            .bound = reference_bound(a)};
    TRY(timer(work, on, &result->ms));
    result->report = work->report;
    add_rates(result, work);
    return sampled_error(work, on, &result->error);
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
    printf("%-18s%-6s%-9s%10s%18s%10s%10s\n", "workload", "type", "path", "ms", "speed", "error", "allowed");
}

void print_table_row(const measurement *self)
{
    char speed[32];
    if (self->decode)
        snprintf(speed, sizeof speed, "%.1f GB/s", self->gb_per_s);
    else
        snprintf(speed, sizeof speed, "%.*f TFLOP/s", self->tflops < 10 ? 3 : 1, self->tflops);
    printf("%-18s%-6s%-9s%10.4f%18s%10.1e%10.1e\n", self->name, far_type_name(self->type),
           far_path_name(self->report.path), self->ms, speed, self->error, self->bound);
}

outcome print_json(const measurement *self)
{
    /* JSON has no infinity: json_real() gives NULL for it, which "o?" turns into null. */
    json_error_t problem;
    json_t *object = json_pack_ex(&problem, 0, "{ss sf ss ss so? ss sf s[ii]}", "workload", self->name, "ms", self->ms,
                                  "device", self->device, "path", far_path_name(self->report.path), "error",
                                  json_real(self->error), "dtype", far_type_name(self->type),
                                  self->decode ? "gb_per_s" : "tflops", self->decode ? self->gb_per_s : self->tflops,
                                  "tile", self->report.tile_rows, self->report.tile_keys);
    if (!object)
        return FAIL("cannot make the JSON of %s: %s", self->name, problem.text);
    json_dumpf(object, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
    json_decref(object);
    return DONE;
}

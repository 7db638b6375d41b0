#include "tile_search.h"

#include "progress.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROUNDS = 3 };

/* A smaller gain is within the drift of a device's clocks. */
static const double least_gain = 1.02;

label label_class(const far_kernel_class *kernel)
{
    label made;
    snprintf(made.text, sizeof made.text, "%s %s %s %d/%d", far_path_name(kernel->path), far_role_name(kernel->role),
             far_type_name(kernel->type), kernel->dim, kernel->v_dim);
    return made;
}

label label_shape(const far_tuning_entry *entry)
{
    label made = {""};
    for (int knob = 0; far_knob_name(entry->kernel.path, knob); knob++) {
        const size_t used = strlen(made.text);
        snprintf(made.text + used, sizeof made.text - used, "%s%s=%d", knob ? " " : "",
                 far_knob_name(entry->kernel.path, knob), entry->shape.knobs[knob]);
    }
    return made;
}

bool same_class(const far_kernel_class *a, const far_kernel_class *b) { return memcmp(a, b, sizeof *a) == 0; }

typedef struct contest {
    tile_search *search;
    far_tuning_entry *tuning; /* the context's at the start, with room for one more */
    size_t place, count;      /* of the class's entry, which is `count` if it had none */
    far_shape *shapes;        /* those not yet tried come first */
    bool has_winner;
} contest;

static outcome use(contest *self, far_shape shape)
{
    self->tuning[self->place] = (far_tuning_entry){self->search->best.kernel, shape};
    return from_library(
        far_tuning_set(self->search->on->context, self->tuning, self->count + (self->place == self->count)));
}

/* The built-in tile need not be a candidate, so it comes back by having no entry. */
static outcome use_best(contest *self)
{
    if (self->has_winner || self->place < self->count)
        return use(self, self->search->best.shape);
    return from_library(far_tuning_set(self->search->on->context, self->tuning, self->count));
}

static bool has_launched(const launch_log *timed, const far_tuning_entry *tile)
{
    for (int i = 0; i < launches_per_run(timed); i++)
        if (memcmp(&timed->launches[i].tile, tile, sizeof *tile) == 0)
            return true;
    return false;
}

/* The time is infinite if the driver refused the shape, and another ran. */
static outcome time_workloads(const tile_search *search, far_shape shape, double *ms)
{
    *ms = 1;
    for (int i = 0; i < search->workload_count && isfinite(*ms); i++) {
        double own = 0;
        TRY(workload_time(&search->workloads[i], search->on, time_carefully, &own));
        const bool ran = has_launched(&search->on->timed, &(far_tuning_entry){search->best.kernel, shape});
        *ms *= ran ? pow(own, 1.0 / search->workload_count) : HUGE_VAL;
    }
    return DONE;
}

static outcome time_best(contest *self, double *ms)
{
    TRY(use_best(self));
    return time_workloads(self->search, self->search->best.shape, ms);
}

static outcome time_shape(contest *self, far_shape shape, double *ms)
{
    TRY(use(self, shape));
    return time_workloads(self->search, shape, ms);
}

/* The two take turns, and the challenger's slowest round must beat the other's fastest. Else the gain is 0. */
static outcome duel(contest *self, far_shape challenger, double *gain)
{
    double slowest = 0, fastest = HUGE_VAL;
    *gain = 1;
    for (int round = 0; round<ROUNDS && * gain> 0; round++) {
        double held = 0, challenging = 0;
        TRY(time_best(self, &held));
        TRY(time_shape(self, challenger, &challenging));
        fastest = fmin(fastest, held);
        slowest = fmax(slowest, challenging);
        *gain = slowest * least_gain < fastest ? *gain * pow(held / challenging, 1.0 / ROUNDS) : 0;
    }
    return DONE;
}

static outcome check_answers(const tile_search *search, bool *are_right)
{
    *are_right = true;
    for (int i = 0; i < search->workload_count && *are_right; i++) {
        measurement result;
        TRY(workload_measure(&search->workloads[i], search->on, time_quickly, &result));
        *are_right = require_accuracy(&result) == DONE;
    }
    return DONE;
}

static outcome try_shape(contest *self, far_shape shape)
{
    tile_search *search = self->search;
    double ms = 0, gain = 0;
    TRY(time_shape(self, shape, &ms));
    if (ms * least_gain < search->best_ms)
        TRY(duel(self, shape, &gain));
    if (gain == 0)
        return DONE;

    bool is_right = false;
    TRY(check_answers(search, &is_right));
    if (!is_right) {
        notify("rejected %s", label_shape(&(far_tuning_entry){search->best.kernel, shape}).text);
        return DONE;
    }
    search->best.shape = shape;
    search->best_ms /= gain;
    self->has_winner = true;
    return DONE;
}

static double distance(far_shape a, far_shape b)
{
    double sum = 0;
    for (int knob = 0; knob < FAR_MAX_KNOBS; knob++)
        if (a.knobs[knob] != b.knobs[knob])
            sum += 1 + fabs(log2((a.knobs[knob] + 1.0) / (b.knobs[knob] + 1.0)));
    return sum;
}

/* Good tiles lie near good tiles, so that a search which is cut short has tried the likeliest. */
static far_shape take_nearest(far_shape *shapes, size_t count, far_shape best)
{
    size_t nearest = 0;
    for (size_t i = 1; i < count; i++)
        if (distance(shapes[i], best) < distance(shapes[nearest], best))
            nearest = i;
    const far_shape taken = shapes[nearest];
    shapes[nearest] = shapes[count - 1];
    return taken;
}

static outcome try_shapes(contest *self)
{
    tile_search *search = self->search;
    const far_shape first = search->best.shape;
    const double start = wall_clock_ms();
    TRY(time_best(self, &search->first_ms));
    search->best_ms = search->first_ms;

    for (bool has_time = true; has_time && search->tried < search->candidates;) {
        const far_shape shape = take_nearest(self->shapes, search->candidates - search->tried++, search->best.shape);
        if (distance(shape, first) == 0)
            continue;
        const double done = fmax((double)(search->tried - 1) / (double)search->candidates,
                                 (wall_clock_ms() - start) / fmax(search->deadline_ms - start, 1));
        progress_show(search->done_before + search->portion * fmin(done, 1), "%s: %.2fx so far, trying %zu of %zu: %s",
                      label_class(&search->best.kernel).text, search->first_ms / search->best_ms, search->tried,
                      search->candidates, label_shape(&(far_tuning_entry){search->best.kernel, shape}).text);
        TRY(try_shape(self, shape));
        has_time = wall_clock_ms() < search->deadline_ms;
    }
    return use_best(self);
}

static outcome open_and_try(contest *self)
{
    tile_search *search = self->search;
    const far_kernel_class *kernel = &search->best.kernel;
    TRY(runner_copy_tuning(search->on, &self->tuning, &self->count));
    while (self->place < self->count && !same_class(&self->tuning[self->place].kernel, kernel))
        self->place++;

    const far_context *context = search->on->context;
    TRY(from_library(far_tuning_candidates(context, kernel, NULL, 0, &search->candidates)));
    self->shapes = allocate((int64_t)search->candidates, sizeof(far_shape));
    if (!self->shapes)
        return FAILED;
    TRY(from_library(far_tuning_candidates(context, kernel, self->shapes, search->candidates, &search->candidates)));
    return try_shapes(self);
}

outcome tile_search_run(tile_search *self)
{
    contest shapes = {self};
    const outcome result = open_and_try(&shapes);
    progress_clear();
    free(shapes.tuning);
    free(shapes.shapes);
    return result;
}

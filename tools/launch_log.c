#include "launch_log.h"

#include <stdio.h>
#include <stdlib.h>

void launch_log_add(launch_log *self, const far_launch *launch)
{
    if (self->count == self->capacity) {
        const int capacity = 2 * self->capacity + 16;
        logged_launch *grown = realloc(self->launches, (size_t)capacity * sizeof *grown);
        if (!grown) {
            self->out_of_memory = true;
            return;
        }
        self->launches = grown;
        self->capacity = capacity;
    }
    logged_launch *logged = &self->launches[self->count++];
    snprintf(logged->kernel, sizeof logged->kernel, "%s", launch->kernel);
    logged->event = launch->event;
    logged->tile = launch->tile ? *launch->tile : (far_tuning_entry){0};
    clRetainEvent(logged->event);
}

void launch_log_clear(launch_log *self)
{
    for (int i = 0; i < self->count; i++)
        clReleaseEvent(self->launches[i].event);
    free(self->launches);
    *self = (launch_log){0};
}

int launches_per_run(const launch_log *self) { return self->runs ? self->count / self->runs : 0; }

static outcome read_clock(const logged_launch *launch, cl_profiling_info moment, cl_ulong *ns)
{
    return from_opencl(clGetEventProfilingInfo(launch->event, moment, sizeof *ns, ns, NULL), "reading a kernel's time");
}

static outcome time_each_run(const launch_log *self, int first, int last, double *times)
{
    const logged_launch *launches = self->launches;
    for (int run = 0; run < self->runs; run++, launches += launches_per_run(self)) {
        cl_ulong start = 0, end = 0;
        TRY(read_clock(&launches[first], CL_PROFILING_COMMAND_START, &start));
        TRY(read_clock(&launches[last], CL_PROFILING_COMMAND_END, &end));
        times[run] = (double)(end - start) / 1e6;
    }
    return DONE;
}

static int by_value(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

outcome launch_log_median_ms(const launch_log *self, int first, int last, double *ms)
{
    *ms = 0;
    if (self->out_of_memory)
        return FAIL("no host memory to log the launches");
    if (self->count == 0)
        return DONE;
    double *times = allocate(self->runs, sizeof *times);
    if (!times)
        return FAILED;
    const outcome result = time_each_run(self, first, last, times);
    qsort(times, (size_t)self->runs, sizeof *times, by_value);
    *ms = (times[(self->runs - 1) / 2] + times[self->runs / 2]) / 2;
    free(times);
    return result;
}

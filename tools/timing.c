#include "timing.h"

#include "kernels.h"

#include <math.h>
#include <time.h>

enum {
    FLUSH_BYTES = 256 << 20, /* several times any last-level cache */
    PILOT_RUNS = 5,          /* these three are do_bench()'s */
    WARM_UP_MS = 25,
    TIMED_MS = 200,
    PILOT_LIMIT_MS = 2000, /* by then the clocks have settled, so a slow job needs fewer pilot runs */
    MAX_RUNS = 4096,       /* bounds the events held at once */
};

typedef struct series {
    job *work;
    runner *on;
    cl_mem flush; /* optional: overwritten before each run */
} series;

double wall_clock_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static outcome enqueue_recorded(const series *self)
{
    self->on->recording = true;
    const double start = wall_clock_ms();
    const outcome result = job_enqueue(self->work, self->on);
    self->on->timed.host_ms = fmin(self->on->timed.host_ms, wall_clock_ms() - start);
    self->on->recording = false;
    return result;
}

static outcome empty_caches(const series *self)
{
    const cl_ulong count = careful_timing_bytes(self->on) / sizeof(cl_uint4);
    const argument arguments[] = {{sizeof(cl_mem), &self->flush}, {sizeof count, &count}, {0}};
    return launch_kernel(self->on, &(kernel_call){"overwrite", (size_t)count, 256, {arguments}});
}

/* Nothing waits until all runs are enqueued, so the device never idles inside one for want of the host. */
static outcome run_back_to_back(const series *self, int runs)
{
    for (int run = 0; run < runs; run++) {
        TRY(job_rewind(self->work));
        if (self->flush)
            TRY(empty_caches(self));
        TRY(enqueue_recorded(self));
    }
    return from_library(far_finish(self->on->context));
}

static outcome time_runs(const series *self, int runs, double *median_ms)
{
    launch_log *timed = &self->on->timed;
    launch_log_clear(timed);
    timed->runs = runs;
    timed->host_ms = HUGE_VAL;
    TRY(run_back_to_back(self, runs));
    return launch_log_median_ms(timed, 0, launches_per_run(timed) - 1, median_ms);
}

outcome time_once(job *work, runner *on, double *ms) { return time_runs(&(series){work, on}, 1, ms); }

outcome time_quickly(job *work, runner *on, double *ms)
{
    TRY(time_once(work, on, ms));
    return time_once(work, on, ms);
}

static int runs_within(double budget_ms, double ms, int most) { return (int)fmax(1, fmin(budget_ms / ms, most)); }

outcome time_briefly(job *work, runner *on, double *ms)
{
    enum { BRIEF_MS = 50, BRIEF_RUNS = 9 };
    TRY(time_quickly(work, on, ms));
    const int runs = runs_within(BRIEF_MS, *ms, BRIEF_RUNS);
    return runs > 1 ? time_runs(&(series){work, on}, runs, ms) : DONE;
}

static outcome warm_up_and_time(const series *flushed, double *ms)
{
    TRY(time_runs(flushed, 1, ms));

    /* The period of a run includes its flush. */
    const int pilot_runs = runs_within(PILOT_LIMIT_MS, *ms, PILOT_RUNS);
    const double start = wall_clock_ms();
    TRY(time_runs(flushed, pilot_runs, ms));
    const double period = (wall_clock_ms() - start) / pilot_runs;

    /* The warm-up is not awaited, so the host starts the timed runs well ahead of the device. */
    for (int run = runs_within(WARM_UP_MS, period, MAX_RUNS); run > 0; run--)
        TRY(job_enqueue(flushed->work, flushed->on));
    return time_runs(flushed, runs_within(TIMED_MS, period, MAX_RUNS), ms);
}

outcome time_carefully(job *work, runner *on, double *ms)
{
    cl_int error = CL_SUCCESS;
    cl_mem flush =
        clCreateBuffer(far_context_opencl(on->context), CL_MEM_READ_WRITE, careful_timing_bytes(on), NULL, &error);
    TRY(from_opencl(error, "allocating the buffer that empties the caches"));
    const outcome result = warm_up_and_time(&(series){work, on, flush}, ms);
    clReleaseMemObject(flush);
    return result;
}

uint64_t careful_timing_bytes(const runner *on)
{
    return on->device.max_buffer_bytes < FLUSH_BYTES ? on->device.max_buffer_bytes : FLUSH_BYTES;
}

double careful_timing_ms(double ms)
{
    return ms * (1 + runs_within(PILOT_LIMIT_MS, ms, PILOT_RUNS)) + fmax(ms, WARM_UP_MS) + fmax(ms, TIMED_MS);
}

/* A job's time on the device, from the start of its first kernel to the end of its last. The timed runs stay
 * in the runner's log. */
#ifndef TIMING_H
#define TIMING_H

#include "job.h"

typedef outcome job_timer(job *work, runner *on, double *ms);

/* One run, which may compile. */
job_timer time_once;

/* The second of two runs. */
job_timer time_quickly;

/* That, or for a short job the median of a few more runs, with the caches left warm. */
job_timer time_briefly;

/* The median of about 0.2 s of runs after a warm-up, with the caches emptied before each: the method of Triton's
 * do_bench(), so that figures compare with those of CUDA libraries. */
job_timer time_carefully;

/* What time_carefully() costs: device memory, and about how long it takes for a job of `ms`. */
uint64_t careful_timing_bytes(const runner *on);
double careful_timing_ms(double ms);

double wall_clock_ms(void);

#endif

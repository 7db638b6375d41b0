/* A job's speed and error, as a table row or a JSON object. */
#ifndef MEASUREMENT_H
#define MEASUREMENT_H

#include "timing.h"

typedef struct measurement {
    const char *name, *device;
    far_type type, kv_type;
    far_report report;
    double ms;
    double unfused_ms; /* 0 unless that baseline was timed */
    double share;      /* of a yardstick's bandwidth, or without one, of the pairs that dense attention attends */
    double tflops;     /* counting attended pairs only */
    double gb_per_s;   /* of keys and values read; for a rotation or a write, of all that is read and written */
    bool memory_bound; /* then GB/s is the figure that matters */
    double error, bound;
} measurement;

/* Runs the job, and leaves its results in its tensors. */
outcome measure(const char *name, job *work, runner *on, job_timer *timer, measurement *result);

/* For a decode that measure() has just timed: makes its share that of the bandwidth of a kernel that only reads. */
outcome measure_against_read(const job *work, runner *on, job_timer *timer, measurement *result);

/* Fails, with a message, if the error passes the bound, which holds for unit normal inputs. */
outcome require_accuracy(const measurement *self);

void print_table_heading(const runner *on);
void print_table_row(const measurement *self);
outcome print_launches(const launch_log *timed);

/* `timed` is optional, and adds each launch's time. */
outcome print_json(const measurement *self, const launch_log *timed);

#endif

/* The kernels that repeated runs of one job launched, and their times on the device. */
#ifndef LAUNCH_LOG_H
#define LAUNCH_LOG_H

#include "outcome.h"

#include <farattn/tuning.h>

typedef struct logged_launch {
    char kernel[64];
    cl_event event;
    far_tuning_entry tile; /* without a path if it has none */
} logged_launch;

/* Zeroed, it is empty. */
typedef struct launch_log {
    logged_launch *launches; /* run after run, each with the same number */
    int count, capacity, runs;
    double host_ms; /* that the quickest run took to enqueue */
    bool out_of_memory;
} launch_log;

void launch_log_add(launch_log *self, const far_launch *launch);
void launch_log_clear(launch_log *self);

int launches_per_run(const launch_log *self);

/* The median over the finished runs, from the start of their launch `first` to the end of their launch `last`. It is 0
 * if they launched nothing. */
outcome launch_log_median_ms(const launch_log *self, int first, int last, double *ms);

#endif

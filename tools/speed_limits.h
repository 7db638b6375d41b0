/* How long a workload may take, from yardsticks that are measured on the device at hand when first needed. */
#ifndef SPEED_LIMITS_H
#define SPEED_LIMITS_H

#include "sweep_cases.h"
#include "workload.h"

typedef struct yardsticks {
    runner *on;
    const sweep_bounds *bounds;
    double dense_tflops[FAR_PATH_COUNT][2]; /* for 16 bits, and for f32 */
    double read_gb_per_s;
    double launch_ms, enqueue_ms; /* of a kernel that does nothing: in all, and on the host */
} yardsticks;

typedef struct speed_limits {
    double ms;        /* 0 if the device's own speed does not decide it */
    double host_ms;   /* enqueues included */
    bool is_promised; /* whether the library's targets cover `ms` for such a workload */
} speed_limits;

/* `result` is the workload's. This runs others, which replace it in the runner's log. */
outcome find_speed_limits(yardsticks *self, const workload *entry, const measurement *result, int launches,
                          speed_limits *limits);

#endif

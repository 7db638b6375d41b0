/* How long a workload may take, from yardsticks that are measured on the device at hand when first needed. */
#ifndef SPEED_LIMITS_H
#define SPEED_LIMITS_H

#include "sweep_cases.h"
#include "workload.h"

/* The speed of plain causal attention. */
typedef struct dense_speed {
    far_path path;
    bool is_f32;
    int64_t dim, v_dim;
    double tflops;
    double usual_tflops; /* at dim 128, or 0 if this is that */
} dense_speed;

enum { MOST_DENSE_SPEEDS = 128 };

typedef struct yardsticks {
    runner *on;
    const sweep_bounds *bounds;
    dense_speed dense[MOST_DENSE_SPEEDS];
    int dense_count;
    double read_gb_per_s;
    double launch_ms, enqueue_ms; /* of a kernel that does nothing: in all, and on the host */
} yardsticks;

typedef struct speed_limits {
    double ms;        /* 0 if the device's own speed does not decide it */
    double host_ms;   /* enqueues included; 0 for a call that allocates or copies by design */
    bool is_promised; /* whether the library's targets cover `ms` for such a workload */
} speed_limits;

/* `result` is the workload's. This runs others, which replace it in the runner's log. */
outcome find_speed_limits(yardsticks *self, const workload *entry, const measurement *result, int launches,
                          speed_limits *limits);

#endif

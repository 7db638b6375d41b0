/* `farattn bench --sweep`: seeded cases that nobody tuned for, each checked, timed and held against its limits. */
#ifndef SWEEP_H
#define SWEEP_H

#include "runner.h"

typedef struct sweep_part {
    int64_t index, count; /* from 1; without a count, the whole */
} sweep_part;

typedef struct sweep_settings {
    bool wanted, build_only;
    int64_t count, seconds, gflop;
    sweep_part part;

    /* From bench's own options. */
    uint64_t seed;
    bool list, json;
} sweep_settings;

/* Its settings are a sweep_settings. */
extern const option_spec sweep_options[];

/* Opens the runner, which the caller closes. */
outcome sweep_run(const sweep_settings *settings, runner *on);

#endif

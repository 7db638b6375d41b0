#include "engine/stints.h"

#include "runtime/numbers.h"

#include <limits.h>
#include <math.h>

/* A launch ends with the device partly idle, so items pause rather than go out in fewer waves than this. */
enum { MIN_WAVES = 4 };

static double launch_ms(const far_load *load, int64_t items)
{
    return (double)far_divide_up(items, load->wave) * load->item_ms;
}

far_stints far_stints_of(const far_context *context, far_load load)
{
    double budget = context->options.max_launch_ms;
    if (load.mean_ms != 0 && MIN_WAVES * load.item_ms <= budget) {
        budget -= 2 * load.item_ms; /* for the wave that the mean leaves out, and a long item that starts last */
        load.item_ms = fmin(load.mean_ms, load.item_ms);
        load.segments = 0;
    }
    if (launch_ms(&load, load.items) <= budget)
        return (far_stints){load, load.items, .passes = 1};

    /* Less than a wave would end no sooner. */
    const int64_t waves = far_max((int64_t)(budget / load.item_ms), load.segments ? MIN_WAVES : 1);
    int64_t items = far_min(waves * load.wave, load.items);
    if (items < load.items && load.run && items > load.run)
        items -= items % load.run;

    const double fitting = (double)load.segments * budget / launch_ms(&load, items);
    if (fitting >= (double)load.segments)
        return (far_stints){load, items, .passes = 1};
    const int64_t segments = far_clamp((int64_t)fitting, 1, SHRT_MAX);
    return (far_stints){load, items, far_divide_up(load.segments, segments), segments};
}

static far_status flush_if_long(far_submission *submission, double ms)
{
    submission->unflushed_ms += ms;
    if (submission->unflushed_ms < FAR_UNFLUSHED_SHARE * submission->context->options.max_launch_ms)
        return FAR_OK;
    submission->unflushed_ms = 0;
    return far_opencl(clFlush(submission->queue), "flush the queue");
}

far_status far_stints_launch(far_submission *submission, far_kernel *kernel, const cl_mem buffers[FAR_SLOT_COUNT],
                             const far_params *params, const far_stints *stints)
{
    const far_load *load = &stints->load;

    /* Some devices count a launch's work-items in 32 bits. */
    const int64_t most = far_clamp(stints->items, 1, INT32_MAX / (int64_t)kernel->threads);
    if (submission->call.prepare) {
        const int64_t launches = far_divide_up(load->items, most) * stints->passes;
        submission->report.launches = (int)far_min(submission->report.launches + launches, INT_MAX);
        return FAR_OK;
    }

    submission->is_long |= most < load->items || stints->passes > 1;
    far_params own = *params;
    far_arguments arguments = {buffers, FAR_SLOT_COUNT, &own, sizeof own};
    for (int64_t first = 0; first < load->items; first += most) {
        const int64_t items = far_min(most, load->items - first);
        const size_t groups = (size_t)(load->max_groups ? far_min(items, load->max_groups) : items);
        own.grid.items = (int)items;
        own.stint.first_item = (int)first;
        for (int64_t pass = 0; pass < stints->passes; pass++) {
            /* The last pass has no limit, so no result rests on the count of segments. */
            own.stint.segments = (short)(pass + 1 < stints->passes ? stints->segments : 0);
            own.stint.resumes = (short)(pass > 0);
            FAR_TRY(far_submission_launch(submission, kernel, groups, &arguments));
            FAR_TRY(flush_if_long(submission, launch_ms(load, items) / (double)stints->passes));
            arguments.continues = true;
        }
    }
    return FAR_OK;
}

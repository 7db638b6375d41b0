#include "ops/band.h"

#include "engine/view.h"

#include <inttypes.h>

static far_status check_options(const far_attention *a)
{
    const struct {
        const char *name;
        int64_t value;
    } sizes[] = {{"window_left", a->window_left.value},
                 {"window_right", a->window_right.value},
                 {"window", a->window.value},
                 {"sinks", a->sinks}};
    for (size_t i = 0; i < FAR_COUNT(sizes); i++)
        FAR_REQUIRE(sizes[i].value >= 0, "%s is %" PRId64 "; it must be 0 or more, or left out", sizes[i].name,
                    sizes[i].value);
    const bool windowed = FAR_IS_SET(a->window) || FAR_IS_SET(a->window_left) || FAR_IS_SET(a->window_right);
    FAR_REQUIRE(!a->sparse || !(windowed || FAR_IS_SET(a->q_offset) || a->complement || a->sinks),
                "sparse is set, so q_offset, window, window_left, window_right, complement and sinks must be left out");
    FAR_REQUIRE(!a->complement || FAR_IS_SET(a->window), "complement is set, but window is not");
    FAR_REQUIRE(!a->complement || !a->sinks, "complement and sinks are both set; sinks never leave the window");
    FAR_REQUIRE(!a->sinks || FAR_IS_SET(a->window) || FAR_IS_SET(a->window_left),
                "sinks is %" PRId64 ", but neither window nor window_left is set", a->sinks);
    return FAR_OK;
}

far_status far_add_band(far_task *task, const far_attention *attention)
{
    const far_attention *a = attention;
    FAR_TRY(check_options(a));

    /* In a ragged batch, the plan adds each sequence's own. */
    const int64_t queries = task->params.grid.queries, keys = task->params.grid.keys;
    const int64_t offset = FAR_IS_SET(a->q_offset) ? a->q_offset.value : a->sequences ? 0 : keys - queries;

    FAR_REQUIRE(!(task->params.scoring.options & (FAR_ALIBI | FAR_PREFIX)) ||
                    (offset >= -FAR_MAX_OFFSET && offset <= FAR_MAX_OFFSET),
                "q_offset is %" PRId64 "; with alibi or prefix it must be within 2^30 of 0", offset);
    task->params.scoring.offset = (int)far_clamp(offset, -FAR_MAX_OFFSET, FAR_MAX_OFFSET);

    int64_t low = far_diagonal(0, INT64_MAX), high = -low;
    if ((a->causal && !(task->params.scoring.options & FAR_PREFIX)) || a->sparse || FAR_IS_SET(a->window))
        high = far_diagonal(offset, a->complement ? a->window.value : 0);
    if (FAR_IS_SET(a->window_right))
        high = far_min(high, far_diagonal(offset, -a->window_right.value));
    if (FAR_IS_SET(a->window_left))
        low = far_diagonal(offset, a->window_left.value);
    if (FAR_IS_SET(a->window) && !a->complement)
        low = far_max(low, far_diagonal(offset, a->window.value - 1));

    task->batch.planning.low = low;
    task->batch.planning.high = high;
    task->params.band = (far_band){.low = (int)far_clamp(low, -queries, keys),
                                   .high = (int)far_clamp(high, -queries, keys),
                                   .sink_keys = (int)far_min(a->sinks, keys)};
    return FAR_OK;
}

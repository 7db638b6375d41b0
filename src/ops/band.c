#include "ops/band.h"

#include "runtime/error.h"
#include "runtime/numbers.h"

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

/* offset - distance, which is j - i at that distance. Beyond the lengths all values mean the same. */
static int diagonal(const far_attention *a, int64_t distance)
{
    const int64_t queries = a->q.shape[FAR_TOKENS], keys = a->k.shape[FAR_TOKENS];
    const int64_t offset = FAR_IS_SET(a->q_offset) ? a->q_offset.value : keys - queries;
    int64_t difference = 0;
    if (__builtin_sub_overflow(offset, distance, &difference))
        difference = distance > 0 ? INT64_MIN : INT64_MAX;
    return (int)far_clamp(difference, -queries, keys);
}

far_status far_band_of(const far_attention *attention, far_band *band)
{
    const far_attention *a = attention;
    FAR_TRY(check_options(a));

    const int64_t keys = a->k.shape[FAR_TOKENS];
    int64_t low = -a->q.shape[FAR_TOKENS], high = keys;
    if (a->causal || a->sparse || FAR_IS_SET(a->window))
        high = diagonal(a, a->complement ? a->window.value : 0);
    if (FAR_IS_SET(a->window_right))
        high = far_min(high, diagonal(a, -a->window_right.value));
    if (FAR_IS_SET(a->window_left))
        low = diagonal(a, a->window_left.value);
    if (FAR_IS_SET(a->window) && !a->complement)
        low = far_max(low, diagonal(a, a->window.value - 1));
    *band = (far_band){.low = (int)low, .high = (int)high, .sink_keys = (int)far_min(a->sinks, keys)};
    return FAR_OK;
}

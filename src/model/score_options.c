#include "model/score_options.h"

#include "model/cache_checks.h"
#include "runtime/numbers.h"

const char *far_first_option(const far_attention *attention, far_option_trait trait)
{
    const far_attention *a = attention;
    const struct {
        const char *name;
        bool is_set;
        unsigned traits;
    } options[] = {
        {"scale", FAR_IS_SET(a->scale)},
        {"softcap", a->softcap != 0},
        {"alibi", a->alibi.max_bias != 0 || far_is_given(&a->alibi.slopes) || a->alibi.scales_bias, FAR_BY_KEY_INDEX},
        {"bias", far_is_given(&a->bias), FAR_BY_KEY_INDEX},
        {"q_offset", FAR_IS_SET(a->q_offset), FAR_BY_KEY_INDEX},
        {"window_left", FAR_IS_SET(a->window_left), FAR_BY_KEY_INDEX},
        {"window_right", FAR_IS_SET(a->window_right), FAR_BY_KEY_INDEX},
        {"window", FAR_IS_SET(a->window), FAR_BY_KEY_INDEX},
        {"complement", a->complement, FAR_BY_KEY_INDEX},
        {"sinks", a->sinks != 0, FAR_BY_KEY_INDEX},
        {"mask", far_is_given(&a->mask), FAR_BY_KEY_INDEX},
        {"prefix", far_is_given(&a->prefix), FAR_BY_KEY_INDEX},
        {"k_sequence_ids", far_is_given(&a->k_sequence_ids), FAR_BY_KEY_INDEX},
        {"q_sequence_ids", far_is_given(&a->q_sequence_ids), FAR_BY_KEY_INDEX},
        {"sink_logits", far_is_given(&a->sink_logits)},
        {"dropout", a->dropout.rate != 0, FAR_BY_KEY_INDEX | FAR_NEEDS_ALL_KEYS},
        {"matrix", far_is_given(&a->matrix), FAR_NEEDS_ALL_KEYS},
        {"matrix_kind", a->matrix_kind != FAR_WEIGHTS},
        {"sparse", a->sparse != NULL, FAR_NEEDS_ALL_KEYS},
        {"rerope", a->rerope != NULL, FAR_BY_KEY_INDEX},
        {"sequences", a->sequences != NULL},
        {"batch_invariant", a->batch_invariant, FAR_NEEDS_ALL_KEYS},
        {"k_scale", FAR_IS_SET(a->k_scale)},
        {"v_scale", FAR_IS_SET(a->v_scale)},
    };
    for (size_t i = 0; i < FAR_COUNT(options); i++)
        if (options[i].is_set && (options[i].traits & trait) == trait)
            return options[i].name;
    return NULL;
}

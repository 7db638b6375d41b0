#include "method_options.h"

static const char *const method_names[] = {"key-scores", "merged-stages", "stream-cache",
                                           "kv-cache",   "rotate",        "write"};
static const job_method methods[] = {WITH_SCORES, MERGED_STAGES, CACHE_STEP, KV_CACHE_STEP, ROTATION, PAGE_WRITE};

static outcome choose_method(job_method *chosen, job_method method)
{
    if (*chosen != ONE_CALL && *chosen != method)
        return REFUSE("--through and --projections both choose the call: give one of them");
    *chosen = method;
    return DONE;
}

static outcome parse_method(const char *name, const char *text, void *field)
{
    int choice = 0;
    TRY(parse_choice(name, text, method_names, COUNT_OF(method_names), &choice));
    return choose_method(field, methods[choice]);
}

static outcome parse_projections(const char *name, const char *text, void *field)
{
    (void)name;
    (void)text;
    return choose_method(field, LAYER);
}

static outcome parse_budget(const char *name, const char *text, void *field)
{
    int64_t bytes = 0;
    TRY(parse_positive(name, text, &bytes));
    *(uint64_t *)field = (uint64_t)bytes;
    return DONE;
}

const option_spec method_options[] = {
    {"projections", NULL, parse_projections, offsetof(workload, method), "a whole layer, of width heads x dim"},
    {"through", "CALL", parse_method, offsetof(workload, method),
     "key-scores, merged-stages, stream-cache, kv-cache, rotate or write"},
    {"device-budget", "BYTES", parse_budget, offsetof(workload, kv_cache.device_budget),
     "  the kv-cache stays on the host"},
    {"snap-keep", "N", parse_positive, offsetof(workload, kv_cache.snap.keep), "  it keeps N tokens, by SnapKV"},
    {0},
};

/* What a call needs of the pattern and the shape, or NULL if the workload has that. */
static const char *unmet_need(const workload *entry)
{
    const far_attention *a = &entry->options;
    const workload_shape *s = &entry->shape;
    switch (entry->method) {
    case WITH_SCORES:
    case CACHE_STEP:
        return a->window.set ? NULL : "--streaming";
    case MERGED_STAGES:
        return a->causal && !a->window.set ? NULL : "--causal, and no window";
    case ROTATION:
        return !a->causal && !s->v_dim && s->queries == s->keys ? NULL : "one length, and no --causal or --v-dim";
    case KV_CACHE_STEP:
        return !entry->kv_cache.snap.keep || s->queries == s->keys ? NULL : "as many --queries as --keys for SnapKV";
    default:
        return entry->format.page_size ? NULL : "--page-size";
    }
}

outcome method_options_agree(const workload *entry)
{
    const far_attention *a = &entry->options;
    if (entry->method != KV_CACHE_STEP && (entry->kv_cache.device_budget || entry->kv_cache.snap.keep))
        return REFUSE("--device-budget and --snap-keep need --through kv-cache");
    if (entry->method == ONE_CALL || entry->method == LAYER)
        return DONE;
    if (!workload_is_plain(entry) || a->scale.set || a->q_offset.set || a->window_left.set || a->window_right.set)
        return REFUSE("--through takes no option for the attention but --causal and --streaming");
    if (entry->shape.queries > entry->shape.keys)
        return REFUSE("--through takes no more --queries than --keys");
    const char *need = unmet_need(entry);
    return need ? REFUSE("that call of --through needs %s", need) : DONE;
}

#include "attention_options.h"

static outcome parse_position(const char *name, const char *text, void *field)
{
    far_optional_int *position = field;
    position->set = true;
    return parse_integer(name, text, INT64_MIN, &position->value);
}

static outcome parse_window_side(const char *name, const char *text, void *field)
{
    enum { UNLIMITED = -1 };
    int64_t keys = 0;
    TRY(parse_integer(name, text, UNLIMITED, &keys));
    if (keys != UNLIMITED)
        *(far_optional_int *)field = (far_optional_int)FAR_SET(keys);
    return DONE;
}

static outcome parse_streaming(const char *name, const char *text, void *field)
{
    far_attention *attention = field;
    int64_t sinks = 0, local = 0;
    if (!scan_pair(text, &sinks, &local) || local < 1)
        return REFUSE("--%s takes N_INIT,N_LOCAL (at least 0 and 1), such as 128,3968, not '%s'", name, text);
    attention->causal = true;
    attention->sinks = sinks;
    attention->window = (far_optional_int)FAR_SET(local);
    return DONE;
}

static outcome parse_softcap(const char *name, const char *text, void *field)
{
    far_optional_real cap;
    TRY(parse_real(name, text, &cap));
    *(double *)field = cap.value;
    return cap.value > 0 ? DONE : REFUSE("--%s must be positive, not %s", name, text);
}

static outcome parse_alibi(const char *name, const char *text, void *field)
{
    (void)name;
    (void)text;
    *(double *)field = USUAL_MAX_BIAS;
    return DONE;
}

const option_spec attention_options[] = {
    {"causal", NULL, parse_flag, offsetof(far_attention, causal), "a query sees no key after its own"},
    {"scale", "X", parse_real, offsetof(far_attention, scale), "multiplies each q.k (default 1/sqrt(dim))"},
    {"window-left", "N", parse_window_side, offsetof(far_attention, window_left),
     "keys seen before the query's own; -1 is unlimited"},
    {"window-right", "N", parse_window_side, offsetof(far_attention, window_right),
     "keys seen after the query's own; -1 is unlimited"},
    {"q-offset", "N", parse_position, offsetof(far_attention, q_offset),
     "position of query 0 (default keys - queries)"},
    {"streaming", "N_INIT,N_LOCAL", parse_streaming, 0, "the first N_INIT and latest N_LOCAL keys; implies --causal"},
    {"softcap", "X", parse_softcap, offsetof(far_attention, softcap), "a scaled score s becomes X tanh(s / X)"},
    {"alibi", NULL, parse_alibi, offsetof(far_attention, alibi.max_bias), "adds -slope |distance|, with MPT's slopes"},
    {0},
};

const option_spec mask_options[] = {
    {"mask", "FILE", parse_text, offsetof(tensor_file, path),
     "broadcasts to [batch, heads, queries, keys]: False hides a key, and floats are added"},
    {0},
};

outcome attention_options_agree(const far_attention *attention)
{
    if (attention->window.set && attention->window_left.set)
        return REFUSE("--streaming and --window-left both set the window: give one of them");
    if (attention->causal && attention->window_right.value > 0)
        return REFUSE("--window-right asks for keys after the query's own, which --%s hides",
                      attention->window.set ? "streaming" : "causal");
    return DONE;
}

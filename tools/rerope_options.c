#include "rerope_options.h"

/* To the library a zero means "left out", so it must not get through. */
static outcome parse_positive_real(const char *name, const char *text, void *field)
{
    far_optional_real real = {0};
    TRY(parse_real(name, text, &real));
    *(double *)field = real.value;
    return real.value > 0 ? DONE : REFUSE("--%s must be positive, not %s", name, text);
}

static outcome parse_trained_length(const char *name, const char *text, void *field)
{
    return parse_integer(name, text, 2, field);
}

const option_spec rerope_options[] = {
    {"rerope", "WINDOW", parse_positive, offsetof(far_rerope, window),
     "distances of WINDOW and more count as WINDOW; keys stand at 0, 1, ..."},
    {"rope-base", "X", parse_positive_real, offsetof(far_rerope, rope.base), "  of the rotation (default 10000)"},
    {"leak", "K", parse_positive_real, offsetof(far_rerope, leak), "  beyond WINDOW they grow by 1/K a token"},
    {"log-n", "LENGTH", parse_trained_length, offsetof(far_rerope, log_n_length),
     "  multiplies q by max(1, ln(position + 1) / ln LENGTH)"},
    {0},
};

outcome rerope_options_apply(const far_rerope *settings, const sparse_settings *sparse, far_attention *attention)
{
    if (!settings->window)
        return settings->rope.base != 0 || settings->leak != 0 || settings->log_n_length
                   ? REFUSE("--rope-base, --leak and --log-n need --rerope")
                   : DONE;
    if (sparse->given)
        return REFUSE("--rerope takes unrotated inputs, and a sparse pattern rotated ones: give one of them");
    attention->rerope = settings;
    return DONE;
}

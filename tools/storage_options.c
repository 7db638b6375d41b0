#include "storage_options.h"

#include <inttypes.h>

static outcome parse_kv_type(const char *name, const char *text, void *field)
{
    static const far_type types[] = {FAR_F32, FAR_F16, FAR_BF16, FAR_E4M3, FAR_E5M2, FAR_Q8_0, FAR_Q4_0};
    return parse_type_among(name, text, types, COUNT_OF(types), field);
}

static outcome parse_page_size(const char *name, const char *text, void *field)
{
    const int64_t *size = field;
    TRY(parse_positive(name, text, field));
    return *size <= FAR_MAX_TOKENS ? DONE
                                   : REFUSE("--%s must be at most %" PRId64 ", not %s", name, FAR_MAX_TOKENS, text);
}

static outcome parse_layout(const char *name, const char *text, void *field)
{
    static const char *const names[] = {"token", "head", "vllm"};
    int choice = 0;
    TRY(parse_choice(name, text, names, COUNT_OF(names), &choice));
    *(page_layout *)field = (page_layout)(TOKEN_MAJOR + choice);
    return DONE;
}

const option_spec storage_options[] = {
    {"kv-type", "TYPE", parse_kv_type, offsetof(kv_format, type), "f32, f16, bf16, e4m3, e5m2, q8_0 or q4_0"},
    {"page-size", "N", parse_page_size, offsetof(kv_format, page_size), "in shuffled pages of N tokens"},
    {"page-layout", "token|head|vllm", parse_layout, offsetof(kv_format, layout), "  within a page (default token)"},
    {0},
};

static bool has_blocks(const kv_format *format) { return format->type == FAR_Q8_0 || format->type == FAR_Q4_0; }

bool fits_vllm_pages(const kv_format *format) { return !format->v_in_k && !has_blocks(format); }

outcome storage_options_agree(const kv_format *format, int64_t dim, int64_t v_dim)
{
    if (format->layout != DEFAULT_PAGES && !format->page_size)
        return REFUSE("--page-layout needs --page-size");
    if (format->layout == VLLM_PAGES && !fits_vllm_pages(format))
        return REFUSE("--page-layout vllm cannot hold %s; token and head can",
                      format->v_in_k ? "a V that lies in K" : far_type_name(format->type));
    if (format->v_in_k && v_dim > dim)
        return REFUSE("--v-in-k needs a --v-dim of at most --dim, which is %" PRId64 ", not %" PRId64, dim, v_dim);
    if (has_blocks(format) && (dim % QUANTISED_BLOCK || v_dim % QUANTISED_BLOCK))
        return REFUSE("--kv-type %s needs dims that are multiples of %d, not %" PRId64 " and %" PRId64,
                      far_type_name(format->type), QUANTISED_BLOCK, dim, v_dim);
    return DONE;
}

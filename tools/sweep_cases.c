#include "sweep_cases.h"

#include "integers.h"
#include "random_inputs.h"
#include "random_numbers.h"
#include "storage.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LONG_PROMPT = 16 << 10, MOST_TOKENS = 1 << 20, WIDE_ROW = 2048 };

typedef struct draft {
    uint64_t random_state;
    const sweep_bounds *bounds;
    int64_t batch, kv_heads, group, keys, dim;
    int64_t queries, v_dim; /* 0 for `keys` and `dim` */
    const char *type;
    int64_t reach; /* unless 0, about the most keys that a row sees */
    bool causal, projects;
    case_text options; /* those that no shrinking changes */
} draft;

__attribute__((format(printf, 2, 3))) static void append(case_text *to, const char *format, ...)
{
    const size_t used = strlen(to->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(to->text + used, sizeof to->text - used, format, arguments);
    va_end(arguments);
}

static bool chance(draft *d, double probability) { return next_uniform(&d->random_state) < probability; }
static size_t below(draft *d, size_t count) { return (size_t)(next_uniform(&d->random_state) * (double)count); }

#define ONE_OF(d, ...) ((const int64_t[]){__VA_ARGS__}[below(d, COUNT_OF(((const int64_t[]){__VA_ARGS__})))])
#define WORD_OF(d, ...) ((const char *[]){__VA_ARGS__}[below(d, COUNT_OF(((const char *[]){__VA_ARGS__})))])

/* Uniform in the logarithm, so that each size class gets its share. */
static int64_t between(draft *d, int64_t least, int64_t most)
{
    return (int64_t)((double)least * pow((double)(most + 1) / (double)least, next_uniform(&d->random_state)));
}

static void draw_basics(draft *d)
{
    d->batch = ONE_OF(d, 1, 1, 1, 2, 3);
    d->kv_heads = ONE_OF(d, 1, 2, 3, 4, 8, 8, 12, 32);
    d->group = ONE_OF(d, 1, 1, 1, 2, 3, 4, 4, 5, 7, 8, 12, 16, 48, 71);
    d->type = chance(d, 0.12) && !d->bounds->without_f32 ? "f32" : WORD_OF(d, "f16", "bf16");
    d->dim = chance(d, 0.2) ? 4 * between(d, 10, 144)
                            : ONE_OF(d, 40, 64, 64, 80, 96, 112, 128, 128, 128, 160, 192, 256, 576);
}

static void draw_storage(draft *d)
{
    if (d->dim == 576 || chance(d, 0.12))
        d->v_dim = d->dim == 576 ? 512 : ONE_OF(d, 64, 128);
    const bool v_in_k = d->v_dim && d->v_dim < d->dim && chance(d, 0.5);
    if (v_in_k)
        append(&d->options, " --v-in-k");

    const bool is_converted = chance(d, 0.3);
    const bool has_blocks = is_converted && d->dim % QUANTISED_BLOCK == 0 && chance(d, 0.6);
    if (is_converted)
        append(&d->options, " --kv-type %s",
               has_blocks ? WORD_OF(d, "q8_0", "q4_0") : WORD_OF(d, "e4m3", "e4m3", "e5m2", "f16"));

    if (chance(d, 0.35)) {
        append(&d->options, " --page-size %" PRId64, ONE_OF(d, 1, 7, 16, 16, 16, 32, 48, 256));
        const bool as_vllm = !v_in_k && !has_blocks && d->dim % 16 == 0 && chance(d, 0.3);
        append(&d->options, " --page-layout %s", as_vllm ? "vllm" : WORD_OF(d, "token", "head"));
    }
    if (chance(d, 0.4))
        append(&d->options, " --token-major");
}

static void make_causal(draft *d)
{
    d->causal = true;
    append(&d->options, " --causal");
}

static void make_streaming(draft *d)
{
    d->reach = between(d, WIDE_ROW, 4 * (int64_t)WIDE_ROW);
    append(&d->options, " --streaming %" PRId64 ",%" PRId64, ONE_OF(d, 0, 4, 100), d->reach);
}

static void draw_band(draft *d)
{
    if (chance(d, 0.5)) {
        make_causal(d);
    } else if (chance(d, 0.4)) {
        make_streaming(d);
    } else if (chance(d, 0.5)) {
        const int64_t left = between(d, WIDE_ROW, 4 * (int64_t)WIDE_ROW), right = between(d, 1, WIDE_ROW);
        d->reach = left + right;
        append(&d->options, " --window-left %" PRId64 " --window-right %" PRId64, left, right);
    }
}

static void make_long_prompt(draft *d) { d->keys = between(d, LONG_PROMPT, MOST_TOKENS); }

static void make_step(draft *d)
{
    d->batch = chance(d, 0.4) ? 1 : between(d, 2, 256);
    d->queries = chance(d, 0.7) ? 1 : between(d, 2, 16);
    d->keys = between(d, 16, MOST_TOKENS);
}

static void make_prompt_or_step(draft *d) { (chance(d, 0.5) ? make_long_prompt : make_step)(d); }

static void draw_score_option(draft *d)
{
    append(&d->options, " %s",
           WORD_OF(d, "--softcap 30", "--alibi", "--dropout 0.1", "--sink-logits", "--softcap 50 --alibi",
                   "--scale 0.03"));
}

static void long_prompt(draft *d)
{
    make_long_prompt(d);
    draw_band(d);
    draw_storage(d);
}

static void step(draft *d)
{
    make_step(d);
    make_causal(d);
    draw_storage(d);
    if (chance(d, 0.2))
        draw_score_option(d);
}

static void small_call(draft *d)
{
    d->keys = between(d, 1, 1024);
    d->queries = chance(d, 0.5) ? 0 : between(d, 1, 1024);
    draw_band(d);
    draw_storage(d);
}

static void scored_prompt(draft *d)
{
    make_long_prompt(d);
    draw_band(d);
    draw_score_option(d);
}

static void sparse_prompt(draft *d)
{
    make_long_prompt(d);
    d->causal = true;
    if (chance(d, 0.45)) {
        const int64_t columns = between(d, 30, 3500), offsets = between(d, 100, 6000);
        d->dim -= d->dim % STRUCTURED_DIM_STEP;
        d->reach = columns + 8 * offsets; /* the offsets come in runs, which are rounded to tiles */
        append(&d->options, " --structured --vertical-slash %" PRId64 ",%" PRId64, columns, offsets);
        append(&d->options, "%s", WORD_OF(d, "", "", " --forced-offsets 0"));
        if (chance(d, 0.1)) {
            d->reach = 0;
            append(&d->options, " --exact-lines");
        }
        return;
    }
    if (chance(d, 0.6)) {
        const int64_t blocks = between(d, 32, 200), size = ONE_OF(d, 64, 64, 32);
        d->reach = blocks * 64;
        append(&d->options, " --block-sparse %" PRId64 " --block-size %" PRId64 "%s", blocks, size,
               WORD_OF(d, "", " --force-diagonal"));
    } else if (chance(d, 0.5)) {
        append(&d->options, " --dilated %" PRId64, ONE_OF(d, 1, 2));
    } else {
        make_streaming(d);
        append(&d->options, " --dense-rows 100");
    }
    draw_storage(d);
}

static void rerope(draft *d)
{
    make_prompt_or_step(d);
    make_causal(d);
    append(&d->options, " --rerope %" PRId64, between(d, 64, 8192));
    append(&d->options, "%s", WORD_OF(d, "", "", " --leak 16", " --log-n 4096"));
    if (chance(d, 0.2))
        append(&d->options, " --position-ids");
    else
        draw_storage(d);
}

static void uneven_batch(draft *d)
{
    make_prompt_or_step(d);
    d->batch = between(d, 2, d->queries ? 256 : 8);
    make_causal(d);
    append(&d->options, " --ragged%s", chance(d, 0.2) ? " --batch-invariant" : "");
    draw_storage(d);
}

static void chunk(draft *d)
{
    d->queries = between(d, 17, 4096);
    d->keys = between(d, 4096, MOST_TOKENS);
    if (chance(d, 0.2)) {
        make_causal(d);
        append(&d->options, " --q-offset %" PRId64, between(d, 1, 4096));
    } else {
        draw_band(d);
    }
    draw_storage(d);
}

static void cache(draft *d)
{
    make_prompt_or_step(d);
    if (chance(d, 0.35)) {
        make_streaming(d);
        append(&d->options, " --through stream-cache");
        return;
    }
    make_causal(d);
    append(&d->options, " --through kv-cache");
    if (!d->queries && chance(d, 0.5)) {
        append(&d->options, " --snap-keep %" PRId64, between(d, 256, 4096));
    } else if (d->queries && chance(d, 0.4)) {
        d->batch = 1;
        append(&d->options, " --device-budget %d", 64 << 20);
    }
}

static void stages(draft *d)
{
    make_long_prompt(d);
    const bool scores_keys = chance(d, 0.5);
    (scores_keys ? make_streaming : make_causal)(d);
    append(&d->options, " --through %s", scores_keys ? "key-scores" : "merged-stages");
}

static void other_call(draft *d)
{
    d->keys = between(d, 1, MOST_TOKENS);
    if (chance(d, 0.33) && !d->bounds->without_layers) {
        d->batch = 1;
        d->group = smaller(d->group, 4);
        d->kv_heads = smaller(d->kv_heads, 8);
        d->projects = true;
        make_causal(d);
        append(&d->options, " --projections");
    } else if (chance(d, 0.5)) {
        d->reach = 1;
        append(&d->options, " --through rotate");
    } else {
        d->queries = 1;
        append(&d->options, " --through write --page-size %" PRId64, ONE_OF(d, 1, 16, 256));
        append(&d->options, " --kv-type %s",
               d->dim % QUANTISED_BLOCK ? WORD_OF(d, "f16", "e4m3") : WORD_OF(d, "f16", "e4m3", "q8_0", "q4_0"));
    }
}

/* Plain but for its lengths. */
static void odd_prompt(draft *d)
{
    d->dim = 128;
    d->keys = between(d, 4096, 2 * (int64_t)LONG_PROMPT);
    make_causal(d);
    if (chance(d, 0.4)) {
        d->batch = between(d, 2, 8);
        d->keys *= 2;
        append(&d->options, " --ragged");
    }
}

/* They take turns, so that a short sweep has one of each. */
static void (*const families[])(draft *) = {small_call, long_prompt,  step,  scored_prompt, sparse_prompt, rerope,
                                            odd_prompt, uneven_batch, chunk, cache,         stages,        other_call};

static bool fits(const draft *d)
{
    const double queries = (double)(d->queries ? d->queries : d->keys), keys = (double)d->keys;
    const double kv_heads = (double)(d->batch * d->kv_heads), heads = kv_heads * (double)d->group;
    const double columns = (double)(d->dim + (d->v_dim ? d->v_dim : d->dim));
    double row = d->causal ? keys - fmin(queries, keys) / 2 : keys;
    if (d->reach)
        row = fmin(row, (double)d->reach);
    const double projections = d->projects ? queries * heads * (heads + kv_heads) * columns * columns : 0;
    const double element = strcmp(d->type, "f32") == 0 ? sizeof(float) : sizeof(short);
    return 2 * heads * queries * row * columns + projections <= d->bounds->flops &&
           (heads * queries + kv_heads * keys) * columns * element <= d->bounds->bytes;
}

/* Takes a third off one size at a time. A long prompt stays long for as long as anything else can give way. */
static void shrink_to_fit(draft *d)
{
    while (!fits(d)) {
        int64_t *const counts[] = {&d->batch, &d->kv_heads, &d->group, &d->keys};
        int64_t *count = counts[below(d, COUNT_OF(counts))];
        const bool is_one_head = d->batch * d->kv_heads * d->group == 1;
        if (count != &d->keys || is_one_head || d->keys * 2 / 3 >= LONG_PROMPT)
            *count = larger(*count * 2 / 3, 1);
        if (is_one_head && count == &d->keys)
            d->queries = smaller(d->queries, d->keys);
    }
}

case_text sweep_case(uint64_t seed, int64_t index, const sweep_bounds *bounds)
{
    /* Neighbouring states of the generator stay related, so the two numbers are mixed first. */
    uint64_t state = (seed << 32 | (uint64_t)index) * 0x9E3779B97F4A7C15U;
    state = (state ^ state >> 29) * 0xBF58476D1CE4E5B9U;
    draft d = {state ^ state >> 32, bounds};
    draw_basics(&d);
    families[(size_t)index % COUNT_OF(families)](&d);
    shrink_to_fit(&d);

    case_text made = {""};
    append(&made, "--dtype %s --batch %" PRId64 " --heads %" PRId64 " --kv-heads %" PRId64, d.type, d.batch,
           d.kv_heads * d.group, d.kv_heads);
    if (d.queries)
        append(&made, " --queries %" PRId64, d.queries);
    append(&made, " --keys %" PRId64 " --dim %" PRId64, d.keys, d.dim);
    if (d.v_dim)
        append(&made, " --v-dim %" PRId64, d.v_dim);
    append(&made, "%s", d.options.text);
    return made;
}

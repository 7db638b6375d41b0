#include "selection.h"

#include "attention_options.h"
#include "catalogue.h"
#include "integers.h"
#include "method_options.h"
#include "random_inputs.h"
#include "rerope_options.h"
#include "storage_options.h"

#include <assert.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>

enum {
    RAGGED_RANGE = 4, /* the longest sequence of --ragged over the shortest */
    MAX_OWN_GROUPS = 2,
};

static outcome parse_seed(const char *name, const char *text, void *field)
{
    const far_optional_int *seed = field;
    TRY(parse_count(name, text, field));
    return seed->value <= MAX_SEED ? DONE : REFUSE("--%s must be at most %d, not %s", name, MAX_SEED, text);
}

static const option_spec input_options[] = {
    {"dtype", "f32|f16|bf16", parse_type, offsetof(selection, type),
     "in place of the workload's type (f16 for your own)"},
    {"seed", "N", parse_seed, offsetof(selection, seed), "in place of the workload's seed (0 for your own)"},
    {0},
};

static const option_spec call_options[] = {
    {"v-in-k", NULL, parse_flag, offsetof(selection, format.v_in_k),
     "V is the start of each key, as in latent attention"},
    {"token-major", NULL, parse_flag, offsetof(selection, format.token_major),
     "Q, K, V and the output lie as [batch, tokens, heads, dim]"},
    {"ragged", NULL, parse_flag, offsetof(selection, ragged),
     "seeded lengths, from a quarter of the keys to all of them"},
    {"batch-invariant", NULL, parse_flag, offsetof(selection, batch_invariant),
     "a sequence's bits do not depend on the others"},
    {0},
};

static outcome parse_rate(const char *name, const char *text, void *field)
{
    far_optional_real rate;
    TRY(parse_real(name, text, &rate));
    *(double *)field = rate.value;
    return rate.value >= 0 && rate.value < 1 ? DONE : REFUSE("--%s must be at least 0 and below 1, not %s", name, text);
}

static const option_spec seeded_score_options[] = {
    {"dropout", "RATE", parse_rate, offsetof(workload, options.dropout.rate), "zeroes that share of the weights"},
    {"sink-logits", NULL, parse_flag, offsetof(workload, with_sink_logits), "a unit normal one for each head"},
    {0},
};

static const option_spec position_options[] = {
    {"position-ids", NULL, parse_flag, offsetof(workload, with_position_ids),
     "come in a tensor, and leave out every fourth"},
    {0},
};

static const option_spec shape_options[] = {
    {"batch", "N", parse_positive, offsetof(workload, shape.batch), "default 1"},
    {"heads", "N", parse_positive, offsetof(workload, shape.heads), "default 32"},
    {"kv-heads", "N", parse_positive, offsetof(workload, shape.kv_heads), "default --heads"},
    {"queries", "N", parse_positive, offsetof(workload, shape.queries), "default --keys"},
    {"keys", "N", parse_positive, offsetof(workload, shape.keys), "default --queries, or 4096"},
    {"dim", "N", parse_positive, offsetof(workload, shape.dim), "of Q and K; default 128"},
    {"v-dim", "N", parse_positive, offsetof(workload, shape.v_dim), "default --dim"},
    {"structured", NULL, parse_flag, offsetof(workload, structured),
     "Q and K with locality and slashes, not unit normal"},
    {0},
};

static void fill_default_shape(workload_shape *shape)
{
    if (!shape->kv_heads)
        shape->kv_heads = shape->heads;
    if (!shape->keys)
        shape->keys = shape->queries ? shape->queries : 4096;
    if (!shape->queries)
        shape->queries = shape->keys;
}

static bool paths_clash(const selection *self, const workload *entry)
{
    const far_path forced = self->device->path;
    return forced != FAR_PATH_AUTO && entry->path != FAR_PATH_AUTO && forced != entry->path;
}

static workload with_choices(const selection *self, workload entry)
{
    const kv_format *chosen = &self->format;
    if (self->type != FAR_NO_TYPE)
        entry.type = self->type;
    if (self->seed.set)
        entry.seed = (cl_uint)self->seed.value;
    if (chosen->type != FAR_NO_TYPE)
        entry.format.type = chosen->type;
    if (chosen->page_size)
        entry.format.page_size = chosen->page_size;
    if (chosen->layout != DEFAULT_PAGES)
        entry.format.layout = chosen->layout;
    if (self->ragged && !entry.lengths.shortest && !entry.lengths.parts)
        entry.lengths.shortest = larger(1, entry.shape.keys / RAGGED_RANGE);
    entry.format.v_in_k |= chosen->v_in_k;
    entry.format.token_major |= chosen->token_major;
    entry.options.batch_invariant = self->batch_invariant;
    entry.unfused = self->unfused;
    return entry;
}

static bool takes_choices(const selection *self, const workload *entry)
{
    return !self->changes_call || entry->method == ONE_CALL || (entry->method == PAGE_WRITE && !self->batch_invariant);
}

static outcome check_layer(const workload *entry)
{
    const workload_shape *s = &entry->shape;
    if (!workload_is_plain(entry) || entry->structured)
        return REFUSE("--projections takes no option for the attention but --causal, --scale, --q-offset and windows");
    if (s->queries != s->keys || (s->v_dim && s->v_dim != s->dim))
        return REFUSE("--projections needs as many --queries as --keys, and a --v-dim that is --dim");
    if (s->heads > FAR_MAX_WIDTH / s->dim || s->kv_heads > s->heads)
        return REFUSE("--projections allows a width of up to %" PRId64 ", and no more --kv-heads than --heads",
                      FAR_MAX_WIDTH);
    return DONE;
}

static outcome check_baseline(const workload *entry)
{
    const kv_format *format = &entry->format;
    const workload_shape *s = &entry->shape;
    const bool is_stored_plainly =
        !format->type && !format->page_size && !format->v_in_k && !format->token_major && !entry->lengths.shortest;
    if (entry->method != ONE_CALL || !workload_is_plain(entry) || !is_stored_plainly)
        return REFUSE("--unfused takes only dense, causal and windowed attention over plain K and V, which %s is not",
                      entry->name);
    if (s->heads % s->kv_heads)
        return REFUSE("--kv-heads is %" PRId64 ", but must divide the %" PRId64 " --heads", s->kv_heads, s->heads);
    const double rows = fmax((double)s->heads * (double)s->queries, (double)s->kv_heads * (double)s->keys);
    if ((double)s->batch * rows * (double)larger(s->dim, s->v_dim) > UNFUSED_MAX_ELEMENTS)
        return REFUSE("--unfused takes tensors of up to %d elements, and %s has larger ones", UNFUSED_MAX_ELEMENTS,
                      entry->name);
    return DONE;
}

static outcome check_choices(const selection *self, const workload *requested)
{
    const workload entry = with_choices(self, *requested);
    const workload_shape *shape = &entry.shape;
    if (!takes_choices(self, &entry))
        return REFUSE("%s is not one attention call, so the options for its K, V and batch do not apply", entry.name);
    if (entry.format.token_major && entry.structured)
        return REFUSE("--token-major cannot hold the structured inputs of %s", entry.name);
    const bool has_sequences = entry.format.page_size || self->ragged;
    if (entry.with_position_ids && (!entry.options.rerope || has_sequences || shape->keys > FAR_MAX_TOKENS))
        return REFUSE("--position-ids needs --rerope, no --ragged or --page-size, and up to %" PRId64 " --keys",
                      FAR_MAX_TOKENS);
    if (requested == &self->custom)
        TRY(method_options_agree(&entry));
    if (entry.method == LAYER)
        TRY(check_layer(&entry));
    if (entry.unfused)
        TRY(check_baseline(&entry));
    if (has_sequences && (shape->batch > FAR_MAX_SEQUENCES || larger(shape->queries, shape->keys) > FAR_MAX_TOKENS))
        return REFUSE("--page-size and --ragged allow a --batch of up to %" PRId64 ", and up to %" PRId64
                      " --queries and --keys",
                      FAR_MAX_SEQUENCES, FAR_MAX_TOKENS);
    return storage_options_agree(&entry.format, shape->dim, shape->v_dim ? shape->v_dim : shape->dim);
}

static outcome check_request(const selection *self)
{
    if (self->is_custom && *self->names)
        return REFUSE("%s has its own shape and pattern: name workloads or describe one, not both", *self->names);
    if (self->unfused && !self->is_custom && !*self->names)
        return REFUSE("--unfused is slow, so it needs named workloads or your own shape");
    for (char **name = self->names; *name; name++) {
        const workload *entry = catalogue_find(*name);
        if (!entry)
            return REFUSE("unknown workload '%s'; `farattn bench --list` shows them", *name);
        if (paths_clash(self, entry))
            return REFUSE("%s runs on the %s path, which --path rules out", *name, far_path_name(entry->path));
        TRY(check_choices(self, entry));
    }
    if (!*self->names)
        TRY(check_choices(self, &self->custom));
    const workload_shape *shape = &self->custom.shape;
    if (self->custom.structured &&
        (shape->dim % STRUCTURED_DIM_STEP || shape->dim > FAR_MAX_DIM || shape->heads % shape->kv_heads))
        return REFUSE("--structured needs a --dim in steps of %d up to %d, and --kv-heads that divide --heads",
                      STRUCTURED_DIM_STEP, FAR_MAX_DIM);
    TRY(attention_options_agree(&self->custom.options));
    return sparse_options_agree(&self->sparse, &self->custom.options);
}

bool workload_fits_memory(const workload *entry, const runner *on)
{
    const job_size size = job_measure_size(workload_describe(entry));
    const double needed = size.bytes + (double)careful_timing_bytes(on);
    if (needed <= (double)on->device.memory_bytes && size.largest_buffer <= (double)on->device.max_buffer_bytes)
        return true;
    notify("skipped %s: it needs %.0f bytes, %.0f in one buffer; the device has %" PRIu64 " and allows %" PRIu64,
           entry->name, needed, size.largest_buffer, on->device.memory_bytes, on->device.max_buffer_bytes);
    return false;
}

bool selection_admits(const selection *self, const workload *listed, const runner *on, workload *entry)
{
    *entry = with_choices(self, *listed);
    const bool has_path = entry->path == FAR_PATH_AUTO || on->device.has_path[entry->path];
    const bool has_layout = entry->format.layout != VLLM_PAGES || fits_vllm_pages(&entry->format);
    const bool has_products = entry->method != LAYER || HAS_CLBLAST;
    return has_path && has_layout && has_products && !paths_clash(self, entry) && takes_choices(self, entry) &&
           workload_fits_memory(entry, on);
}

int selection_count(const selection *self)
{
    int count = self->is_custom;
    for (char **name = self->names; *name; name++)
        count++;
    return count;
}

workload selection_at(const selection *self, int index)
{
    return with_choices(self, self->is_custom ? self->custom : *catalogue_find(self->names[index]));
}

outcome selection_parse(selection *self, const command *of, const option_group *own, runner_settings *device, int argc,
                        char **argv)
{
    self->device = device;
    self->custom = (workload){
        "custom", {.batch = 1, .heads = 32, .dim = 128}, FAR_F16, .files = &self->sparse, .mask = &self->mask};
    const option_group shared[] = {
        {"The inputs, in any workload", input_options, self},
        {"How K and V are stored, in any workload", storage_options, &self->format, &self->changes_call},
        {"The call, in any workload", call_options, self, &self->changes_call},
        {"Your own shape", shape_options, &self->custom, &self->is_custom},
        {"Its call, if not far_attend()", method_options, &self->custom, &self->is_custom},
        {"Its pattern and scores", attention_options, &self->custom.options, &self->is_custom},
        {"Its mask", mask_options, &self->mask, &self->is_custom},
        {"Its seeded score options", seeded_score_options, &self->custom, &self->is_custom},
        {"Its ReRoPE", rerope_options, &self->rerope, &self->is_custom},
        {"The positions for that", position_options, &self->custom, &self->is_custom},
        {"Or its sparse pattern, which implies --causal", sparse_options, &self->sparse, &self->sparse.given},
        {"Device", runner_options, device},
        {0},
    };
    option_group groups[MAX_OWN_GROUPS + COUNT_OF(shared)];
    size_t count = 0;
    for (; own[count].title; count++) {
        assert(count < MAX_OWN_GROUPS);
        groups[count] = own[count];
    }
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        groups[count + i] = shared[i];

    TRY(parse_options(of, groups, argc, argv));
    self->is_custom |= self->sparse.given;
    self->names = argv + optind;
    fill_default_shape(&self->custom.shape);
    return DONE;
}

outcome selection_load(selection *self)
{
    workload *custom = &self->custom;
    TRY(rerope_options_apply(&self->rerope, &self->sparse, &custom->options));
    TRY(check_request(self));
    if (custom->method == ROTATION)
        custom->shape.keys = 0;
    const far_tensor q = workload_attention(custom).q;
    TRY(sparse_settings_load(&self->sparse, &q, &custom->options));
    return mask_file_read(&self->mask, &custom->options);
}

void selection_free(selection *self)
{
    npy_free(&self->mask.array);
    sparse_settings_free(&self->sparse);
}

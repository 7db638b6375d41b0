#include "commands.h"
#include "runner.h"
#include "search_output.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { V2_DENSE_TOKENS = 6400 }; /* up to here the block-sparse candidate keeps every block */

static const char *const method_names[] = {[FAR_SEARCH_V1] = "v1", [FAR_SEARCH_V2] = "v2"};

typedef struct search {
    far_search options;
    far_type type;
    int64_t model_layers;
    bool append;

    capture_list captures;
    search_output output;
    runner on;
} search;

static outcome parse_method(const char *name, const char *text, void *field)
{
    int choice = 0;
    TRY(parse_choice(name, text, method_names, COUNT_OF(method_names), &choice));
    *(far_search_method *)field = (far_search_method)choice;
    return DONE;
}

static const option_spec search_options[] = {
    {"out", "FILE", parse_text, offsetof(search, output.path), "the pattern file; FILE.journal lets the search resume"},
    {"method", "v1|v2", parse_method, offsetof(search, options.method),
     "the highest recall (default), or the fewest changed outputs"},
    {"layers", "N", parse_positive, offsetof(search, model_layers),
     "of the model; those not searched get the default pattern"},
    {"append", NULL, parse_flag, offsetof(search, append), "keep the file's layers that are not among the inputs"},
    {"scale", "X", parse_real, offsetof(search, options.scale), "multiplies each q.k (default 1/sqrt(dim))"},
    {"dtype", "f32|f16|bf16", parse_type, offsetof(search, type), "convert the inputs first"},
    {0},
};

static outcome check_model_layers(const search *self)
{
    const capture *last = &self->captures.items[self->captures.count - 1];
    if (self->model_layers > FAR_MAX_FILE_INDEX + 1)
        return REFUSE("--layers must be at most %d", FAR_MAX_FILE_INDEX + 1);
    if (self->model_layers && last->layer >= self->model_layers)
        return REFUSE("%s lies past --layers %" PRId64 ", since layers count from 0", last->folder, self->model_layers);
    return DONE;
}

/* Every layer is read once ahead, so that a bad file cannot end the search hours later. */
static outcome check_capture(const search *self, capture *source)
{
    captured_layer layer = {self->options};
    const outcome result = capture_read(source, self->type, &layer);
    if (result == DONE && self->options.method == FAR_SEARCH_V2 && layer.search.q.shape[FAR_TOKENS] <= V2_DENSE_TOKENS)
        notify("warning: %s: up to %d tokens block-sparse is dense, so no pattern can beat it", source->folder,
               V2_DENSE_TOKENS);
    captured_layer_free(&layer);
    return result;
}

typedef struct progress {
    int64_t layer, heads;
    size_t place, layers;
    time_t start;
} progress;

static far_status print_progress(void *user, int64_t done, int64_t total)
{
    const progress *of = user;
    const int64_t calls_per_head = total / of->heads;
    if (done % calls_per_head == 0)
        notify("layer %" PRId64 " (%zu of %zu): %" PRId64 " of %" PRId64 " heads in %.0f s", of->layer, of->place,
               of->layers, done / calls_per_head, of->heads, difftime(time(NULL), of->start));
    return FAR_OK;
}

static void print_results(int64_t layer, const far_search_result *results, int64_t heads)
{
    for (int64_t head = 0; head < heads; head++) {
        const far_head_entry *best = &results[head].best;
        printf("layer %3" PRId64 "  head %3" PRId64 "  %-14s %4" PRId64 " %4" PRId64 "  score %.9g\n", layer, head,
               far_pattern_name(best->kind), best->vertical, best->slash, best->score);
    }
}

static outcome search_layer(search *self, capture *source, captured_layer *layer)
{
    TRY(capture_read(source, self->type, layer));
    TRY(captured_layer_upload(layer, self->on.context));

    const int64_t heads = layer->search.q.shape[FAR_HEADS];
    far_search_result *results = allocate(heads, sizeof *results);
    if (!results)
        return FAILED;
    const size_t place = (size_t)(source - self->captures.items) + 1;
    far_search watched = layer->search;
    watched.progress = print_progress;
    watched.user = &(progress){source->layer, heads, place, self->captures.count, time(NULL)};

    outcome result = from_library(far_search_layer(self->on.context, &watched, results));
    if (result == DONE)
        result = search_output_add(&self->output, source, results, heads);
    if (result == DONE)
        print_results(source->layer, results, heads);
    free(results);
    return result;
}

static outcome finish_layer(search *self, capture *source)
{
    if (search_output_has(&self->output, source->layer)) {
        notify("layer %" PRId64 " is in %s already", source->layer, self->output.path);
        return DONE;
    }
    captured_layer layer = {self->options};
    const outcome result = search_layer(self, source, &layer);
    captured_layer_free(&layer);
    return result;
}

static outcome search_folders(search *self, char *const *folders, int count)
{
    capture_list *captures = &self->captures;
    TRY(capture_list_find(captures, folders, count));
    TRY(check_model_layers(self));
    TRY(search_output_plan(&self->output));
    TRY(runner_open(&self->on));
    for (size_t i = 0; i < captures->count; i++)
        TRY(check_capture(self, &captures->items[i]));

    TRY(search_output_open(&self->output, captures, self->append));
    for (size_t i = 0; i < captures->count; i++)
        TRY(finish_layer(self, &captures->items[i]));
    if (self->model_layers <= far_pattern_file_layers(self->output.patterns))
        return DONE;
    TRY(from_library(far_pattern_file_extend(self->output.patterns, self->model_layers)));
    return search_output_save(&self->output);
}

static outcome search_main(int argc, char **argv)
{
    search self = {0};
    const option_group groups[] = {
        {"Options", search_options, &self},
        {"Device", runner_options, &self.on.settings},
        {0},
    };
    TRY(parse_options(&search_command, groups, argc, argv));
    if (!self.output.path)
        return REFUSE("--out is missing; see `farattn search --help`");
    self.output.method = method_names[self.options.method];

    const outcome result = search_folders(&self, argv + optind, argc - optind);
    search_output_close(&self.output);
    capture_list_free(&self.captures);
    runner_close(&self.on);
    return result;
}

const command search_command = {
    .name = "search",
    .summary = "Finds each head's sparse pattern in captured layers, and writes a pattern file.",
    .usage = "search FOLDER... --out FILE [OPTION...]\n\n"
             "A FOLDER is named layer-N and holds q.npy, k.npy and v.npy, each [1, heads, tokens, dim], or it holds\n"
             "such folders. After an interruption the same command resumes with the first unfinished layer.",
    .examples = "  tools/capture.py save /usr/share/common-licenses/GPL-3 capture --layer 0 --layer 1 --tokens 8192\n"
                "  farattn search capture --out patterns.json\n"
                "  farattn search capture/layer-1 --method v2 --layers 30 --dtype f16 --out patterns-v2.json\n",
    .takes_operands = true,
    .main = search_main,
};

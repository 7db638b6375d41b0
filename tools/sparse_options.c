#include "sparse_options.h"

#include <stdlib.h>

static outcome parse_budgets(const char *name, const char *text, void *field)
{
    sparse_settings *self = field;
    self->estimates_lines = true;
    if (!scan_pair(text, &self->pattern.columns, &self->pattern.offsets))
        return REFUSE("--%s takes V,S (neither negative), such as 1000,6096, not '%s'", name, text);
    return DONE;
}

static outcome parse_dilation(const char *name, const char *text, void *field)
{
    int choice = 0;
    TRY(parse_choice(name, text, (const char *[]){"1", "2"}, 2, &choice));
    *(far_pattern_kind *)field = choice ? FAR_DILATED_2 : FAR_DILATED_1;
    return DONE;
}

#define AT(member) offsetof(sparse_settings, member)

const option_spec sparse_options[] = {
    {"vertical-slash", "V,S", parse_budgets, 0, "estimate each head's best V columns and S offsets"},
    {"forced-offsets", "N", parse_count, AT(pattern.forced_offsets),
     "  of which the first N always count (default 100)"},
    {"columns", "FILE", parse_text, AT(columns.path), "vertical-slash over given keys [batch, heads, count]"},
    {"offsets", "FILE", parse_text, AT(offsets.path), "  and given distances [batch, heads, count]"},
    {"exact-lines", NULL, parse_flag, AT(pattern.exact), "  the lines alone, without the tiles around them; slow"},
    {"dilated", "1|2", parse_dilation, AT(dilation), "vertical-slash over MInference's fixed lines"},
    {"block-sparse", "KEEP", parse_positive, AT(pattern.blocks),
     "each block of queries keeps its best KEEP blocks of keys"},
    {"force-diagonal", NULL, parse_flag, AT(pattern.force_diagonal), "  its own among them"},
    {"blocks", "FILE", parse_text, AT(blocks.path),
     "given blocks: lists or a mask [batch, heads, query blocks, count]"},
    {"block-size", "64|32", parse_positive, AT(pattern.block_size), "  tokens in a block (default 64)"},
    {"dense-rows", "N", parse_positive, AT(pattern.dense_rows),
     "with --streaming, the last N queries see all earlier keys"},
    {"patterns", "FILE", parse_text, AT(pattern_file), "a pattern for each head, from MInference's JSON"},
    {"layer", "N", parse_count, AT(layer), "  of this layer, counted from 0"},
    {"starting-layer", "N", parse_count, AT(starting_layer), "  earlier layers are dense (default 0)"},
    {"budget-ratio", "X", parse_real, AT(budget_ratio), "  multiplies the file's budgets (default 1)"},
    {0},
};

typedef struct named_option {
    const char *name;
    bool given;
} named_option;

static outcome require_one_pattern(const sparse_settings *self, const far_attention *a)
{
    const named_option rivals[] = {
        {"vertical-slash", self->estimates_lines},
        {"columns", self->columns.path},
        {"dilated", self->dilation},
        {"block-sparse", self->pattern.blocks},
        {"blocks", self->blocks.path},
        {"patterns", self->pattern_file},
        {"streaming", a->window.set},
        {"window-left", a->window_left.set},
        {"window-right", a->window_right.set},
    };
    const char *first = NULL;
    for (size_t i = 0; i < COUNT_OF(rivals); i++) {
        if (rivals[i].given && first)
            return REFUSE("--%s and --%s both choose the keys: give one of them", first, rivals[i].name);
        if (rivals[i].given)
            first = rivals[i].name;
    }
    return DONE;
}

static outcome require_companions(const sparse_settings *self, const far_attention *a)
{
    const far_pattern *p = &self->pattern;
    const struct {
        named_option option, needs;
    } pairs[] = {
        {{"columns", self->columns.path}, {"offsets", self->offsets.path}},
        {{"offsets", self->offsets.path}, {"columns", self->columns.path}},
        {{"forced-offsets", p->forced_offsets.set}, {"vertical-slash", self->estimates_lines}},
        {{"exact-lines", p->exact}, {"vertical-slash or --columns", self->estimates_lines || self->columns.path}},
        {{"force-diagonal", p->force_diagonal}, {"block-sparse", p->blocks}},
        {{"block-size", p->block_size}, {"block-sparse or --blocks", p->blocks || self->blocks.path}},
        {{"dense-rows", p->dense_rows}, {"streaming", a->window.set}},
        {{"patterns", self->pattern_file}, {"layer", self->layer.set}},
        {{"layer", self->layer.set}, {"patterns", self->pattern_file}},
        {{"starting-layer", self->starting_layer.set}, {"patterns", self->pattern_file}},
        {{"budget-ratio", self->budget_ratio.set}, {"patterns", self->pattern_file}},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (pairs[i].option.given && !pairs[i].needs.given)
            return REFUSE("--%s needs --%s", pairs[i].option.name, pairs[i].needs.name);
    return DONE;
}

outcome sparse_options_agree(const sparse_settings *self, const far_attention *attention)
{
    if (!self->given)
        return DONE;
    if (attention->q_offset.set)
        return REFUSE("--q-offset cannot move the queries of a sparse pattern, which are always the last ones");
    TRY(require_companions(self, attention));
    return require_one_pattern(self, attention);
}

static outcome load_layer(sparse_settings *self, const far_tensor *q)
{
    const int64_t heads = q->shape[FAR_HEADS];
    self->layer_patterns = allocate(heads, sizeof(far_pattern));
    if (!self->layer_patterns)
        return FAILED;
    self->sparse = (far_sparse){self->layer_patterns, heads};

    const bool decodes = q->shape[FAR_TOKENS] == 1;
    const far_pattern_options options = {self->starting_layer.value, self->budget_ratio, .dense = decodes};
    far_pattern_file *file = NULL;
    TRY(from_library(far_pattern_file_load(self->pattern_file, &file)));
    const far_status status = far_layer_patterns(file, self->layer.value, heads, &options, self->layer_patterns);
    far_pattern_file_destroy(&file);
    return from_library(status);
}

static far_pattern_kind chosen_kind(const sparse_settings *self)
{
    if (self->estimates_lines || self->columns.path)
        return FAR_VERTICAL_SLASH;
    if (self->pattern.blocks || self->blocks.path)
        return FAR_BLOCK_SPARSE;
    return self->pattern.dense_rows ? FAR_STREAMING : self->dilation;
}

static outcome load_one_pattern(sparse_settings *self, const far_tensor *q, const far_attention *attention)
{
    far_sparse *sparse = &self->sparse;
    self->pattern.kind = chosen_kind(self);
    self->pattern.sinks = attention->sinks;
    self->pattern.window = attention->window.value;
    *sparse = (far_sparse){&self->pattern, 1};

    far_tensor blocks = {0};
    TRY(list_file_read_lines(&self->columns, q, &sparse->lines.columns));
    TRY(list_file_read_lines(&self->offsets, q, &sparse->lines.offsets));
    TRY(list_file_read_blocks(&self->blocks, q, &blocks));
    *(blocks.type == FAR_BOOL ? &sparse->block_mask : &sparse->block_list) = blocks;
    return DONE;
}

outcome sparse_settings_load(sparse_settings *self, const far_tensor *q, far_attention *attention)
{
    if (!self->given)
        return DONE;
    TRY(self->pattern_file ? load_layer(self, q) : load_one_pattern(self, q, attention));
    *attention =
        (far_attention){attention->q, attention->k, attention->v, .scale = attention->scale, .sparse = &self->sparse};
    return DONE;
}

outcome sparse_settings_upload(const sparse_settings *self, far_context *context, const far_sparse *allocated)
{
    const bool is_mask = allocated->block_mask.type != FAR_NO_TYPE;
    TRY(list_file_upload(&self->columns, context, &allocated->lines.columns));
    TRY(list_file_upload(&self->offsets, context, &allocated->lines.offsets));
    return list_file_upload(&self->blocks, context, is_mask ? &allocated->block_mask : &allocated->block_list);
}

void sparse_settings_free(sparse_settings *self)
{
    npy_free(&self->columns.array);
    npy_free(&self->offsets.array);
    npy_free(&self->blocks.array);
    free(self->layer_patterns);
}

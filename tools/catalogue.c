#include "catalogue.h"

#include "attention_options.h"
#include "pattern_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* clang-format off */
#define BUDGET(column_count, offset_count) {FAR_VERTICAL_SLASH, .columns = (column_count), .offsets = (offset_count)}

/* The budgets that the search of MInference (Microsoft, MIT licence) found for layer 16 of Llama-3-8B-Instruct-262k. */
static const far_pattern llama_heads[] = {
    BUDGET(3500, 100),  BUDGET(1000, 6096), BUDGET(100, 800),   BUDGET(100, 800),
    BUDGET(500, 700),   BUDGET(1000, 6096), BUDGET(500, 700),   BUDGET(100, 800),
    BUDGET(1000, 6096), BUDGET(1000, 6096), BUDGET(100, 800),   BUDGET(3500, 100),
    BUDGET(30, 800),    BUDGET(500, 700),   BUDGET(500, 700),   BUDGET(30, 800),
    BUDGET(100, 800),   BUDGET(100, 800),   BUDGET(1000, 6096), BUDGET(1000, 6096),
    BUDGET(1000, 6096), BUDGET(1000, 6096), BUDGET(30, 800),    BUDGET(1000, 6096),
    BUDGET(1000, 6096), BUDGET(3500, 100),  BUDGET(100, 800),   BUDGET(1000, 6096),
    BUDGET(30, 800),    BUDGET(30, 800),    BUDGET(30, 800),    BUDGET(30, 800),
};

static const far_sparse llama_layer = {llama_heads, COUNT_OF(llama_heads)};
static const far_sparse best_blocks = {&(const far_pattern){FAR_BLOCK_SPARSE, .blocks = 100}, 1};
static const far_rerope rerope_2k = {.window = 2048};

/* Two fresh prompts, a chunk on a cached prefix, and decodes. */
static const batch_part serving_step[] = {{2, 8192, 8192}, {1, 512, 16384 + 512}, {32, 1, 8192}};
static const far_sparse llama_prompts = {llama_heads, COUNT_OF(llama_heads), .prompts = 2};

/* A sparse workload's seed gives a share near the one at which MInference was timed; compare.py lists those. */
const workload catalogue[] = {
    /*                   batch heads kv  queries  keys    dim */
    {"causal-1k",        {16,  32,   32, 1024,    1024,   128}, FAR_F16,  {.causal = true}},
    {"causal-4k",        {1,   32,   32, 4096,    4096,   128}, FAR_F16,  {.causal = true}},
    {"causal-16k",       {1,   32,   32, 16384,   16384,  128}, FAR_F16,  {.causal = true}},
    {"causal-128k",      {1,   32,   8,  131072,  131072, 128}, FAR_F16,  {.causal = true}},
    {"full-16k",         {1,   32,   32, 16384,   16384,  128}, FAR_F16},
    {"causal-16k-d64",   {1,   32,   32, 16384,   16384,  64},  FAR_F16,  {.causal = true}},
    {"causal-16k-d256",  {1,   16,   16, 16384,   16384,  256}, FAR_F16,  {.causal = true}},
    {"streaming-128k",   {1,   32,   32, 131072,  131072, 128}, FAR_F16,  {.sinks = 128, .window = FAR_SET(3968)}},
    {"scores-16k",       {1,   32,   32, 16384,   16384,  128}, FAR_F16,  {.window = FAR_SET(4096)}, WITH_SCORES},
    {"rerope-16k",       {1,   32,   32, 16384,   16384,  128}, FAR_F16,  {.causal = true, .rerope = &rerope_2k}},
    {"rotate-16k",       {1,   32,   32, 16384,   0,      128}, FAR_F16,  .method = ROTATION},
    {"mask-16k",         {1,   32,   32, 16384,   16384,  128}, FAR_F16,  {.causal = true}, .causal_by_bias = true},
    {"softcap-16k",      {1,   32,   32, 16384,   16384,  128}, FAR_F16,  {.softcap = 50, .causal = true}},
    {"alibi-16k",        {1,   32,   32, 16384,   16384,  128}, FAR_F16,  {.alibi = {USUAL_MAX_BIAS}, .causal = true}},
    {"dropout-16k",      {1,   32,   32, 16384,   16384,  128}, FAR_F16,  {.causal = true, .dropout = {0.1}}},
    {"layer-16k",        {1,   32,   8,  16384,   16384,  128}, FAR_F16,  {.causal = true}, LAYER},
    {"generic-4k",       {1,   32,   32, 4096,    4096,   128}, FAR_F16,  .path = FAR_PATH_GENERIC},
    {"mma-16k",          {1,   32,   32, 16384,   16384,  128}, FAR_F16,  {.causal = true}, .path = FAR_PATH_MMA},
    {"decode-8k",        {1,   32,   8,  1,       8192,   128}, FAR_F16},
    {"decode-128k",      {1,   32,   8,  1,       131072, 128}, FAR_F16},
    {"decode-b32",       {32,  32,   8,  1,       8192,   128}, FAR_F16},
    {"decode-paged",     {32,  32,   8,  1,       8192,   128}, FAR_F16,  .format.page_size = 16},
    {"decode-ragged",    {64,  32,   8,  1,       65536,  128}, FAR_F16,  .format.page_size = 16, .lengths.shortest = 64},
    {"decode-fp8",       {1,   32,   8,  1,       131072, 128}, FAR_F16,  .format.type = FAR_E4M3},
    {"decode-q8",        {1,   32,   8,  1,       131072, 128}, FAR_F16,  .format.type = FAR_Q8_0},
    {"decode-q4",        {1,   32,   8,  1,       131072, 128}, FAR_F16,  .format.type = FAR_Q4_0},
    {"decode-latent",    {32,  16,   1,  1,       8192,   576, 512}, FAR_F16, .format.v_in_k = true},
    {"rerope-decode-128k", {1, 32,   8,  1,       131072, 128}, FAR_F16,  {.rerope = &rerope_2k}},
    {"paged-16k",        {1,   32,   32, 16384,   16384,  128}, FAR_F16,  {.causal = true}, .format.page_size = 16},
    {"ragged-16k",       {4,   32,   32, 16384,   16384,  128}, FAR_F16,  {.causal = true}, .lengths.shortest = 4096},
    {"mixed-batch",      {35,  32,   8,  8192,    16896,  128}, FAR_F16,  {.sparse = &llama_prompts}, .format.page_size = 16, .lengths.parts = serving_step, .structured = true},
    {"write-16k",        {1,   32,   8,  1,       16384,  128}, FAR_F16,  .method = PAGE_WRITE, .format.page_size = 16},
    {"cache-step-4k",    {1,   32,   8,  1,       5000,   128}, FAR_F16,  {.sinks = 128, .window = FAR_SET(3968)}, CACHE_STEP},
    {"cache-prefill-16k", {1,  32,   8,  16384,   16384,  128}, FAR_F16,  {.sinks = 128, .window = FAR_SET(3968)}, CACHE_STEP},
    {"grown-step-128k",  {1,   32,   8,  1,       131072, 128}, FAR_F16,  .method = KV_CACHE_STEP},
    {"host-step-128k",   {1,   32,   8,  1,       131072, 128}, FAR_F16,  .method = KV_CACHE_STEP, .kv_cache.device_budget = 32 << 20},
    {"snap-prefill-16k", {1,   32,   8,  16384,   16384,  128}, FAR_F16,  {.causal = true}, KV_CACHE_STEP, .kv_cache.snap.keep = 2048},
    {"cpu-f32",          {1,   8,    8,  4096,    4096,   128}, FAR_F32,  {.causal = true}},
    {"cpu-f16",          {1,   8,    8,  4096,    4096,   128}, FAR_F16,  {.causal = true}},
    {"cpu-bf16",         {1,   8,    8,  4096,    4096,   128}, FAR_BF16, {.causal = true}},
    {"cpu-decode",       {1,   32,   8,  1,       16384,  128}, FAR_F16,  .against_read = true},
    {"vs-local",         {1,   32,   32, 131072,  131072, 128}, FAR_F16,  {.sparse = &given_lines}, .lines = {1000, 6096}},
    {"vs-clustered",     {1,   32,   32, 131072,  131072, 128}, FAR_F16,  {.sparse = &given_lines}, .lines = {1000, 6096, .clustered = true}},
    {"vs-light",         {1,   32,   32, 131072,  131072, 128}, FAR_F16,  {.sparse = &given_lines}, .lines = {100, 800, .clustered = true}},
    {"vs-columns",       {1,   32,   32, 131072,  131072, 128}, FAR_F16,  {.sparse = &given_lines}, .lines = {3500, 100, .clustered = true}},
    {"block-128k",       {1,   32,   32, 131072,  131072, 128}, FAR_F16,  {.sparse = &best_blocks}},
    {"patterns-8k",      {1,   32,   8,  8192,    8192,   128}, FAR_F16,  {.sparse = &llama_layer}, .structured = true, .seed = 5},
    {"patterns-128k",    {1,   32,   8,  131072,  131072, 128}, FAR_F16,  {.sparse = &llama_layer}, .structured = true},
    {"patterns-1m",      {1,   32,   8,  1048576, 1048576, 128}, FAR_F16, {.sparse = &llama_layer}, .structured = true},
    {0},
};
/* clang-format on */

const workload *catalogue_find(const char *name)
{
    for (const workload *entry = catalogue; entry->name; entry++)
        if (strcmp(entry->name, name) == 0)
            return entry;
    return NULL;
}

static const char *cache_name(const cache_recipe *recipe)
{
    if (recipe->snap.keep)
        return "SnapKV";
    return recipe->device_budget ? "host-resident" : "growing";
}

static void print_pattern(const workload *entry)
{
    const line_recipe *lines = &entry->lines;
    if (entry->method == ROTATION)
        fputs("rotation alone", stdout);
    else if (entry->method == PAGE_WRITE)
        fputs("writing alone", stdout);
    else if (entry->options.sparse && entry->options.sparse->pattern_count > 1)
        fputs("a pattern for each head", stdout);
    else
        print_head_pattern(&entry->options, 0);
    if (lines->columns)
        printf(" %" PRId64 ",%" PRId64 ", given, %s", lines->columns, lines->offsets,
               lines->clustered ? "clustered" : "local");
    if (entry->structured)
        printf(", structured inputs");
    if (entry->causal_by_bias)
        printf(", given as an additive mask");
    if (entry->method == LAYER)
        printf(", in a layer of width %" PRId64, entry->shape.heads * entry->shape.dim);
    if (entry->method == WITH_SCORES)
        printf(", key scores");
    if (entry->method == CACHE_STEP)
        printf(", in a streaming cache");
    if (entry->method == KV_CACHE_STEP)
        printf(", in a %s cache", cache_name(&entry->kv_cache));
    if (entry->path != FAR_PATH_AUTO)
        printf(", on the %s path", far_path_name(entry->path));
}

static void print_storage(const workload *entry)
{
    const kv_format *format = &entry->format;
    if (entry->lengths.parts)
        printf(", prompts, a chunk and decodes");
    if (entry->lengths.shortest)
        printf(", uneven lengths from %" PRId64, entry->lengths.shortest);
    if (format->type != FAR_NO_TYPE)
        printf(", K and V in %s", far_type_name(format->type));
    if (format->v_in_k)
        printf(", V is the first %" PRId64 " of K", entry->shape.v_dim);
    if (format->page_size)
        printf(", pages of %" PRId64, format->page_size);
}

void catalogue_print(void)
{
    printf("%-20s%-5s%6s%7s%10s%9s%9s%5s  %s\n", "workload", "type", "batch", "heads", "kv heads", "queries", "keys",
           "dim", "pattern");
    for (const workload *entry = catalogue; entry->name; entry++) {
        const workload_shape *s = &entry->shape;
        printf("%-20s%-5s%6" PRId64 "%7" PRId64 "%10" PRId64 "%9" PRId64 "%9" PRId64 "%5" PRId64 "  ", entry->name,
               far_type_name(entry->type), s->batch, s->heads, s->kv_heads, s->queries, s->keys, s->dim);
        print_pattern(entry);
        print_storage(entry);
        putchar('\n');
    }
}

#include "commands.h"
#include "workload.h"

#include <stdio.h>

static const far_pattern mixed_heads[] = {
    {FAR_VERTICAL_SLASH, .columns = 100, .offsets = 200},
    {FAR_BLOCK_SPARSE, .blocks = 4},
    {FAR_STREAMING, .sinks = 4, .window = 252, .dense_rows = 100},
    {FAR_DENSE},
};
static const far_sparse vertical_slash = {&mixed_heads[0], 1}, block_sparse = {&mixed_heads[1], 1};
static const far_rerope rerope = {.window = 200}, leaky_rerope = {.window = 200, .leak = 16, .log_n_length = 512};
static const far_sparse mixed = {mixed_heads, COUNT_OF(mixed_heads)};

/* One type and head dim throughout, since compiling kernels takes longer than running them. The lengths end inside a
 * tile. */
/* clang-format off */
static const workload algorithms[] = {
    /*                 batch heads kv queries keys  dim */
    {"dense",          {2,   4,    4, 500,    700,  64}, FAR_F16},
    {"causal-gqa",     {1,   8,    2, 1000,   1000, 64}, FAR_F16, {.causal = true}},
    {"window",         {1,   4,    4, 1000,   1000, 64}, FAR_F16, {.window_left = FAR_SET(200), .window_right = FAR_SET(50)}},
    {"streaming",      {1,   4,    4, 2000,   2000, 64}, FAR_F16, {.sinks = 4, .window = FAR_SET(252)}},
    {"merged-stages",  {1,   4,    4, 1000,   1000, 64}, FAR_F16, {.causal = true}, MERGED_STAGES},
    {"key-scores",     {1,   4,    4, 1000,   1000, 64}, FAR_F16, {.window = FAR_SET(256)}, WITH_SCORES},
    {"rotation",       {1,   4,    4, 1000,   0,    64}, FAR_F16, .method = ROTATION},
    {"rerope",         {1,   4,    2, 1000,   1000, 64}, FAR_F16, {.causal = true, .rerope = &rerope}},
    {"leaky-rerope",   {1,   4,    2, 1000,   1000, 64}, FAR_F16, {.causal = true, .rerope = &leaky_rerope}},
    {"stream-cache",   {1,   4,    2, 1000,   1100, 64}, FAR_F16, {.sinks = 4, .window = FAR_SET(252)}, CACHE_STEP},
    {"vertical-slash", {1,   4,    2, 2000,   2000, 64}, FAR_F16, {.sparse = &vertical_slash}, .structured = true},
    {"given-lines",    {1,   4,    2, 2000,   2000, 64}, FAR_F16, {.sparse = &given_lines}, .lines = {50, 100, .clustered = true}},
    {"block-sparse",   {1,   4,    2, 2000,   2000, 64}, FAR_F16, {.sparse = &block_sparse}, .structured = true},
    {"mixed-heads",    {1,   4,    2, 2000,   2000, 64}, FAR_F16, {.sparse = &mixed}, .structured = true},
    {0},
};
/* clang-format on */

static outcome show_algorithms(runner *on)
{
    TRY(runner_open(on));
    print_table_heading(on);
    outcome verdict = DONE;
    for (const workload *algorithm = algorithms; algorithm->name; algorithm++) {
        measurement result;
        TRY(workload_measure(algorithm, on, time_quickly, &result));
        print_table_row(&result);
        if (require_accuracy(&result) != DONE)
            verdict = FAILED;
    }
    if (verdict == DONE)
        puts("\nAll agree with the float64 reference. These sizes are too small to show speed: `farattn bench` does.");
    return verdict;
}

static outcome demo_main(int argc, char **argv)
{
    runner on = {0};
    TRY(parse_options(&demo_command, (const option_group[]){{"Device", runner_options, &on.settings}, {0}}, argc,
                      argv));
    const outcome result = show_algorithms(&on);
    runner_close(&on);
    return result;
}

const command demo_command = {
    .name = "demo",
    .summary = "Runs each algorithm at a small size, and checks it against float64.",
    .usage = "demo [OPTION...]",
    .examples = "  farattn demo\n"
                "  farattn demo --device cpu --path generic\n",
    .main = demo_main,
};

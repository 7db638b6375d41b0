/* Head dims. Each row builds a kernel, so it runs at several lengths. */
#include "support/harness.h"

static const test_case small[] = {
    {.dim = 1},
    {.dim = 3, .v_dim = 17, .type = FAR_BF16},
    {.dim = 8},
    {.dim = 8, .type = FAR_F32},
    {.dim = 33, .v_dim = 1, .type = FAR_F32},
    {.dim = 40, .type = FAR_BF16},
    {.dim = 64, .v_dim = 256},
    {.dim = 72},
};

static const test_case usual[] = {
    {.dim = 80},  {.dim = 96, .type = FAR_BF16},  {.dim = 100},
    {.dim = 128}, {.dim = 128, .type = FAR_BF16}, {.dim = 128, .type = FAR_F32},
    {.dim = 160},
};

static const test_case large[] = {
    {.dim = 192}, {.dim = 192, .v_dim = 128, .type = FAR_BF16}, {.dim = 248, .v_dim = 24},     {.dim = 256},
    {.dim = 264}, {.dim = 576, .v_dim = 512, .type = FAR_BF16}, {.dim = 576, .type = FAR_F32},
};

static const test_case shapes[] = {
    {"causal", 200, 333, {.causal = true}, .heads = 2, .repeats = 1},
    {"full", 129, 193, .heads = 1},
    {"streaming", 290, 290, {.window = FAR_SET(81), .sinks = 5}, .heads = 1},
    {"decode", 2, 2500, {.causal = true}, .heads = 4, .kv_heads = 1},
};

static void add_dims(Suite *suite, const test_case *dims, int count)
{
    for (int i = 0; i < count; i++)
        for (int j = 0; j < COUNT(shapes); j++) {
            test_case spec = shapes[j];
            spec.type = dims[i].type ? dims[i].type : FAR_F16;
            spec.dim = dims[i].dim;
            spec.v_dim = dims[i].v_dim ? dims[i].v_dim : spec.dim;
            spec.name = format("%s %d/%d, %s", far_type_name(spec.type), (int)spec.dim, (int)spec.v_dim, spec.name);
            add_case(suite, spec);
        }
}

PART_SUITE(small_dims) { add_dims(suite, small, COUNT(small)); }
PART_SUITE(usual_dims) { add_dims(suite, usual, COUNT(usual)); }
PART_SUITE(large_dims) { add_dims(suite, large, COUNT(large)); }

/* Head dims, types and layouts of sparse calls. Each variant builds about eight kernels, so the suites are small. */
#include "support/harness.h"

static void add_variant(Suite *suite, test_case spec)
{
    spec.queries = mixed_heads.queries;
    spec.keys = mixed_heads.keys;
    spec.heads = mixed_heads.heads;
    spec.kv_heads = mixed_heads.kv_heads;
    spec.sparse = mixed_heads.sparse;
    add_case(suite, spec);

    spec.name = format("%s, given", spec.name);
    spec.keys = 701;
    spec.sparse = (sparse_case){{{FAR_VERTICAL_SLASH}}, .columns = {HOSTILE, 400}, .offsets = {SCATTERED, 3}};
    add_case(suite, spec);
}

/* A GPU's tiles for blocks vary with the head dim. There are more items than it has compute units, and neighbouring
 * lists have all, some and then hardly any of their blocks in common. */
static void add_blocks(Suite *suite, test_case spec)
{
    const char *name = spec.name;
    spec.queries = spec.keys = 2200;
    spec.heads = 12;
    spec.kv_heads = 3;
    spec.reach = GPU_PATHS;
    for (int size = 32; size <= 64; size *= 2) {
        spec.name = format("%s, blocks of %d", name, size);
        spec.sparse = (sparse_case){{{SELECTED(4), .block_size = size}}};
        add_case(suite, spec);
    }
}

PART_SUITE(sparse_f16)
{
    const test_case spec = {"f16 128", .dim = 128};
    add_variant(suite, spec);
    add_blocks(suite, spec);
}

PART_SUITE(sparse_bf16)
{
    add_variant(suite, (test_case){"bf16 128, token-major", .dim = 128, .type = FAR_BF16, .layout = TOKEN_MAJOR});
    add_blocks(suite, (test_case){"bf16 33/17", .dim = 33, .v_dim = 17, .type = FAR_BF16, .layout = ODD_STRIDES});
}

PART_SUITE(sparse_dims)
{
    add_variant(suite, (test_case){"f16 96/256", .dim = 96, .v_dim = 256});
    add_blocks(suite, (test_case){"f16 256", .dim = 256});
}

PART_SUITE(sparse_layouts)
{
    add_variant(suite, (test_case){"f32 33/17", .dim = 33, .v_dim = 17, .type = FAR_F32, .layout = ODD_STRIDES});
    add_variant(suite, (test_case){"f16 576/512, transposed K", .dim = 576, .v_dim = 512, .k.layout = TRANSPOSED});
}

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

PART_SUITE(sparse_f16) { add_variant(suite, (test_case){"f16 128", .dim = 128}); }

PART_SUITE(sparse_bf16)
{
    add_variant(suite, (test_case){"bf16 128, token-major", .dim = 128, .type = FAR_BF16, .layout = TOKEN_MAJOR});
}

PART_SUITE(sparse_dims) { add_variant(suite, (test_case){"f16 96/256", .dim = 96, .v_dim = 256}); }

PART_SUITE(sparse_layouts)
{
    add_variant(suite, (test_case){"f32 33/17", .dim = 33, .v_dim = 17, .type = FAR_F32, .layout = ODD_STRIDES});
    add_variant(suite, (test_case){"f16 576/512, transposed K", .dim = 576, .v_dim = 512, .k.layout = TRANSPOSED});
}

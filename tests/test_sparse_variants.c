/* Head dims, types and layouts of sparse calls. Each row builds the kernels for choosing as well as for attending. */
#include "support/harness.h"

static const test_case dims[] = {
    {"f16 128", .dim = 128},
    {"bf16 96", .dim = 96, .type = FAR_BF16},
    {"f16 256/24", .dim = 256, .v_dim = 24},
};

static const test_case layouts[] = {
    {"bf16 128, token-major", .dim = 128, .type = FAR_BF16, .layout = TOKEN_MAJOR},
    {"f32 33/17, odd strides", .dim = 33, .v_dim = 17, .type = FAR_F32, .layout = ODD_STRIDES},
    {"f16 576/512, transposed K", .dim = 576, .v_dim = 512, .k.layout = TRANSPOSED},
};

static void add_variants(Suite *suite, const test_case *table, int count)
{
    for (int i = 0; i < count; i++) {
        test_case spec = table[i];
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
}

PART_SUITE(sparse_dims) { add_variants(suite, dims, COUNT(dims)); }
PART_SUITE(sparse_layouts) { add_variants(suite, layouts, COUNT(layouts)); }

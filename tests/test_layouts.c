/* Where the elements lie. */
#include "support/harness.h"

static const test_case layouts[] = {
    {"packed", .layout = PACKED},
    {"packed, dim 72", .layout = PACKED, .dim = 72},
    {"packed, dim 60", .layout = PACKED, .dim = 60, .reach = GPU_PATHS},
    {"token-major", .layout = TOKEN_MAJOR},
    {"token-major K alone", .k.layout = TOKEN_MAJOR},
    {"sub-buffers", .layout = SUB_BUFFER},

    {"one Q for the batch", .q.layout = SAME_BATCH},
    {"one Q for all heads", .q.layout = SAME_HEADS},
    {"one Q for all tokens", .q.layout = SAME_TOKENS},
    {"one K and V for the batch", .k.layout = SAME_BATCH, .v.layout = SAME_BATCH},
    {"one K and V for all heads", .k.layout = SAME_HEADS, .v.layout = SAME_HEADS},
    {"one K for all tokens", .k.layout = SAME_TOKENS},
    {"one V for all dims", .v.layout = SAME_DIM},

    {"transposed K", .k.layout = TRANSPOSED},
    {"transposed V", .v.layout = TRANSPOSED},
    {"transposed Q and out", .q.layout = TRANSPOSED, .out.layout = TRANSPOSED},
    {"every other element", .layout = SPREAD},

    {"odd offsets", .layout = ODD_OFFSET},
    {"odd offsets, f32", .layout = ODD_OFFSET, .type = FAR_F32},
    {"odd offsets of Q and out", .q.layout = ODD_OFFSET, .out.layout = ODD_OFFSET},
    {"odd offset of V", .v.layout = ODD_OFFSET},
    {"odd strides", .layout = ODD_STRIDES},
    {"odd strides of Q and out", .q.layout = ODD_STRIDES, .out.layout = ODD_STRIDES},

    {"packed QKV", .packed_qkv = true, .out.layout = TOKEN_MAJOR},
};

static void add_shape(Suite *suite, test_case spec, const char *shape, int64_t queries, int64_t keys)
{
    spec.name = format("%s, %s", spec.name, shape);
    spec.queries = queries;
    spec.keys = keys;
    spec.options.causal = true;
    spec.batch = 2;
    spec.heads = 4;
    spec.kv_heads = 2;
    add_case(suite, spec);
}

SUITE("layouts")
{
    for (int i = 0; i < COUNT(layouts); i++) {
        add_shape(suite, layouts[i], "prefill", 150, 150);
        if (!layouts[i].packed_qkv)
            add_shape(suite, layouts[i], "decode", 2, 2100);
    }
}

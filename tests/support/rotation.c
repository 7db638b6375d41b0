#include "rotation.h"

#include "elements.h"
#include "lifetime.h"
#include "rig.h"

#include <inttypes.h>
#include <math.h>

/* An angle, its cos and sin, two products and a sum in f32, relative to the row's largest element. */
static const double arithmetic_bound = 2e-6;

static rotation_case with_defaults(rotation_case spec)
{
    OR_DEFAULT(spec.batch, 2);
    OR_DEFAULT(spec.heads, 3);
    OR_DEFAULT(spec.tokens, 37);
    OR_DEFAULT(spec.dim, 64);
    OR_DEFAULT(spec.type, FAR_F16);
    OR_DEFAULT(spec.out_type, spec.type);
    return spec;
}

test_rotation rotation_create(rotation_case spec)
{
    spec = with_defaults(spec);
    const int64_t *shape = SHAPE(spec.batch, spec.heads, spec.tokens, spec.dim);
    test_rotation r = {
        .spec = spec,
        .x = normal_array("x", spec.type, shape, spec.layout, spec.name),
        .rope = rope_create(spec.rope, spec.tables, spec.batch, spec.dim, spec.name),
        .positions = positions_create("ids", spec.positions, spec.batch, spec.tokens, spec.name),
    };
    r.out = spec.placement == APART ? array_create("out", spec.out_type, shape, spec.out_layout)
                                    : array_slice("out", &r.x, FAR_HEADS, 0, spec.heads);
    r.call = (far_rotation){r.x.tensor, .rope = r.rope.call, .positions = r.positions.call, .keys = spec.keys};
    if (spec.placement != IN_PLACE)
        r.call.out = r.out.tensor;
    return r;
}

void expect_rotated_row(const test_rotation *rotation, int64_t row)
{
    const rotation_case *spec = &rotation->spec;
    const int64_t batch = row / spec->tokens / spec->heads;
    const int64_t position =
        reference_position(&rotation->call.positions, ids_of(&rotation->positions, batch), row % spec->tokens);

    double expected[FAR_MAX_DIM], largest = 0;
    reference_rotate(&rotation->rope.references[batch], (double)position, spec->keys,
                     rotation->x.values + row * spec->dim, expected);
    for (int64_t d = 0; d < spec->dim; d++)
        largest = fmax(largest, fabs(expected[d]));

    const float *got = rotation->out.values + row * spec->dim;
    for (int64_t d = 0; d < spec->dim; d++)
        if (!(fabs(got[d] - expected[d]) <=
              rounding_of(spec->out_type) * fabs(expected[d]) + arithmetic_bound * largest))
            ck_abort_msg("%s: row %" PRId64 " at position %" PRId64 " has %.8g in dim %" PRId64 ", not %.8g",
                         spec->name, row, position, got[d], d, expected[d]);
}

void rotate_and_judge(const test_rotation *rotation)
{
    far_context *context = rig.contexts[FAR_PATH_AUTO];
    expect_ok(far_rotate(context, &rotation->call, NULL));
    expect_ok(far_finish(context));
    array_read(&rotation->out);
    for (int64_t row = 0; row < array_rows(&rotation->out); row++)
        expect_rotated_row(rotation, row);
    expect_untouched(&rotation->x);
}

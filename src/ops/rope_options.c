#include "ops/rope_options.h"

#include "ops/band.h"
#include "runtime/numbers.h"

#include <inttypes.h>
#include <math.h>

/* A set of scalings. */
#define USED_BY(scaling) (1U << (scaling))
enum {
    EVERY_SCALING = ~0U >> 1,
    RAMPS = USED_BY(FAR_ROPE_LLAMA3) | USED_BY(FAR_ROPE_YARN),
    STRETCHES = RAMPS | USED_BY(FAR_ROPE_DYNAMIC),
    FIELD_COUNT = 10,
};

typedef struct {
    const char *name;
    double value;
    unsigned used_by;
    bool required;
} field;

typedef struct {
    field all[FIELD_COUNT];
} fields;

/* The fields from which the library works out its own angles. */
static fields fields_of(const far_rope *rope)
{
    return (fields){{
        {"scaling", rope->scaling, EVERY_SCALING},
        {"base", rope->base, EVERY_SCALING},
        {"factor", rope->factor, STRETCHES | USED_BY(FAR_ROPE_LINEAR), true},
        {"trained_length", (double)rope->trained_length, STRETCHES, true},
        {"length", (double)rope->length, USED_BY(FAR_ROPE_DYNAMIC), true},
        {"low_turns", rope->low_turns, RAMPS},
        {"high_turns", rope->high_turns, RAMPS},
        {"attention_factor", rope->attention_factor, USED_BY(FAR_ROPE_YARN)},
        {"xpos_base", rope->xpos_base, EVERY_SCALING},
        {"xpos_center", (double)rope->xpos_center, rope->xpos_base != 0 ? EVERY_SCALING : 0},
    }};
}

static bool has_tables(const far_rope *rope)
{
    return far_tensor_is_given(&rope->cos) || far_tensor_is_given(&rope->sin);
}

bool far_rope_is_given(const far_rope *rope)
{
    const fields own = fields_of(rope);
    bool given = rope->width || rope->interleaved || has_tables(rope);
    for (int i = 0; i < FIELD_COUNT; i++)
        given |= own.all[i].value != 0;
    return given;
}

static far_status check_fields(const far_rope *rope)
{
    FAR_REQUIRE((unsigned)rope->scaling <= FAR_ROPE_YARN, "rope.scaling is %d, which is no far_rope_scaling",
                (int)rope->scaling);
    const fields own = fields_of(rope);
    for (const field *f = own.all; f < own.all + FIELD_COUNT; f++) {
        const bool used = f->used_by & USED_BY(rope->scaling);
        FAR_REQUIRE(f->value == 0 || !has_tables(rope), "rope.%s is set, but so are the cos and sin tables", f->name);
        FAR_REQUIRE(f->value >= 0 && isfinite(f->value), "rope.%s is %g; it must be finite and not negative", f->name,
                    f->value);
        FAR_REQUIRE(f->value == 0 || used, "rope.%s is set, but plays no part with these options", f->name);
        FAR_REQUIRE(f->value != 0 || !used || !f->required, "rope.%s is 0, but this scaling needs it", f->name);
    }
    FAR_REQUIRE(rope->base == 0 || rope->base > 1, "rope.base is %g; it must be above 1", rope->base);
    const far_ramp ramp = far_angles_ramp(rope);
    FAR_REQUIRE(ramp.low < ramp.high, "rope.low_turns is %g, which must be below rope.high_turns, %g", ramp.low,
                ramp.high);
    return FAR_OK;
}

static far_status add_tables(far_request *request, const far_rope *rope, far_turner *turner)
{
    const int64_t *shape = rope->cos.shape, width = turner->rope.width;
    const bool repeats = shape[FAR_DIM] == width && !rope->interleaved;
    far_expected expected = {
        .name = "rope.cos",
        .access = FAR_READ,
        .shape = {request->task.params.grid.batches, 1, shape[FAR_TOKENS], repeats ? width : width / 2},
        .shape_from = "[batch, 1, positions, width / 2]",
        .broadcasts[FAR_BATCH] = true};
    FAR_TRY(far_request_check(request, &rope->cos, &expected, &turner->cos));
    expected.name = "rope.sin";
    expected.shape_from = "rope.cos";
    FAR_TRY(far_request_check(request, &rope->sin, &expected, &turner->sin));
    FAR_REQUIRE(shape[FAR_TOKENS] > 0, "the tables have no positions");
    turner->limit = far_min(shape[FAR_TOKENS], FAR_MAX_POSITION_ID);
    return FAR_OK;
}

far_status far_request_add_rope(far_request *request, const far_rope *rope, int64_t dim, far_turner *turner)
{
    *turner = (far_turner){.rope = *rope, .limit = INT64_MAX};
    const int64_t width = turner->rope.width = rope->width ? rope->width : dim;
    FAR_REQUIRE(width % 2 == 0,
                "the rotary width is %" PRId64 ", which is odd; rope.width, or else the head dim, must be even", width);
    FAR_REQUIRE(width > 0 && width <= dim, "rope.width is %" PRId64 "; it must be from 2 to the head dim, %" PRId64,
                width, dim);
    FAR_TRY(check_fields(rope));
    return has_tables(rope) ? add_tables(request, rope, turner) : FAR_OK;
}

far_status far_request_add_positions(far_request *request, const far_positions *positions,
                                     const far_positions_role *role, far_placing *placing)
{
    const int64_t first = positions->first.value, step = !positions->constant;
    *placing = (far_placing){.track = {first, step, far_min(role->limit, FAR_MAX_POSITION_ID)}};
    if (far_tensor_is_given(&positions->ids)) {
        FAR_REQUIRE(!FAR_IS_SET(positions->first) && !positions->constant,
                    "%s has ids, so first and constant must be left out", role->name);
        const far_expected expected = {.name = role->ids_name,
                                       .access = FAR_READ,
                                       .shape = {request->task.params.grid.batches, 1, role->tokens, 1},
                                       .shape_from = "[batch, 1, tokens, 1]",
                                       .type = FAR_I32,
                                       .broadcasts[FAR_BATCH] = true};
        return far_request_check(request, &positions->ids, &expected, &placing->ids);
    }
    FAR_REQUIRE(first >= 0, "%s start at position %" PRId64 "; no position may be negative", role->name, first);
    const int64_t last_token = far_task_is_ragged(&request->task) ? 0 : role->tokens - 1; /* else the device checks */
    FAR_REQUIRE(role->tokens == 0 || first < role->limit - last_token * step,
                "%s put %" PRId64 " tokens from position %" PRId64
                " on, outside the tables or the limit, which end at %" PRId64,
                role->name, role->tokens, first, role->limit);
    return FAR_OK;
}

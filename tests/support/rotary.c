#include "rotary.h"

#include "lifetime.h"
#include "random.h"

#include <math.h>

enum { BATCH_STAGGER = 7 };

static void fill_ids(int32_t *ids, int64_t tokens, id_style style, int64_t first, uint64_t *state)
{
    int64_t position = first;
    for (int64_t token = 0; token < tokens; token++) {
        const int64_t place = style == SHUFFLED ? (int64_t)(next_random(state) % (uint64_t)(token + 1)) : token;
        ids[token] = ids[place];
        ids[place] = (int32_t)position;
        position += style == GAPPED ? (int64_t)(next_random(state) % 4) : 1;
    }
}

test_positions positions_create(const char *name, positions_case spec, int64_t batch, int64_t tokens, const char *seed)
{
    if (spec.ids == NO_IDS)
        return (test_positions){.call = {spec.first, spec.constant}};

    const int64_t items = spec.per_batch ? batch : 1;
    const test_array ids = array_create(name, FAR_I32, SHAPE(items, 1, tokens, 1), spec.layout);
    uint64_t state = seed_from(seed, name);
    for (int64_t item = 0; item < items; item++)
        fill_ids(ids.entries + item * tokens, tokens, spec.ids, spec.first.value + item * BATCH_STAGGER, &state);
    array_write(&ids);
    return (test_positions){ids, {.ids = ids.tensor}};
}

const int32_t *ids_of(const test_positions *positions, int64_t batch)
{
    const test_array *ids = &positions->ids;
    return ids->name ? ids->entries + (broadcast_row(ids, batch, 0, 0) - ids->values) : NULL;
}

static void create_tables(test_rope *rope, tables_case spec, int64_t batch, int64_t pairs, const char *seed)
{
    const far_type type = spec.type ? spec.type : FAR_F32;
    const int64_t width = spec.full_width ? 2 * pairs : pairs;
    const int64_t *shape = SHAPE(spec.per_batch ? batch : 1, 1, spec.positions, width);
    rope->cos = array_create("cos", type, shape, spec.layout);
    rope->sin = array_create("sin", type, shape, spec.layout);

    uint64_t state = seed_from(seed, "angles");
    for (int64_t i = 0; i < array_rows(&rope->cos) * width; i++) {
        const float angle = i % width < pairs ? (float)(next_random(&state) % 100000) : NAN;
        rope->cos.values[i] = cosf(angle);
        rope->sin.values[i] = sinf(angle);
    }
    array_write(&rope->cos);
    array_write(&rope->sin);
    rope->call.cos = rope->cos.tensor;
    rope->call.sin = rope->sin.tensor;
}

test_rope rope_create(far_rope options, tables_case tables, int64_t batch, int64_t dim, const char *seed)
{
    reference_rope *references = test_memory((size_t)batch, sizeof *references);
    test_rope rope = {.call = options, .references = references};
    if (tables.positions > 0)
        create_tables(&rope, tables, batch, reference_rope_of(&options, dim).width / 2, seed);

    for (int64_t item = 0; item < batch; item++) {
        references[item] = reference_rope_of(&rope.call, dim);
        references[item].cos = broadcast_row(&rope.cos, item, 0, 0);
        references[item].sin = broadcast_row(&rope.sin, item, 0, 0);
    }
    return rope;
}

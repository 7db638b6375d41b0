/* Position ids that only the device can see to be wrong. The races suite runs these under Oclgrind too. */
#include "support/harness.h"
#include "support/rotation.h"

enum { TABLE_ROWS = 80, QUERIES = 6, KEYS = 70, DIM = 16, SPOILT_QUERY = 3 };

static const struct {
    int32_t id;
    tables_case tables;
} bad_ids[] = {
    {-1},
    {INT32_MIN},
    {FAR_MAX_POSITION_ID},
    {INT32_MAX},
    {TABLE_ROWS, {TABLE_ROWS}},
    {-1000000, {TABLE_ROWS}},
    {FAR_MAX_POSITION_ID - 1, {TABLE_ROWS}},
};

/* Spoils the id on the device alone, so that the reference can still judge the other rows. */
static void spoil(const test_positions *positions, int64_t token, int32_t id)
{
    int32_t *entry = positions->ids.entries + token;
    const int32_t good = *entry;
    *entry = id;
    array_write(&positions->ids);
    *entry = good;
}

/* Outputs start as NaN, which here would pass for a result. */
static void clear(const test_array *output)
{
    memset(output->values, 0, array_bytes(output));
    array_write(output);
}

START_TEST(rotation)
{
    const test_rotation r =
        rotation_create((rotation_case){"bad id", .positions = {.ids = SHUFFLED, .per_batch = true},
                                        .tables = bad_ids[_i].tables, .tokens = QUERIES, .dim = DIM});
    spoil(&r.positions, SPOILT_QUERY, bad_ids[_i].id);
    clear(&r.out);
    expect_ok(far_rotate(rig.contexts[FAR_PATH_AUTO], &r.call, NULL));
    expect_one_complaint(rig.contexts[FAR_PATH_AUTO], "position");

    array_read(&r.out);
    for (int64_t row = 0; row < array_rows(&r.out); row++)
        if (row < r.spec.heads * QUERIES && row % QUERIES == SPOILT_QUERY)
            expect_nan_row(&r.out, row);
        else
            expect_rotated_row(&r, row);
}
END_TEST

typedef struct spoilt_attention {
    test_case spec;
    int32_t id;
    bool of_key;
} spoilt_attention;

/* The first batch item has the bad id: that of one query, or of the first key that the queries before it do not see. */
static void attend_with_bad_id(const void *row, far_path path)
{
    const spoilt_attention *spoilt = row;
    const test_problem p = problem_create(spoilt->spec);
    if (spoilt->of_key)
        spoil(&p.k_positions, KEYS - QUERIES + SPOILT_QUERY, spoilt->id);
    else
        spoil(&p.q_positions, SPOILT_QUERY, spoilt->id);
    clear(&p.out);
    attend(rig.contexts[path], &p, (far_call){0});
    expect_one_complaint(rig.contexts[path], "position");

    array_read(&p.out);
    for (int64_t i = 0; i < array_rows(&p.out); i++) {
        const int64_t batch = i / QUERIES, query = i % QUERIES;
        if (batch == 0 && (query == SPOILT_QUERY || (spoilt->of_key && query > SPOILT_QUERY))) {
            expect_nan_row(&p.out, i);
            continue;
        }
        const reference_stage stage = stage_of(&p, batch, 0, query);
        const reference_row expected = reference_attend(&stage, 1, query);
        ck_assert_double_le(reference_error(&expected, p.out.values + i * DIM), reference_bound(&p.call));
    }
}

static void add_spoilt_attention(Suite *suite, int32_t id, rerope_case rerope)
{
    rerope.window = 20;
    rerope.q_positions = (positions_case){{KEYS - QUERIES}, .ids = CONSECUTIVE, .per_batch = true};
    rerope.k_positions = (positions_case){.ids = CONSECUTIVE, .per_batch = true};
    for (int of_key = 0; of_key <= 1; of_key++) {
        const char *name = format("%s at %d%s", of_key ? "key" : "query", id, rerope.prepared ? ", prepared" : "");
        const spoilt_attention spoilt = {
            {name, QUERIES, KEYS, {.causal = true}, .batch = 2, .heads = 1, .dim = DIM, .rerope = rerope}, id, of_key};
        add_row_on_paths(suite, name, attend_with_bad_id, test_copy(&spoilt, sizeof spoilt));
    }
}

SUITE("bad_ids")
{
    add_rows(suite, rotation, COUNT(bad_ids));
    for (int i = 0; i < COUNT(bad_ids); i++)
        add_spoilt_attention(suite, bad_ids[i].id, (rerope_case){.tables = bad_ids[i].tables});
    add_spoilt_attention(suite, -1, (rerope_case){.prepared = true});
    add_spoilt_attention(suite, INT32_MAX, (rerope_case){.prepared = true});
}

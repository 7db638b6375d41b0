/* The distances w - 1, w and w + 1 on both sides of every tile's edge. Each key has a dim of V nearly to itself, and
 * near and far logits differ by much, so one pair in the wrong class moves its row by several times the bound. */
#include "support/harness.h"

#include <math.h>

enum { DIM = 64, KEYS = 400 };

static const int64_t tile_sizes[] = {64, 80, 112, 128};

static const test_case shapes[] = {
    {"causal", KEYS, KEYS, {.causal = true}},
    {"full", KEYS, KEYS},
    {"a ragged chunk", 141, KEYS, {.causal = true}},
    {"ids", KEYS, KEYS, .rerope.k_positions = {{11}, .ids = CONSECUTIVE}},
    {"decode", 1, 384, {.causal = true}},
    {"decode of three", 3, 337, {.causal = true}},
};

/* Gives every row these first two elements, and zeros after them. */
static void set_rows(const test_array *array, double first, double second)
{
    memset(array->values, 0, array_bytes(array));
    for (int64_t row = 0; row < array_rows(array); row++) {
        array->values[row * DIM] = (float)first;
        array->values[row * DIM + 1] = (float)second;
    }
    array_write(array);
}

static void set_one_hot(const test_array *v)
{
    for (int64_t i = 0; i < array_rows(v) * DIM; i++)
        v->values[i] = i / DIM % DIM == i % DIM ? 1 : 0;
    array_write(v);
}

/* Far logits are 0. Near ones are 2 if prepared, and otherwise 2 sin(distance - w), which is steepest at the edge. */
static void probe_edge(const void *row, far_path path)
{
    const test_problem p = problem_create(*(const test_case *)row);
    const double window = (double)p.spec.rerope.window;
    set_one_hot(&p.v);
    set_rows(&p.q, 2, 0);
    if (p.spec.rerope.prepared) {
        set_rows(&p.k, 1, 0);
        set_rows(&p.distant_q, 0, 0);
    } else {
        set_rows(&p.k, -sin(window), cos(window));
    }
    expect_path(attend_and_judge(rig.contexts[path], &p), path, &p);
}

static void add_probes(Suite *suite, test_case spec, int64_t window)
{
    const char *shape = spec.name;
    spec.heads = 1;
    spec.options.scale.value = 1;
    spec.rerope.window = window;
    for (int prepared = 0; prepared <= 1; prepared++) {
        spec.name = format("%s, window %d%s", shape, (int)window, prepared ? ", prepared" : "");
        spec.rerope.prepared = prepared;
        spec.rerope.rope = prepared ? (far_rope){0} : (far_rope){.width = 2, .interleaved = true};
        add_row_on_paths(suite, spec.name, probe_edge, test_copy(&spec, sizeof spec));
    }
}

SUITE("rerope_edges")
{
    for (int shape = 0; shape < COUNT(shapes); shape++)
        for (int size = 0; size < COUNT(tile_sizes); size++)
            for (int64_t window = tile_sizes[size] - 1; window <= tile_sizes[size] + 1; window++)
                add_probes(suite, shapes[shape], window);
}

#include "random_lines.h"

#include "random_numbers.h"

#include <math.h>
#include <stdlib.h>

enum { FIRST_COLUMNS = 30, RUN_OF_OFFSETS = 16 };

const far_sparse given_lines = {&(const far_pattern){FAR_VERTICAL_SLASH}, 1};

/* One list in the making: a set of `wanted` numbers below `keys`. */
typedef struct drawing {
    uint64_t random_state;
    int64_t keys, wanted, count;
    bool *chosen; /* [keys] */
} drawing;

static void choose_run(drawing *self, int64_t first, int64_t length)
{
    for (int64_t line = first; line < first + length && self->count < self->wanted; line++) {
        self->count += !self->chosen[line];
        self->chosen[line] = true;
    }
}

static void draw_columns(drawing *self)
{
    choose_run(self, 0, FIRST_COLUMNS);
    while (self->count < self->wanted)
        choose_run(self, (int64_t)(next_uniform(&self->random_state) * (double)self->keys), 1);
}

static void draw_band(drawing *self) { choose_run(self, 0, self->wanted); }

static void draw_clusters(drawing *self)
{
    const int64_t band = self->wanted / 2;
    const double range = (double)(self->keys - RUN_OF_OFFSETS) / (double)band;
    choose_run(self, 0, band);
    while (self->count < self->wanted)
        choose_run(self, (int64_t)((double)band * pow(range, next_uniform(&self->random_state))), RUN_OF_OFFSETS);
}

/* Moves the set into a list, which leaves it empty. */
static void collect(drawing *self, int32_t *list)
{
    for (int32_t line = 0; self->count > 0; line++)
        if (self->chosen[line]) {
            self->chosen[line] = false;
            list[self->wanted - self->count--] = line;
        }
}

static outcome upload_lists(drawing *self, void (*draw)(drawing *), far_context *context, const far_tensor *lists)
{
    const int64_t elements = far_tensor_elements(lists);
    int32_t *drawn = allocate(elements, sizeof *drawn);
    if (!drawn)
        return FAILED;
    self->wanted = lists->shape[FAR_DIM];
    for (int32_t *list = drawn; list < drawn + elements; list += self->wanted) {
        draw(self);
        collect(self, list);
    }
    const outcome result = from_library(far_tensor_upload(context, lists, FAR_I32, drawn));
    free(drawn);
    return result;
}

static far_tensor describe_lists(const far_attention *a, int64_t wanted)
{
    const int64_t most = a->k.shape[FAR_TOKENS] / 2;
    return (far_tensor){.type = FAR_I32,
                        .shape = {a->q.shape[FAR_BATCH], a->q.shape[FAR_HEADS], 1, wanted < most ? wanted : most}};
}

far_lines random_lines_describe(const line_recipe *recipe, const far_attention *attention)
{
    return (far_lines){describe_lists(attention, recipe->columns), describe_lists(attention, recipe->offsets)};
}

outcome random_lines_upload(const line_recipe *recipe, uint64_t seed, far_context *context, const far_lines *lines,
                            int64_t keys)
{
    drawing self = {.random_state = seed, .keys = keys, .chosen = allocate(keys, sizeof(bool))};
    if (!self.chosen)
        return FAILED;
    outcome result = upload_lists(&self, draw_columns, context, &lines->columns);
    if (result == DONE)
        result = upload_lists(&self, recipe->clustered ? draw_clusters : draw_band, context, &lines->offsets);
    free(self.chosen);
    return result;
}

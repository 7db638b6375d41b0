#include "lists.h"

#include "random.h"
#include "suite.h"

/* Some of these wrap round to a sensible key when a tile is added to them, or when they are taken for a block. */
static int32_t senseless_entry(int64_t limit, uint64_t bits)
{
    const int32_t senseless[] = {
        -1, -2, -64, INT32_MIN, INT32_MAX, INT32_MAX - 62, 1 << 26, (1 << 27) + 1, 1 << 30, (int32_t)limit + 63,
    };
    return senseless[bits % COUNT(senseless)];
}

static int32_t next_entry(const list_recipe *recipe, const int32_t *list, int64_t index, int64_t limit, uint64_t *state)
{
    const uint64_t bits = next_random(state), dice = next_random(state) % 12;
    if (recipe->style == LISTED)
        return recipe->entries[index];
    if (recipe->style == STEPPED)
        return recipe->first + (int32_t)index * recipe->step;
    if (recipe->style == CLUSTERED && index > 0 && dice > 0)
        return list[index - 1] + 1 + (int32_t)(bits % 9);
    if (recipe->style == HOSTILE && dice < 4)
        return senseless_entry(limit, bits);
    if (recipe->style == HOSTILE && index > 0 && dice < 7)
        return list[bits % (uint64_t)index];
    return recipe->first + (limit > recipe->first ? (int32_t)(bits % (uint64_t)(limit - recipe->first)) : 0);
}

void fill_lists(const test_array *lists, const list_recipe *recipe, int64_t limit, const char *seed)
{
    uint64_t state = seed_from(seed, lists->name);
    for (int64_t row = 0; row < array_rows(lists); row++) {
        int32_t *list = lists->entries + row * recipe->count;
        for (int64_t i = 0; i < recipe->count; i++)
            list[i] = next_entry(recipe, list, i, limit, &state);
    }
    array_write(lists);
}

test_array mask_of(const test_array *lists, int64_t width, array_layout layout)
{
    static const int32_t true_bytes[] = {1, 2, 0x80, 0xff};
    const int64_t *shape = lists->tensor.shape;
    const test_array mask =
        array_create("mask", FAR_BOOL, SHAPE(shape[FAR_BATCH], shape[FAR_HEADS], shape[FAR_TOKENS], width), layout);
    for (int64_t i = 0; i < array_rows(lists) * shape[FAR_DIM]; i++)
        if (lists->entries[i] >= 0 && lists->entries[i] < width)
            mask.entries[i / shape[FAR_DIM] * width + lists->entries[i]] = true_bytes[i % COUNT(true_bytes)];
    array_write(&mask);
    return mask;
}

/* Every mask, with as many, fewer and more queries than keys. */
#include "support/harness.h"
#include "support/masks.h"

static const test_case shapes[] = {
    {"square", 400, 400, .heads = 1},
    {"wide", 70, 530, .heads = 3, .kv_heads = 1},
    {"tall", 330, 140, .heads = 1},
    {"one query", 1, 300},
};

SUITE("masks")
{
    for (int i = 0; i < mask_count; i++)
        for (int j = 0; j < COUNT(shapes); j++) {
            test_case spec = shapes[j];
            spec.name = format("%s, %s", masks[i].name, spec.name);
            spec.options = masks[i].options;
            add_case(suite, spec);
        }
}

/* The cases of a sweep. Each is drawn as options of `farattn bench`, so what is printed is what ran. */
#ifndef SWEEP_CASES_H
#define SWEEP_CASES_H

#include <stdbool.h>
#include <stdint.h>

typedef struct sweep_bounds {
    double flops, bytes; /* of one case, roughly */
    bool without_f32, without_layers;
} sweep_bounds;

typedef struct case_text {
    char text[320];
} case_text;

/* It depends on nothing but the arguments. */
case_text sweep_case(uint64_t seed, int64_t index, const sweep_bounds *bounds);

#endif

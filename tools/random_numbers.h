/* Seeded random numbers on the host. */
#ifndef RANDOM_NUMBERS_H
#define RANDOM_NUMBERS_H

#include <stdint.h>

/* In [0, 1), from Knuth's 64-bit congruential generator, whose high bits are good. */
static inline double next_uniform(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 11) * 0x1p-53;
}

#endif

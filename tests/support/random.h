#ifndef TESTS_RANDOM_H
#define TESTS_RANDOM_H

#include <stdint.h>

/* A generator's state, which follows from the two names and FARATTN_TEST_SEED. */
uint64_t seed_from(const char *case_name, const char *array_name);

uint64_t next_random(uint64_t *state);

#endif

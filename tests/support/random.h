#ifndef TESTS_RANDOM_H
#define TESTS_RANDOM_H

#include <stddef.h>
#include <stdint.h>

/* A generator's state, which follows from the two names and FARATTN_TEST_SEED. */
uint64_t seed_from(const char *case_name, const char *array_name);

uint64_t next_random(uint64_t *state);

/* Adds the bytes to a hash. */
uint64_t fingerprint(uint64_t so_far, const void *bytes, size_t size);

#endif

#include "random.h"

#include "lifetime.h"
#include "settings.h"

#include <string.h>

/* SplitMix64 */
uint64_t next_random(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

uint64_t seed_from(const char *case_name, const char *array_name)
{
    uint64_t state = settings.seed;
    for (const char *letter = format("%s %s", case_name, array_name); *letter; letter++)
        state = next_random(&state) + (unsigned char)*letter;
    return state;
}

uint64_t fingerprint(uint64_t so_far, const void *bytes, size_t size)
{
    const char *all = bytes;
    uint64_t word = 0;
    size_t at = 0;
    for (; at + sizeof word <= size; at += sizeof word) {
        memcpy(&word, all + at, sizeof word);
        so_far = next_random(&so_far) ^ word;
    }
    for (; at < size; at++)
        so_far = next_random(&so_far) ^ (unsigned char)all[at];
    return so_far;
}
